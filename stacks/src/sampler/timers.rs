//! CPU samples without perf events. Each thread gets a timer on its own CPU time, which the kernel checks at each tick of
//! the scheduler. Its signal stops the thread where it ran, however long we take to get a CPU. We trace the thread, so
//! we read its stack and discard the signal, and the program never sees it.

use std::collections::HashMap;
use std::io;
use std::mem::{replace, take};

use libc::{c_int, pid_t};

use super::calls::{Call, Calls, MARK, Timer};
use super::ptrace::{self, Restarts, Stop, Tracee};
use super::target::Target;
use crate::binary::{VDSO, own_vdso};
use crate::live::LiveProcess;
use crate::procfs::{self, State, Status};
use crate::samples::{Samples, StackId};
use crate::system::RESERVED_SIGNAL;
use crate::unwind::{Registers, Unwinder};

/// How many samples share the CPU time in which they were taken.
const BATCH: usize = 8;
/// A sample gets at most this many times its own ticks. More would be a guess.
const MAX_SCALE: u64 = 4;

/// How many blocked threads of a process that we join or leave are woken at a time. The others sleep on, and do not wait for us.
const WOKEN_AT_ONCE: usize = 4;

pub struct Timers {
    target: Target,
    period: u64,
    /// Of a process whose seccomp filters we have too, so they allow timers if they allow us.
    unconfined: Status,
    /// Where the vDSO has a `syscall` instruction.
    instruction_offset: u64,
    threads: HashMap<Tracee, Thread>,
    processes: HashMap<pid_t, Process>,
    unwinder: Unwinder,
    /// What threads that have ended had left. Most of a short thread's time has no sample of its own.
    ended: Batch,
    /// Those that are yet to be woken.
    sleepers: Vec<Tracee>,
    is_leaving: bool,
    pub samples_taken: u64,
    /// The program's CPU time in the calls that we had it make.
    pub overhead_nanos: u64,
    /// How many threads could not be given a timer.
    pub refused: u64,
    /// How many could not be made to delete theirs.
    pub abandoned: u64,
}

#[derive(Default)]
struct Process {
    live: LiveProcess,
    vdso: Option<u64>,
    /// The timers of threads that have ended, which count towards the user's limit until they are deleted.
    stale_timers: Vec<c_int>,
}

#[derive(Default)]
struct Thread {
    pid: pid_t,
    phase: Phase,
    timer: Option<c_int>,
    signal: c_int,
    /// Its CPU time when that was last read.
    cpu_nanos: u64,
    batch: Batch,
    restarts: Option<Restarts>,
}

#[derive(Default)]
enum Phase {
    /// At its next interruption it starts its timer, or deletes it if we are leaving.
    #[default]
    Wanted,
    Calling(Box<Calls>),
    Running,
    Detached,
}

/// Samples that have no weight yet. Ticks say where the time went, and the thread's exact CPU time how much it was.
#[derive(Default)]
struct Batch {
    /// Each with its ticks, in nanoseconds. A long system call has one sample for many.
    samples: Vec<(StackId, u64)>,
    cpu_nanos: u64,
}

impl Batch {
    fn settle(&mut self, samples: &mut Samples) {
        let batch = take(self);
        let ticks: u64 = batch.samples.iter().map(|it| it.1).sum();
        let scale = (batch.cpu_nanos as f64 / ticks as f64).min(MAX_SCALE as f64);
        for (stack, ticks) in batch.samples {
            samples.add_cpu(stack, (ticks as f64 * scale) as u64);
        }
    }
}

impl Thread {
    /// Its CPU time since the last call.
    fn used(&mut self, tracee: Tracee) -> Option<u64> {
        let now = procfs::schedstat(tracee.0)?.running_nanos;
        Some(now.saturating_sub(replace(&mut self.cpu_nanos, now)))
    }

    fn resume(&self, tracee: Tracee, signal: c_int) {
        match self.phase {
            Phase::Detached => return tracee.detach(),
            Phase::Wanted => _ = tracee.interrupt(),
            _ => {}
        }
        tracee.resume(signal);
    }
}

impl Timers {
    /// Traces the target and its descendants. One that `waits_to_exec` gets its timer after that.
    pub fn attach(target: Target, waits_to_exec: bool, period: u64) -> io::Result<Self> {
        let unconfined = procfs::common_ancestor(target.pid)?;
        if !Status::read(target.pid)?.is_as_free_as(&unconfined) {
            return Err(io::Error::other(
                "its seccomp filter might kill it for starting a timer",
            ));
        }
        let instruction =
            own_vdso().and_then(|code| code.windows(2).rposition(|it| it == b"\x0f\x05"));
        let mut timers = Self {
            target,
            period,
            unconfined,
            instruction_offset: instruction.ok_or(io::Error::other("there is no vDSO"))? as u64,
            threads: HashMap::new(),
            processes: HashMap::new(),
            unwinder: Unwinder::default(),
            ended: Batch::default(),
            sleepers: Vec::new(),
            is_leaving: false,
            samples_taken: 0,
            overhead_nanos: 0,
            refused: 0,
            abandoned: 0,
        };
        ptrace::while_reaping(target.pid, || timers.seize_all(waits_to_exec))?;
        timers.interrupt_all();
        Ok(timers)
    }

    fn seize_all(&mut self, waits_to_exec: bool) -> io::Result<()> {
        Tracee(self.target.pid).seize()?;
        let mut seized = vec![Tracee(self.target.pid)];
        // A thread that is not traced yet may start another.
        while !seized.is_empty() {
            for tracee in seized {
                let thread = self.threads.entry(tracee).or_default();
                thread.used(tracee);
                if waits_to_exec {
                    thread.phase = Phase::Running;
                }
            }
            // One that calls `exec` takes the id of its main thread, and stays untraced. So that id is tried again, last.
            let all = procfs::family(self.target.pid)
                .into_iter()
                .flat_map(|(pid, tids)| tids.into_iter().chain([pid]));
            seized = all.map(Tracee).filter(|it| it.seize().is_ok()).collect();
        }
        Ok(())
    }

    /// Asks each thread that has calls to make to stop.
    fn interrupt_all(&mut self) {
        self.sleepers.clear();
        let unsettled = self
            .threads
            .iter()
            .filter(|it| !matches!(it.1.phase, Phase::Running));
        for (tracee, is_wanted) in
            Vec::from_iter(unsettled.map(|it| (*it.0, matches!(it.1.phase, Phase::Wanted))))
        {
            match procfs::state(tracee.0) {
                // A main thread that has ended stays until its process does, and never stops.
                Ok(State::Blocked { sp: 0, .. }) => _ = self.threads.remove(&tracee),
                Ok(State::Blocked { .. }) if is_wanted => self.sleepers.push(tracee),
                _ => _ = self.interrupt(tracee),
            }
        }
        // One that wakes by itself before its turn runs unsampled, and hundreds of those leave us no CPU to catch up.
        let is_urgent = self.target.is_child && !self.is_leaving;
        let count = if is_urgent {
            self.sleepers.len()
        } else {
            WOKEN_AT_ONCE
        };
        (0..count).for_each(|_| self.wake_next());
    }

    /// It is also to be called now and then, since a thread that is held in the kernel does not make way for the next.
    pub fn wake_next(&mut self) {
        while let Some(tracee) = self.sleepers.pop() {
            let is_wanted = self
                .threads
                .get(&tracee)
                .is_some_and(|it| matches!(it.phase, Phase::Wanted));
            if is_wanted && self.interrupt(tracee) {
                break;
            }
        }
    }

    /// Says whether the thread is still there.
    fn interrupt(&mut self, tracee: Tracee) -> bool {
        let is_traced = tracee.interrupt().is_ok();
        if !is_traced {
            self.threads.remove(&tracee);
        }
        is_traced
    }

    /// Deals with a stop, and lets the thread go on.
    pub fn stopped(&mut self, tracee: Tracee, status: c_int, samples: &mut Samples) {
        let stop = tracee.stop(status);
        let mut thread = self.threads.remove(&tracee).unwrap_or_default();
        let ticks = match stop {
            Stop::Signal(_) => self.ticks_of_own_signal(tracee),
            _ => None,
        };
        let signal = match stop {
            Stop::Signal(signal) if ticks.is_none() => signal,
            _ => 0,
        };
        match (stop, &mut thread.phase) {
            (Stop::Group, _) if !self.is_leaving => tracee.listen(),
            (Stop::Exec(former), _) => {
                // Its timers are gone, and so are the other threads.
                if let Some(former) = self.threads.remove(&former) {
                    self.retire(replace(&mut thread, former), samples);
                }
                self.processes.remove(&tracee.0);
                (thread.timer, thread.phase) = (None, Phase::Wanted);
                thread.resume(tracee, 0);
            }
            (Stop::Call, Phase::Calling(calls)) => {
                if calls.advance() {
                    thread.timer = calls.timer;
                    self.overhead_nanos += thread.used(tracee).unwrap_or(0);
                    self.end_calls(tracee, &mut thread);
                }
            }
            (_, Phase::Calling(_)) => {
                // The kernel puts back a signal that is blocked by now.
                if signal != 0 {
                    tracee.block_signals(u64::MAX);
                }
                tracee.resume_to_call(signal);
            }
            (Stop::Interrupted | Stop::Group, Phase::Wanted) => {
                tracee.restart_failed_call(signal, &mut thread.restarts);
                thread.batch.cpu_nanos += thread.used(tracee).unwrap_or(0);
                match self.begin_calls(tracee, &mut thread) {
                    Some(calls) => thread.phase = Phase::Calling(Box::new(calls)),
                    None => self.end_calls(tracee, &mut thread),
                }
            }
            (Stop::Started(child), _) => {
                // It may have come and gone already, and then takes no request.
                if !self.is_leaving || child.interrupt().is_ok() {
                    self.threads.entry(child).or_default();
                }
                thread.resume(tracee, 0);
            }
            _ => {
                tracee.restart_failed_call(signal, &mut thread.restarts);
                if let Some(ticks) = ticks {
                    self.sample(tracee, &mut thread, ticks, samples);
                }
                thread.resume(tracee, signal);
            }
        }
        match thread.phase {
            Phase::Detached => self.retire(thread, samples),
            _ => _ = self.threads.insert(tracee, thread),
        }
    }

    /// The nanoseconds that the signal stands for, if it is of our timer.
    fn ticks_of_own_signal(&self, tracee: Tracee) -> Option<u64> {
        let signal = tracee.signal().ok();
        let signal = signal.filter(|it| it.code == libc::SI_TIMER && it.value == MARK)?;
        Some((signal.overruns as u64 + 1) * self.period)
    }

    fn sample(&mut self, tracee: Tracee, thread: &mut Thread, ticks: u64, samples: &mut Samples) {
        let Ok(at) = tracee.registers() else {
            return;
        };
        let registers = Registers {
            ip: at.rip,
            sp: at.rsp,
            bp: Some(at.rbp),
        };
        let process = &mut self.processes.entry(thread.pid).or_default().live;
        let stack = process.stack(tracee.0, registers, &mut self.unwinder, samples);
        self.samples_taken += 1;
        thread.batch.samples.push((stack, ticks));
        thread.batch.cpu_nanos += thread.used(tracee).unwrap_or(ticks);
        if thread.batch.samples.len() >= BATCH {
            thread.batch.settle(samples);
        }
    }

    fn begin_calls(&mut self, tracee: Tracee, thread: &mut Thread) -> Option<Calls> {
        let status = Status::read(tracee.0).ok()?;
        let (pid, own_id) = status.ids()?;
        thread.pid = pid;
        status.is_as_free_as(&self.unconfined).then_some(())?;
        let process = self.processes.entry(pid).or_default();
        let vdso = || {
            procfs::code_regions(tracee.0)
                .into_iter()
                .find(|it| it.path == *VDSO)
        };
        process.vdso = process.vdso.or_else(|| Some(vdso()?.start));

        // If we are killed, the timers go on. Their signal then ends what we have started, and is ignored by any other process:
        // libc handles it once there are threads, and SIGURG is ignored by default.
        if thread.timer.is_none() {
            let takes_reserved = self.target.is_child || status.catches(RESERVED_SIGNAL);
            // A program that blocks a signal may wait for it, and would get ours.
            (takes_reserved || tracee.0 != pid || !status.blocks(libc::SIGURG)).then_some(())?;
            thread.signal = if takes_reserved {
                RESERVED_SIGNAL
            } else {
                libc::SIGURG
            };
        }
        let timer = Timer {
            signal: thread.signal,
            thread: own_id,
            // At an even spread of points in the period, by the golden ratio.
            first: 1 + (self.period as f64 * (f64::from(tracee.0) * 0.618_034).fract()) as u64,
            period: self.period,
        };
        let mut calls = Vec::from_iter(thread.timer.map(Call::Delete));
        if !self.is_leaving {
            calls.extend([Call::Start(timer), Call::Create(timer)]);
        }
        calls.extend(process.stale_timers.drain(..).map(Call::Delete));
        Calls::begin(
            tracee,
            process.vdso? + self.instruction_offset,
            calls,
            thread.signal,
        )
    }

    fn end_calls(&mut self, tracee: Tracee, thread: &mut Thread) {
        let has_new_timer = thread.timer.is_some() && matches!(thread.phase, Phase::Calling(_));
        thread.phase = if !self.is_leaving {
            self.refused += u64::from(!has_new_timer && tracee.registers().is_ok());
            Phase::Running
        } else if has_new_timer {
            Phase::Wanted
        } else {
            self.abandoned += u64::from(thread.timer.is_some());
            Phase::Detached
        };
        thread.resume(tracee, 0);
        self.wake_next();
    }

    /// Takes note of a thread that has ended, before it is reaped.
    pub fn ended(&mut self, tracee: Tracee, samples: &mut Samples) {
        if let Some(mut thread) = self.threads.remove(&tracee) {
            if let Some(timer) = thread.timer {
                thread.batch.cpu_nanos += thread.used(tracee).unwrap_or(0);
                if let Some(process) = self.processes.get_mut(&thread.pid) {
                    process.stale_timers.push(timer);
                }
            }
            self.retire(thread, samples);
        }
        self.processes.remove(&tracee.0);
        self.wake_next();
    }

    fn retire(&mut self, thread: Thread, samples: &mut Samples) {
        self.ended.samples.extend(thread.batch.samples);
        self.ended.cpu_nanos += thread.batch.cpu_nanos;
        if self.ended.samples.len() >= BATCH {
            self.ended.settle(samples);
        }
    }

    /// From now on each thread that stops deletes its timer, and is traced no longer.
    pub fn leave(&mut self) {
        self.is_leaving = true;
        for thread in self
            .threads
            .values_mut()
            .filter(|it| matches!(it.phase, Phase::Running))
        {
            thread.phase = Phase::Wanted;
        }
        self.interrupt_all();
    }

    /// How many threads are still traced, and whether any is in the middle of our calls.
    pub fn remaining(&self) -> (usize, bool) {
        let is_calling = self
            .threads
            .values()
            .any(|it| matches!(it.phase, Phase::Calling(_)));
        (self.threads.len(), is_calling)
    }

    /// Gives the last samples their weights.
    pub fn settle(&mut self, samples: &mut Samples) {
        for thread in take(&mut self.threads).into_values() {
            self.abandoned += u64::from(thread.timer.is_some());
            self.retire(thread, samples);
        }
        self.ended.settle(samples);
    }
}
