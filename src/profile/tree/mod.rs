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
mod node;
mod pool;

use std::hint::black_box;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use cursor::{Cursor, Tenure};
use edges::Callee;
pub(super) use node::Label;
use pool::Claim;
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

static POOL: PerProcess<Pool> = PerProcess::new(Pool::default);

thread_local! {
    static CURSOR: Cursor = const { Cursor::new() };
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
    let _ = CURSOR.try_with(|cursor| cursor.leave(ticks, lost_claim));
}

#[inline(always)]
fn step(callee: Callee, calls: u64, ticks: u64) -> bool {
    CURSOR.try_with(|cursor| cursor.enter_quickly(callee, calls, ticks)) == Ok(true)
        || step_slowly(callee, calls, ticks)
}

#[cold]
#[inline(never)]
fn step_slowly(callee: Callee, calls: u64, ticks: u64) -> bool {
    let source = || lost_claim().or_else(new_claim);
    CURSOR.try_with(|cursor| cursor.enter_slowly(callee, calls, ticks, source)) == Ok(true)
}

/// The claim that `CURSOR` held before the system reset the thread's thread-locals. Only a source for `CURSOR`.
fn lost_claim() -> Option<(Claim, Tenure)> {
    let address = os::thread_state(Part::Profile)?;
    // SAFETY: the address is registered only until the claim is released or abandoned. The cursor asks its
    // source only when neither it nor a step that was interrupted has a claim.
    Some((unsafe { Claim::recover(address) }, Tenure::Thread))
}

fn new_claim() -> Option<(Claim, Tenure)> {
    os::in_forked_child(Part::Profile, || {
        os::cancel_thread_end(Part::Profile);
        let _ = CURSOR.try_with(Cursor::abandon);
        super::uptime::restart();
    });
    let pool = POOL.get();
    let claim = pool.claim()?;
    // SAFETY: with this tenure the cursor does not release the claim before `end_thread`.
    if !unsafe { os::at_thread_end(Part::Profile, claim.address(), end_thread) } {
        return Some((claim, Tenure::Call));
    }
    pool.threads.fetch_add(1, Ordering::Relaxed);
    Some((claim, Tenure::Thread))
}

/// Gives the thread's tree back.
///
/// # Safety
///
/// `address` is that of a claim which `CURSOR` holds, or held until it was reset.
unsafe fn end_thread(address: NonNull<()>) {
    // SAFETY: the cursor asks only if it does not hold the claim.
    let lost = || Some((unsafe { Claim::recover(address) }, Tenure::Thread));
    let _ = CURSOR.try_with(|cursor| cursor.finish(clock::ticks(), lost));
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
                cursor.leave(clock::ticks(), || None);
            }
        }
        clock::ticks().saturating_sub(start)
    };
    let best = (0..5).map(run).min().unwrap_or(0);
    cursor.finish(clock::ticks(), || None);
    best as f64 / f64::from(CALLS)
}

#[cfg(test)]
mod tests;
