//! State that a forked child leaves behind.
//!
//! The child inherits locks that other threads held, and no thread to release them. So it never
//! touches the parent's state: it leaks it, and starts afresh.

use super::{OnceBox, SUBSYSTEMS, Subsystem};
use crate::sync::Ordering;
use crate::sync::statics::AtomicU32;

static GENERATION: AtomicU32 = AtomicU32::new(0);
static CHILD_HOOKS: [OnceBox<fn()>; SUBSYSTEMS] = [const { OnceBox::new() }; SUBSYSTEMS];

/// Differs between a process and its forked children.
#[inline]
pub fn fork_generation() -> u32 {
    // Relaxed: it changes only while the process has one thread.
    GENERATION.load(Ordering::Relaxed)
}

/// Has `hook` run in each forked child, on the forking thread. It must be async-signal-safe, and
/// may run more than once.
pub fn in_forked_child(subsystem: Subsystem, hook: fn()) {
    CHILD_HOOKS[subsystem as usize].set(hook);
    watch_forks();
}

#[cfg(unix)]
fn watch_forks() {
    extern "C" fn child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
        CHILD_HOOKS
            .iter()
            .filter_map(OnceBox::get)
            .for_each(|hook| hook());
    }
    static WATCHING: super::AtLeastOnce = super::AtLeastOnce::new();
    WATCHING.call(|| {
        super::stay_loaded();
        // SAFETY: `child` has the required signature and does only async-signal-safe work.
        unsafe { libc::pthread_atfork(None, None, Some(child)) };
    });
}

#[cfg(not(unix))]
fn watch_forks() {}

/// A lazy static that a forked child makes anew. Threads that race to make it do not wait for each other.
pub struct PerProcess<T: 'static> {
    /// The value, after the fork generation that made it.
    current: OnceBox<(u32, T)>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self {
            current: OnceBox::new(),
            make,
        }
    }

    /// This process's value, if it has been made.
    #[inline]
    pub fn existing(&self) -> Option<&'static T> {
        let (generation, value) = self.current.get()?;
        (*generation == fork_generation()).then_some(value)
    }

    #[inline]
    pub fn get(&self) -> &'static T {
        self.existing().unwrap_or_else(|| self.install())
    }

    #[cold]
    fn install(&self) -> &'static T {
        watch_forks();
        let (_, value) = match self.current.get() {
            Some(ours) if ours.0 == fork_generation() => ours,
            inherited => (self.current)
                .replace(inherited, (fork_generation(), (self.make)()))
                .unwrap_or_else(|theirs| theirs),
        };
        value
    }
}
