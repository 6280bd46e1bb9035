//! Samples a program's heap. Its processes send their samples through `shared` memory, and the `ledger` follows those.

mod ledger;
mod shared;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::path::Path;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ringtrace::__private::format_bytes;
use ringtrace_core::heap::Estimate;
use ringtrace_stacks::{CopiedStacks, Outcome, Samples, StackId, Weight, has_ended, is_stopped};

use super::{Observer, Sampled, child};
use crate::profile::Heap;
use ledger::Ledger;
use shared::Reader;
pub use shared::SharedHeap;

/// The time between two readings of the queues, while samples come and while none do.
const BUSY_PAUSE: Duration = Duration::from_millis(2);
const IDLE_PAUSE: Duration = Duration::from_millis(10);
/// Each reading begins with a search for processes that have ended. With more than so many, it is made this seldom.
const MANY_PROCESSES: usize = 16;
const SWEEP_PAUSE: Duration = Duration::from_millis(50);
/// This much of the resident memory can be code, stacks and our queue.
const RESIDENT_SLACK: u64 = 32 << 20;

/// It is unwound only if its sample outlasts the reading in which it came, or was there at the peak.
type LazyStack = Rc<OnceCell<StackId>>;

pub struct HeapSampler {
    shared: SharedHeap,
    pid: i32,
    /// By the index of their queue.
    processes: BTreeMap<usize, (i32, Reader)>,
    /// How many there have been.
    count: u64,
    ledger: Ledger<LazyStack>,
    stacks: CopiedStacks,
    started: Instant,
    swept: Instant,
    is_busy: bool,
    /// The program's status, and the most memory that it had resident.
    end: Option<(ExitStatus, u64)>,
}

fn add(samples: &mut Samples, stack: &LazyStack, held: [Estimate; 2]) {
    let stack = *stack
        .get()
        .expect("a stack that outlasts its reading is unwound");
    samples.add(
        stack,
        Weight {
            held,
            ..Weight::default()
        },
    );
}

impl HeapSampler {
    pub fn new(shared: SharedHeap, pid: i32, program: &Path) -> Self {
        Self {
            shared,
            pid,
            processes: BTreeMap::new(),
            count: 0,
            ledger: Ledger::new(),
            stacks: CopiedStacks::new(program),
            started: Instant::now(),
            swept: Instant::now(),
            is_busy: true,
            end: None,
        }
    }

    fn read(&mut self, index: usize) {
        let Some((pid, reader)) = self.processes.get_mut(&index) else {
            return;
        };
        self.is_busy |= reader.read(|messages| {
            let mut new = Vec::new();
            for (message, copy) in messages {
                let (address, size, total) = (message.address, message.size, message.total);
                match message.period {
                    _ if address == 0 => self.stacks.meet(*pid),
                    0 => self.ledger.freed(index, address, total),
                    period => {
                        let (stack, held) =
                            (LazyStack::default(), Estimate::of_sample(size, period));
                        new.push((Rc::downgrade(&stack), message.registers, copy));
                        self.ledger
                            .allocated(index, address, (size, held), stack, total);
                    }
                }
            }
            for (stack, registers, copy) in new {
                if let Some(stack) = stack.upgrade() {
                    stack.get_or_init(|| self.stacks.unwind(*pid, registers, copy));
                }
            }
        });
    }

    /// Takes the last messages of the processes for which `is_over` holds, and then their end.
    fn retire(&mut self, is_over: impl Fn(i32) -> bool) -> Vec<Reader> {
        let over = Vec::from_iter(
            self.processes
                .iter()
                .filter(|it| is_over(it.1.0))
                .map(|it| *it.0),
        );
        for index in &over {
            self.processes.entry(*index).and_modify(|it| it.1.look());
            self.read(*index);
        }
        let end = |index| {
            let (pid, reader) = self.processes.remove(&index)?;
            let samples = &mut self.stacks.samples;
            self.ledger.ended(index, |stack, live| {
                add(samples, stack, [Estimate::default(), live])
            });
            self.stacks.forget(pid);
            Some(reader)
        };
        over.into_iter().filter_map(end).collect()
    }

    fn notes(&self, peak: u64) -> Vec<String> {
        let resident = self.end.map_or(0, |it| it.1);
        let notes = [
            (self.end.filter(|it| it.0.code().is_none())).map(|it| format!("the program ended by {}", it.0)),
            (self.count > 1).then(|| {
                format!("the peak is that of {} processes together, and live is what each held at its own end; a forked child has only what it allocated", self.count)
            }),
            (resident > peak.saturating_mul(2).saturating_add(RESIDENT_SLACK)).then(|| {
                format!("up to {} was resident; the rest is unknown: it may be free memory that the allocator kept, stacks, or memory from mmap", format_bytes(resident))
            }),
        ];
        notes.into_iter().flatten().collect()
    }
}

impl Observer for HeapSampler {
    fn update(&mut self) -> bool {
        (self.end, self.is_busy) = (child::reap(self.pid), false);
        let new = Vec::from_iter(
            self.shared
                .owners()
                .filter(|it| !self.processes.contains_key(&it.0)),
        );
        // What is read below was sent before the search, so it never adds to the bytes of a process that had ended.
        self.processes.values_mut().for_each(|it| it.1.look());
        if self.processes.len() <= MANY_PROCESSES
            || !new.is_empty()
            || self.swept.elapsed() >= SWEEP_PAUSE
        {
            self.swept = Instant::now();
            let program = self.pid;
            // A process that comes again has called `exec`.
            for reader in self
                .retire(|pid| new.iter().any(|it| it.1 == pid) || pid != program && has_ended(pid))
            {
                self.shared.release(reader);
            }
        }
        for (index, pid) in new {
            // If this fails, the process waits and it is tried again.
            if let Ok(mut reader) = self.shared.open(index) {
                reader.look();
                self.processes.insert(index, (pid, reader));
                self.count += 1;
            }
        }
        Vec::from_iter(self.processes.keys().copied())
            .into_iter()
            .for_each(|index| self.read(index));
        self.end.is_none()
    }

    fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        std::iter::empty()
    }

    fn timeout(&self) -> Duration {
        if self.is_busy { BUSY_PAUSE } else { IDLE_PAUSE }
    }

    fn target_is_stopped(&self) -> bool {
        is_stopped(self.pid)
    }

    fn finish(mut self) -> Sampled {
        let wall = self.started.elapsed();
        self.retire(|_| true);
        let mut peak = Estimate::default();
        for (stack, held) in self.ledger.at_peak() {
            add(&mut self.stacks.samples, stack, [held, Estimate::default()]);
            peak += held;
        }
        let header = self.shared.header();
        let warnings = [
            (self.count == 0).then_some("the heap is unknown: the program has no sampler, could not reach our memory, or allocated nothing"),
            header.is_incomplete.load(Relaxed).then_some("some processes are missing: they got no memory for their samples, or cannot see the command"),
            header.misses_libraries.load(Relaxed).then_some("what shared libraries allocate is unknown, as by libc's strdup, since the program has a malloc of its own"),
        ];
        let heap = Heap {
            period: header.longest_period.load(Relaxed),
            has_peak: true,
            notes: self.notes(peak.value),
        };
        let outcome = Outcome {
            samples: self.stacks.samples,
            status: self.end.map(|it| it.0),
            wall,
            warnings: warnings.into_iter().flatten().map(String::from).collect(),
            ..Outcome::default()
        };
        Sampled {
            outcome,
            heap: Some(heap),
        }
    }
}
