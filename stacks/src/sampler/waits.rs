//! Looks at every thread of the program and its descendants, now and then. A blocked one gets the time since
//! the last look as wait.

use std::collections::HashMap;
use std::io;
use std::mem::{replace, take};
use std::time::{Duration, Instant};

use libc::pid_t;

use super::ptrace;
use crate::live::LiveProcess;
use crate::procfs::{self, Schedstat, State};
use crate::samples::{Samples, StackId};
use crate::system::{nanos, read_clock};
use crate::unwind::{Registers, Unwinder};

/// The time between two looks, on average and at least.
const PAUSE: Duration = Duration::from_millis(4);

pub struct Waits {
    processes: HashMap<pid_t, Process>,
    unwinder: Unwinder,
    started: Instant,
    last_look: Instant,
    looks: u32,
    /// Our own time on a CPU or waiting for one, at the last look.
    own_busy_nanos: u64,
    /// When the next look is.
    pub due: Instant,
    /// Whether a thread's state has ever been read. Single failures are normal, since threads end at any time.
    has_worked: bool,
    error: Option<io::Error>,
}

#[derive(Default)]
struct Process {
    threads: HashMap<pid_t, Waiter>,
    live: LiveProcess,
}

#[derive(Default)]
struct Waiter {
    /// The time from the look before it was first seen until the last, plus its busy time before that.
    age: u64,
    schedstat: Option<Schedstat>,
    /// Its stack, if it was blocked at the last look.
    blocked_in: Option<StackId>,
    /// The time that its stacks have been given so far.
    wait_nanos: u64,
    /// The longest that it can have been stopped for us.
    held_nanos: u64,
}

impl Waits {
    pub fn new(program: pid_t) -> Self {
        let now = Instant::now();
        Self {
            processes: HashMap::from([(program, Process::default())]),
            unwinder: Unwinder::default(),
            started: now,
            last_look: now,
            looks: 0,
            own_busy_nanos: own_busy_nanos(),
            due: now + PAUSE / 4,
            has_worked: false,
            error: None,
        }
    }

    /// Why no thread's state could be read, if so.
    pub fn error(&self) -> Option<&io::Error> {
        let has_ended =
            |error: &io::Error| matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT));
        (self.error.as_ref()).filter(|error| !self.has_worked && !has_ended(error))
    }

    /// `are_traced` says that threads stop for us, until we have run.
    pub fn look(&mut self, are_traced: bool, samples: &mut Samples) {
        let (now, cpu_before) = (Instant::now(), read_clock(libc::CLOCK_THREAD_CPUTIME_ID));
        let elapsed = nanos(now - replace(&mut self.last_look, now));
        let own_before = replace(&mut self.own_busy_nanos, own_busy_nanos());
        let held = self.own_busy_nanos.saturating_sub(own_before) * u64::from(are_traced);
        let mut before = take(&mut self.processes);
        let mut pending: Vec<_> = before.keys().copied().collect();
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
                let old = replace(&mut thread.schedstat, procfs::schedstat(tid));
                if old.is_none() || thread.schedstat != old || thread.blocked_in.is_none() {
                    pending.extend(procfs::children(tid));
                    thread.held_nanos += held;
                    thread.blocked_in =
                        self.blocked_stack(tid, thread.schedstat, &mut process.live, samples);
                }
                thread.pass_time(elapsed, samples);
                process.threads.insert(tid, thread);
            }
            self.processes.insert(pid, process);
        }

        // With many threads, looking takes a fiftieth of a core. While the run is young it takes up to a fifth, since a
        // thread's wait can be off by one pause. The golden ratio keeps the pauses out of step with any loop.
        self.looks += 1;
        let cost = read_clock(libc::CLOCK_THREAD_CPUTIME_ID) - cpu_before;
        let pause = PAUSE.max((self.started.elapsed() / 30).clamp(cost * 4, cost * 50));
        self.due =
            Instant::now() + pause.mul_f64(0.5 + (f64::from(self.looks) * 0.618_034).fract());
    }

    fn blocked_stack(
        &mut self,
        tid: pid_t,
        schedstat: Option<Schedstat>,
        process: &mut LiveProcess,
        samples: &mut Samples,
    ) -> Option<StackId> {
        let state = procfs::state(tid)
            .map_err(|error| self.error = Some(error))
            .ok()?;
        self.has_worked = true;
        // A thread that has ended has no stack, and one that we have stopped waits only for us.
        let State::Blocked {
            sp: sp @ 1.., ip, ..
        } = state
        else {
            return None;
        };
        (!ptrace::is_stopped(tid)).then_some(())?;
        let stack = process.stack(
            tid,
            Registers { ip, sp, bp: None },
            &mut self.unwinder,
            samples,
        );
        // If it has run meanwhile, the frames may be of two stacks.
        (procfs::schedstat(tid) == schedstat).then_some(stack)
    }
}

fn own_busy_nanos() -> u64 {
    procfs::schedstat(std::process::id() as pid_t).map_or(0, Schedstat::busy_nanos)
}

impl Waiter {
    /// Our looks catch too many of a thread's waits or too few, by chance and by when we get a CPU. The scheduler's totals
    /// bound the sum from both sides, and a look may count double to keep within them.
    fn pass_time(&mut self, elapsed: u64, samples: &mut Samples) {
        let busy = self.schedstat.map_or(0, Schedstat::busy_nanos);
        // A thread may be found long after it began.
        self.age = match self.age {
            0 => elapsed.max(busy),
            age => age + elapsed,
        };
        if let Some(stack) = self.blocked_in {
            let most = self.age.saturating_sub(busy + self.wait_nanos);
            let least = self
                .schedstat
                .map_or(0, |_| most.saturating_sub(self.held_nanos));
            let wait = elapsed.clamp(least, most).min(2 * elapsed);
            self.wait_nanos += wait;
            samples.add_wait(stack, wait);
        }
    }
}
