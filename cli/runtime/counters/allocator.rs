//! `--allocations`: a global allocator that counts for the innermost counted function.

use std::alloc::{GlobalAlloc, Layout};

pub use std::alloc::System;

use crate::counters::{self, Counters};
use crate::sites::{Block, BlockState, Site, Word};

/// Goes before the program's allocator. A `realloc` counts as an allocation of its new size.
pub struct Wrapper(pub &'static (dyn GlobalAlloc + Sync));

/// Makes one, with the site of the allocations under no counted function.
#[macro_export]
macro_rules! wrapper {
    ($allocator:expr) => {{
        #[used]
        #[unsafe(link_section = "ringtrace_sites")]
        static __RINGTRACE_SITE: $crate::sites::Site = $crate::allocator::outside();
        $crate::allocator::Wrapper(&$allocator)
    }};
}

thread_local! {
    /// For allocations under no counted function.
    static OUTSIDE: Counters<3> = const { Counters::ZERO };
}

pub(crate) static BLOCK: Block = Block {
    address: || counters::address(&OUTSIDE, 0),
    bytes: size_of::<Counters<3>>(),
    stride: 3,
    first_fixed_word: 0,
    state: BlockState::NEW,
};

/// The site of those allocations.
pub const fn outside() -> Site {
    Site {
        block: &BLOCK,
        word: Word::new(0),
        is_closure: false,
        lines: [0; 2],
        file: "",
        type_name: || "",
    }
}

#[inline(always)]
fn counted(memory: *mut u8, bytes: usize) -> *mut u8 {
    if !memory.is_null() {
        // SAFETY: `OUTSIDE` has three counters.
        unsafe { counters::count_allocation(bytes, counters::address(&OUTSIDE, 0)) };
    }
    memory
}

// SAFETY: every call goes on to the other allocator as it is, and counting does not unwind.
unsafe impl GlobalAlloc for Wrapper {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        counted(unsafe { self.0.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same.
        counted(unsafe { self.0.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the same.
        counted(unsafe { self.0.realloc(memory, layout, bytes) }, bytes)
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the same.
        unsafe { self.0.dealloc(memory, layout) }
    }
}
