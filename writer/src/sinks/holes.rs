//! Events that a sink lost, by thread, until it can mark them in its trace.

use crate::{Event, Kind, UNTRACKED};

/// Threads whose losses are told apart.
const MAX_THREADS: usize = 1024;

/// Sorted by thread. A `BTreeMap` here would slow down the build of `ringtrace run`'s runtime.
#[derive(Default)]
pub(super) struct Holes(Vec<Hole>);

struct Hole {
    tid: u32,
    /// When it began.
    ts: u64,
    /// The events that are missing.
    count: u64,
}

impl Holes {
    pub fn add(&mut self, tid: u32, ts: u64, count: u64) {
        if count == 0 {
            return;
        }
        match self.0.binary_search_by_key(&tid, |hole| hole.tid) {
            Ok(at) => self.0[at].count += count,
            Err(_) if self.0.len() >= MAX_THREADS && tid != UNTRACKED => {
                self.add(UNTRACKED, ts, count)
            }
            Err(at) => self.0.insert(at, Hole { tid, ts, count }),
        }
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|hole| hole.count).sum()
    }

    pub fn take_markers(&mut self) -> impl Iterator<Item = Event<'static>> + use<> {
        let holes = std::mem::take(&mut self.0).into_iter();
        holes.map(|hole| Event::new(Kind::Dropped(hole.count), hole.tid, hole.ts))
    }
}
