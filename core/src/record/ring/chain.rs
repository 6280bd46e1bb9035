//! The blocks of one ring, oldest first. The producer adds to the end, and the consumer takes from the front.
//!
//! Every access is Relaxed. The producer links a block before it publishes a record in it, and the consumer follows
//! a link only to reach a published record. The last of them to go drops the chain, after an `Arc` has ordered both.

use super::arena::UNIT_RECORDS;
use super::pool::{Block, Pool, Records, Request};
use crate::record::{DEFAULT_BUFFER_LIMIT, DEFAULT_MEMORY_LIMIT};
use crate::sync::{AtomicU64, Ordering::Relaxed};

#[repr(C)]
pub struct Chain {
    pool: &'static Pool,
    /// The most records that may wait.
    pub(super) capacity: usize,
    /// Both ends read the fields above at each block, so those keep a cache line of their own.
    _apart: [u64; 8],
    /// The producer stores it for the first block, and after that only the consumer does.
    first: AtomicU64,
    /// Only the producer stores it.
    last: AtomicU64,
}

impl Chain {
    pub(crate) fn new(pool: &'static Pool, capacity: usize) -> Self {
        pool.rings.fetch_add(1, Relaxed);
        let [first, last] = [Block::NONE.0; 2].map(AtomicU64::new);
        Self {
            pool,
            capacity,
            _apart: [0; 8],
            first,
            last,
        }
    }

    #[inline]
    pub(super) fn records(&self, block: Block) -> &'static Records {
        self.pool.records(block).map_or(&[], |(records, _)| records)
    }

    fn link(&self, block: Block) -> &AtomicU64 {
        self.pool
            .records(block)
            .map_or(&self.first, |(_, link)| link)
    }

    /// The block after one that is not the last.
    pub(super) fn next(&self, block: Block) -> Block {
        Block(self.link(block).load(Relaxed))
    }

    /// A program that chooses a capacity counts on having it.
    fn default_limit(&self) -> usize {
        match self.capacity {
            DEFAULT_BUFFER_LIMIT => DEFAULT_MEMORY_LIMIT,
            _ => usize::MAX,
        }
    }

    /// The pool's limit, in records.
    pub(super) fn limit(&self) -> usize {
        self.pool.limit_in_units(self.default_limit()) * UNIT_RECORDS
    }

    /// The most records that it should take before it needs them.
    pub(super) fn spare_share(&self) -> usize {
        self.pool
            .spare_share(self.default_limit())
            .min(self.capacity)
    }

    /// Adds a block. The arguments are those of a [`Request`].
    pub(super) fn grow(&self, lacking: usize, wanted: usize, backlog: usize) -> Option<Block> {
        let default_limit = self.default_limit();
        let block = self.pool.take(&Request {
            lacking,
            wanted,
            backlog,
            default_limit,
        })?;
        self.link(self.last()).store(block.0, Relaxed);
        self.last.store(block.0, Relaxed);
        Some(block)
    }

    pub(super) fn last(&self) -> Block {
        Block(self.last.load(Relaxed))
    }

    /// Gives the pool the blocks after `kept`, in which the producer has not written.
    pub(super) fn cut_after(&self, kept: Block) {
        let last = self.last();
        if last != kept {
            let mut block = self.next(kept);
            while block != last {
                let next = self.next(block);
                self.pool.give_back(std::mem::replace(&mut block, next));
            }
            self.pool.give_back(last);
            self.last.store(kept.0, Relaxed);
        }
    }

    /// Gives the pool the blocks before `block`.
    pub(super) fn give_back_until(&self, block: Block) {
        let mut first = Block(self.first.load(Relaxed));
        while first != block {
            let next = self.next(first);
            self.pool
                .give_back_read(std::mem::replace(&mut first, next));
        }
        self.first.store(block.0, Relaxed);
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.cut_after(Block::NONE);
        self.pool.rings.fetch_sub(1, Relaxed);
    }
}
