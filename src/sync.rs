//! The primitives of the protocol code. `loom-tests/` compiles that code against loom's instead.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
pub(crate) use std::sync::{Condvar, Mutex};

pub(crate) use crate::os::lock;

/// How many async spans and arrows may be under way at once.
pub(crate) const TICKETS: usize = 1 << 18;

/// Zeroed words whose pages cost nothing until they are used.
pub(crate) fn zeroed_words(len: usize) -> Box<[AtomicU64]> {
    // SAFETY: all zeroes is a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(len).assume_init() }
}
