//! Hooks that run as late as possible in a thread's life.
//!
//! On Unix they run from a pthread key, after Rust's thread-local destructors, which can therefore
//! still record. `exit` runs no key destructors, so the thread that calls it stays live for `atexit`.
//! Elsewhere they run among Rust's destructors.

use std::cell::Cell;

use super::{PARTS, Part};

type Hooks = [Option<fn()>; PARTS];

thread_local! {
    static HOOKS: Cell<Hooks> = const { Cell::new([None; PARTS]) };
    static SENTINEL: Sentinel = const { Sentinel };
}

/// On Unix its pending destructor keeps a shared library loaded while the thread lives.
struct Sentinel;

impl Drop for Sentinel {
    fn drop(&mut self) {
        if !arm_key() {
            run_hooks();
        }
    }
}

fn run_hooks() {
    HOOKS.take().into_iter().flatten().for_each(|hook| hook());
}

/// Has `hook` run once when this thread ends. Returns false if it is too late for that.
pub(crate) fn at_thread_end(part: Part, hook: fn()) -> bool {
    let mut hooks = HOOKS.get();
    hooks[part as usize] = Some(hook);
    HOOKS.set(hooks);
    SENTINEL.try_with(|_| ()).is_ok() | arm_key()
}

#[cfg(unix)]
fn arm_key() -> bool {
    use std::ffi::c_void;
    use std::ptr::without_provenance;
    use std::sync::OnceLock;

    const FIRST_ROUND: usize = 1;
    const SECOND_ROUND: usize = 2;
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

    fn set(round: usize) -> bool {
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            // SAFETY: `key` is valid for writes, and `destructor` has the required signature.
            (unsafe { libc::pthread_key_create(&mut key, Some(destructor)) } == 0).then_some(key)
        });
        // SAFETY: the key exists, and its value is never dereferenced.
        key.is_some_and(
            |key| unsafe { libc::pthread_setspecific(key, without_provenance(round)) } == 0,
        )
    }

    /// Where Rust's destructors run from a key too, waiting one round puts this after them.
    extern "C" fn destructor(round: *mut c_void) {
        if round.addr() == SECOND_ROUND || !set(SECOND_ROUND) {
            run_hooks();
        }
    }

    set(FIRST_ROUND)
}

#[cfg(not(unix))]
fn arm_key() -> bool {
    false
}
