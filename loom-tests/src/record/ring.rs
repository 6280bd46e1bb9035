//! The ring seam, with the real ring in loom's memory behind it.

#[path = "../../../core/src/record/ring/chain.rs"]
mod chain;
#[path = "../../../core/src/record/ring/pool.rs"]
mod pool;
#[path = "../../../core/src/record/ring/words.rs"]
pub(crate) mod words;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use chain::Chain;
pub(crate) use pool::Pool;
use pool::Records;

use crate::record::slot::Address;
use crate::sync::AtomicU64;

fn plain_records(count: usize) -> impl Iterator<Item = [AtomicU64; 4]> {
    (0..count).map(|_| [0; 4].map(|word| AtomicU64::Plain(word.into())))
}

/// One group, whose smallest block holds two records.
mod arena {
    use super::Records;
    use crate::sync::{AtomicU64, Ordering};

    pub const UNIT_RECORDS: usize = 3;
    pub const GROUP_UNITS: usize = 8;
    pub const MAX_GROUPS: usize = 1;

    pub struct GroupState {
        pub used: AtomicU64,
        pub warmth: AtomicU64,
    }

    pub struct Group<'a> {
        pub state: &'a GroupState,
        pub records: &'a Records,
    }

    /// It is a write, which loom checks like any other.
    pub fn discard(records: &Records) {
        (records.iter()).for_each(|record| record[0].store(0, Ordering::Relaxed));
    }

    pub struct Arena(GroupState, Box<Records>);

    impl Arena {
        pub fn new() -> Self {
            let [used, warmth] = [u64::MAX << GROUP_UNITS, 0].map(AtomicU64::new);
            let records = super::plain_records(GROUP_UNITS * UNIT_RECORDS).collect();
            Self(GroupState { used, warmth }, records)
        }

        pub fn group(&self, index: usize) -> Option<Group<'_>> {
            let Self(state, records) = self;
            (index == 0).then_some(Group { state, records })
        }

        pub fn group_or_map(&self, index: usize) -> Option<Group<'_>> {
            self.group(index)
        }
    }
}

loom::thread_local! {
    static NEWEST: RefCell<Option<Region>> = RefCell::new(None);
}

#[derive(Clone)]
pub(crate) struct Region {
    head_and_tail: Arc<[AtomicU64; 2]>,
    records: Arc<Records>,
    chain: Option<loom::sync::Arc<Chain>>,
    block: Cell<&'static Records>,
}

impl Region {
    pub fn new(capacity: usize) -> Self {
        Self {
            head_and_tail: Arc::new([0; 2].map(AtomicU64::new)),
            records: plain_records(capacity).collect(),
            chain: None,
            block: Cell::new(&[]),
        }
    }

    pub fn chained(pool: &'static Pool, capacity: usize) -> Self {
        let chain = Some(loom::sync::Arc::new(Chain::new(pool, capacity)));
        Self {
            chain,
            ..Self::new(0)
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

    fn chain(&self) -> Option<&Chain> {
        self.chain.as_deref()
    }

    fn records(&self) -> &Records {
        self.chain
            .as_ref()
            .map_or(&self.records, |_| self.block.get())
    }

    fn enter(&self, block: &'static Records) {
        self.block.set(block);
    }
}

/// Most models have fixed rings, since each access to the pool multiplies their schedules.
#[derive(Clone, PartialEq)]
pub(crate) struct RingConfig {
    pub capacity: usize,
    pub is_chained: bool,
}

impl RingConfig {
    pub fn in_memory(capacity: usize) -> Self {
        let is_chained = false;
        Self {
            capacity,
            is_chained,
        }
    }

    pub fn make(&self, _tid: u32, pool: &'static Pool) -> Option<(Producer, Consumer)> {
        if self.is_chained {
            return Some(words::new(Region::chained(pool, self.capacity)));
        }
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
        Some((1, self.read_count()))
    }
}
