//! The primitives of the protocol code. `loom-tests/` compiles that code against loom's instead.

pub(crate) use std::cell::UnsafeCell;
pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering,
};
pub(crate) use std::sync::{Condvar, Mutex};

pub(crate) use crate::os::lock;

/// The atomics that a `static` can hold. loom's own cannot be made in a constant.
pub(crate) mod statics {
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
}

/// How many async spans and arrows may be under way at once.
pub(crate) const TICKETS: usize = 1 << 18;

/// Zeroed words whose pages cost nothing until they are used.
pub(crate) fn zeroed_words(len: usize) -> Box<[AtomicU64]> {
    // SAFETY: all zeroes is a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(len).assume_init() }
}

/// Starts fetching the cache line that a ring will write 32 records after this one. The reader had it
/// last, and where the two cores share no cache, waiting for it doubles the cost of a span.
#[inline(always)]
pub(crate) fn prefetch_beyond(record: &[AtomicU64; 4]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing and never faults, whatever the address.
    unsafe {
        std::arch::asm!("prefetchw [{} + 1024]", in(reg) record, options(nostack, readonly, preserves_flags));
    }
    let _ = record;
}
