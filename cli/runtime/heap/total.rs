//! The exact number of live bytes. The highest of the samples' noisy sums would overstate the peak.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::libc;

/// A thread reports once its count has changed by this much.
const BATCH: usize = 16 << 10;
const NO_KEY: u32 = u32::MAX;

/// Relaxed, as is `KEY`: they publish nothing.
static TOTAL: AtomicU64 = AtomicU64::new(0);
/// Its destructor runs as a thread ends.
static KEY: AtomicU32 = AtomicU32::new(NO_KEY);

thread_local! {
    static UNREPORTED: Cell<isize> = const { Cell::new(0) };
    /// 0 until the thread has set the key, and from its end on.
    static LIMIT: Cell<usize> = const { Cell::new(0) };
    static HAS_KEY: Cell<bool> = const { Cell::new(false) };
}

pub fn start() {
    extern "C" fn at_thread_end(_: usize) {
        LIMIT.set(0);
        report();
    }
    let mut key = 0;
    // SAFETY: the pointer is to a live value.
    if unsafe { libc::pthread_key_create(&mut key, at_thread_end) } == 0 {
        KEY.store(key, Relaxed);
    }
}

/// A forked child counts only what it allocates itself.
pub fn reset() {
    TOTAL.store(0, Relaxed);
    UNREPORTED.set(0);
}

#[inline(always)]
pub fn add(bytes: isize) {
    let unreported = UNREPORTED.get().wrapping_add(bytes);
    UNREPORTED.set(unreported);
    if unreported.unsigned_abs() > LIMIT.get() {
        report();
    }
}

pub fn get() -> u64 {
    TOTAL
        .load(Relaxed)
        .saturating_add_signed(UNREPORTED.get() as i64)
}

#[cold]
#[inline(never)]
fn report() {
    let (change, key) = (UNREPORTED.replace(0) as i64, KEY.load(Relaxed));
    // It stays at 0 while a child frees what it has inherited.
    let _ = TOTAL.fetch_update(Relaxed, Relaxed, |it| {
        Some(it.saturating_add_signed(change))
    });
    // SAFETY: the key is valid.
    if key != NO_KEY && !HAS_KEY.replace(true) && unsafe { libc::pthread_setspecific(key, 1) } == 0
    {
        LIMIT.set(BATCH);
    }
}
