//! A black box for one ring, which keeps its checkpoint in memory.

use ringtrace_writer::FilePosition;

use crate::collect::collector::Collector;
use crate::collect::live::Model;
use crate::collect::reader::Reader;
use crate::sync::{Mutex, lock};

#[derive(Clone, Copy, Default)]
pub(crate) struct Checkpoint {
    /// The good bytes of the trace.
    pub len: usize,
    /// The records of the ring that they hold.
    pub read: u64,
}

#[derive(Default)]
pub(crate) struct BlackBox {
    pub latest: Mutex<Checkpoint>,
    /// Its disk is full, so every checkpoint fails.
    pub full: bool,
}

impl BlackBox {
    pub fn checkpoint(&self, collector: &Collector<Model>, mark: FilePosition) -> bool {
        let mut positions = collector.readers().iter().flat_map(Reader::positions);
        if let Some((_, read)) = positions.next().filter(|_| !self.full) {
            let len = mark.len as usize;
            *lock(&self.latest) = Checkpoint { len, read };
        }
        !self.full
    }

    pub fn look_after(&self) {}

    pub fn remove(&self) {}
}
