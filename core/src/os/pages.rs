//! Zeroed memory that costs nothing until it is used.
//!
//! It does not come from the global allocator, which may be the one that records, and which aborts when
//! there is none left. On Unix it does not come from `malloc` either, which a signal handler may have
//! interrupted.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

pub(crate) struct Pages(NonNull<[u8]>);

// SAFETY: it owns its memory, and lends it only as atomics.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    pub const ALIGN: usize = 128;

    /// `None` when memory has run out.
    pub fn new(bytes: usize) -> Option<Self> {
        let start = NonNull::new(allocate(bytes.max(1))?)?;
        Some(Self(NonNull::slice_from_raw_parts(start, bytes.max(1))))
    }

    pub fn leak(self) -> NonNull<u8> {
        std::mem::ManuallyDrop::new(self).0.cast()
    }
}

impl AsRef<[AtomicU64]> for Pages {
    fn as_ref(&self) -> &[AtomicU64] {
        // SAFETY: the memory is aligned, zeroed at first, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let (start, bytes) = (self.0.as_ptr().cast::<u8>(), self.0.len());
        // SAFETY: `allocate` gave exactly this, and nothing borrows it any more.
        unsafe {
            #[cfg(unix)]
            libc::munmap(start.cast(), bytes);
            #[cfg(not(unix))]
            System.dealloc(start, Layout::from_size_align_unchecked(bytes, Self::ALIGN));
        }
    }
}

#[cfg(unix)]
fn allocate(bytes: usize) -> Option<*mut u8> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: an anonymous mapping at an address of the kernel's choice disturbs nothing, and neither does
    // advice about it.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0);
        (start != libc::MAP_FAILED).then(|| {
            // A huge page would make a thread's first event clear 2 MiB.
            #[cfg(target_os = "linux")]
            libc::madvise(start, bytes, libc::MADV_NOHUGEPAGE);
            start.cast()
        })
    }
}

#[cfg(not(unix))]
use std::alloc::{GlobalAlloc, Layout, System};

#[cfg(not(unix))]
fn allocate(bytes: usize) -> Option<*mut u8> {
    let layout = Layout::from_size_align(bytes, Pages::ALIGN).ok()?;
    // SAFETY: the layout is not empty.
    Some(unsafe { System.alloc_zeroed(layout) })
}
