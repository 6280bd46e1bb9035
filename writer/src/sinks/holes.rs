//! Events that a sink lost, by thread, until it can mark them in its trace.

use crate::batch::Run;
use crate::{Arg, Event, Kind, UNTRACKED, Value, chrome};

/// Threads whose losses are told apart.
const MAX_THREADS: usize = 1024;

/// For each thread, when its hole began and what is missing. Sorted: a `BTreeMap` here would slow down the
/// build of `ringtrace run`'s runtime.
#[derive(Default)]
pub(super) struct Holes(Vec<Run>);

impl Holes {
    pub fn add(&mut self, lost: Run) {
        if lost.count == 0 {
            return;
        }
        let key = |run: &Run| (run.tid, run.is_of_states);
        match self.0.binary_search_by_key(&key(&lost), key) {
            Ok(at) => self.0[at].count += lost.count,
            Err(_) if self.0.len() >= MAX_THREADS && lost.tid != UNTRACKED => self.add(Run {
                tid: UNTRACKED,
                ..lost
            }),
            Err(at) => self.0.insert(at, lost),
        }
    }

    /// Without thread states.
    pub fn total(&self) -> u64 {
        let of_events = self.0.iter().filter(|hole| !hole.is_of_states);
        of_events.map(|hole| hole.count).sum()
    }

    /// Shows `visit` a marker for each hole, which lasts until `now` at most.
    pub fn take_markers(&mut self, now: u64, visit: &mut dyn FnMut(&Event<'_>)) {
        for hole in self.0.drain(..) {
            let kind = match hole.is_of_states {
                true => Kind::LostStates(hole.count),
                false => Kind::Dropped(hole.count),
            };
            let (key, value) = (chrome::LENGTH, Value::count(now.saturating_sub(hole.ts)));
            visit(&Event {
                args: &[Arg { key, value }],
                ..Event::new(kind, hole.tid, hole.ts)
            });
        }
    }
}
