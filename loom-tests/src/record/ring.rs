//! The ring seam, with the real ring in loom's memory behind it.

#[path = "../../../core/src/record/ring/words.rs"]
pub(crate) mod words;

use std::cell::RefCell;
use std::sync::Arc;

use crate::record::slot::Address;
use crate::sync::AtomicU64;

loom::thread_local! {
    static NEWEST: RefCell<Option<Region>> = RefCell::new(None);
}

#[derive(Clone)]
pub(crate) struct Region {
    head_and_tail: Arc<[AtomicU64; 2]>,
    records: Arc<[[AtomicU64; 4]]>,
}

impl Region {
    pub fn new(capacity: usize) -> Self {
        let record = |_| [0; 4].map(|word| AtomicU64::Plain(word.into()));
        Self {
            head_and_tail: Arc::new([0; 2].map(AtomicU64::new)),
            records: (0..capacity).map(record).collect(),
        }
    }

    /// That of the calling thread's current ring.
    pub fn of_this_thread() -> Self {
        NEWEST.with(|newest| newest.borrow().clone().expect("a registered thread"))
    }
}

impl words::Memory for Region {
    fn head(&self) -> &AtomicU64 {
        &self.head_and_tail[0]
    }

    fn tail(&self) -> &AtomicU64 {
        &self.head_and_tail[1]
    }

    fn records(&self) -> &[[AtomicU64; 4]] {
        &self.records
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct RingConfig {
    pub capacity: usize,
}

impl RingConfig {
    pub fn in_memory(capacity: usize) -> Self {
        Self { capacity }
    }

    pub fn make(&self, _tid: u32) -> Option<(Producer, Consumer)> {
        let region = Region::new(self.capacity);
        NEWEST.with(|newest| newest.replace(Some(region.clone())));
        Some(words::new(region))
    }
}

pub(crate) type Producer = words::Producer<Region>;
pub(crate) type Consumer = words::Consumer<Region>;

impl Producer {
    pub fn is_in_memory(&self) -> bool {
        true
    }

    pub fn recent_texts(&self) -> Option<fn(&'static str) -> bool> {
        None
    }

    pub fn intern(&mut self, _text: &'static str) -> bool {
        true
    }

    pub fn note_drops(&mut self, _total: u64) {}

    pub fn note_name(&mut self, _name: &str) {}

    pub fn note_depth(&mut self, _depth: usize) {}
}

impl Consumer {
    pub fn text_check(&self) -> Option<fn(Address) -> bool> {
        None
    }

    pub fn position(&self) -> Option<(u64, u64)> {
        Some((1, self.released()))
    }
}
