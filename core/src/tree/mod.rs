//! The call trees, which threads update in place while the profiler is on.
//!
//! At any moment one node of a thread's tree is current, and collects self time. [`enter`] and [`leave`]
//! make another node current. Totals are sums over subtrees, which the reader works out.
//!
//! A thread's `cursor` holds a tree from the `pool`. It looks up the callee's `node` in `edges`, and pushes it
//! on the `stack`. A new path gets a node from the `arena`, unless [`fold`] finds that it is recursion.
//!
//! 1. A node is written in full, then published with Release. It never moves and is never freed.
//! 2. What changes in a node is an atomic with one writer. A reader needs no lock, so it works
//!    whatever the writer was doing when it crashed.
//! 3. One thread at a time holds a tree. A finished thread's tree goes back to the pool, and the next
//!    new thread adds to it. Nothing is copied, so no reader sees a call twice.
//! 4. A call from a signal handler that interrupts an update on the same thread is not recorded.

mod arena;
mod cursor;
mod edges;
pub mod fold;
mod node;
mod pool;
mod stack;

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use cursor::Cursor;
pub use cursor::PoolWriter;
pub use edges::Callee;
pub use node::{Label, Node};
use pool::TreeGuard;
pub use pool::{MAX_DEPTH, MAX_NAMES, MAX_PATHS, MAX_PATHS_IN_PROCESS, OTHER_NAMES, Pool, Tree};
pub use stack::MAX_OPEN_CALLS;

use crate::clock;
use crate::os::{self, PerProcess, Subsystem};

const MAX_NAME_BYTES: usize = 256;

static POOL: PerProcess<Pool> = PerProcess::new(Pool::default);
/// Relaxed: it changes only while the process has one thread.
static FORKED_AT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static CURSOR: Cursor = const { Cursor::new() };
}

/// Enters `callee`, and adds `calls` to its count: 1, or 0 to go on with a call that was counted before.
/// Each `true` needs one [`leave`], last in, first out.
#[inline(always)]
pub fn enter(callee: Callee, calls: u64, ticks: u64) -> bool {
    let callee = match callee {
        Callee::Named(name, site) => {
            Callee::Named(&name[..name.floor_char_boundary(MAX_NAME_BYTES)], site)
        }
        other => other,
    };
    let acquire = || recover_tree().or_else(acquire_tree);
    // SAFETY: the thread-local has no destructor, so it outlives this call. Taking its address first keeps
    // the work out of a closure that might not be inlined.
    let cursor = CURSOR.try_with(|cursor| unsafe { &*std::ptr::from_ref(cursor) });
    match cursor {
        Ok(cursor) => cursor.enter(callee, calls, ticks, acquire),
        Err(_) => false,
    }
}

/// Ends the innermost call.
#[inline]
pub fn leave(ticks: u64) {
    let _ = CURSOR.try_with(|cursor| cursor.leave(ticks, recover_tree));
}

/// How many calls this thread has open.
#[inline]
pub fn open_calls() -> usize {
    CURSOR.try_with(Cursor::open_calls).unwrap_or(0)
}

/// The tree that `CURSOR` held before the system reset the thread's thread-locals. Only `CURSOR` may call it.
fn recover_tree() -> Option<TreeGuard> {
    let address = os::thread_state(Subsystem::Profile)?;
    // SAFETY: the address is registered only until the guard is released or abandoned. The cursor calls this
    // only when neither it nor an interrupted update has a guard.
    Some(unsafe { TreeGuard::recover(address) })
}

/// Takes a tree from the pool for this thread. Only `CURSOR` may call it.
fn acquire_tree() -> Option<TreeGuard> {
    os::in_forked_child(Subsystem::Profile, || {
        os::cancel_thread_end(Subsystem::Profile);
        let _ = CURSOR.try_with(Cursor::abandon);
        FORKED_AT.store(clock::ticks(), Ordering::Relaxed);
    });
    let pool = POOL.get();
    let mut guard = pool.acquire()?;
    // SAFETY: unless `release_when_idle` is set, the cursor does not release the guard before `end_thread`.
    if unsafe { os::at_thread_end(Subsystem::Profile, guard.address(), end_thread) } {
        pool.threads.fetch_add(1, Ordering::Relaxed);
    } else {
        guard.writer().release_when_idle = true;
    }
    Some(guard)
}

/// Gives the thread's tree back.
///
/// # Safety
///
/// `address` is that of a guard which `CURSOR` holds, or held until it was reset.
unsafe fn end_thread(address: NonNull<()>) {
    // SAFETY: the cursor calls this only if it does not hold the guard.
    let recover = || Some(unsafe { TreeGuard::recover(address) });
    let _ = CURSOR.try_with(|cursor| cursor.finish(clock::ticks(), recover));
}

/// This process's trees, if any thread has made a call.
pub fn pool() -> Option<&'static Pool> {
    POOL.existing()
}

/// When this process was forked, in ticks, if its parent had a call tree.
pub fn forked_at() -> Option<u64> {
    Some(FORKED_AT.load(Ordering::Relaxed)).filter(|&ticks| ticks != 0)
}

#[test]
fn elapsed_ticks_read_right_running_or_stopped_at_any_counter_value() {
    for base in [0, 1 << 40, 1 << 62] {
        let elapsed = node::ElapsedTicks::new();
        elapsed.start(base + 10);
        assert_eq!(elapsed.read(|| base + 15), 5);
        assert_eq!(elapsed.read(|| base + 9), 0);
        elapsed.stop(base + 30);
        assert_eq!(elapsed.read(|| unreachable!()), 20);
        elapsed.start(base + 100);
        assert_eq!(elapsed.read(|| base + 101), 21);
        elapsed.stop(base + 70);
        assert_eq!(elapsed.read(|| unreachable!()), 0);
    }
}
