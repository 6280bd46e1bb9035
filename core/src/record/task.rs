//! What ties a task's life, its polls and its parent together in a trace.
//!
//! The life is an async span, and each poll is a slice. All have the task's number and its parent's as
//! arguments, and the life says how much of it was spent between polls.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use super::entry::{Arg, Value};
use super::slot::part;

/// The key of the task's number, which is unique in the process.
pub const TASK: &str = "ringtrace.task";
/// The key of the number of the task that started it.
pub const PARENT: &str = "ringtrace.parent";
/// The key of the time between its polls.
pub const AWAITING: &str = "ringtrace.awaiting_ns";
/// In its place while the task is open and not being polled: the key of the time in its polls so far.
pub const POLLED: &str = "ringtrace.polled_ns";
/// The key of a mark on a future that was dropped before it completed.
pub const CANCELLED: &str = "ringtrace.cancelled";
/// On a poll after a long wait: the key of how long before it the task was woken.
pub const READY: &str = "ringtrace.ready_ns";
/// Beside it: the system's number for the thread that woke it.
pub const WOKEN_ON: &str = "ringtrace.woken_on";
/// Beside it: the traced future that this thread was polling.
pub const WOKEN_BY: &str = "ringtrace.woken_by";

thread_local! {
    /// The number of the traced future that this thread is polling, or 0.
    pub(super) static CURRENT: Cell<u64> = const { Cell::new(0) };
}

/// A thread takes this many numbers at once, so that threads do not contend for the counter.
const BLOCK: u64 = 64;

/// A new task's number, which is never 0.
#[inline]
pub fn new_number() -> u64 {
    static ISSUED: AtomicU64 = AtomicU64::new(0);
    thread_local! {
        static LAST: Cell<u64> = const { Cell::new(0) };
    }
    let last = match LAST.get() {
        // Relaxed: only uniqueness matters.
        last if last % BLOCK == 0 => ISSUED.fetch_add(BLOCK, Ordering::Relaxed),
        last => last,
    };
    LAST.set(last + 1);
    last + 1
}

/// Gives `with` the parts for the task `number`, whose life began at the ticks `began`. A `parent` of 0 is none.
#[inline]
pub fn with_parts<T>(
    number: u64,
    began: u64,
    parent: u64,
    with: impl FnOnce(&[Arg<'static>]) -> T,
) -> T {
    let parts = [
        Arg("", Value::Words(part::TASK, [number, began])),
        Arg(PARENT, Value::Words(part::UINT, [parent, 0])),
    ];
    with(&parts[..1 + usize::from(parent != 0)])
}

/// The part for the end of a life of `whole` ticks, of which `busy` were in polls.
pub fn awaiting(whole: u64, busy: u64) -> Arg<'static> {
    let words = [whole.saturating_sub(busy), whole];
    Arg("", Value::Words(part::AWAITING, words))
}
