//! What runs in every call. The command takes a sample in this module for overhead.

use std::cell::Cell;
use std::ptr;
use std::thread::LocalKey;

/// One thread's counters for one crate. It fills whole pages, so that those can be mapped anew.
#[repr(C, align(4096))]
pub struct Counters<const WORDS: usize>([Cell<u64>; WORDS]);

pub type Key<const WORDS: usize> = &'static LocalKey<Counters<WORDS>>;

impl<const WORDS: usize> Counters<WORDS> {
    #[allow(
        clippy::declare_interior_mutable_const,
        reason = "each thread gets a copy"
    )]
    pub const ZERO: Self = Self([const { Cell::new(0) }; WORDS]);
}

thread_local! {
    /// The counters of the thread's innermost counted function, or null.
    static CURRENT: Cell<*const Cell<u64>> = const { Cell::new(ptr::null()) };
}

/// The address of one of this thread's counters.
#[inline(always)]
pub fn address<const WORDS: usize>(key: Key<WORDS>, word: usize) -> *const Cell<u64> {
    key.with(ptr::from_ref)
        .cast::<Cell<u64>>()
        .wrapping_add(word)
}

/// Counts a call.
///
/// # Safety
///
/// The function's counters, from `word` on, are within `WORDS`.
#[inline(always)]
pub unsafe fn count<const WORDS: usize>(key: Key<WORDS>, word: usize) -> Function<WORDS> {
    // SAFETY: by the caller's promise, it is a live counter of this thread.
    let counter = unsafe { &*address(key, word) };
    counter.set(counter.get().wrapping_add(1));
    Function { key, word }
}

/// Where any thread counts for one function.
#[derive(Clone, Copy)]
pub struct Function<const WORDS: usize> {
    key: Key<WORDS>,
    word: usize,
}

/// While it lives, the thread's allocations count for one function.
pub struct Scope(*const Cell<u64>);

impl<const WORDS: usize> Function<WORDS> {
    /// Only code that is rewritten for `--allocations` calls this, and there a function has three counters.
    #[inline(always)]
    pub fn enter(self) -> Scope {
        Scope(replace_current(address(self.key, self.word)))
    }
}

impl Drop for Scope {
    #[inline(always)]
    fn drop(&mut self) {
        replace_current(self.0);
    }
}

/// Volatile, because the compiler may assume that an allocation reads none of the program's memory.
#[inline(always)]
fn replace_current(counters: *const Cell<u64>) -> *const Cell<u64> {
    let current = CURRENT.with(Cell::as_ptr);
    // SAFETY: the cell is this thread's, and no reference to its content exists.
    unsafe {
        let outer = current.read();
        current.write_volatile(counters);
        outer
    }
}

/// Counts an allocation for the current function, or else at `outside`.
///
/// # Safety
///
/// `outside` is the first of three counters of this thread.
#[inline(always)]
pub(crate) unsafe fn count_allocation(bytes: usize, outside: *const Cell<u64>) {
    let current = Some(CURRENT.get()).filter(|current| !current.is_null());
    // SAFETY: by the promises of the caller and of `count`.
    let [_, count, sum] = unsafe { &*current.unwrap_or(outside).cast::<[Cell<u64>; 3]>() };
    count.set(count.get().wrapping_add(1));
    sum.set(sum.get().wrapping_add(bytes as u64));
}
