//! Our own single-producer, single-consumer ring, in plain atomic words. `rtrb` can run neither in
//! mapped memory nor under loom; this one does both.
//!
//! `head` and `tail` count records since the start and never wrap: `head <= tail <= head + capacity`.
//! Record `n` is at `n % capacity`.

use crate::record::slot::Slot;
use crate::sync::{AtomicU64, Ordering};

/// Where a ring lives. Both ends hold a handle to the same words.
pub(crate) trait Memory {
    /// Records released. Only the consumer stores it.
    fn head(&self) -> &AtomicU64;
    /// Records pushed. Only the producer stores it.
    fn tail(&self) -> &AtomicU64;
    fn records(&self) -> &[[AtomicU64; 4]];
}

/// The two ends of an empty ring in `memory`.
pub(crate) fn new<M: Memory + Clone>(memory: M) -> (Producer<M>, Consumer<M>) {
    (
        Producer {
            memory: memory.clone(),
            tail: 0,
            place: 0,
        },
        Consumer { memory, head: 0 },
    )
}

pub(crate) struct Producer<M> {
    memory: M,
    tail: u64,
    /// `tail % capacity`.
    place: usize,
}

impl<M: Memory> Producer<M> {
    pub fn memory(&self) -> &M {
        &self.memory
    }

    pub fn free(&self) -> usize {
        // Acquire: the consumer has finished reading what it released.
        let head = self.memory.head().load(Ordering::Acquire);
        self.memory
            .records()
            .len()
            .saturating_sub(self.tail.wrapping_sub(head) as usize)
    }

    #[inline(always)]
    pub fn push_all(&mut self, count: usize, fill: impl FnOnce(&mut dyn FnMut(Slot))) {
        let records = self.memory.records();
        let mut place = self.place;
        fill(&mut |Slot(words)| {
            // Relaxed: the store to `tail` publishes them.
            records[place]
                .iter()
                .zip(words)
                .for_each(|(to, word)| to.store(word, Ordering::Relaxed));
            place = if place + 1 == records.len() {
                0
            } else {
                place + 1
            };
        });
        self.place = place;
        self.tail += count as u64;
        // Release: the records above, and the names that they point to.
        self.memory.tail().store(self.tail, Ordering::Release);
    }

    pub fn touch(&mut self) {
        const RECORDS_IN_A_PAGE: usize = 128;
        let (before, after) = self.memory.records().split_at(self.place);
        for record in after
            .iter()
            .chain(before)
            .take(self.free())
            .step_by(RECORDS_IN_A_PAGE)
        {
            record[0].store(0, Ordering::Relaxed);
        }
    }
}

pub(crate) struct Consumer<M> {
    memory: M,
    head: u64,
}

impl<M: Memory> Consumer<M> {
    /// The consumer of a ring that is already in use, with `head` records released.
    pub fn resume(memory: M, head: u64) -> Self {
        Self { memory, head }
    }

    pub fn memory(&self) -> &M {
        &self.memory
    }

    pub fn released(&self) -> u64 {
        self.head
    }

    pub fn capacity(&self) -> usize {
        self.memory.records().len()
    }

    pub fn len(&self) -> usize {
        // Acquire: pairs with the producer's store, and so sees the records.
        self.memory
            .tail()
            .load(Ordering::Acquire)
            .wrapping_sub(self.head) as usize
    }

    pub fn peek(&self, skip: usize, out: &mut [Slot]) {
        let records = self.memory.records();
        let start = (self.head + skip as u64) % records.len() as u64;
        let (before, after) = records.split_at(start as usize);
        for (to, from) in out.iter_mut().zip(after.iter().chain(before)) {
            *to = Slot(from.each_ref().map(|word| word.load(Ordering::Relaxed)));
        }
    }

    pub fn release(&mut self, count: usize) {
        self.head += count as u64;
        // Release: the reads above come before the producer writes there again.
        self.memory.head().store(self.head, Ordering::Release);
    }
}
