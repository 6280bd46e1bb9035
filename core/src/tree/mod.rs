//! The call trees, which threads update in place.
//!
//! At any moment one node of a thread's tree is current, and its stopwatch runs. A call or a return
//! stops it and starts another. Totals are sums over subtrees, which the reader works out.
//!
//! 1. A node is written in full, then published with Release. It never moves and is never freed.
//! 2. What changes in a node is an atomic with one writer. A reader needs no lock, so it works
//!    whatever the writer was doing when it crashed.
//! 3. One thread at a time holds a tree. A finished thread's tree goes back to the pool, and the next
//!    new thread adds to it. That is the merge: it copies nothing, so no reader sees a call twice.
//! 4. A call that interrupts a step on the same thread, from a signal handler, is not recorded.

mod arena;
mod calls;
mod cursor;
mod edges;
pub mod fold;
mod node;
mod pool;

use std::hint::black_box;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use cursor::{Cursor, HoldFor};
pub use edges::Callee;
pub use node::{Label, Node};
use pool::Claim;
pub use pool::{Pool, Tree};

use crate::clock;
use crate::os::{self, PerProcess, Subsystem};
use crate::site::Site;

/// The call paths of one thread.
pub const MAX_PATHS: usize = 100_000;
pub const MAX_PATHS_IN_PROCESS: usize = 1_000_000;
/// The length of a path, with recursion folded.
pub const MAX_DEPTH: u16 = 512;
/// Calls nested deeper than this are counted, and their time goes to their caller.
pub const MAX_OPEN_CALLS: usize = 1 << 22;
/// The names on one thread that are not part of a site.
pub const MAX_NAMES: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;
/// Stands for the names past the limit.
pub const OTHER_NAMES: &str = "(other names)";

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
    let source = || lost_claim().or_else(new_claim);
    // SAFETY: the thread-local has no destructor, so it outlives this call. Taking its address first keeps
    // the work out of a closure that might not be inlined.
    let cursor = CURSOR.try_with(|cursor| unsafe { &*std::ptr::from_ref(cursor) });
    match cursor {
        Ok(cursor) => cursor.enter(callee, calls, ticks, source),
        Err(_) => false,
    }
}

/// Ends the innermost call.
#[inline]
pub fn leave(ticks: u64) {
    let _ = CURSOR.try_with(|cursor| cursor.leave(ticks, lost_claim));
}

/// The claim that `CURSOR` held before the system reset the thread's thread-locals. Only a source for `CURSOR`.
fn lost_claim() -> Option<(Claim, HoldFor)> {
    let address = os::thread_state(Subsystem::Profile)?;
    // SAFETY: the address is registered only until the claim is released or abandoned. The cursor asks its
    // source only when neither it nor a step that was interrupted has a claim.
    Some((unsafe { Claim::recover(address) }, HoldFor::Thread))
}

fn new_claim() -> Option<(Claim, HoldFor)> {
    os::in_forked_child(Subsystem::Profile, || {
        os::cancel_thread_end(Subsystem::Profile);
        let _ = CURSOR.try_with(Cursor::abandon);
        FORKED_AT.store(clock::ticks(), Ordering::Relaxed);
    });
    let pool = POOL.get();
    let claim = pool.claim()?;
    // SAFETY: held for the thread, the cursor does not release the claim before `end_thread`.
    if !unsafe { os::at_thread_end(Subsystem::Profile, claim.address(), end_thread) } {
        return Some((claim, HoldFor::Call));
    }
    pool.threads.fetch_add(1, Ordering::Relaxed);
    Some((claim, HoldFor::Thread))
}

/// Gives the thread's tree back.
///
/// # Safety
///
/// `address` is that of a claim which `CURSOR` holds, or held until it was reset.
unsafe fn end_thread(address: NonNull<()>) {
    // SAFETY: the cursor asks only if it does not hold the claim.
    let lost = || Some((unsafe { Claim::recover(address) }, HoldFor::Thread));
    let _ = CURSOR.try_with(|cursor| cursor.finish(clock::ticks(), lost));
}

/// This process's trees, if any thread has made a call.
pub fn pool() -> Option<&'static Pool> {
    POOL.existing()
}

/// When this process was forked, in ticks, if its parent had a call tree.
pub fn forked_at() -> Option<u64> {
    Some(FORKED_AT.load(Ordering::Relaxed)).filter(|&ticks| ticks != 0)
}

/// Writes to a tree of `pool` as one thread would, at the times that it is given.
pub struct Writer {
    cursor: Cursor,
    pool: &'static Pool,
}

impl Writer {
    pub fn new(pool: &'static Pool) -> Self {
        let cursor = Cursor::new();
        Self { cursor, pool }
    }

    #[inline]
    pub fn enter(&self, callee: Callee, ticks: u64) -> bool {
        let source = || Some((self.pool.claim()?, HoldFor::Thread));
        self.cursor.enter(callee, 1, ticks, source)
    }

    #[inline]
    pub fn leave(&self, ticks: u64) {
        self.cursor.leave(ticks, || None);
    }

    /// Closes the calls that are open, and gives the tree back.
    pub fn finish(&self, ticks: u64) {
        self.cursor.finish(ticks, || None);
    }
}

/// What timing one call costs, in ticks: the best of a few runs on a tree that no report shows.
pub fn ticks_per_call() -> f64 {
    const CALLS: u32 = 200;
    static SCRATCH: PerProcess<Pool> = PerProcess::new(Pool::default);
    static SITE: Site = Site::new("", "", "", 0);

    let writer = Writer::new(SCRATCH.get());
    let run = |_| {
        let start = clock::ticks();
        for _ in 0..CALLS {
            if black_box(&writer).enter(Callee::Site(&SITE), clock::ticks()) {
                writer.leave(clock::ticks());
            }
        }
        clock::ticks().saturating_sub(start)
    };
    let best = (0..5).map(run).min().unwrap_or(0);
    writer.finish(clock::ticks());
    best as f64 / f64::from(CALLS)
}

#[test]
fn a_stopwatch_reads_right_in_both_states_at_any_counter_value() {
    for base in [0, 1 << 40, 1 << 62] {
        let watch = node::Stopwatch::new();
        watch.start(base + 10);
        assert_eq!(watch.read(|| base + 15), 5);
        assert_eq!(watch.read(|| base + 9), 0);
        watch.stop(base + 30);
        assert_eq!(watch.read(|| unreachable!()), 20);
        watch.start(base + 100);
        assert_eq!(watch.read(|| base + 101), 21);
        watch.stop(base + 70);
        assert_eq!(watch.read(|| unreachable!()), 0);
    }
}
