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
mod cursor;
mod edges;
mod node;
mod pool;

use std::cell::Cell;
use std::hint::black_box;
use std::panic::Location;
use std::sync::atomic::Ordering;

use cursor::{Cursor, Tenure};
use edges::Callee;
pub(super) use node::Label;
use pool::{Claim, POOL};
pub(super) use pool::{Pool, Tree};

use crate::clock;
use crate::os::{self, Part, PerProcess};
use crate::site::Site;

/// The call paths of one thread.
pub(super) const MAX_PATHS: usize = 100_000;
pub(super) const MAX_PATHS_IN_PROCESS: usize = 1_000_000;
/// The length of a path, with recursion folded.
pub(super) const MAX_DEPTH: u16 = 512;
/// Calls nested deeper than this are counted, and their time goes to their caller.
pub(super) const MAX_OPEN_CALLS: usize = 1 << 22;
/// The names on one thread that are not part of a site.
pub(super) const MAX_NAMES: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;
/// Stands for the names past the limit.
pub(super) const OTHER_NAMES: &str = "(other names)";

thread_local! {
    static CURSOR: Cursor = const { Cursor::new() };
    static ENDED: Cell<bool> = const { Cell::new(false) };
}

/// Counts and times a call of `site`. Each `true` is owed one [`leave`], last in, first out.
#[inline]
pub(crate) fn enter(site: &'static Site, ticks: u64) -> bool {
    step(Callee::Site(site), 1, ticks)
}

/// Like [`enter`], for a name that has no site.
#[inline]
pub(crate) fn enter_static(name: &'static str, at: &'static Location<'static>, ticks: u64) -> bool {
    step(Callee::Static(name, at), 1, ticks)
}

/// Like [`enter`], for a name made at run time.
pub(crate) fn enter_named(name: &str, site: &'static Site, ticks: u64) -> bool {
    let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    step(Callee::Named(name, site), 1, ticks)
}

/// Like [`enter`], but goes on with a call that was counted before.
#[inline]
pub(crate) fn resume(site: &'static Site, ticks: u64) -> bool {
    step(Callee::Site(site), 0, ticks)
}

/// Like [`resume`], for a name that has no site.
#[inline]
pub(crate) fn resume_static(
    name: &'static str,
    at: &'static Location<'static>,
    ticks: u64,
) -> bool {
    step(Callee::Static(name, at), 0, ticks)
}

/// Like [`resume`], for a name made at run time.
#[cfg(feature = "tracing")]
pub(crate) fn resume_named(name: &str, site: &'static Site, ticks: u64) -> bool {
    let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    step(Callee::Named(name, site), 0, ticks)
}

/// Ends the innermost call.
#[inline]
pub(crate) fn leave(ticks: u64) {
    CURSOR.with(|cursor| cursor.leave(ticks));
}

#[inline(always)]
fn step(callee: Callee, calls: u64, ticks: u64) -> bool {
    CURSOR.with(|cursor| cursor.enter_quickly(callee, calls, ticks))
        || step_slowly(callee, calls, ticks)
}

#[cold]
#[inline(never)]
fn step_slowly(callee: Callee, calls: u64, ticks: u64) -> bool {
    CURSOR.with(|cursor| cursor.enter_slowly(callee, calls, ticks, claim_for_thread))
}

fn claim_for_thread() -> Option<(Claim, Tenure)> {
    os::in_forked_child(Part::Profile, || {
        CURSOR.with(Cursor::abandon);
        super::uptime::restart();
    });
    let pool = POOL.get();
    let claim = pool.claim()?;
    if ENDED.get() {
        return Some((claim, Tenure::Call));
    }
    pool.threads.fetch_add(1, Ordering::Relaxed);
    let hooked = os::at_thread_end(Part::Profile, || {
        ENDED.set(true);
        CURSOR.with(|cursor| cursor.finish(clock::ticks()));
    });
    ENDED.set(!hooked);
    Some((claim, if hooked { Tenure::Thread } else { Tenure::Call }))
}

/// This process's trees, if any thread has made a call.
pub(super) fn pool() -> Option<&'static Pool> {
    POOL.existing()
}

/// What timing one call costs, in ticks: the best of a few runs on a tree that no report shows.
pub(super) fn ticks_per_call() -> f64 {
    const CALLS: u32 = 200;
    static SCRATCH: PerProcess<Pool> = PerProcess::new(Pool::default);
    static SITE: Site = Site::new("", "", "", 0);

    let cursor = Cursor::new();
    let source = || Some((SCRATCH.get().claim()?, Tenure::Thread));
    let run = |_| {
        let start = clock::ticks();
        for _ in 0..CALLS {
            let (cursor, callee, ticks) = (black_box(&cursor), Callee::Site(&SITE), clock::ticks());
            if cursor.enter_quickly(callee, 1, ticks)
                || cursor.enter_slowly(callee, 1, ticks, source)
            {
                cursor.leave(clock::ticks());
            }
        }
        clock::ticks().saturating_sub(start)
    };
    let best = (0..5).map(run).min().unwrap_or(0);
    cursor.finish(clock::ticks());
    best as f64 / f64::from(CALLS)
}

#[cfg(test)]
mod tests;
