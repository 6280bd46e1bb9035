//! Zeroed memory that costs nothing until it is used.
//!
//! It does not come from the global allocator, which may be the one that records, and which aborts when
//! there is none left. On Unix it does not come from `malloc` either, which a signal handler may have
//! interrupted.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

pub(crate) struct Pages(NonNull<[u8]>);

// SAFETY: it owns its memory, and never reads or writes it.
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

    pub fn start(&self) -> NonNull<u8> {
        self.0.cast()
    }

    pub fn leak(self) -> NonNull<u8> {
        std::mem::ManuallyDrop::new(self).0.cast()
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

/// Lets the system take back the whole pages among `words`, which lie in [`Pages`]. Those then have any values,
/// until they are stored to.
pub(crate) fn discard_pages(words: &[AtomicU64]) {
    #[cfg(unix)]
    // SAFETY: it only reads a setting.
    let page = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(1 << 16);
    #[cfg(not(unix))]
    let page = 4096;
    let start = words.as_ptr().addr();
    let (first, end) = (
        start.next_multiple_of(page),
        (start + size_of_val(words)) / page * page,
    );
    if first < end && !cfg!(miri) {
        // SAFETY: the pages lie within `words`, and stay mapped. Atomics may change behind a shared reference.
        unsafe {
            discard(
                words.as_ptr().with_addr(first).cast_mut().cast(),
                end - first,
            )
        };
    }
}

#[cfg(unix)]
unsafe fn discard(start: *mut std::ffi::c_void, bytes: usize) {
    // On macOS, `MADV_DONTNEED` keeps the content.
    #[cfg(not(target_vendor = "apple"))]
    use libc::MADV_DONTNEED as ADVICE;
    #[cfg(target_vendor = "apple")]
    use libc::MADV_FREE as ADVICE;
    // SAFETY: the caller gives up the content.
    unsafe { libc::madvise(start, bytes, ADVICE) };
}

#[cfg(windows)]
unsafe fn discard(start: *mut std::ffi::c_void, bytes: usize) {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn VirtualAlloc(
            start: *mut std::ffi::c_void,
            bytes: usize,
            kind: u32,
            access: u32,
        ) -> *mut std::ffi::c_void;
        fn VirtualUnlock(start: *mut std::ffi::c_void, bytes: usize) -> i32;
    }
    const MEM_RESET: u32 = 0x8_0000;
    const PAGE_READWRITE: u32 = 4;
    // SAFETY: the caller gives up the content. Unlocking pages that are not locked takes them out of the working set.
    unsafe {
        VirtualAlloc(start, bytes, MEM_RESET, PAGE_READWRITE);
        VirtualUnlock(start, bytes);
    }
}

#[cfg(not(any(unix, windows)))]
unsafe fn discard(_: *mut std::ffi::c_void, _: usize) {}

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
            #[cfg(all(target_os = "linux", not(miri)))]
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
