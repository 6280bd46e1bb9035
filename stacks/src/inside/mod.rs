//! Samples the threads of this process, with no privilege and no perf events.
//!
//! A running thread leaves `copies` of its stack when its `timer` fires, and when it ends a long wait (`wakes`). A blocked one
//! is not disturbed: the sampler looks at each thread's CPU clock, and reads the stack of one that stands still through `/proc`.
//! Apart from that, a thread can unwind itself: see `here`.

mod calls;
mod copies;
mod here;
mod sighting;
mod timer;
pub mod wakes;

use std::collections::BTreeMap;
use std::mem::replace;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fs, io};

use libc::pid_t;

use crate::binary::{Binaries, Binary};
use crate::live::LiveProcess;
use crate::procfs::{self, Memory, State, Status, word_in};
use crate::system::{nanos, read_clock};
use crate::unwind::{Registers, Unwinder, Unwound};
use copies::{Occasion, own_tid};
pub use here::OwnStacks;
pub use sighting::{Call, Seen, Sighting};
use timer::Timer;
use wakes::Watched;

/// The time between two looks, unless they are costly. A wait of twice this length is always seen.
const PAUSE: Duration = Duration::from_millis(5);
/// The time between two samples of a thread that blocks briefly, in nanoseconds, and the most of them in one look.
const NAP_PERIOD: u64 = 40_000_000;
const NAPS_AT_ONCE: usize = 4;
const MAX_THREADS: usize = 4096;
const MAX_BINARIES: usize = 256;
/// The mappings are read again for at most one part in this many of the time.
const MAPPING_PARTS: u32 = 200;

pub struct InsideSampler {
    pid: pid_t,
    threads: BTreeMap<pid_t, Thread>,
    /// How many threads `/proc` counted when they were listed.
    count: u64,
    stacks: Stacks,
    watched: Watched,
    /// That of the thread which started it, if there are timers. A seccomp filter that comes later may not allow them.
    unconfined: Option<Status>,
    last_look: u64,
    last_cost: Duration,
    /// What is missing from the sightings, and why.
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Stacks {
    process: LiveProcess,
    unwinder: Unwinder,
    binaries: Binaries,
}

#[derive(Default)]
struct Thread {
    /// Read when it is first needed, since a thread names itself after it has started.
    name: Option<Arc<str>>,
    timer: Option<Timer>,
    /// Its CPU time, and when that was read.
    cpu: u64,
    read_at: u64,
    /// When it last had its turn for a sample of a nap.
    napped_at: u64,
    blocked: Option<Blocked>,
}

struct Blocked {
    /// What was told of it.
    sighting: Sighting,
    futex: Option<u64>,
    last_seen: u64,
}

fn now() -> u64 {
    nanos(read_clock(libc::CLOCK_MONOTONIC))
}

/// `None` if the thread is gone.
fn cpu_time(tid: pid_t) -> Option<u64> {
    Some(nanos(read_clock(timer::cpu_clock(tid)))).filter(|it| *it > 0)
}

impl Stacks {
    fn unwind(
        &mut self,
        registers: Registers,
        word: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Arc<Unwound> {
        let own = (own_tid(), MAPPING_PARTS);
        self.process
            .unwind(own, registers, word, &mut self.unwinder, &mut self.binaries)
            .into()
    }

    /// Where the thread is, if it is blocked and has still had only this `cpu` time.
    fn of_blocked(&mut self, tid: pid_t, cpu: u64) -> Option<(Arc<Unwound>, Call)> {
        let State::Blocked {
            sp: sp @ 1..,
            ip,
            call,
        } = procfs::state(tid).ok()?
        else {
            return None;
        };
        let mut memory = Memory::of(tid);
        let stack = self.unwind(Registers { ip, sp, bp: None }, &mut |address| {
            memory.word(address)
        });
        let futex = call.filter(|it| it.0 == libc::SYS_futex).map(|it| it.1);
        let name = calls::name(call.map(|it| it.0));
        (cpu_time(tid) == Some(cpu)).then_some((stack, Call { name, futex }))
    }
}

impl Thread {
    /// `None` for one of the library's own threads.
    fn name(&mut self, tid: pid_t) -> Option<Arc<str>> {
        let name = self.name.get_or_insert_with(|| {
            procfs::name(tid)
                .unwrap_or_else(|| format!("thread {tid}"))
                .into()
        });
        let is_own = name.starts_with("ringtrace-")
            && procfs::name(std::process::id().cast_signed()).as_deref() != Some(name);
        if is_own {
            *name = "".into();
        }
        (!name.is_empty()).then(|| Arc::clone(name))
    }

    fn unblock(&mut self, time: u64, out: &mut Vec<Sighting>) {
        if let Some(Blocked {
            sighting,
            last_seen,
            ..
        }) = self.blocked.take()
        {
            let seen = Seen::Unblocked(time.saturating_sub(last_seen));
            out.push(Sighting {
                time: last_seen,
                seen,
                ..sighting
            });
        }
    }
}

impl InsideSampler {
    /// The process must have started a thread. Two calls must not overlap.
    pub fn start() -> io::Result<Self> {
        let (pid, mut warnings) = (std::process::id().cast_signed(), Vec::new());
        if fs::read_link("/proc/self").ok() != Some(pid.to_string().into()) {
            return Err(io::Error::other("/proc does not show this process"));
        }
        copies::prepare(pid)?;
        let unconfined = timer::prepare()
            .and_then(|()| Timer::start(own_tid()))
            .map(Timer::delete)
            .and_then(|()| Status::read(own_tid()));
        let unconfined = unconfined
            .map_err(|error| warnings.push(format!("running threads have no stacks: {error}")));
        if let Err(error) = procfs::state(own_tid()) {
            warnings.push(format!(
                "blocked threads have no stacks: cannot read them in /proc: {error}"
            ));
        }
        let mut stacks = Stacks::default();
        stacks.binaries.limit = Some(MAX_BINARIES);
        // This reads the binaries, which takes too long for a look.
        stacks.unwind(
            Registers {
                ip: 0,
                sp: 0,
                bp: None,
            },
            &mut |_| None,
        );
        Ok(Self {
            pid,
            threads: BTreeMap::new(),
            count: 0,
            stacks,
            watched: Watched::new(),
            unconfined: unconfined.ok(),
            last_look: now(),
            last_cost: Duration::ZERO,
            warnings,
        })
    }

    /// Those that the stacks refer to.
    pub fn binaries(&self) -> &[Arc<Binary>] {
        &self.stacks.binaries.all
    }

    /// What has been told of the threads that are still blocked.
    pub fn blocked(&self) -> impl Iterator<Item = &Sighting> {
        self.threads
            .values()
            .filter_map(|it| Some(&it.blocked.as_ref()?.sighting))
    }

    /// Those of some threads that are blocked at this moment.
    pub fn present_stacks(&mut self) -> Vec<Arc<Unwound>> {
        let stack = |&tid| Some(self.stacks.of_blocked(tid, cpu_time(tid)?)?.0);
        self.threads.keys().take(64).filter_map(stack).collect()
    }

    /// How many stacks were lost since the last call.
    pub fn take_lost(&self) -> u64 {
        copies::LOST.swap(0, Ordering::Relaxed)
    }

    /// Unwinds the copies that threads have left.
    pub fn collect(&mut self, out: &mut Vec<Sighting>) {
        let mut found = Vec::new();
        copies::drain(|header, copy| {
            let word = &mut |address| word_in(copy, header.registers.sp, address);
            found.push((header, self.stacks.unwind(header.registers, word)));
        });
        found.sort_by_key(|it| it.0.time);
        for (
            copies::Header {
                tid,
                time,
                occasion,
                ..
            },
            stack,
        ) in found
        {
            if !self.threads.contains_key(&tid) {
                self.count = 0;
            }
            let known = self.threads.entry(tid).or_default();
            if known
                .blocked
                .as_ref()
                .is_some_and(|it| it.sighting.time < time)
            {
                known.unblock(time, out);
            }
            let seen = match occasion {
                Occasion::Timer { periods, cpu } => {
                    Seen::Running(stack, u64::from(periods) * timer::PERIOD, cpu)
                }
                Occasion::Wake(futex) => Seen::Waking(stack, futex),
            };
            out.extend(known.name(tid).map(|thread| Sighting {
                tid,
                thread,
                time,
                seen,
            }));
        }
    }

    /// Collects, and looks at every thread. Returns how long to wait until the next look.
    pub fn look(&mut self, out: &mut Vec<Sighting>) -> Duration {
        let cpu_before = read_clock(libc::CLOCK_THREAD_CPUTIME_ID);
        self.collect(out);
        self.list_threads(out);
        let (mut used, mut nappers) = (0, Vec::new());
        for (&tid, known) in &mut self.threads {
            let before = now();
            let Some(cpu) = cpu_time(tid) else {
                self.count = 0;
                continue;
            };
            let (ran, since) = (
                cpu.saturating_sub(replace(&mut known.cpu, cpu)),
                replace(&mut known.read_at, now()),
            );
            used += if since > 0 { ran } else { 0 };
            match &mut known.blocked {
                Some(blocked) if ran == 0 => blocked.last_seen = before,
                None if ran == 0 => {
                    known.blocked = known.name(tid).and_then(|thread| {
                        let (stack, call) = self.stacks.of_blocked(tid, cpu)?;
                        let sighting = Sighting {
                            tid,
                            thread,
                            time: since,
                            seen: Seen::Blocked(stack, call),
                        };
                        out.push(sighting.clone());
                        Some(Blocked {
                            sighting,
                            futex: call.futex,
                            last_seen: before,
                        })
                    });
                }
                _ => known.unblock(known.read_at, out),
            }
            if since == 0 || known.blocked.is_some() || ran * 10 >= before.saturating_sub(since) * 9
            {
                known.napped_at = before;
            } else if before - known.napped_at >= NAP_PERIOD {
                nappers.push((known.napped_at, tid));
            }
        }
        self.watched.replace(
            self.threads
                .values()
                .filter_map(|it| it.blocked.as_ref()?.futex),
        );
        nappers.sort_unstable();
        nappers
            .into_iter()
            .take(NAPS_AT_ONCE)
            .for_each(|(_, tid)| out.extend(self.sample_nap(tid)));

        // Looking takes a 250th of the cores that are in use, or up to a twenty-fifth of one to keep the pause short.
        let cost = read_clock(libc::CLOCK_THREAD_CPUTIME_ID).saturating_sub(cpu_before);
        let cost = cost.min(replace(&mut self.last_cost, cost));
        let last_look = replace(&mut self.last_look, now());
        let cores = used / (self.last_look - last_look).max(1);
        (cost * 250 / cores.clamp(1, 100) as u32)
            .clamp(PAUSE, PAUSE * 2)
            .max(cost * 25)
    }

    fn sample_nap(&mut self, tid: pid_t) -> Option<Sighting> {
        let (known, time) = (self.threads.get_mut(&tid)?, now());
        let (weight, thread) = (time - replace(&mut known.napped_at, time), known.name(tid)?);
        let (stack, call) = self.stacks.of_blocked(tid, cpu_time(tid)?)?;
        Some(Sighting {
            tid,
            thread,
            time: now(),
            seen: Seen::Napping(stack, weight, call),
        })
    }

    fn allows_timers(&self) -> bool {
        (self.unconfined.as_ref())
            .is_some_and(|before| Status::read(own_tid()).is_ok_and(|it| it.is_as_free_as(before)))
    }

    /// Takes on the threads that are new, and lets go of those that have ended.
    fn list_threads(&mut self, out: &mut Vec<Sighting>) {
        let count = fs::metadata("/proc/self/task").map_or(self.count, |it| it.nlink());
        if count == self.count {
            return;
        }
        let Ok(mut tids) = procfs::threads(self.pid) else {
            return;
        };
        tids.sort_unstable();
        let (time, allows_timers) = (now(), self.allows_timers());
        for (tid, mut known) in self
            .threads
            .extract_if(.., |tid, _| tids.binary_search(tid).is_err())
        {
            known.unblock(time, out);
            known
                .timer
                .filter(|_| allows_timers)
                .into_iter()
                .for_each(Timer::delete);
            out.extend(known.name.map(|thread| Sighting {
                tid,
                thread,
                time,
                seen: Seen::Ended,
            }));
        }
        for tid in tids.into_iter().take(MAX_THREADS) {
            let known = self.threads.entry(tid).or_default();
            if known.timer.is_none() && allows_timers {
                known.timer = Timer::start(tid).ok();
            }
        }
        self.count = count;
    }
}

impl Drop for InsideSampler {
    fn drop(&mut self) {
        if self.allows_timers() {
            self.threads
                .values_mut()
                .filter_map(|it| it.timer.take())
                .for_each(Timer::delete);
        }
    }
}
