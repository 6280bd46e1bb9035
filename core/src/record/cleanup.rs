//! Has every thread end the spans whose owner is gone, as when a `tracing` layer is removed.
//!
//! Spans end last in, first out, so one that nobody ends would take the end of the span around it. After a
//! [`request`], each thread stays on the slow path and calls the hook there, until it reports [`done`].

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::gate;
use crate::os::OnceBox;

static HOOK: OnceBox<fn()> = OnceBox::new();
static REQUESTS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static DONE: Cell<u64> = const { Cell::new(0) };
}

/// Only the first `hook` is kept. On Windows each thread also calls it as it ends.
pub fn set_hook(hook: fn()) {
    if HOOK.get().is_none() {
        HOOK.set(hook);
    }
}

pub fn request() {
    // Release: a thread that sees the request sees which spans it is about.
    REQUESTS.fetch_add(1, Ordering::Release);
    gate::next_epoch();
}

/// How many requests there have been.
pub fn requests() -> u64 {
    REQUESTS.load(Ordering::Acquire)
}

/// This thread has nothing left to end for the first `requests`.
pub fn done(requests: u64) {
    DONE.set(requests);
}

#[inline]
pub(super) fn is_due() -> bool {
    // Relaxed: the hook loads it again.
    let requests = REQUESTS.load(Ordering::Relaxed);
    requests != 0 && requests != DONE.get()
}

/// The thread's recorder must not be borrowed by the caller.
#[inline]
pub(super) fn run_if_due() {
    if is_due() {
        run();
    }
}

#[cold]
pub(super) fn run() {
    HOOK.get().inspect(|hook| hook());
}
