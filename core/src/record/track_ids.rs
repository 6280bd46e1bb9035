//! The numbers of tracks, which are the `tid`s in a trace.
//!
//! Viewers sort threads by number. So once a stream has asked for thread states, each thread gets two
//! numbers, and the row of its states comes right under its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::UNTRACKED;

/// In the low half, how many numbers were issued. In the high half, the first number that has a spare one
/// after it, or 0. Relaxed: it publishes nothing else.
static STATE: AtomicU64 = AtomicU64::new(0);

/// Applies `change` to the two halves, and returns what they were.
fn update(change: impl Fn(u32, u32) -> (u32, u32)) -> (u32, u32) {
    let split = |state: u64| (state as u32, (state >> 32) as u32);
    let next = |state| {
        let (issued, first_paired) = split(state);
        let (issued, first_paired) = change(issued, first_paired);
        Some(u64::from(first_paired) << 32 | u64::from(issued % (UNTRACKED - 2)))
    };
    split((STATE.fetch_update(Relaxed, Relaxed, next)).unwrap_or_else(|state| state))
}

pub(super) fn issue() -> u32 {
    update(|issued, first_paired| (issued + 1 + u32::from(first_paired != 0), first_paired)).0 + 1
}

/// Gives a spare number to the latest track, and to every later one.
pub fn start_pairing() {
    update(|issued, first_paired| match (issued, first_paired) {
        (0, 0) => (0, 1),
        (_, 0) => (issued + 1, issued),
        _ => (issued, first_paired),
    });
}

pub(super) fn are_paired() -> bool {
    STATE.load(Relaxed) >> 32 != 0
}

/// A number that no track has: the one after `id`, if that is spare.
pub fn spare_for(id: u32) -> u32 {
    match (STATE.load(Relaxed) >> 32) as u32 {
        first_paired @ 1.. if id >= first_paired => id + 1,
        _ => issue(),
    }
}
