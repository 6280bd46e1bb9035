//! Memory for a call tree. It is never moved or freed, and does not come from the global allocator,
//! which may itself be profiled.

use std::alloc::Layout;
use std::ptr::{self, NonNull};

use crate::os::Pages;

const CHUNK: usize = 64 * 1024;

/// Hands out consecutive pieces of a chunk. Every method gives `None` when memory has run out.
pub(super) struct Arena {
    next: *mut u8,
    left: usize,
}

// SAFETY: it points to the rest of its chunk, which nothing else uses, and which any thread may write.
unsafe impl Send for Arena {}

impl Arena {
    pub const EMPTY: Self = Self {
        next: ptr::null_mut(),
        left: 0,
    };

    fn take(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        debug_assert!(layout.align() <= Pages::ALIGN);
        if layout.size() > CHUNK / 4 {
            return chunk(layout.size());
        }
        let mut padding = self.next.addr().wrapping_neg() % layout.align();
        if self.next.is_null() || padding + layout.size() > self.left {
            (self.next, self.left, padding) = (chunk(CHUNK)?.as_ptr(), CHUNK, 0);
        }
        let piece = self.next.wrapping_add(padding);
        self.next = piece.wrapping_add(layout.size());
        self.left -= padding + layout.size();
        NonNull::new(piece)
    }

    pub fn alloc_slice<T>(
        &mut self,
        len: usize,
        item: impl Fn(usize) -> T,
    ) -> Option<&'static mut [T]> {
        let start = self.take(Layout::array::<T>(len).ok()?)?.cast::<T>();
        // SAFETY: `take` gave aligned room for `len` items, which nothing else uses or ever frees.
        unsafe {
            (0..len).for_each(|index| start.add(index).write(item(index)));
            Some(std::slice::from_raw_parts_mut(start.as_ptr(), len))
        }
    }

    pub fn alloc<T>(&mut self, value: T) -> Option<&'static T> {
        let place = self.take(Layout::new::<T>())?.cast::<T>();
        // SAFETY: `take` gave aligned room for a `T`, which nothing else uses or ever frees.
        unsafe {
            place.write(value);
            Some(place.as_ref())
        }
    }

    pub fn alloc_str(&mut self, text: &str) -> Option<&'static str> {
        str::from_utf8(self.alloc_slice(text.len(), |index| text.as_bytes()[index])?).ok()
    }
}

fn chunk(size: usize) -> Option<NonNull<u8>> {
    Pages::new(size).map(Pages::leak)
}
