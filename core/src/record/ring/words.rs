//! The single-producer, single-consumer ring, in plain atomic words, so that it runs in mapped memory
//! and under loom. It does not check for room: the recorder keeps that count for its reserved ends anyway.
//!
//! `head` and `tail` count records since the start and never wrap: `head <= tail <= head + capacity`.
//! The records are in a [`Chain`] of blocks, which grows and shrinks with the backlog. A ring in a black box is
//! *fixed* instead: it has one block, which follows itself, so record `n` is at `n % capacity`.

use std::cell::Cell;

use super::chain::Chain;
use super::pool::{Block, Records};
use crate::record::slot::Slot;
use crate::sync::{AtomicU64, Ordering, PREFETCHED_RECORDS, in_place, prefetch};

/// With no backlog, a ring's blocks grow to this many records, so that it seldom has to ask for one.
const USUAL_BLOCK: usize = 256;
/// A backlog makes them grow up to this.
const LARGEST_BLOCK: usize = 512;
/// With this backlog a ring takes twice as many records at once, in several blocks. Asking the pool costs several
/// cache misses, which then fall on only one span in thousands.
const BURST: usize = 4096;

/// Where a ring lives. Both ends hold a handle to the same words.
pub trait Memory {
    /// Records released. Only the consumer stores it.
    fn head(&self) -> &AtomicU64;
    /// Records pushed. Only the producer stores it.
    fn tail(&self) -> &AtomicU64;
    /// `None` for a fixed ring.
    fn chain(&self) -> Option<&Chain>;
    /// Those of a fixed ring. In a chain, those that this handle has last entered.
    fn records(&self) -> &Records;
    fn enter(&self, block: &'static Records);
    /// The next two are told each new index just before it is stored, for a ring that outlives the process.
    fn copy_head(&self, _head: u64) {}
    fn copy_tail(&self, _tail: u64) {}

    fn capacity(&self) -> usize {
        (self.chain()).map_or_else(|| self.records().len(), |chain| chain.capacity)
    }
}

/// The two ends of an empty ring in `memory`.
pub(crate) fn new<M: Memory + Clone>(memory: M) -> (Producer<M>, Consumer<M>) {
    let producer = Producer {
        tail: 0,
        memory: memory.clone(),
        index: 0,
        block: Block::NONE,
        chain_end: 0,
        last_backlog: 0,
    };
    (producer, Consumer::resume(memory, 0))
}

/// In this order, so that the compiler does not pair the two counters in one vector, whose load would
/// wait for their separate stores.
#[repr(C)]
pub(crate) struct Producer<M> {
    /// Records put, published or not.
    tail: u64,
    memory: M,
    /// Where the next record goes in `block`. At the block's length, it goes to the start of the next.
    index: usize,
    block: Block,
    /// The count at which the chain's last block is full.
    chain_end: u64,
    /// The backlog when the chain last grew.
    last_backlog: usize,
}

impl<M: Memory> Producer<M> {
    pub(crate) fn memory(&self) -> &M {
        &self.memory
    }

    /// The free records, after an attempt to have `need` of them. This loads the consumer's index, so the hot path
    /// remembers the answer.
    #[inline]
    pub fn make_room(&mut self, need: usize) -> usize {
        // Acquire: the consumer has finished reading what it released.
        let head = self.memory.head().load(Ordering::Acquire);
        let backlog = self.tail.wrapping_sub(head) as usize;
        let allowed = self.memory.capacity().saturating_sub(backlog);
        if self.memory.chain().is_none() {
            return allowed;
        }
        if self.room() < need && need <= allowed {
            let wanted = match backlog.max(std::mem::replace(&mut self.last_backlog, backlog)) {
                BURST.. => 2 * BURST,
                _ => backlog.clamp(self.tail.min(USUAL_BLOCK as u64) as usize, LARGEST_BLOCK),
            };
            self.grow(need, wanted, backlog);
        }
        allowed.min(self.room())
    }

    /// The records that the chain's blocks have yet to take.
    fn room(&self) -> usize {
        (self.chain_end - self.tail) as usize
    }

    /// Adds blocks until there is room for `need` records, or for about `wanted` if the pool can spare that.
    #[cold]
    fn grow(&mut self, need: usize, wanted: usize, backlog: usize) {
        let Some(chain) = self.memory.chain() else {
            return;
        };
        // Blocks come in powers of two, less their links.
        let wanted = 1 << wanted.max(need).min(chain.spare_share()).max(1).ilog2();
        let (mut room, last) = (self.room(), chain.last());
        while room < need || room < wanted - wanted / 8 {
            let lacking = need.saturating_sub(room).max(1);
            let Some(block) = chain.grow(lacking, wanted, backlog) else {
                break;
            };
            if room < PREFETCHED_RECORDS {
                let first = chain.records(block).iter().take(PREFETCHED_RECORDS);
                first.step_by(2).for_each(prefetch::<0>);
            }
            room += block.len();
        }
        match room < need {
            // Two threads that each kept a part could both wait for the rest.
            true => chain.cut_after(last),
            false => self.chain_end = self.tail + room as u64,
        }
    }

    /// More records than these can never have room.
    pub fn most_room(&self) -> usize {
        let in_pool = self.memory.chain().map_or(usize::MAX, Chain::limit);
        self.memory.capacity().min(in_pool)
    }

    /// The records ever put.
    #[inline(always)]
    pub fn count(&self) -> u64 {
        self.tail
    }

    /// Has `fill` write `count` records, for which the caller knows there is room. The consumer cannot see them yet.
    #[inline(always)]
    pub fn write(&mut self, count: usize, fill: impl FnOnce(&mut Cursor<'_>)) {
        let (memory, block) = (&self.memory, &mut self.block);
        let mut next_block = || next_block(memory, block);
        let mut cursor = Cursor {
            next_block: Some(&mut next_block),
            ..Cursor::new(memory.records(), self.index)
        };
        fill(&mut cursor);
        (self.index, self.tail) = (cursor.index, self.tail + count as u64);
    }

    /// Like [`Producer::write`], but the cursor need not test for the block's end. `None` if they would pass it.
    #[inline(always)]
    pub fn try_write<T>(
        &mut self,
        count: usize,
        fill: impl FnOnce(&mut Cursor<'_>) -> T,
    ) -> Option<T> {
        let end = self.index.wrapping_add(count);
        let records = self.memory.records().get(self.index..end)?;
        (self.index, self.tail) = (end, self.tail + count as u64);
        Some(fill(&mut Cursor::new(records, 0)))
    }

    /// [`Producer::write`], for one record.
    #[inline(always)]
    pub fn put(&mut self, slot: Slot) {
        let fill = |cursor: &mut Cursor<'_>| cursor.put(slot);
        if self.try_write(1, fill).is_none() {
            let Slot([first, second, third, fourth]) = slot;
            self.put_in_next_block(first, second, third, fourth);
        }
    }

    /// The record comes in pieces, which are passed in registers.
    #[cold]
    #[inline(never)]
    fn put_in_next_block(&mut self, first: u64, second: u64, third: u64, fourth: u64) {
        self.write(1, |cursor| cursor.put(Slot([first, second, third, fourth])));
    }

    /// Moves on to the next block if this one is full. The caller knows that there is room.
    #[inline(always)]
    pub fn leave_full_block(&mut self) {
        if self.index == self.memory.records().len() {
            self.enter_next_block();
        }
    }

    #[cold]
    #[inline(never)]
    fn enter_next_block(&mut self) {
        next_block(&self.memory, &mut self.block);
        self.index = 0;
    }

    /// Shows the consumer all that has been put.
    #[inline(always)]
    pub fn publish(&mut self) {
        let tail = self.tail;
        self.memory.copy_tail(tail);
        // Release: the records, the links that lead to them, and the names that they point to.
        self.memory.tail().store(tail, Ordering::Release);
    }

    /// Takes the page faults of the free records now. A chain first tries to have about `wanted` of them.
    pub fn touch(&mut self, wanted: usize) {
        if self.memory.chain().is_some() {
            self.grow(0, wanted, 0);
        }
        let free = self.make_room(0);
        let (tail, index, block) = (self.tail, self.index, self.block);
        self.write(free, |cursor| {
            (0..free).for_each(|_| cursor.put(Slot::default()))
        });
        (self.tail, self.index, self.block) = (tail, index, block);
        if let Some(chain) = self.memory.chain() {
            self.memory.enter(chain.records(block));
        }
    }
}

/// Moves a producer from `block` to the one after it.
fn next_block<'a>(memory: &'a impl Memory, block: &mut Block) -> &'a Records {
    if let Some(chain) = memory.chain() {
        *block = chain.next(*block);
        memory.enter(chain.records(*block));
    }
    memory.records()
}

/// Where the next record goes. It is a copy of the producer's place, so that it stays in registers.
pub(crate) struct Cursor<'a> {
    pub records: &'a Records,
    pub index: usize,
    /// `None` where all is known to fit in `records`.
    pub next_block: Option<&'a mut dyn FnMut() -> &'a Records>,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn new(records: &'a Records, index: usize) -> Self {
        let next_block = None;
        Self {
            records,
            index,
            next_block,
        }
    }

    #[inline(always)]
    pub fn put(&mut self, Slot(words): Slot) {
        if let Some(next_block) = &mut self.next_block
            && self.index >= self.records.len()
        {
            (self.records, self.index) = (next_block(), 0);
        }
        let Some(record) = self.records.get(self.index) else {
            return;
        };
        self.index += 1;
        prefetch::<PREFETCHED_RECORDS>(record);
        // Relaxed: `publish` follows. Spelled out, since an iterator is not always inlined here.
        record[0].store(words[0], Ordering::Relaxed);
        record[1].store(words[1], Ordering::Relaxed);
        record[2].store(words[2], Ordering::Relaxed);
        record[3].store(words[3], Ordering::Relaxed);
    }
}

/// A place between two records.
#[derive(Clone, Copy)]
struct Place {
    /// The records before it.
    count: u64,
    /// In a chain: the block with the last of those, and how many of them it has.
    block: Block,
    index: usize,
}

/// It reads records, and releases them then or later.
pub struct Consumer<M> {
    memory: M,
    released: Place,
    read: Place,
    /// The tail, as it was last loaded. Each load takes its cache line from the producer.
    published: Cell<u64>,
}

impl<M: Memory> Consumer<M> {
    /// The consumer of a fixed ring that is already in use, with `count` records released.
    pub(crate) fn resume(memory: M, count: u64) -> Self {
        let start = Place {
            count,
            block: Block::NONE,
            index: 0,
        };
        Self {
            memory,
            released: start,
            read: start,
            published: count.into(),
        }
    }

    pub(crate) fn memory(&self) -> &M {
        &self.memory
    }

    /// The records ever read.
    pub fn read_count(&self) -> u64 {
        self.read.count
    }

    pub fn capacity(&self) -> usize {
        self.memory.capacity()
    }

    /// The records that are published and not read.
    pub fn unread(&self) -> usize {
        // Acquire: pairs with the producer's store, and so sees the records.
        self.published
            .set(self.memory.tail().load(Ordering::Acquire));
        self.known_unread()
    }

    fn known_unread(&self) -> usize {
        self.published.get().wrapping_sub(self.read.count) as usize
    }

    /// Moves `place` over at most `most` records that lie in a row, and returns them. There must be one.
    fn step(&self, place: &mut Place, most: usize) -> &Records {
        let records = match self.memory.chain() {
            None => {
                let records = self.memory.records();
                place.index = (place.count % records.len() as u64) as usize;
                records
            }
            Some(chain) => {
                if place.index == place.block.len() {
                    (place.block, place.index) = (chain.next(place.block), 0);
                }
                chain.records(place.block)
            }
        };
        let row = &records[place.index..records.len().min(place.index + most)];
        (place.index, place.count) = (place.index + row.len(), place.count + row.len() as u64);
        row
    }

    /// From `least` to `most` of the next records, which [`Consumer::unread`] has found. `most` wins, and is not 0.
    /// They are copied to `scratch` if they are in several blocks, or in a file that others can write to.
    pub fn peek<'a>(&'a self, least: usize, most: usize, scratch: &'a mut Vec<Slot>) -> &'a [Slot] {
        let mut place = self.read;
        assert!(most > 0 && most <= self.known_unread());
        let mut row = self.step(&mut place, most);
        if row.len() >= least
            && self.memory.chain().is_some()
            // SAFETY: these records are published, so the producer has finished with them. Their block leaves the
            // chain only through `release`, which cannot be called while `self` is borrowed.
            && let Some(slots) = unsafe { in_place(row) }
        {
            return slots;
        }
        let count = row.len().max(least).min(most);
        let load = |record: &[AtomicU64; 4]| {
            Slot(record.each_ref().map(|word| word.load(Ordering::Relaxed)))
        };
        scratch.clear();
        loop {
            scratch.extend(row.iter().map(load));
            if scratch.len() == count {
                return scratch;
            }
            row = self.step(&mut place, count - scratch.len());
        }
    }

    /// Takes `count` unread records as read.
    pub fn advance(&mut self, count: usize) {
        assert!(count <= self.known_unread());
        let (mut place, end) = (self.read, self.read.count + count as u64);
        while place.count < end {
            let left = (end - place.count) as usize;
            self.step(&mut place, left);
        }
        self.read = place;
    }

    /// Makes the records that are not released unread again.
    pub fn rewind(&mut self) {
        self.read = self.released;
    }

    /// Gives back the records that have been read.
    pub fn release(&mut self) {
        if self.read.count == self.released.count {
            return;
        }
        self.released = self.read;
        // The producer has written in this block, and so has left those before it.
        (self.memory.chain()).inspect(|chain| chain.give_back_until(self.read.block));
        self.memory.copy_head(self.read.count);
        // Release: the reads above come before the producer writes there again.
        self.memory.head().store(self.read.count, Ordering::Release);
    }
}
