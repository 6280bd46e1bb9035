//! The threads' states, and how any stretch of a thread's time divides among them.

use foldhash::HashMap;
use ringtrace_writer::chrome::state::{BLOCKED, PAUSED, PREEMPTED, RESOLUTION, RUNNING, STATES_OF};

use crate::spans::Threads;
use crate::{Field, Id, Phase, TraceEvent};

/// In the order of [`Split::nanos`].
const NAMES: [&str; 3] = [RUNNING, BLOCKED, PREEMPTED];

/// How some time divides. What the trace has no state for is in none of the three.
#[derive(Clone, Copy, Default)]
pub struct Split {
    /// Running, blocked and preempted.
    pub nanos: [u64; 3],
    /// If it rests on estimates: how far off each end of the time may be.
    pub resolution: u64,
}

impl Split {
    pub fn running(&self) -> u64 {
        self.nanos[0]
    }

    pub fn known(&self) -> u64 {
        self.nanos.into_iter().fold(0, u64::saturating_add)
    }

    pub fn add(&mut self, other: Self) {
        self.nanos = std::array::from_fn(|at| self.nanos[at].saturating_add(other.nanos[at]));
        self.resolution = self.resolution.max(other.resolution);
    }
}

struct Stretch {
    start: i64,
    end: i64,
    /// The time in each state before it.
    before: [u64; 3],
    resolution: u32,
    state: u8,
}

#[derive(Default)]
pub struct States {
    /// By the number of their row until [`Self::finish`], and then by that of their thread.
    stretches: HashMap<u32, Vec<Stretch>>,
    /// The thread of each row.
    owners: HashMap<u32, u32>,
    /// The process, the start and the end.
    pauses: Vec<(Id, i64, i64)>,
}

impl States {
    /// Takes a metadata event, which may say whose states a row has.
    pub(super) fn note_row(&mut self, event: &TraceEvent<'_>, threads: &mut Threads) {
        if let (Some(tid), row @ [pid, _]) = (event.args.get(STATES_OF).scaled(0), event.thread()) {
            (self.owners).insert(threads.number(row), threads.number([pid, Field::Int(tid)]));
        }
    }

    pub(super) fn add(&mut self, event: &TraceEvent<'_>, threads: &mut Threads) {
        let Some((start, end)) = event.extent() else {
            return;
        };
        if event.is_named(PAUSED) {
            self.pauses.push((event.process(), start, end));
        } else if let Some(state) = NAMES.into_iter().position(|name| event.is_named(name)) {
            let stretches = self.stretches.entry(threads.number(event.thread()));
            let resolution = event.args.get(RESOLUTION).scaled(0).unwrap_or(0);
            stretches.or_default().push(Stretch {
                start,
                end: match event.phase {
                    Phase::Begin => {
                        start.saturating_add_unsigned(event.link().seen_for.unwrap_or(u64::MAX))
                    }
                    // Each is written a nanosecond short.
                    _ => end.saturating_add(1),
                },
                before: [0; 3],
                resolution: resolution.try_into().unwrap_or(u32::MAX),
                state: state as u8,
            });
        }
    }

    /// The states that are still open last until the time `last`.
    pub(super) fn finish(&mut self, last: i64) {
        for (row, stretches) in std::mem::take(&mut self.stretches) {
            if let Some(thread) = self.owners.get(&row) {
                self.stretches.entry(*thread).or_default().extend(stretches);
            }
        }
        for stretches in self.stretches.values_mut() {
            stretches.sort_by_key(|stretch| stretch.start);
            let (mut sums, mut reached) = ([0_u64; 3], i64::MIN);
            for stretch in stretches {
                stretch.start = stretch.start.max(reached);
                stretch.end = stretch.end.min(last).max(stretch.start);
                (stretch.before, reached) = (sums, stretch.end);
                sums[usize::from(stretch.state)] += stretch.end.abs_diff(stretch.start);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    pub fn split(&self, thread: u32, start: i64, end: i64) -> Split {
        let stretches = self.stretches.get(&thread).map_or(&[][..], |it| it);
        let until = |time: i64| {
            let begun = stretches.partition_point(|stretch| stretch.start <= time);
            stretches[..begun].last().map_or(([0; 3], 0), |stretch| {
                let mut sums = stretch.before;
                sums[usize::from(stretch.state)] += time.min(stretch.end).abs_diff(stretch.start);
                (sums, stretch.resolution * u32::from(time <= stretch.end))
            })
        };
        let [(before, first), (after, last)] = [start, end.max(start)].map(until);
        Split {
            nanos: std::array::from_fn(|at| after[at] - before[at]),
            resolution: first.max(last).into(),
        }
    }

    /// How long `process` was paused in this time; without one, the sum for all processes.
    pub fn paused(&self, process: Option<&Id>, start: i64, end: i64) -> u64 {
        let pauses = self.pauses.iter();
        let own = pauses.filter(|pause| process.is_none_or(|process| pause.0 == *process));
        let overlaps = own.map(|pause| pause.2.min(end).saturating_sub(pause.1.max(start)).max(0));
        overlaps.fold(0, |sum, nanos| sum.saturating_add(nanos.cast_unsigned()))
    }
}
