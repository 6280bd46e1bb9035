//! The global allocator that samples.
//!
//! `ringtrace_core::heap` decides which allocations are samples, and the [`table`] keeps each until it is freed. A sample gets its
//! stack from the thread that allocates, and its spans from the reader of that thread's ring. A stream's [`events`] come from the table.

pub(crate) mod events;
mod owners;
#[cfg_attr(
    not(all(feature = "stacks", target_os = "linux", target_arch = "x86_64")),
    path = "no_stacks.rs"
)]
mod stacks;
pub(crate) mod table;

use std::alloc::{GlobalAlloc, Layout, System};

use ringtrace_core::gate::AVAILABLE;
use ringtrace_core::heap::countdown::is_due;

/// A global allocator that knows what holds the memory. It passes every call on to another, and is cheap enough to leave on.
///
/// It samples allocations by their bytes from the program's start. A trace then has a counter of the live bytes, and a file, a dump,
/// a capture and `ringtrace top` have the live heap by owner: the spans that it was allocated in and, with the feature `stacks`,
/// the functions.
///
/// ```
/// #[global_allocator]
/// static HEAP: ringtrace::Heap = ringtrace::Heap::new(std::alloc::System);
///
/// fn main() {
///     let cache = vec![1_u8; 100_000_000];
///     assert!(HEAP.live_bytes() >= cache.len() as u64);
/// }
/// ```
#[derive(Debug, Default)]
pub struct Heap<A = System>(A);

impl<A> Heap<A> {
    /// Wraps `allocator`, such as [`System`], jemalloc or mimalloc.
    pub const fn new(allocator: A) -> Self {
        Self(allocator)
    }

    /// An estimate of the bytes that the program holds, without ringtrace's own.
    pub fn live_bytes(&self) -> u64 {
        table::live_bytes()
    }
}

/// Each way to allocate is a tail call unless a sample is due.
#[inline(always)]
fn counted(size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    #[cold]
    #[inline(never)]
    fn sampled(size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        let memory = allocate();
        table::allocated(memory.addr(), size);
        memory
    }
    match AVAILABLE && is_due(size) {
        true => sampled(size, allocate),
        false => allocate(),
    }
}

/// A sample leaves the table first, since another thread may get its address as soon as it is free.
#[inline(always)]
fn releasing<T>(memory: *mut u8, release: impl FnOnce() -> T) -> T {
    #[cold]
    #[inline(never)]
    fn checked<T>(memory: *mut u8, release: impl FnOnce() -> T) -> T {
        table::freed(memory.addr());
        release()
    }
    match AVAILABLE && table::ADDRESSES.may_contain(memory.addr()) {
        true => checked(memory, release),
        false => release(),
    }
}

// Inlined at every allocation, these would make its callers too large to be inlined themselves.
// SAFETY: every call goes on to the other allocator as it is, and sampling does not unwind.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Heap<A> {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        counted(layout.size(), move || unsafe { self.0.alloc(layout) })
    }

    #[inline(never)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same.
        counted(layout.size(), move || unsafe {
            self.0.alloc_zeroed(layout)
        })
    }

    /// The whole of the new size is the caller's. If that fails, the old one is.
    #[inline(never)]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the same.
        let resize = move || unsafe { self.0.realloc(memory, layout, size) };
        let moved = releasing(memory, move || counted(size, resize));
        if moved.is_null() {
            counted(layout.size(), || memory);
        }
        moved
    }

    #[inline(never)]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the same.
        releasing(memory, move || unsafe { self.0.dealloc(memory, layout) });
    }
}
