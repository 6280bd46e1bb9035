//! The single-producer, single-consumer ring, in plain atomic words, so that it runs in mapped memory
//! and under loom. It does not check for room: the recorder keeps that count for its reserved ends anyway.
//!
//! `head` and `tail` count records since the start and never wrap: `head <= tail <= head + capacity`.
//! Record `n` is at `n % capacity`.

use crate::record::slot::Slot;
use crate::sync::{AtomicU64, Ordering, prefetch_beyond};

/// Where a ring lives. Both ends hold a handle to the same words.
pub trait Memory {
    /// Records released. Only the consumer stores it.
    fn head(&self) -> &AtomicU64;
    /// Records pushed. Only the producer stores it.
    fn tail(&self) -> &AtomicU64;
    fn records(&self) -> &[[AtomicU64; 4]];
    /// The next two are told each new index just before it is stored, for a ring that outlives the process.
    fn copy_head(&self, _head: u64) {}
    fn copy_tail(&self, _tail: u64) {}
}

/// The two ends of an empty ring in `memory`.
pub(crate) fn new<M: Memory + Clone>(memory: M) -> (Producer<M>, Consumer<M>) {
    (
        Producer {
            memory: memory.clone(),
            tail: 0,
            index: 0,
        },
        Consumer { memory, head: 0 },
    )
}

/// In this order, so that the compiler does not pair the two counters in one vector, whose load would
/// wait for their separate stores.
#[repr(C)]
pub(crate) struct Producer<M> {
    /// Records put, published or not.
    tail: u64,
    memory: M,
    /// Where the next record goes: `tail % capacity`, or `capacity` for 0.
    index: usize,
}

impl<M: Memory> Producer<M> {
    pub(crate) fn memory(&self) -> &M {
        &self.memory
    }

    /// The free records. This loads the consumer's index, so the hot path remembers the answer.
    pub fn free(&self) -> usize {
        // Acquire: the consumer has finished reading what it released.
        let head = self.memory.head().load(Ordering::Acquire);
        self.memory
            .records()
            .len()
            .saturating_sub(self.tail.wrapping_sub(head) as usize)
    }

    /// The records ever put.
    #[inline(always)]
    pub fn count(&self) -> u64 {
        self.tail
    }

    /// Has `fill` write `count` records, for which the caller knows there is room. The consumer cannot see them yet.
    #[inline(always)]
    pub fn write<T>(&mut self, count: usize, fill: impl FnOnce(&mut Cursor<'_>) -> T) -> T {
        let mut cursor = Cursor {
            records: self.memory.records(),
            index: self.index,
        };
        let filled = fill(&mut cursor);
        (self.index, self.tail) = (cursor.index, self.tail + count as u64);
        filled
    }

    /// Like [`Producer::write`], but the cursor need not test for the ring's end. `None` if they would pass it.
    #[inline(always)]
    pub fn try_write<T>(
        &mut self,
        count: usize,
        fill: impl FnOnce(&mut Cursor<'_>) -> T,
    ) -> Option<T> {
        let end = self.index.wrapping_add(count);
        let records = self.memory.records().get(self.index..end)?;
        (self.index, self.tail) = (end, self.tail + count as u64);
        Some(fill(&mut Cursor { records, index: 0 }))
    }

    /// [`Producer::write`], for one record.
    #[inline(always)]
    pub fn put(&mut self, slot: Slot) {
        self.write(
            1,
            #[inline(always)]
            |cursor| cursor.put(slot),
        );
    }

    /// Shows the consumer all that has been put.
    #[inline(always)]
    pub fn publish(&mut self) {
        let tail = self.tail;
        self.memory.copy_tail(tail);
        // Release: the records, and the names that they point to.
        self.memory.tail().store(tail, Ordering::Release);
    }

    /// Takes the page faults of the free records now.
    pub fn touch(&mut self) {
        const RECORDS_IN_A_PAGE: usize = 128;
        let (before, after) = self.memory.records().split_at(self.index);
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

/// Where the next record goes. It is a copy of the producer's place, so that it stays in registers.
pub(crate) struct Cursor<'a> {
    pub records: &'a [[AtomicU64; 4]],
    pub index: usize,
}

impl Cursor<'_> {
    #[inline(always)]
    pub fn put(&mut self, Slot(words): Slot) {
        let (index, record) = match self.records.get(self.index) {
            Some(record) => (self.index, record),
            None => {
                wrap_around();
                let Some(first) = self.records.first() else {
                    return;
                };
                (0, first)
            }
        };
        self.index = index + 1;
        prefetch_beyond(record);
        // Relaxed: `publish` follows. Spelled out, since an iterator is not always inlined here.
        record[0].store(words[0], Ordering::Relaxed);
        record[1].store(words[1], Ordering::Relaxed);
        record[2].store(words[2], Ordering::Relaxed);
        record[3].store(words[3], Ordering::Relaxed);
    }
}

/// Keeps the wrap a branch that is not taken, off the chain that leads to the record's address.
#[cold]
#[inline(always)]
fn wrap_around() {}

pub struct Consumer<M> {
    memory: M,
    head: u64,
}

impl<M: Memory> Consumer<M> {
    /// The consumer of a ring that is already in use, with `head` records released.
    pub(crate) fn resume(memory: M, head: u64) -> Self {
        Self { memory, head }
    }

    pub(crate) fn memory(&self) -> &M {
        &self.memory
    }

    pub fn released(&self) -> u64 {
        self.head
    }

    pub fn capacity(&self) -> usize {
        self.memory.records().len()
    }

    /// The records that are published and not released.
    pub fn len(&self) -> usize {
        // Acquire: pairs with the producer's store, and so sees the records.
        self.memory
            .tail()
            .load(Ordering::Acquire)
            .wrapping_sub(self.head) as usize
    }

    /// Copies the records after the first `skip` into `out`. All of them are within `len`.
    pub fn peek(&self, skip: usize, out: &mut [Slot]) {
        let records = self.memory.records();
        let start = (self.head + skip as u64) % records.len() as u64;
        let (before, after) = records.split_at(start as usize);
        let (front, back) = out.split_at_mut(after.len().min(out.len()));
        for (out, records) in [(front, after), (back, before)] {
            for (to, from) in out.iter_mut().zip(records) {
                *to = Slot(from.each_ref().map(|word| word.load(Ordering::Relaxed)));
            }
        }
    }

    /// Gives the first `count` records back to the producer.
    pub fn release(&mut self, count: usize) {
        self.head += count as u64;
        self.memory.copy_head(self.head);
        // Release: the reads above come before the producer writes there again.
        self.memory.head().store(self.head, Ordering::Release);
    }
}
