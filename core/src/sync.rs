//! The primitives of the protocol code. `loom-tests/` compiles that code against loom's instead.

pub(crate) use std::cell::UnsafeCell;
pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering,
};
pub(crate) use std::sync::{Condvar, Mutex};

pub(crate) use crate::os::lock;
use crate::record::slot::Slot;

/// The atomics that a `static` can hold. loom's own cannot be made in a constant.
pub(crate) mod statics {
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
}

/// How many async spans and arrows may be under way at once.
pub(crate) const TICKETS: usize = if cfg!(miri) { 16 } else { 1 << 18 };

/// Zeroed words whose pages cost nothing until they are used.
pub(crate) fn zeroed_words(len: usize) -> Box<[AtomicU64]> {
    // SAFETY: all zeroes is a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(len).assume_init() }
}

/// How far ahead a ring fetches what it will write.
pub(crate) const PREFETCHED_RECORDS: usize = 32;

/// Starts fetching the cache line that a ring will write `AHEAD` records after this one. The reader had it
/// last, and where the two cores share no cache, waiting for it doubles the cost of a span.
#[inline(always)]
pub(crate) fn prefetch<const AHEAD: usize>(record: &[AtomicU64; 4]) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch changes nothing and never faults, whatever the address.
    unsafe {
        std::arch::asm!("prefetchw [{} + {}]", in(reg) record, const 32 * AHEAD, options(nostack, readonly, preserves_flags));
    }
    let _ = record;
}

/// Records as plain data, if they are aligned for that.
///
/// # Safety
///
/// Nothing stores to them while the result lives.
#[inline]
pub(crate) unsafe fn in_place(records: &[[AtomicU64; 4]]) -> Option<&[Slot]> {
    let start = records.as_ptr().cast::<Slot>();
    // SAFETY: a `Slot` is four words too, and the caller's promise makes plain reads of them no race.
    (start.is_aligned()).then(|| unsafe { std::slice::from_raw_parts(start, records.len()) })
}
