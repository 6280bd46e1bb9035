//! The entries that a thread has open.
//!
//! A track closes its slices last in, first out, and `tracing` promises no order. So an exit from the
//! middle ends the slices above it too, and begins them again. An exit on a thread other than the entry's
//! is a *remote exit*. It is counted in the table, and the thread that has the slice ends it at its next
//! call of the layer. The same goes for a span that closes while it is entered, as when the layer is removed.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use super::entry::{self, SpanEntry};
use super::state::SpanKey;
use super::table::{self, SpanData};
use ringtrace_core::gate;
use ringtrace_core::record::cleanup;
use ringtrace_core::record::entry::PartBuffer;
use ringtrace_core::record::local::track_id;

/// Grows with each remote exit, which tells every thread to check its entries.
static REMOTE_EXITS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static STACK: RefCell<Stack> = const {
        RefCell::new(Stack {
            entries: Vec::new(),
            remote_exits_seen: 0,
            tid: 0,
        })
    };
}

struct Stack {
    entries: Vec<SpanEntry>,
    remote_exits_seen: u64,
    /// The track's number, or 0 before the first entry.
    tid: u32,
}

/// `None` in a re-entrant call, or once the thread's stack is gone.
#[inline(always)]
fn with_stack<T>(work: impl FnOnce(&mut Stack) -> T) -> Option<T> {
    let attempt = |stack: &RefCell<Stack>| {
        let stack = &mut *stack.try_borrow_mut().ok()?;
        // Relaxed: only a hint to look at the table, under its locks.
        if stack.remote_exits_seen != REMOTE_EXITS.load(Ordering::Relaxed) {
            stack.end_remote_exits();
        }
        Some(work(stack))
    };
    STACK.try_with(attempt).ok().flatten()
}

/// False if the table lacks the span.
pub(super) fn enter(key: SpanKey) -> bool {
    with_stack(|stack| stack.push(key)).unwrap_or(true)
}

/// Returns what [`SpanEntry::end`] does.
#[inline]
pub(super) fn exit(key: SpanKey) -> bool {
    // With no table, nothing was ever entered.
    !table::shards().is_empty() && exit_on_this_thread(key)
}

fn exit_on_this_thread(key: SpanKey) -> bool {
    let exit = |stack: &mut Stack| match stack.entries.last() {
        Some(top) if top.key == key => stack.pop(),
        _ => {
            stack.exit_out_of_order(key);
            false
        }
    };
    with_stack(exit).unwrap_or(false)
}

/// Ends this thread's slices of spans that were exited elsewhere.
#[inline]
pub(super) fn end_remote_exits() {
    with_stack(|_| ());
}

/// Has every thread end its slices of spans that have closed, also one that never calls a layer again.
pub(super) fn end_closed_entries() {
    announce_remote_exit();
    cleanup::request();
    end_remote_exits();
}

pub(super) fn announce_remote_exit() {
    cleanup::set_hook(end_remote_exits);
    // Release: a thread that acts on the count finds the exit in the table.
    REMOTE_EXITS.fetch_add(1, Ordering::Release);
}

/// The span that has the innermost of the layer's slices on this thread.
pub(super) fn innermost_slice() -> Option<SpanKey> {
    let innermost = |stack: &mut Stack| {
        let entry = stack.entries.iter().rfind(|entry| entry.depth().is_some());
        entry.map(|entry| entry.key)
    };
    with_stack(innermost).flatten()
}

/// Adds arguments to the span's latest slice on this thread. False if it has none, or the ring is full.
pub(super) fn add_args(key: SpanKey, args: &PartBuffer) -> bool {
    let add = |stack: &mut Stack| {
        let entry = stack.entries.iter().rfind(|entry| entry.key == key)?;
        entry::add_args(entry.depth()?, args).then_some(())
    };
    with_stack(add).flatten().is_some()
}

impl Stack {
    #[inline(always)]
    fn push(&mut self, key: SpanKey) -> bool {
        if self.tid == 0 {
            self.tid = track_id();
        }
        SpanEntry::begin(key, self.tid, &mut self.entries)
    }

    #[inline(always)]
    fn pop(&mut self) -> bool {
        self.entries.pop().is_some_and(|entry| entry.end(self.tid))
    }

    #[inline(never)]
    fn exit_out_of_order(&mut self, key: SpanKey) {
        if let Some(at) = self.entries.iter().rposition(|entry| entry.key == key) {
            return self.remove(at);
        }
        let note_remote_exit = |SpanData { state, .. }: &mut SpanData| {
            let open_elsewhere = state.open_entries > state.remote_exits;
            state.remote_exits += u32::from(open_elsewhere);
            open_elsewhere
        };
        // With the gate off, the slice stays open until its span closes.
        if !gate::load().is_closed() && table::with(key, note_remote_exit) == Some(true) {
            announce_remote_exit();
        }
    }

    /// Ends the entry at `at`. Those above it end too, and begin again.
    fn remove(&mut self, at: usize) {
        let above: Vec<SpanKey> = self.entries[at + 1..]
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
    fn end_remote_exits(&mut self) {
        // The caller may be an allocator or a signal handler that interrupted this thread's own use of the table.
        if self
            .entries
            .iter()
            .any(|entry| table::stays_locked(entry.key))
        {
            return;
        }
        // Acquire: see `announce_remote_exit`.
        let (exits, requests) = (REMOTE_EXITS.load(Ordering::Acquire), cleanup::requests());
        let mut is_done = true;
        for at in (0..self.entries.len()).rev() {
            let key = self.entries[at].key;
            // A span that the table lacks has closed.
            if table::with(key, |span| span.state.remote_exits > 0) == Some(false) {
                continue;
            }
            let claim = |SpanData { state, .. }: &mut SpanData| {
                let any = state.remote_exits > 0;
                state.remote_exits -= u32::from(any);
                any
            };
            // Its end would go to a span of `ringtrace`'s own that is still open inside it.
            if !SpanEntry::are_innermost(&self.entries[at..]) {
                is_done = false;
            } else if table::with(key, claim).unwrap_or(true) {
                self.remove(at);
            }
        }
        if is_done {
            self.remote_exits_seen = exits;
            cleanup::done(requests);
        }
    }
}

impl Drop for Stack {
    /// Other entries stay open: this may be the thread that called `process::exit` inside them.
    fn drop(&mut self) {
        if !crate::os::other_threads_are_dead() {
            self.end_remote_exits();
        }
    }
}
