//! Finds the events that several files of one recording have, as dumps that overlap do.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::overview::{File, ends_later};
use crate::read::Event;
use crate::spans::Key;

/// It remembers only the events that a later file may repeat.
#[derive(Default)]
pub struct Repeats {
    /// A hash of each, and the file that had it first.
    seen: HashMap<u64, usize>,
    file: usize,
    recording: usize,
    /// The last time in the recording's earlier files.
    earlier_until: Option<i64>,
    /// The first end in its later files, if that is within the present one.
    later_from: Option<i64>,
}

impl Repeats {
    pub fn begin_file(&mut self, files: &[File], index: usize) {
        let last = |file: &File| file.range.map(|(_, last)| last);
        let first_end = |from: usize, recording| {
            let later = files[from..].iter().filter(|it| it.recording == recording);
            later.filter_map(|it| it.first_end).min()
        };
        let is_needed = |file: &File| {
            first_end(index, file.recording).is_some_and(|end| Some(end) <= last(file))
        };
        let mut needed = HashMap::default();
        (self.seen).retain(|_, file| {
            *needed
                .entry(*file)
                .or_insert_with(|| is_needed(&files[*file]))
        });

        (self.file, self.recording) = (index, files[index].recording);
        let earlier = files[..index]
            .iter()
            .filter(|it| it.recording == self.recording);
        self.earlier_until = earlier.filter_map(last).max();
        self.later_from =
            first_end(index + 1, self.recording).filter(|end| Some(*end) <= last(&files[index]));
    }

    /// Whether an earlier file had the event.
    #[inline]
    pub fn is_repeat(&mut self, event: &Event<'_>) -> bool {
        let Some((_, end)) = event.extent() else {
            return false;
        };
        let may_come_again = self
            .later_from
            .is_some_and(|from| end >= from || ends_later(event));
        if !may_come_again && self.earlier_until.is_none_or(|until| end > until) {
            return false;
        }
        let (pid, tid) = event.thread();
        let id = event.shared_id().unwrap_or(event.id2.get("local")).id();
        let place = (
            self.recording,
            Key::from(pid),
            Key::from(tid),
            event.ts,
            event.dur,
        );
        let hash = FixedState::default().hash_one((place, event.phase, event.name.text(), id));
        let first = match may_come_again {
            true => Some(*self.seen.entry(hash).or_insert(self.file)),
            false => self.seen.get(&hash).copied(),
        };
        first.is_some_and(|file| file != self.file)
    }
}
