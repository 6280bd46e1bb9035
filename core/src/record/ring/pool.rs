//! The process's memory for records that wait: rings take blocks from it, and their reader gives them back.
//!
//! The memory is a row of *groups*. A group has 64 *units* of 1 KiB, and a word with a bit for each unit that is in
//! use. A block is 1, 2, 4, up to 32 units of one group, so one compare-and-swap takes it. The first free place is
//! always the one taken. The same few blocks are then used again while they are in the cache, and the later groups
//! fall idle and go back to the system.

use super::arena::{Arena, GROUP_UNITS, Group, MAX_GROUPS, UNIT_RECORDS, discard};
use crate::record::DEFAULT_MEMORY_LIMIT;
use crate::record::slot::SLOT_BYTES;
use crate::sync::{AtomicU64, AtomicUsize, Ordering};

pub type Records = [[AtomicU64; 4]];

const UNIT_BYTES: usize = UNIT_RECORDS * SLOT_BYTES;
/// Blocks have this many sizes.
const SIZES: usize = 6;
/// An idle thread keeps the blocks that it has not filled. So a ring's share shrinks as rings multiply, and all shares
/// together are this fraction of the limit.
const IDLE_FRACTION: usize = 16;
/// The last quarter of the limit is only for rings whose backlog is under this fraction of what is free.
const MODEST_FRACTION: usize = 64;
/// A group's free pages go back to the system at this many calls of [`Pool::age`] after it last got a block back.
const WARM_FOR: u64 = 3;
/// This many bytes at the pool's start do not age, so that a small burst after a quiet time meets no page fault.
const READY_BYTES: usize = 1024 * UNIT_BYTES;

/// Some units in a row. Its last record is the link to the next block of its ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Block(pub u64);

impl Block {
    /// Stands for the block before a ring's first.
    pub const NONE: Self = Self(0);

    fn new(group: usize, first_unit: u32, units: usize) -> Self {
        Self((group as u64) << 16 | u64::from(first_unit) << 8 | units as u64)
    }

    fn group(self) -> usize {
        (self.0 >> 16) as usize
    }

    fn first_unit(self) -> usize {
        usize::from((self.0 >> 8) as u8)
    }

    fn units(self) -> usize {
        usize::from(self.0 as u8)
    }

    /// Its bits in its group's word.
    fn bits(self) -> u64 {
        ((1 << self.units()) - 1) << self.first_unit()
    }

    /// The records that it holds.
    pub fn len(self) -> usize {
        (self.units() * UNIT_RECORDS).saturating_sub(1)
    }
}

/// What a ring asks for.
pub(super) struct Request {
    /// The records that it must have room for. One block may be too small for them.
    pub lacking: usize,
    /// The records that it would like room for.
    pub wanted: usize,
    /// The records that wait in the ring.
    pub backlog: usize,
    /// The most bytes in use, unless [`Pool::set_limit`] has said.
    pub default_limit: usize,
}

/// Only the groups' words order memory. The counters are Relaxed: each stands alone.
pub struct Pool {
    /// The units in use.
    used: AtomicUsize,
    /// The bytes that have ever come back. It wraps.
    returned: AtomicUsize,
    /// For each size of block, a group before which there is probably no place for one.
    first_free: [AtomicUsize; SIZES],
    /// In bytes, or 0.
    limit: AtomicUsize,
    pub(super) rings: AtomicUsize,
    arena: Arena,
}

impl Pool {
    pub(crate) fn new() -> Self {
        let zero = || AtomicUsize::new(0);
        Self {
            used: zero(),
            returned: zero(),
            first_free: [(); SIZES].map(|()| zero()),
            limit: zero(),
            rings: zero(),
            arena: Arena::new(),
        }
    }

    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Ordering::Relaxed);
    }

    /// The bytes that rings hold.
    pub fn used_bytes(&self) -> usize {
        self.used.load(Ordering::Relaxed) * UNIT_BYTES
    }

    pub fn returned_bytes(&self) -> usize {
        self.returned.load(Ordering::Relaxed)
    }

    /// `bytes` as a share of the limit that was set, or else of the default one.
    pub fn share_of_limit(&self, bytes: usize) -> f64 {
        bytes as f64 / UNIT_BYTES as f64 / self.limit_in_units(DEFAULT_MEMORY_LIMIT) as f64
    }

    /// A block's records, and its link.
    #[inline]
    pub(super) fn records(&self, block: Block) -> Option<(&Records, &AtomicU64)> {
        let group = self.arena.group(block.group())?;
        let units = &group.records[block.first_unit() * UNIT_RECORDS..];
        let (link, records) = units[..block.units() * UNIT_RECORDS].split_last()?;
        Some((records, &link[0]))
    }

    pub(super) fn limit_in_units(&self, default_limit: usize) -> usize {
        let bytes = match self.limit.load(Ordering::Relaxed) {
            0 => default_limit,
            bytes => bytes,
        };
        (bytes / UNIT_BYTES).min(MAX_GROUPS * GROUP_UNITS)
    }

    /// The most records that a ring should take before it needs them.
    pub(super) fn spare_share(&self, default_limit: usize) -> usize {
        let rings = self.rings.load(Ordering::Relaxed).max(1);
        self.limit_in_units(default_limit) / IDLE_FRACTION / rings * UNIT_RECORDS
    }

    /// `None` if all that the ring lacks would pass the limit, or its part of that.
    pub(super) fn take(&self, request: &Request) -> Option<Block> {
        let limit = self.limit_in_units(request.default_limit);
        let wanted = request.wanted.div_ceil(UNIT_RECORDS);
        let largest = wanted.clamp(1, 1 << (SIZES - 1)).ilog2();
        let backlog = request.backlog / UNIT_RECORDS;
        (0..=largest as usize).rev().find_map(|size| {
            let units = 1 << size;
            let needed = request.lacking.div_ceil(units * UNIT_RECORDS - 1) * units;
            let admit = |used: usize| {
                let free = limit.checked_sub(used + needed)?;
                (free >= limit / 4 || backlog <= free / MODEST_FRACTION).then_some(used + units)
            };
            let used = &self.used;
            (used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, admit)).ok()?;
            // The last resort has one group more, since `age` may be holding one.
            let groups = limit.div_ceil(GROUP_UNITS) + usize::from(size == 0);
            let block = self.find(size, groups.min(MAX_GROUPS));
            if block.is_none() {
                used.fetch_sub(units, Ordering::Relaxed);
            }
            block
        })
    }

    /// Takes the first place for `2^size` units in the first so many `groups`.
    fn find(&self, size: usize, groups: usize) -> Option<Block> {
        let first_free = &self.first_free[size];
        let hint = first_free.load(Ordering::Relaxed).min(groups);
        for index in (hint..groups).chain(0..hint) {
            let word = &self.arena.group_or_map(index)?.state.used;
            let mut used = word.load(Ordering::Relaxed);
            while let Some(unit) = free_place(used, size) {
                let block = Block::new(index, unit, 1 << size);
                // Acquire: whoever gave these units back has finished with them.
                let more = used | block.bits();
                match word.compare_exchange(used, more, Ordering::Acquire, Ordering::Relaxed) {
                    Err(now) => used = now,
                    Ok(_) if index == hint => return Some(block),
                    Ok(_) => {
                        // It fails if an earlier place has come free meanwhile.
                        let _ = first_free.compare_exchange(
                            hint,
                            index,
                            Ordering::Relaxed,
                            Ordering::Relaxed,
                        );
                        return Some(block);
                    }
                }
            }
        }
        None
    }

    pub(super) fn give_back(&self, block: Block) {
        if let Some(group) = self.arena.group(block.group()) {
            group.state.warmth.store(WARM_FOR, Ordering::Relaxed);
            self.free(block.group(), block.bits());
            self.used.fetch_sub(block.units(), Ordering::Relaxed);
        }
    }

    /// The same for a block whose records have been read.
    pub(super) fn give_back_read(&self, block: Block) {
        self.give_back(block);
        (self.returned).fetch_add(block.units() * UNIT_BYTES, Ordering::Relaxed);
    }

    fn free(&self, index: usize, bits: u64) {
        // Release: pairs with `find`.
        (self.arena.group(index))
            .inspect(|it| _ = it.state.used.fetch_and(!bits, Ordering::Release));
        for first_free in &self.first_free {
            if index < first_free.load(Ordering::Relaxed) {
                first_free.store(index, Ordering::Relaxed);
            }
        }
    }

    /// Gives the system the pages that have long been free. The reader calls it once a second.
    pub fn age(&self) {
        self.cool(READY_BYTES, 1);
    }

    /// Gives the system all free pages beyond the first `kept_bytes`.
    pub fn trim(&self, kept_bytes: usize) {
        self.cool(kept_bytes, WARM_FOR);
    }

    /// Takes the page faults of the bytes that do not age.
    pub(crate) fn touch(&self) {
        const RECORDS_IN_A_PAGE: usize = 128;
        let units = self.limit_in_units(READY_BYTES);
        for index in 0..units.min(READY_BYTES / UNIT_BYTES) / GROUP_UNITS {
            if let Some(group) = self.arena.group_or_map(index)
                && group.state.warmth.swap(WARM_FOR, Ordering::Relaxed) == 0
            {
                self.each_free_row(index, &group, |records| {
                    (records.iter().step_by(RECORDS_IN_A_PAGE))
                        .for_each(|it| it[0].store(0, Ordering::Relaxed))
                });
            }
        }
    }

    fn cool(&self, kept_bytes: usize, steps: u64) {
        let first = kept_bytes / UNIT_BYTES / GROUP_UNITS;
        let groups = (first..).map_while(|index| Some((index, self.arena.group(index)?)));
        for (index, group) in groups {
            let cooler = |warmth: u64| (warmth > 0).then(|| warmth.saturating_sub(steps));
            let warmth = &group.state.warmth;
            let before = warmth.fetch_update(Ordering::Relaxed, Ordering::Relaxed, cooler);
            if before.is_ok_and(|warmth| warmth <= steps) {
                self.each_free_row(index, &group, discard);
            }
        }
    }

    /// Lends `work` each row of free units in the group at `index`.
    fn each_free_row(&self, index: usize, group: &Group<'_>, work: impl Fn(&Records)) {
        // They are taken like a block, so that no ring writes there meanwhile. Acquire: as in `find`.
        let free = !group.state.used.fetch_or(u64::MAX, Ordering::Acquire);
        let mut left = free;
        while left != 0 {
            let start = left.trailing_zeros();
            let end = start + (left >> start).trailing_ones();
            work(&group.records[start as usize * UNIT_RECORDS..end as usize * UNIT_RECORDS]);
            left &= u64::MAX.unbounded_shl(end);
        }
        self.free(index, free);
    }
}

/// The first of `2^size` units that are not `used`, at a multiple of that number.
fn free_place(used: u64, size: usize) -> Option<u32> {
    const MULTIPLES: [u64; SIZES] = [
        u64::MAX,
        u64::MAX / 0x3,
        u64::MAX / 0xf,
        u64::MAX / 0xff,
        u64::MAX / 0xffff,
        u64::MAX / 0xffff_ffff,
    ];
    let blocked = (0..size).fold(used, |bits, step| bits | bits >> (1 << step));
    let places = !blocked & MULTIPLES[size];
    (places != 0).then(|| places.trailing_zeros())
}
