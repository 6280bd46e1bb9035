//! The process around the library. No allocator records in it, and no thread-local is ever reset.

#[path = "../../core/src/os/fork.rs"]
mod fork;
#[path = "../../core/src/os/once.rs"]
mod once;

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Mutex;

pub(crate) use fork::{PerProcess, fork_generation, in_forked_child};
pub(crate) use once::{AtLeastOnce, OnceBox};

pub(crate) enum Subsystem {
    Record,
}

const SUBSYSTEMS: usize = 1;

type ForkHandler = Option<unsafe extern "C" fn()>;
type Hook = unsafe fn(NonNull<()>);

loom::lazy_static! {
    static ref CHILD_HANDLER: Mutex<ForkHandler> = Mutex::default();
}

loom::thread_local! {
    static THREAD_END: Cell<Option<(NonNull<()>, Hook)>> = Cell::new(None);
}

pub(crate) unsafe fn pthread_atfork(_: ForkHandler, _: ForkHandler, child: ForkHandler) {
    *CHILD_HANDLER.lock().unwrap() = child;
}

/// Goes on as a forked child. The model's other threads must have been joined.
pub(crate) fn become_child() {
    let handler = CHILD_HANDLER.lock().unwrap().expect("a fork handler");
    // SAFETY: this is how the system calls it.
    unsafe { handler() };
}

pub(crate) unsafe fn at_thread_end(_: Subsystem, state: NonNull<()>, hook: Hook) -> bool {
    THREAD_END.with(|end| end.set(Some((state, hook))));
    true
}

pub(crate) fn thread_state(_: Subsystem) -> Option<NonNull<()>> {
    THREAD_END.with(Cell::get).map(|(state, _)| state)
}

pub(crate) fn end_thread() {
    if let Some((state, hook)) = THREAD_END.with(Cell::take) {
        // SAFETY: the promise made to `at_thread_end`.
        unsafe { hook(state) };
    }
}

fn stay_loaded() {}

pub(crate) fn may_wait() -> bool {
    true
}

pub(crate) fn never_waiting<T>(work: impl FnOnce() -> T) -> T {
    work()
}
