//! The entries that a thread has open.
//!
//! A track closes its slices last in, first out, and `tracing` promises no order. So an exit from the
//! middle ends the slices above it too, and begins them again. An exit on another thread is announced,
//! and the thread that has the slice ends it at its next call of the layer.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use super::entry::Entry;
use super::slice;
use super::table::{self, Key, Live};
use ringtrace_core::gate;
use ringtrace_core::record::entry::Packed;
use ringtrace_core::record::local::track_id;

/// The exits on a thread other than the entry's, ever.
static STRAYS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static STACK: RefCell<Stack> = const {
        RefCell::new(Stack {
            entries: Vec::new(),
            strays_seen: 0,
            tid: 0,
        })
    };
}

struct Stack {
    entries: Vec<Entry>,
    strays_seen: u64,
    /// The track's number, or 0 before the first entry.
    tid: u32,
}

/// `None` in a re-entrant call, or once the thread's stack is gone.
#[inline(always)]
fn with_stack<T>(work: impl FnOnce(&mut Stack) -> T) -> Option<T> {
    let attempt = |stack: &RefCell<Stack>| {
        let stack = &mut *stack.try_borrow_mut().ok()?;
        // Relaxed: only a hint to look at the table, under its locks.
        if stack.strays_seen != STRAYS.load(Ordering::Relaxed) {
            stack.end_strays();
        }
        Some(work(stack))
    };
    STACK.try_with(attempt).ok().flatten()
}

/// False if the table lacks the span.
pub(super) fn enter(key: Key) -> bool {
    with_stack(|stack| stack.push(key)).unwrap_or(true)
}

#[inline]
pub(super) fn exit(key: Key) {
    // With no table, nothing was ever entered.
    if !table::shards().is_empty() {
        leave(key);
    }
}

fn leave(key: Key) {
    with_stack(|stack| match stack.entries.last() {
        Some(top) if top.key == key => stack.pop(),
        _ => stack.exit_out_of_turn(key),
    });
}

/// Ends this thread's slices of spans that were exited elsewhere.
#[inline]
pub(super) fn catch_up() {
    with_stack(|_| ());
}

pub(super) fn announce_stray() {
    // Release: a thread that acts on the count finds the stray in the table.
    STRAYS.fetch_add(1, Ordering::Release);
}

/// Whether the span has the innermost of the layer's slices on this thread.
pub(super) fn is_innermost(key: Key) -> bool {
    let innermost = |stack: &mut Stack| {
        let entry = stack.entries.iter().rfind(|entry| entry.depth().is_some());
        entry.is_some_and(|entry| entry.key == key)
    };
    with_stack(innermost).unwrap_or(false)
}

/// Adds arguments to the span's latest slice on this thread. False if none has them now.
pub(super) fn add_args(key: Key, args: &Packed) -> bool {
    let add = |stack: &mut Stack| {
        let entry = stack.entries.iter().rfind(|entry| entry.key == key)?;
        slice::add_args(entry.depth()?, args).then_some(())
    };
    with_stack(add).flatten().is_some()
}

impl Stack {
    #[inline(always)]
    fn push(&mut self, key: Key) -> bool {
        if self.tid == 0 {
            self.tid = track_id();
        }
        Entry::begin(key, self.tid, &mut self.entries)
    }

    #[inline(always)]
    fn pop(&mut self) {
        if let Some(entry) = self.entries.pop() {
            entry.end(self.tid);
        }
    }

    #[inline(never)]
    fn exit_out_of_turn(&mut self, key: Key) {
        if let Some(at) = self.entries.iter().rposition(|entry| entry.key == key) {
            return self.remove(at);
        }
        let is_stray = |Live { history, .. }: &mut Live| {
            let open_elsewhere = history.entered > history.strays;
            history.strays += u32::from(open_elsewhere);
            open_elsewhere
        };
        // With the gate off, a stray waits until its span closes.
        if !gate::load().is_closed() && table::with(key, is_stray) == Some(true) {
            announce_stray();
        }
    }

    fn remove(&mut self, at: usize) {
        let above: Vec<Key> = self.entries[at + 1..]
            .iter()
            .map(|entry| entry.key)
            .collect();
        while self.entries.len() > at {
            self.pop();
        }
        for key in above {
            self.push(key);
        }
    }

    #[cold]
    fn end_strays(&mut self) {
        // Acquire: see `announce_stray`.
        self.strays_seen = STRAYS.load(Ordering::Acquire);
        let claim = |Live { history, .. }: &mut Live| {
            let any = history.strays > 0;
            history.strays -= u32::from(any);
            any
        };
        for at in (0..self.entries.len()).rev() {
            // A span that the table lacks has closed.
            if table::with(self.entries[at].key, claim).unwrap_or(true) {
                self.remove(at);
            }
        }
    }
}

impl Drop for Stack {
    /// Other entries stay open: the thread may be the one that called `exit`.
    fn drop(&mut self) {
        self.end_strays();
    }
}
