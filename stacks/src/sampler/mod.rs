//! Samples a process and its descendants from outside.
//!
//! CPU time comes from `perf` events. Where those are denied, or from when they miss too much, it comes from `timers`,
//! which have each thread make some `calls` through `ptrace`. `waits` reads the stacks of blocked threads.

mod calls;
mod perf;
mod ptrace;
mod target;
mod timers;
mod waits;

use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::procfs;
use crate::samples::Samples;
use crate::space::AddressSpace;
use crate::system::nanos;
use perf::PerfEvents;
use ptrace::Tracee;
pub use target::Target;
use timers::Timers;
use waits::Waits;

/// How long we wait for the next thread to delete its timer, which one that is held in the kernel cannot. One that has begun
/// to gets ten times as long, since it would crash without us.
const PATIENCE: Duration = Duration::from_secs(3);
const LULL: Duration = Duration::from_millis(1);
/// After this many stops in a row, the rest of our work has a turn.
const STOPS_AT_ONCE: usize = 64;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Method {
    PerfEvents,
    /// The same, but the kernel's code is not sampled.
    PerfEventsUserOnly,
    Timers,
    /// Both were denied, or not wanted.
    #[default]
    None,
}

/// The caller waits for a descriptor, the timeout or `SIGCHLD`, and then calls [`Self::update`].
pub struct Sampler {
    target: Target,
    period: u64,
    started: Instant,
    perf: Option<PerfEvents>,
    /// `None` until they are wanted.
    timers: Option<io::Result<Timers>>,
    waits: Waits,
    /// The target's CPU time at the start, in user code and in the kernel.
    cpu_before: [u64; 2],
    /// The same for a child that has ended.
    cpu_after: Option<[u64; 2]>,
    outcome: Outcome,
}

#[derive(Default)]
pub struct Outcome {
    pub samples: Samples,
    /// How sampling began.
    pub method: Method,
    /// When timers took over from perf events, and what those did wrong.
    pub handover: Option<(Duration, &'static str)>,
    /// How a child ended.
    pub status: Option<ExitStatus>,
    pub wall: Duration,
    /// What the kernel charged to the program.
    pub cpu_nanos: u64,
    /// The part of that in the kernel while it was not sampled there.
    pub hidden_kernel_nanos: u64,
    /// The part that starting the timers took.
    pub overhead_nanos: u64,
    /// What limits the result.
    pub warnings: Vec<String>,
}

impl Sampler {
    /// Samples every `period` of CPU time. Processes that run another `program` are set apart; by default it is the target's.
    pub fn start(target: Target, program: Option<&Path>, period: Duration) -> Self {
        let (mut samples, period, mut warnings) = (Samples::default(), nanos(period), Vec::new());
        samples.program = match program {
            Some(path) => samples.binaries.open(path),
            None => AddressSpace::read(target.pid, &mut samples.binaries).program,
        };
        let perf = PerfEvents::open(target, period, &mut samples.binaries);
        let timers = perf
            .is_err()
            .then(|| Timers::attach(target, target.is_child, period));
        let method = match (&perf, &timers) {
            (Ok(perf), _) if perf.sees_kernel => Method::PerfEvents,
            (Ok(_), _) => Method::PerfEventsUserOnly,
            (Err(denied), Some(Err(error))) => {
                warnings.push(format!(
                    "no CPU time was sampled: perf_event_open failed ({denied}), and so did ptrace ({error})"
                ));
                Method::None
            }
            _ => Method::Timers,
        };
        Self {
            target,
            period,
            started: Instant::now(),
            perf: perf.ok(),
            timers,
            waits: Waits::new(target.pid),
            cpu_before: procfs::cpu_time(target.pid),
            cpu_after: None,
            outcome: Outcome {
                samples,
                method,
                warnings,
                ..Outcome::default()
            },
        }
    }

    pub fn method(&self) -> Method {
        self.outcome.method
    }

    /// Whether a signal has stopped the target.
    pub fn target_is_stopped(&self) -> bool {
        procfs::is_stopped(self.target.pid) && !ptrace::is_stopped(self.target.pid)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.perf.iter().flat_map(PerfEvents::descriptors)
    }

    pub fn timeout(&self) -> Duration {
        match ptrace::next_change() {
            Some(_) => Duration::ZERO,
            None => self.waits.due.saturating_duration_since(Instant::now()),
        }
    }

    /// Takes in what has happened, and says whether the target still runs. It reaps every child of this process.
    pub fn update(&mut self) -> bool {
        self.take_changes();
        if self.outcome.status.is_some() {
            return false;
        }
        if let Some(perf) = self.perf.as_mut().filter(|_| self.timers.is_none()) {
            let starts = perf.collect();
            if let Some(reason) = perf.shortcoming() {
                self.hand_over(reason);
            } else if starts > 1 {
                // Hundreds may follow, and once they run we get no CPU to hand over. So slow work waits for a lull.
                self.waits.due = Instant::now() + LULL;
                return true;
            }
        }
        if let Some(perf) = &mut self.perf {
            perf.read(&mut self.outcome.samples);
        }
        if Instant::now() >= self.waits.due {
            self.look_for_waits();
            self.timers.iter_mut().flatten().for_each(Timers::wake_next);
            return self.target.is_child || !procfs::has_ended(self.target.pid);
        }
        true
    }

    fn look_for_waits(&mut self) {
        let are_traced = matches!(self.timers, Some(Ok(_)));
        self.waits.look(are_traced, &mut self.outcome.samples);
    }

    fn take_changes(&mut self) {
        let samples = &mut self.outcome.samples;
        let mut timers = self.timers.as_mut().and_then(|it| it.as_mut().ok());
        for (tid, has_ended) in std::iter::from_fn(ptrace::next_change).take(STOPS_AT_ONCE) {
            if let Some(timers) = timers.as_mut().filter(|_| has_ended) {
                timers.ended(Tracee(tid), samples);
            }
            let Some((status, usage)) = ptrace::reap(tid) else {
                continue;
            };
            match &mut timers {
                Some(timers) if libc::WIFSTOPPED(status) => {
                    timers.stopped(Tracee(tid), status, samples)
                }
                // It may have been killed since it stopped.
                Some(timers) => timers.ended(Tracee(tid), samples),
                None => {}
            }
            if tid == self.target.pid && !libc::WIFSTOPPED(status) {
                let time =
                    |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec) as u64 * 1000;
                self.cpu_after = Some([usage.ru_utime, usage.ru_stime].map(time));
                self.outcome.status = Some(ExitStatus::from_raw(status));
            }
        }
    }

    fn hand_over(&mut self, reason: &'static str) {
        if self
            .timers
            .insert(Timers::attach(self.target, false, self.period))
            .is_ok()
        {
            self.outcome.handover = Some((self.started.elapsed(), reason));
            self.stop_perf();
        }
    }

    fn stop_perf(&mut self) {
        if let Some(mut perf) = self.perf.take() {
            perf.read(&mut self.outcome.samples);
            if !perf.sees_kernel {
                self.outcome.hidden_kernel_nanos = self.cpu_time()[1];
            }
        }
    }

    fn stop_timers(&mut self) {
        let Some(Ok(timers)) = &mut self.timers else {
            return;
        };
        timers.leave();
        let (mut fewest, mut since) = (usize::MAX, Instant::now());
        while let Some(Ok(timers)) = &mut self.timers {
            let (count, is_calling) = timers.remaining();
            if count < fewest {
                (fewest, since) = (count, Instant::now());
            }
            if count == 0 || since.elapsed() > PATIENCE * if is_calling { 10 } else { 1 } {
                break;
            }
            if ptrace::next_change().is_none() {
                std::thread::sleep(Duration::from_micros(200));
                timers.wake_next();
            }
            self.take_changes();
        }
    }

    /// Since the start: in user code, and in the kernel.
    fn cpu_time(&self) -> [u64; 2] {
        let now = self
            .cpu_after
            .unwrap_or_else(|| procfs::cpu_time(self.target.pid));
        [0, 1].map(|at| now[at].saturating_sub(self.cpu_before[at]))
    }

    /// Stops sampling. Whatever still runs is left as it was found.
    pub fn finish(mut self) -> Outcome {
        self.outcome.wall = self.started.elapsed();
        self.outcome.cpu_nanos = self.cpu_time().iter().sum();
        if !self.target.is_child {
            self.look_for_waits();
        }
        let shortcoming = self.perf.as_ref().and_then(PerfEvents::shortcoming);
        self.stop_perf();
        self.stop_timers();

        let mut outcome = self.outcome;
        match (self.timers, shortcoming) {
            (Some(Ok(mut timers)), _) => {
                timers.settle(&mut outcome.samples);
                outcome.handover = outcome.handover.filter(|_| timers.samples_taken > 0);
                outcome.overhead_nanos = timers.overhead_nanos;
                if let refused @ 1.. = timers.refused {
                    outcome.warnings.push(format!(
                        "{refused} of the threads could not be given a timer, as under a seccomp filter of their own or with signals blocked, and were not sampled"
                    ));
                }
                if let abandoned @ 1.. = timers.abandoned {
                    outcome.warnings.push(format!("{abandoned} of the threads that still run could not be made to delete their timer"));
                }
            }
            (Some(Err(error)), Some(reason)) => outcome.warnings.push(format!(
                "perf events {reason}, and timers could not take over, since ptrace failed ({error})"
            )),
            _ => {}
        }
        if let Some(error) = self.waits.error() {
            let warning =
                format!("no wait was measured: cannot read the threads in /proc ({error})");
            outcome.warnings.push(warning);
        }
        outcome
    }
}
