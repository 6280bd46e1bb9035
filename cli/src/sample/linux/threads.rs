//! Looks at every thread of the program and its descendants, now and then. A blocked one gets the time since
//! the last look as wait. Where there are no perf events, a running one is stopped for a CPU sample.

use std::collections::HashMap;
use std::io;
use std::mem::{replace, take};
use std::path::PathBuf;
use std::time::Instant;

use libc::pid_t;
use ringtrace::__private::nanos;

use super::procfs::{self, Schedstat, State};
use super::ptrace::{self, Stop};
use crate::sample::binaries::AddressSpace;
use crate::sample::stacks::{Samples, StackId};
use crate::sample::unwind::Snapshot;

pub struct Threads {
    processes: HashMap<pid_t, Process>,
    last_poll: Instant,
    stops_threads: bool,
    reading: Attempts,
    stopping: Attempts,
}

#[derive(Default)]
struct Process {
    threads: HashMap<pid_t, Thread>,
    space: AddressSpace,
    /// The program that it ran when `space` was read.
    program: Option<PathBuf>,
}

#[derive(Default)]
struct Thread {
    /// The time from the look before it was first seen until the last.
    age: u64,
    schedstat: Option<Schedstat>,
    /// Its stack, if it was blocked at the last look.
    blocked_in: Option<StackId>,
    /// The times that its samples have been given so far.
    wait_nanos: u64,
    cpu_nanos: u64,
    /// It has been asked to stop, this long after the look before.
    stopping: Option<u64>,
}

/// Whether something has ever worked. Single failures are normal, since threads end at any time.
#[derive(Default)]
struct Attempts {
    has_worked: bool,
    error: Option<io::Error>,
}

impl Attempts {
    fn note<T>(&mut self, result: io::Result<T>) -> Option<T> {
        self.has_worked |= result.is_ok();
        result.map_err(|error| self.error = Some(error)).ok()
    }

    fn failure(&self) -> Option<&io::Error> {
        let has_ended = |error: &&io::Error| error.raw_os_error() == Some(libc::ESRCH);
        (self.error.as_ref()).filter(|error| !self.has_worked && !has_ended(error))
    }
}

impl Threads {
    pub fn new(program: pid_t, started: Instant, stops_threads: bool) -> Self {
        Self {
            processes: HashMap::from([(program, Process::default())]),
            last_poll: started,
            stops_threads,
            reading: Attempts::default(),
            stopping: Attempts::default(),
        }
    }

    /// Why no thread's state could be read, if so.
    pub fn proc_error(&self) -> Option<&io::Error> {
        self.reading.failure()
    }

    /// Why no thread could be stopped, if so.
    pub fn ptrace_error(&self) -> Option<&io::Error> {
        self.stopping.failure().or(self.proc_error())
    }

    pub fn poll(&mut self, samples: &mut Samples) {
        let now = Instant::now();
        let elapsed = nanos(now - replace(&mut self.last_poll, now));
        let mut before = take(&mut self.processes);
        let mut pending: Vec<_> = before.keys().copied().collect();
        let mut running = Vec::new();
        while let Some(pid) = pending.pop() {
            if self.processes.contains_key(&pid) {
                continue;
            }
            let Ok(tids) = procfs::threads(pid) else {
                continue;
            };
            let mut process = before.remove(&pid).unwrap_or_default();
            let mut known = take(&mut process.threads);
            for tid in tids {
                let mut thread = known.remove(&tid).unwrap_or_default();
                let schedstat = procfs::schedstat(pid, tid);
                let old = replace(&mut thread.schedstat, schedstat);
                let has_run = schedstat.is_none() || schedstat != old;
                if has_run || thread.blocked_in.is_none() {
                    pending.extend(procfs::children(pid, tid));
                    thread.blocked_in = None;
                    match self.reading.note(procfs::state(pid, tid)) {
                        _ if thread.stopping.is_some() => {}
                        // A thread that has ended has no stack.
                        None | Some(State::Blocked { sp: 0, .. }) => {}
                        Some(State::Blocked { sp, ip }) => {
                            let (bp, stack) = (None, procfs::stack(tid, sp));
                            // If it has run meanwhile, the copy may be of another stack.
                            if procfs::schedstat(pid, tid) == schedstat {
                                let snapshot = Snapshot { ip, sp, bp, stack };
                                thread.blocked_in = Some(process.stack(tid, &snapshot, samples));
                            }
                        }
                        Some(State::Running) if has_run => running.push((pid, tid)),
                        Some(State::Running) => {}
                    }
                }
                thread.pass_time(elapsed, samples);
                process.threads.insert(tid, thread);
            }
            self.processes.insert(pid, process);
        }
        // Last, so that they are not kept waiting.
        for (pid, tid) in running.into_iter().filter(|_| self.stops_threads) {
            let process = self.processes.get_mut(&pid);
            if let Some(thread) = process.and_then(|process| process.threads.get_mut(&tid)) {
                thread.stopping = self.stopping.note(ptrace::interrupt(tid)).map(|()| elapsed);
            }
        }
    }

    /// Gives a stopped thread's stack the CPU time that the thread has used since its last sample.
    pub fn sample_stopped(&mut self, stop: Stop, samples: &mut Samples) {
        let tid = stop.tid;
        let mut processes = self.processes.iter_mut();
        let Some((&pid, process)) = processes.find(|(_, it)| it.threads.contains_key(&tid)) else {
            return;
        };
        let snapshot = stop.registers.map(|registers| Snapshot {
            ip: registers.rip,
            sp: registers.rsp,
            bp: Some(registers.rbp),
            stack: procfs::stack(tid, registers.rsp),
        });
        let schedstat = procfs::schedstat(pid, tid);
        drop(stop);
        let thread = process.threads.entry(tid).or_default();
        let elapsed = thread.stopping.take().unwrap_or(0);
        let used = schedstat.map_or(elapsed, |it| {
            it.running_nanos.saturating_sub(thread.cpu_nanos)
        });
        if let Some(snapshot) = snapshot {
            thread.cpu_nanos += used;
            let stack = process.stack(tid, &snapshot, samples);
            samples.add_cpu(stack, used);
        }
    }
}

impl Process {
    /// Reads the mappings again if they cannot be the thread's, as after `exec` or `dlopen`.
    fn stack(&mut self, tid: pid_t, thread: &Snapshot, samples: &mut Samples) -> StackId {
        let program = procfs::program(tid);
        let is_stale = self.program != program || !samples.is_mapped(thread, &self.space);
        if is_stale && program.is_some() {
            self.space = procfs::address_space(tid, &mut samples.binaries);
            self.program = program;
        }
        samples.stack(Some(thread), &self.space, false)
    }
}

impl Thread {
    /// We get a CPU more easily while the program is blocked, so our looks alone would overstate its wait.
    /// The scheduler's totals bound it.
    fn pass_time(&mut self, elapsed: u64, samples: &mut Samples) {
        let busy = (self.schedstat).map_or(0, |it| it.running_nanos + it.runnable_nanos);
        // A child process may be found long after it began.
        self.age = match self.age {
            0 => elapsed.max(busy),
            age => age + elapsed,
        };
        if let Some(stack) = self.blocked_in {
            let wait = elapsed.min(self.age.saturating_sub(busy + self.wait_nanos));
            self.wait_nanos += wait;
            samples.add_wait(stack, wait);
        }
    }
}
