//! Runs a program, or joins one that runs, and samples it for `ringtrace profile`.
//!
//! `child` starts the program and passes signals on, while `ringtrace_stacks` samples it, or `heap` reads the samples that it sends. When it has ended, `counts`
//! reads the call counters, and `functions` joins those with the samples. `owner` says whose code a function is.

mod child;
mod counts;
mod functions;
mod heap;
mod owner;

use std::io;
use std::os::fd::RawFd;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ringtrace_stacks::{Method, Outcome, Sampler, Target};

use child::Signals;
pub use child::end_like;
pub use counts::{Counts, SharedCounts};
pub use functions::Functions;
use heap::{HeapSampler, SharedHeap};

use crate::profile::Heap;

const ENDINGS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// A traced thread cannot take a signal while we are stopped. So we stop for one of these only once the program has,
/// and its children have had this long to handle it.
const STOPS: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
const STOP_DELAY: Duration = Duration::from_millis(50);

/// What one run has given.
pub struct Sampled {
    pub outcome: Outcome,
    pub heap: Option<Heap>,
}

/// What follows a program while it runs. It is used as a [`Sampler`] is.
trait Observer {
    fn update(&mut self) -> bool;
    fn descriptors(&self) -> impl Iterator<Item = RawFd>;
    fn timeout(&self) -> Duration;
    fn target_is_stopped(&self) -> bool;
    fn finish(self) -> Sampled;
}

impl Observer for Sampler {
    fn update(&mut self) -> bool {
        self.update()
    }

    fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.descriptors()
    }

    fn timeout(&self) -> Duration {
        self.timeout()
    }

    fn target_is_stopped(&self) -> bool {
        self.target_is_stopped()
    }

    fn finish(self) -> Sampled {
        Sampled {
            outcome: self.finish(),
            heap: None,
        }
    }
}

/// Runs programs. Until it is dropped, this process's signals go to them.
pub struct Launcher {
    signals: Signals,
    /// Whether the user has asked a program to end.
    pub is_interrupted: bool,
}

impl Launcher {
    pub fn new() -> Result<Self> {
        let signals = Signals::hold().context("cannot take over the signals")?;
        Ok(Self {
            signals,
            is_interrupted: false,
        })
    }

    /// Runs `command` to its end, and samples it every `period` of CPU time. It is or starts the `program`.
    pub fn sample_time(
        &mut self,
        command: &mut Command,
        program: &Path,
        period: Duration,
    ) -> Result<(Sampled, ExitStatus)> {
        self.run(command, |pid| {
            Sampler::start(
                Target {
                    pid,
                    is_child: true,
                },
                Some(program),
                period,
            )
        })
    }

    /// The same for the heap, of a program that has the runtime for that.
    pub fn sample_heap(
        &mut self,
        command: &mut Command,
        program: &Path,
    ) -> Result<(Sampled, ExitStatus)> {
        let shared = SharedHeap::create(command)
            .context("cannot make shared memory for the heap's samples")?;
        self.run(command, |pid| HeapSampler::new(shared, pid, program))
    }

    fn run<O: Observer>(
        &mut self,
        command: &mut Command,
        start: impl FnOnce(i32) -> O,
    ) -> Result<(Sampled, ExitStatus)> {
        let cannot_run = format!("cannot run {}", command.get_program().display());
        let mut child = self.signals.fork(command).context(cannot_run.clone())?;
        let mut sampler = start(child.pid);
        child.release();
        let mut stop = None;
        while sampler.update() {
            for signal in self.signals.wait(sampler.descriptors(), sampler.timeout()) {
                self.is_interrupted |= ENDINGS.contains(&signal);
                match signal {
                    _ if STOPS.contains(&signal) => stop = Some((signal, Instant::now())),
                    libc::SIGCONT => stop = None,
                    _ => self.signals.pass_on(signal, child.pid),
                }
            }
            if let Some((signal, _)) =
                stop.take_if(|it| it.1.elapsed() > STOP_DELAY && sampler.target_is_stopped())
            {
                child::stop_with(signal);
            }
        }
        let sampled = sampler.finish();
        child.exec_result().context(cannot_run)?;
        let status = sampled
            .outcome
            .status
            .context("the program's end was missed")?;
        Ok((sampled, status))
    }
}

/// Samples a process until it ends, `length` has passed, or the user interrupts.
pub fn attach(pid: i32, length: Option<Duration>, period: Duration) -> Result<Sampled> {
    let mut signals = Signals::hold().context("cannot take over the signals")?;
    let mut sampler = Sampler::start(
        Target {
            pid,
            is_child: false,
        },
        None,
        period,
    );
    if sampler.method() == Method::None {
        bail!(
            "{}; without root, both need a process of your own, and ptrace needs kernel.yama.ptrace_scope at 0",
            sampler.finish().warnings.join("; ")
        );
    }
    let started = Instant::now();
    let left = || {
        length
            .unwrap_or(Duration::MAX)
            .saturating_sub(started.elapsed())
    };
    while sampler.update() && !left().is_zero() {
        let taken = signals.wait(sampler.descriptors(), sampler.timeout().min(left()));
        // If we stopped, so would the process.
        if taken
            .iter()
            .any(|it| ENDINGS.contains(it) || STOPS.contains(it))
        {
            break;
        }
    }
    Ok(Observer::finish(sampler))
}

/// The program that a process runs, and its arguments.
pub fn command_of(pid: i32) -> Result<Vec<String>> {
    let program = match std::fs::read_link(format!("/proc/{pid}/exe")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("no program runs as process {pid}")
        }
        program => program.with_context(|| format!("cannot look at process {pid}"))?,
    };
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let line = String::from_utf8_lossy(&line);
    let words = [name.trim_end_matches(" (deleted)")]
        .into_iter()
        .chain(line.split_terminator('\0').skip(1));
    Ok(words.map(String::from).collect())
}
