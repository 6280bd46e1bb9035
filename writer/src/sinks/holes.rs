//! Events that a sink lost, by thread, until it can mark them in its trace.

use std::collections::BTreeMap;

use crate::{Event, Kind, UNTRACKED};

/// Threads whose losses are told apart.
const MAX_THREADS: usize = 1024;

/// For each thread, when its hole began and how many events are missing.
#[derive(Default)]
pub(super) struct Holes(BTreeMap<u32, (u64, u64)>);

impl Holes {
    pub fn add(&mut self, tid: u32, ts: u64, count: u64) {
        if count > 0 {
            let apart = self.0.len() < MAX_THREADS || self.0.contains_key(&tid);
            self.0
                .entry(if apart { tid } else { UNTRACKED })
                .or_insert((ts, 0))
                .1 += count;
        }
    }

    pub fn total(&self) -> u64 {
        self.0.values().map(|(_, count)| count).sum()
    }

    pub fn take_markers(&mut self) -> impl Iterator<Item = Event<'static>> + use<> {
        let holes = std::mem::take(&mut self.0).into_iter();
        holes.map(|(tid, (ts, count))| Event::new(Kind::Dropped(count), tid, ts))
    }
}
