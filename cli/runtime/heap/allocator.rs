//! Goes before a global allocator of the program's own.

use std::alloc::{GlobalAlloc, Layout};

use crate::from_core::heap::countdown::Pause;
use crate::sampler::{allocate, before_free, reallocate};

pub struct Wrapper(pub &'static (dyn GlobalAlloc + Sync));

#[macro_export]
macro_rules! wrapper {
    ($allocator:expr) => {
        $crate::allocator::Wrapper(&$allocator)
    };
}

// SAFETY: every call goes on to the other allocator as it is, and sampling does not unwind.
unsafe impl GlobalAlloc for Wrapper {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        allocate(
            layout.size(),
            |_| layout.size(),
            || unsafe { self.0.alloc(layout) },
        )
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same.
        allocate(
            layout.size(),
            |_| layout.size(),
            || unsafe { self.0.alloc_zeroed(layout) },
        )
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let taken = |_, is_new| if is_new { size } else { layout.size() };
        // SAFETY: the same.
        reallocate(memory, size, taken, || unsafe {
            self.0.realloc(memory, layout, size)
        })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        before_free(memory, |_| layout.size());
        let _pause = Pause::begin();
        // SAFETY: the same.
        unsafe { self.0.dealloc(memory, layout) }
    }
}
