//! State that a forked child leaves behind.
//!
//! The child inherits locks that other threads held, and no thread to release them. So it never
//! touches the parent's state: it leaks it, and starts afresh.

use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

use super::{PARTS, Part};

static GENERATION: AtomicU32 = AtomicU32::new(0);
static CHILD_HOOKS: [OnceLock<fn()>; PARTS] = [const { OnceLock::new() }; PARTS];

/// Differs between a process and its forked children.
#[inline]
pub(crate) fn fork_generation() -> u32 {
    // Relaxed: it changes only while the process has one thread.
    GENERATION.load(Ordering::Relaxed)
}

/// Has `hook` run in each forked child, on the forking thread. It must be async-signal-safe.
pub(crate) fn in_forked_child(part: Part, hook: fn()) {
    let _ = CHILD_HOOKS[part as usize].set(hook);
    watch_forks();
}

#[cfg(unix)]
fn watch_forks() {
    use std::sync::atomic::AtomicBool;

    extern "C" fn child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
        CHILD_HOOKS
            .iter()
            .filter_map(OnceLock::get)
            .for_each(|hook| hook());
    }
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.swap(true, Ordering::Relaxed) {
        // SAFETY: `child` has the required signature and does only async-signal-safe work.
        unsafe { libc::pthread_atfork(None, None, Some(child)) };
    }
}

#[cfg(not(unix))]
fn watch_forks() {}

/// A lazy static that a forked child makes anew. Threads that race to make it do not wait for each other.
pub(crate) struct PerProcess<T: 'static> {
    current: AtomicPtr<(u32, T)>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self {
            current: AtomicPtr::new(ptr::null_mut()),
            make,
        }
    }

    /// This process's value, if it has been made.
    #[inline]
    pub fn existing(&self) -> Option<&'static T> {
        Self::if_current(self.current.load(Ordering::Acquire))
    }

    #[inline]
    pub fn get(&self) -> &'static T {
        self.existing().unwrap_or_else(|| self.install())
    }

    #[inline]
    fn if_current(stored: *mut (u32, T)) -> Option<&'static T> {
        // SAFETY: callers pass what an Acquire load of `current` gave: null, or a value that `install`
        // wrote before its Release store and never frees.
        let (generation, value) = unsafe { stored.as_ref() }?;
        (*generation == fork_generation()).then_some(value)
    }

    #[cold]
    fn install(&self) -> &'static T {
        watch_forks();
        loop {
            let seen = self.current.load(Ordering::Acquire);
            if let Some(value) = Self::if_current(seen) {
                return value;
            }
            let layout = Layout::new::<(u32, T)>();
            // SAFETY: the layout is not empty. `System`, because the global allocator may be the caller.
            let made = unsafe { System.alloc(layout) }.cast::<(u32, T)>();
            if made.is_null() {
                handle_alloc_error(layout);
            }
            // SAFETY: `made` is fresh memory of this type's layout.
            unsafe { made.write((fork_generation(), (self.make)())) };
            let swap =
                self.current
                    .compare_exchange(seen, made, Ordering::Release, Ordering::Relaxed);
            if swap.is_err() {
                // SAFETY: another thread won, so `made` was never shared.
                unsafe {
                    made.drop_in_place();
                    System.dealloc(made.cast(), layout);
                }
            }
        }
    }
}
