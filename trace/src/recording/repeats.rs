//! Finds the events that several files of one recording have, as dumps that overlap do.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::survey::Surveyed;
use crate::spans::ends_later;
use crate::{Id, TraceEvent};

/// It remembers only the events that a later file may repeat.
#[derive(Default)]
pub struct Repeats {
    /// A hash of each, and the file that had it first.
    seen: HashMap<u64, usize>,
    file: usize,
    /// The last time in the earlier files.
    pub earlier_until: Option<i64>,
    /// The first end in the later files, if that is within the present one.
    later_from: Option<i64>,
}

impl Repeats {
    pub fn begin_file(&mut self, files: &[Surveyed], index: usize) {
        let first_end = |from: usize| {
            files[from..]
                .iter()
                .filter_map(|it| it.window.first_end)
                .min()
        };
        let (from_here, last) = (first_end(index), |at: usize| files[at].window.last());
        (self.seen).retain(|_, file| from_here.is_some_and(|end| end <= last(*file)));
        (self.file, self.earlier_until) = (index, (0..index).map(last).max());
        self.later_from = first_end(index + 1).filter(|end| *end <= last(index));
    }

    /// Whether an earlier file had the event.
    #[inline]
    pub fn is_repeat(&mut self, event: &TraceEvent<'_>) -> bool {
        let Some((_, end)) = event.extent() else {
            return false;
        };
        let may_come_again = self
            .later_from
            .is_some_and(|from| end >= from || ends_later(event));
        if !may_come_again && Some(end) > self.earlier_until {
            return false;
        }
        let id = event.shared_id().unwrap_or(event.id2.get("local")).id();
        let place = (event.thread().map(Id::from), event.ts, event.dur);
        let hash = FixedState::default().hash_one((place, event.phase, event.name.text(), id));
        let first = match may_come_again {
            true => Some(*self.seen.entry(hash).or_insert(self.file)),
            false => self.seen.get(&hash).copied(),
        };
        first.is_some_and(|file| file != self.file)
    }
}
