//! The memory of the [pool](super::pool). It is mapped when it is first needed, in pieces that double in size, so a
//! program that locks its memory or limits its address space pays only for the backlog that it has had.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use crate::os::{Pages, discard_pages};

/// Miri takes time for each word that is borrowed.
pub(super) const UNIT_RECORDS: usize = if cfg!(miri) { 2 } else { 32 };
pub(super) const GROUP_UNITS: usize = 64;
/// The groups of the first piece: 1 MiB. Each later piece is as large as all before it.
const FIRST_GROUPS: usize = 16;
const PIECES: usize = if usize::BITS < 64 { 11 } else { 17 };
/// 64 GiB, or 1 GiB with 32-bit addresses.
pub(super) const MAX_GROUPS: usize = FIRST_GROUPS << (PIECES - 1);

type GroupRecords = [[AtomicU64; 4]; GROUP_UNITS * UNIT_RECORDS];

pub(super) struct GroupState {
    /// A bit for each unit.
    pub used: AtomicU64,
    /// How long its free pages are still kept.
    pub warmth: AtomicU64,
}

pub(super) struct Group<'a> {
    pub state: &'a GroupState,
    pub records: &'a GroupRecords,
}

/// Lets the system take the whole pages among some of a group's records. What they held is lost.
pub(super) fn discard(records: &[[AtomicU64; 4]]) {
    discard_pages(records.as_flattened());
}

/// A piece has its groups' records, and then their states. None is ever unmapped. The alignment keeps these
/// pointers away from the pool's counters, which change all the time.
#[repr(align(128))]
pub(super) struct Arena([AtomicPtr<GroupRecords>; PIECES]);

/// The piece that has a group, and the groups of that piece.
#[inline]
fn piece_of(group: usize) -> (usize, Range<usize>) {
    match (group / FIRST_GROUPS).checked_ilog2() {
        None => (0, 0..FIRST_GROUPS),
        Some(log) => (
            log as usize + 1,
            FIRST_GROUPS << log..FIRST_GROUPS << (log + 1),
        ),
    }
}

impl Arena {
    pub fn new() -> Self {
        Self([const { AtomicPtr::new(ptr::null_mut()) }; PIECES])
    }

    /// `None` if it has not been mapped.
    #[inline]
    pub fn group(&self, index: usize) -> Option<Group<'_>> {
        let (piece, groups) = piece_of(index);
        // Acquire: pairs with `map`.
        let start = self.0.get(piece)?.load(Ordering::Acquire);
        let offset = index - groups.start;
        // SAFETY: `map` made the piece with records and a state for each of its groups, and leaked it. Both are only
        // atomics, for which the zeroes of new pages are valid.
        (!start.is_null()).then(|| unsafe {
            Group {
                records: &*start.add(offset),
                state: &*start.add(groups.len()).cast::<GroupState>().add(offset),
            }
        })
    }

    /// `None` if memory has run out.
    #[inline]
    pub fn group_or_map(&self, index: usize) -> Option<Group<'_>> {
        self.group(index).or_else(|| self.map(index))
    }

    #[cold]
    fn map(&self, index: usize) -> Option<Group<'_>> {
        let (piece, groups) = piece_of(index);
        let place = self.0.get(piece)?;
        let pages =
            Pages::new(groups.len() * (size_of::<GroupRecords>() + size_of::<GroupState>()))?;
        let start = pages.start().as_ptr().cast();
        // Release: the zeroes. If another thread was first, these pages are dropped.
        if (place.compare_exchange(ptr::null_mut(), start, Ordering::Release, Ordering::Relaxed))
            .is_ok()
        {
            pages.leak();
        }
        self.group(index)
    }
}
