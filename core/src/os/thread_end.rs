//! State that lasts as long as a thread runs code, and the hooks that release it.
//!
//! On Unix the hooks run from a pthread key, after Rust's thread-local destructors, which can therefore
//! still record. `exit` runs no key destructors, so the thread that calls it stays live for `atexit`.
//! Elsewhere, or if the system has no key left, they run among Rust's destructors.
//!
//! Thread-locals may not last that long. macOS frees them in each round of key destructors, and the next
//! use finds their initial values. So the key's value leads to the hooks and to their state, and a
//! thread-local may hold only a copy of such a pointer: [`thread_state`] gives it back.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::{SUBSYSTEMS, Subsystem};

/// Releases the state that it was registered with, which is the only pointer that it may be given.
type Hook = unsafe fn(NonNull<()>);
type StateAndHook = (NonNull<()>, Hook);

/// What one thread has registered.
#[derive(Default)]
struct Hooks {
    by_subsystem: [Cell<Option<StateAndHook>>; SUBSYSTEMS],
    /// The key's destructor has let one round pass.
    #[cfg(unix)]
    waited: Cell<bool>,
}

/// In place of a thread's hooks, this address or a lower one but null says that they have run.
const ENDED: *mut Hooks = ptr::without_provenance_mut(3);

thread_local! {
    /// Null, `ENDED`, or this thread's hooks.
    static HOOKS: Cell<*mut Hooks> = const { Cell::new(ptr::null_mut()) };
    static SENTINEL: Sentinel = const { Sentinel(Cell::new(ptr::null_mut())) };
}

/// Runs the hooks where there is no key.
struct Sentinel(Cell<*mut Hooks>);

impl Drop for Sentinel {
    fn drop(&mut self) {
        // A hook takes locks.
        if !super::other_threads_are_dead() {
            // SAFETY: `install` gave these hooks to the sentinel alone, and it is dropped once.
            unsafe { run(self.0.get()) };
        }
    }
}

/// Has `hook` run once with `state` when this thread ends, instead of the subsystem's earlier hook. Returns
/// false if it is too late for that. It does not call the global allocator.
///
/// # Safety
///
/// It must be sound to call `hook` with `state` then, unless [`cancel_thread_end`] comes first.
pub(crate) unsafe fn at_thread_end(subsystem: Subsystem, state: NonNull<()>, hook: Hook) -> bool {
    if current().is_null() {
        install();
    }
    with_hooks(|hooks| hooks.by_subsystem[subsystem as usize].set(Some((state, hook)))).is_some()
}

/// The state that this thread gave to [`at_thread_end`], until its hooks begin to run.
pub(crate) fn thread_state(subsystem: Subsystem) -> Option<NonNull<()>> {
    with_hooks(|hooks| Some(hooks.by_subsystem[subsystem as usize].get()?.0)).flatten()
}

/// Forgets the subsystem's hook and state on this thread.
pub(crate) fn cancel_thread_end(subsystem: Subsystem) {
    with_hooks(|hooks| hooks.by_subsystem[subsystem as usize].set(None));
}

fn remembered() -> Option<*mut Hooks> {
    let hooks = HOOKS.try_with(Cell::get).ok();
    hooks.filter(|hooks| !hooks.is_null())
}

fn current() -> *mut Hooks {
    remembered().unwrap_or_else(key::get)
}

fn with_hooks<T>(work: impl FnOnce(&Hooks) -> T) -> Option<T> {
    let hooks = current();
    // SAFETY: above `ENDED` it is what `install` made for this thread. `run` frees that only when neither
    // the thread-local nor the key points to it.
    (hooks > ENDED).then(|| work(unsafe { &*hooks }))
}

fn install() {
    // SAFETY: the layout is not empty. `System`, because the global allocator may be the caller.
    let hooks = unsafe { System.alloc(Layout::new::<Hooks>()) }.cast::<Hooks>();
    if hooks.is_null() {
        return;
    }
    // SAFETY: fresh memory of this type's layout.
    unsafe { hooks.write(Hooks::default()) };
    if key::set(hooks) || SENTINEL.try_with(|sentinel| sentinel.0.set(hooks)).is_ok() {
        let _ = HOOKS.try_with(|local| local.set(hooks));
    } else {
        // SAFETY: nothing has taken the hooks.
        unsafe { run(hooks) };
    }
}

/// Marks the thread as ended, and runs and frees its hooks.
///
/// # Safety
///
/// `hooks` came from `install` on this thread, have not run, and are not the key's value.
unsafe fn run(hooks: *mut Hooks) {
    let _ = HOOKS.try_with(|local| local.set(ENDED));
    // SAFETY: the caller's promise, and nothing else points to them now.
    let by_subsystem = unsafe {
        let by_subsystem = hooks.read().by_subsystem;
        System.dealloc(hooks.cast(), Layout::new::<Hooks>());
        by_subsystem
    };
    for (state, hook) in by_subsystem.into_iter().filter_map(Cell::into_inner) {
        // SAFETY: the promise made to `at_thread_end`.
        unsafe { hook(state) };
    }
}

#[cfg(unix)]
mod key {
    use std::ffi::c_void;
    use std::ptr;

    use super::{ENDED, Hooks, remembered, run};
    use crate::os::{OnceBox, stay_loaded};

    static KEY: OnceBox<Option<PthreadKey>> = OnceBox::new();

    /// Only a thread that loses the race to set `KEY` drops one.
    struct PthreadKey(libc::pthread_key_t);

    impl Drop for PthreadKey {
        fn drop(&mut self) {
            // SAFETY: the key exists, and nothing has used it.
            unsafe { libc::pthread_key_delete(self.0) };
        }
    }

    fn create() -> Option<PthreadKey> {
        stay_loaded();
        let mut key = 0;
        // SAFETY: `key` is valid for writes, and `destructor` is called only with what `set` stored.
        (unsafe { libc::pthread_key_create(&mut key, Some(destructor)) } == 0)
            .then(|| PthreadKey(key))
    }

    pub fn get() -> *mut Hooks {
        match KEY.get() {
            // SAFETY: the key exists for good.
            Some(Some(key)) => unsafe { libc::pthread_getspecific(key.0) }.cast(),
            _ => ptr::null_mut(),
        }
    }

    pub fn set(hooks: *mut Hooks) -> bool {
        let key = KEY.get_or_init(create).as_ref();
        // SAFETY: the key exists for good.
        key.is_some_and(|key| unsafe { libc::pthread_setspecific(key.0, hooks.cast()) } == 0)
    }

    /// The system clears the value before it calls this, and calls it again in the next round if it is set.
    unsafe extern "C" fn destructor(value: *mut c_void) {
        let hooks = value.cast::<Hooks>();
        if hooks <= ENDED {
            // The mark outlasts the usual four rounds, but not a system that goes on while any value is set.
            set(hooks.wrapping_byte_sub(1));
            return;
        }
        // SAFETY: above `ENDED`, the value is this thread's hooks, which have not run.
        let waited = unsafe { (*hooks).waited.replace(true) };
        // Where Rust's destructors run from a key too, waiting one round puts the hooks after them.
        if !waited && set(hooks) {
            return;
        }
        // If thread-locals were freed they will be again, and the key has to say that the thread has ended.
        // Otherwise it stays clear: sanitizers cannot run our code in the last round.
        if remembered().is_none() {
            set(ENDED);
        }
        // SAFETY: as above, and the key no longer holds them.
        unsafe { run(hooks) };
    }
}

#[cfg(not(unix))]
mod key {
    use super::Hooks;

    pub fn get() -> *mut Hooks {
        std::ptr::null_mut()
    }

    pub fn set(_: *mut Hooks) -> bool {
        false
    }
}
