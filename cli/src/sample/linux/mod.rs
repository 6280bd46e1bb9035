//! Samples a process and its descendants on Linux.
//!
//! `child` starts the program and passes signals on. CPU time comes from `perf`, or where that is denied
//! from stopping running threads with `ptrace`. `threads` finds those, and the blocked ones, through `procfs`.

mod child;
mod perf;
mod procfs;
mod ptrace;
mod threads;

use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtrace::__private::nanos;

use super::binaries::VDSO;
use super::stacks::Samples;
use crate::profile::{Run, Sampler};
pub use child::end_like;
use child::{Change, Signals};
use perf::PerfEvents;
pub use procfs::memory_file;
use threads::Threads;

/// The time between two looks at the threads, on average and at least.
const POLL: Duration = Duration::from_millis(4);

pub struct Outcome {
    pub status: ExitStatus,
    pub samples: Samples,
    pub cpu: CpuTime,
}

/// What the kernel charged to the program and the children that it waited for, in nanoseconds.
#[derive(Clone, Copy)]
pub struct CpuTime {
    pub user: u64,
    pub kernel: u64,
}

/// Runs `program` to its end, and says in `run` how it was sampled.
pub fn run(program: &mut Command, period: Duration, run: &mut Run) -> Result<Outcome> {
    let path = Path::new(program.get_program()).to_owned();
    let mut samples = Samples::default();
    samples.program = samples.binaries.find(&path);
    let vdso = procfs::vdso().ok();
    samples.binaries.vdso = vdso.and_then(|file| samples.binaries.add(Path::new(VDSO), file));

    let mut signals = Signals::hold().context("cannot take over the signals")?;
    let mut perf = PerfEvents::open(period);
    let started = Instant::now();
    let pid = (signals.spawn(program)).with_context(|| format!("cannot run {}", path.display()))?;
    let mut threads = Threads::new(pid, started, perf.is_err());
    let (mut due, mut polls) = (started, 0_u32);
    let (status, cpu) = 'running: loop {
        let descriptors = perf.iter().flat_map(PerfEvents::descriptors);
        signals.wait(
            descriptors,
            due.saturating_duration_since(Instant::now()),
            pid,
        )?;
        while let Some(change) = child::next_change(pid)? {
            match change {
                Change::Ended(status, cpu) => break 'running (status, cpu),
                Change::Stopped(stop) => threads.sample_stopped(*stop, &mut samples),
            }
        }
        if let Ok(perf) = &mut perf {
            perf.read(&mut samples);
        }
        if Instant::now() >= due {
            let before = child::own_cpu_time();
            threads.poll(&mut samples);
            polls += 1;
            // With many threads, polling still takes at most a fiftieth of a core. The golden ratio
            // spreads the pauses, so that they keep step with no loop in the program.
            let pause = POLL.max((child::own_cpu_time() - before).min(POLL * 5) * 50);
            due = Instant::now() + pause.mul_f64(0.5 + (f64::from(polls) * 0.618_034).fract());
        }
    };
    run.wall_nanos = nanos(started.elapsed());

    (run.sampler, run.period_nanos) = match perf {
        Ok(perf) => (perf.finish(&mut samples, &mut run.warnings), nanos(period)),
        Err(denied) => match threads.ptrace_error() {
            None => (Sampler::Timer, run.wall_nanos / u64::from(polls.max(1))),
            Some(error) => {
                run.warnings.push(format!(
                    "no CPU time was sampled: perf_event_open failed ({denied}), and so did ptrace ({error})"
                ));
                (Sampler::None, 0)
            }
        },
    };
    if let Some(error) = threads.proc_error() {
        let warning = format!("no wait was measured: cannot read the threads in /proc ({error})");
        run.warnings.push(warning);
    }
    signals.release();
    Ok(Outcome {
        status,
        samples,
        cpu,
    })
}

/// The result of a system call that returns -1 and sets `errno` when it fails.
fn check<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}
