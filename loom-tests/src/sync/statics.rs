//! Atomics that can be made in a constant. Each stands for a loom atomic that every run makes afresh.
//!
//! loom takes making an atomic for a write, which would race with another thread's first use. So they are
//! all made in advance, and given out by address. One of these must not move once it is used.

use std::ptr;
use std::sync::Mutex;

use loom::sync::atomic::{AtomicUsize, Ordering};

/// How many of them one run can use.
const PLACES: usize = 10;

loom::lazy_static! {
    static ref WORDS: [AtomicUsize; PLACES] = std::array::from_fn(|_| AtomicUsize::new(0));
    /// The address of the atomic that has each word.
    static ref OWNERS: Mutex<Vec<usize>> = Mutex::default();
}

/// Comes before a model starts any thread.
pub(crate) fn prepare() {
    let _ = (&*WORDS, &*OWNERS);
}

pub(crate) type AtomicBool = Atomic<bool>;
pub(crate) type AtomicU32 = Atomic<u32>;
pub(crate) type AtomicPtr<T> = Atomic<*mut T>;

/// Holds only its initial value, which must be zero.
pub(crate) struct Atomic<T>(T);

// SAFETY: the field is only read, and a pointer in it is never followed.
unsafe impl<T: Word> Sync for Atomic<T> {}

pub(crate) trait Word: Copy {
    fn pack(self) -> usize;
    fn unpack(word: usize) -> Self;
}

impl Word for bool {
    fn pack(self) -> usize {
        self.into()
    }

    fn unpack(word: usize) -> Self {
        word != 0
    }
}

impl Word for u32 {
    fn pack(self) -> usize {
        self as usize
    }

    fn unpack(word: usize) -> Self {
        word as u32
    }
}

impl<T> Word for *mut T {
    fn pack(self) -> usize {
        self.expose_provenance()
    }

    fn unpack(word: usize) -> Self {
        ptr::with_exposed_provenance_mut(word)
    }
}

macro_rules! forward {
    ($($method:ident),+) => {$(
        #[track_caller]
        pub fn $method(&self, value: T, order: Ordering) -> T {
            T::unpack(self.word().$method(value.pack(), order))
        }
    )+};
}

impl<T: Word> Atomic<T> {
    pub const fn new(initial: T) -> Self {
        Self(initial)
    }

    fn word(&self) -> &'static AtomicUsize {
        assert_eq!(self.0.pack(), 0);
        let (mut owners, address) = (OWNERS.lock().unwrap(), ptr::from_ref(self).addr());
        let place = owners.iter().position(|&owner| owner == address);
        &WORDS[place.unwrap_or_else(|| {
            owners.push(address);
            owners.len() - 1
        })]
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> T {
        T::unpack(self.word().load(order))
    }

    #[track_caller]
    pub fn store(&self, value: T, order: Ordering) {
        self.word().store(value.pack(), order);
    }

    #[track_caller]
    pub fn compare_exchange(&self, old: T, new: T, won: Ordering, lost: Ordering) -> Result<T, T> {
        let outcome = (self.word()).compare_exchange(old.pack(), new.pack(), won, lost);
        outcome.map(T::unpack).map_err(T::unpack)
    }

    forward!(fetch_add, fetch_and, fetch_or);
}
