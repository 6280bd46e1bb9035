//! What the library needs from the process around it: forks, thread ends, threads of its own, a console.

mod console;
mod fork;
mod loaded;
mod once;
mod spawn;
mod thread_end;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use console::{Console, block_write_signals, say};
pub(crate) use fork::{PerProcess, fork_generation, in_forked_child};
pub(crate) use loaded::stay_loaded;
pub(crate) use once::{AtLeastOnce, OnceBox};
pub(crate) use spawn::{aside, may_wait, never_waiting, spawn};
pub(crate) use thread_end::{at_thread_end, cancel_thread_end, thread_state};

/// A part of the library that can hold one hook for each occasion. Hooks run in this order.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Record,
    Profile,
    Stream,
    Exit,
}

const PARTS: usize = 4;

/// Locks without passing on another thread's panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The process id, or 1 where there is none.
pub(crate) fn pid() -> u32 {
    if cfg!(target_family = "wasm") {
        1
    } else {
        std::process::id()
    }
}
