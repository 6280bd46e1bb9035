//! What `src/sync.rs` has, from loom.

pub(crate) mod statics;

use loom::cell::Cell;
use loom::sync::MutexGuard;
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, Ordering};
pub(crate) use loom::sync::{Condvar, Mutex};

/// One, so that a second async span uses the first one's place.
pub(crate) const TICKETS: usize = 1;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

pub(crate) fn zeroed_words(len: usize) -> Box<[AtomicU64]> {
    (0..len).map(|_| AtomicU64::new(0)).collect()
}

/// Each `get` counts as a write, so loom fails the model unless all are ordered.
pub(crate) struct UnsafeCell<T>(loom::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(loom::cell::UnsafeCell::new(value))
    }

    #[track_caller]
    pub fn get(&self) -> *mut T {
        self.0.with_mut(|value| value)
    }
}

pub(crate) enum AtomicU64 {
    Atomic(loom::sync::atomic::AtomicU64),
    /// A word of a record. loom never lets an atomic load see a later store, so it would miss a record
    /// that is overwritten too early. On plain memory, that is a data race.
    Plain(Cell<u64>),
}

// SAFETY: loom runs one thread at a time, and fails the model on any unordered access to a `Cell`.
unsafe impl Sync for AtomicU64 {}

macro_rules! forward {
    ($($method:ident),+) => {$(
        #[track_caller]
        pub fn $method(&self, value: u64, order: Ordering) -> u64 {
            self.atomic().$method(value, order)
        }
    )+};
}

impl AtomicU64 {
    #[track_caller]
    pub fn new(value: u64) -> Self {
        Self::Atomic(value.into())
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> u64 {
        match self {
            Self::Atomic(word) => word.load(order),
            Self::Plain(word) => word.get(),
        }
    }

    #[track_caller]
    pub fn store(&self, value: u64, order: Ordering) {
        match self {
            Self::Atomic(word) => word.store(value, order),
            Self::Plain(word) => word.set(value),
        }
    }

    #[track_caller]
    pub fn compare_exchange(
        &self,
        old: u64,
        new: u64,
        order: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        self.atomic().compare_exchange(old, new, order, failure)
    }

    #[track_caller]
    pub fn fetch_update(
        &self,
        order: Ordering,
        failure: Ordering,
        change: impl FnMut(u64) -> Option<u64>,
    ) -> Result<u64, u64> {
        self.atomic().fetch_update(order, failure, change)
    }

    fn atomic(&self) -> &loom::sync::atomic::AtomicU64 {
        match self {
            Self::Atomic(word) => word,
            Self::Plain(_) => unreachable!("records are only loaded and stored"),
        }
    }

    forward!(fetch_add, fetch_and, fetch_or, swap);
}

pub(crate) const PREFETCHED_RECORDS: usize = 2;

pub(crate) fn prefetch<const AHEAD: usize>(_: &[AtomicU64; 4]) {}

/// loom has to see each read, so records are always copied.
pub(crate) unsafe fn in_place(_: &[[AtomicU64; 4]]) -> Option<&[crate::record::slot::Slot]> {
    None
}
