//! One-time setup that never waits for another thread.
//!
//! `std`'s `OnceLock` and `Once` make a second caller wait for the first. In a forked child the first
//! may be a thread that the child does not have. Here, callers that race each do the work.

#![allow(clippy::new_without_default, reason = "they are for statics")]

use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::ptr;

use crate::sync::Ordering;
use crate::sync::statics::{AtomicBool, AtomicPtr};

/// A value that is set once and never freed. Of the threads that race to make it, one wins, and the
/// others drop what they made. Reading it is async-signal-safe.
pub struct OnceBox<T: 'static>(AtomicPtr<T>);

impl<T: Send + Sync> OnceBox<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: null, or a value that `replace` wrote before its Release store, and that is never freed.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &'static T {
        self.get()
            .unwrap_or_else(|| self.replace(None, make()).unwrap_or_else(|theirs| theirs))
    }

    /// False if it has a value already.
    pub fn set(&self, value: T) -> bool {
        self.get().is_none() && self.replace(None, value).is_ok()
    }

    /// Stores `value` if the box still holds `seen`, which is leaked. The error is what it holds instead.
    #[cold]
    pub(super) fn replace(
        &self,
        seen: Option<&'static T>,
        value: T,
    ) -> Result<&'static T, &'static T> {
        const { assert!(size_of::<T>() > 0) };
        let layout = Layout::new::<T>();
        // SAFETY: the layout is not empty. `System`, because the global allocator may be the caller.
        let made = unsafe { System.alloc(layout) }.cast::<T>();
        if made.is_null() {
            handle_alloc_error(layout);
        }
        // SAFETY: `made` is fresh memory of this type's layout.
        unsafe { made.write(value) };
        let seen = seen.map_or(ptr::null_mut(), |seen| ptr::from_ref(seen).cast_mut());
        // Release: publishes `made`. Acquire: sees the winner's value.
        match (self.0).compare_exchange(seen, made, Ordering::Release, Ordering::Acquire) {
            // SAFETY: written above, and never freed now that it is shared.
            Ok(_) => Ok(unsafe { &*made }),
            // SAFETY: `made` was never shared. `theirs` is not null, because nothing empties the box
            // and `seen` came out of it.
            Err(theirs) => unsafe {
                made.drop_in_place();
                System.dealloc(made.cast(), layout);
                Err(&*theirs)
            },
        }
    }
}

/// Work that must have been done before any caller goes on, and that does no harm if it is done twice.
pub struct AtLeastOnce(AtomicBool);

impl AtLeastOnce {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline]
    pub fn call(&self, work: impl FnOnce()) {
        // Acquire and Release: a caller that skips the work sees what it did.
        if !self.0.load(Ordering::Acquire) {
            work();
            self.0.store(true, Ordering::Release);
        }
    }
}
