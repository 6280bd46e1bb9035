//! Tells which flow and async ids two recordings both use, in a fixed amount of memory.

use std::hash::BuildHasher;
use std::iter::zip;

use foldhash::quality::FixedState;
use ringtrace_core::record::remote;
use ringtrace_writer::Value;

use crate::read::Event;

const BITS: u64 = 1 << 20;

/// A Bloom filter of the ids that a recording starts something with.
///
/// An id that one process starts and another ends is an arrow between them, and must stay. Only
/// one that both start collides. A false hit gives an id a new value that it did not need, which
/// loses nothing within a recording.
#[derive(Clone, Default)]
pub struct Ids(Vec<u64>);

fn probes(id: u64) -> [(usize, u64); 2] {
    let hash = FixedState::default().hash_one(id);
    [hash % BITS, (hash >> 32) % BITS].map(|bit| ((bit / 64) as usize, 1 << (bit % 64)))
}

impl Ids {
    pub fn note(&mut self, event: &Event<'_>) {
        let Some(id) = event.shared_id() else { return };
        if matches!(event.phase, b's' | b'b' | b'S')
            || (event.bind_id.is_given()
                && event.keys.get("flow_out").to_value() == Value::Bool(true))
        {
            self.0.resize(BITS as usize / 64, 0);
            probes(id.id())
                .into_iter()
                .for_each(|(word, bit)| self.0[word] |= bit);
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        zip(&mut self.0, &other.0).for_each(|(word, other)| *word |= other);
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        Self(zip(&self.0, &other.0).map(|(a, b)| a & b).collect())
    }

    /// If the event's id is among these, the one that it gets in `recording`. It fits a double.
    pub fn replacement(&self, event: &Event<'_>, recording: usize) -> Option<u64> {
        // Such an arrow's id is random, and a false hit would cut it from its other end.
        let may_collide = !self.0.is_empty() && !event.is_named(remote::NAME);
        let id = event.shared_id().filter(|_| may_collide)?.id();
        let collides = probes(id)
            .into_iter()
            .all(|(word, bit)| self.0[word] & bit != 0);
        collides.then(|| FixedState::default().hash_one((recording, id)) >> 12)
    }
}
