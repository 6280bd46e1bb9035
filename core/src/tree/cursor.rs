//! A thread's hold on its call tree. All that a step changes is in the tree, behind the claim.

use std::cell::Cell;
use std::sync::atomic::{Ordering, compiler_fence};

use super::edges::Callee;
use super::pool::{Claim, WriterState};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// It has a tree, and every open call has a path.
    Fast,
    Slow,
    /// In the middle of a step (rule 4).
    Busy,
}

/// How a cursor that has no tree gets one, and whether it may keep it while no call is open.
pub(super) trait Source: FnOnce() -> Option<(Claim, HoldFor)> {}

impl<F: FnOnce() -> Option<(Claim, HoldFor)>> Source for F {}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum HoldFor {
    Thread,
    /// The thread is ending, and nothing would give the tree back later.
    Call,
}

pub(super) struct Cursor {
    mode: Cell<Mode>,
    /// A step takes it out, and puts it back.
    claim: Cell<Option<Claim>>,
    hold_for: Cell<HoldFor>,
}

impl Cursor {
    pub const fn new() -> Self {
        Self {
            mode: Cell::new(Mode::Slow),
            claim: Cell::new(None),
            hold_for: Cell::new(HoldFor::Thread),
        }
    }

    /// The fences keep a step's work inside its `Busy` stretch, as a signal handler sees it.
    #[inline(always)]
    fn set_mode(&self, mode: Mode) {
        compiler_fence(Ordering::SeqCst);
        self.mode.set(mode);
        compiler_fence(Ordering::SeqCst);
    }

    #[inline(always)]
    fn fast_step(&self, work: impl FnOnce(&mut WriterState) -> bool) -> bool {
        if self.mode.get() != Mode::Fast {
            return false;
        }
        self.set_mode(Mode::Busy);
        let mut claim = self.claim.take();
        let done = match &mut claim {
            Some(claim) => work(claim.writer()),
            None => false,
        };
        self.claim.set(claim);
        self.set_mode(Mode::Fast);
        done
    }

    /// Enters a call: along a known edge if there is one, and else on the slow path.
    #[inline(always)]
    pub fn enter(&self, callee: Callee, count: u64, ticks: u64, source: impl Source) -> bool {
        let entered = self.fast_step(
            #[inline(always)]
            |writer| {
                let node = writer.edges.find(Some(writer.calls.current), callee);
                node.is_some_and(|node| writer.calls.push(node, count, ticks))
            },
        );
        entered || self.enter_slow(callee, count, ticks, source)
    }

    /// Ends the innermost call.
    #[inline(always)]
    pub fn leave(&self, ticks: u64, source: impl Source) {
        let left = self.fast_step(
            #[inline(always)]
            |writer| {
                writer.calls.pop(ticks);
                true
            },
        );
        if !left {
            self.leave_slow(ticks, source);
        }
    }

    /// False if it interrupts a step, gets no tree, or `work` says so.
    fn slow_step(&self, source: impl Source, work: impl FnOnce(&mut Claim) -> bool) -> bool {
        if self.mode.get() == Mode::Busy {
            return false;
        }
        self.set_mode(Mode::Busy);
        let held = self.claim.take().map(|claim| (claim, self.hold_for.get()));
        let Some((mut claim, hold_for)) = held.or_else(source) else {
            self.set_mode(Mode::Slow);
            return false;
        };
        self.hold_for.set(hold_for);
        let done = work(&mut claim);

        let (keeps, calls) = (
            self.hold_for.get() == HoldFor::Thread,
            &claim.writer().calls,
        );
        let fast = keeps && calls.all_have_paths();
        if keeps || !calls.is_empty() {
            self.claim.set(Some(claim));
        } else {
            claim.release();
        }
        self.set_mode(if fast { Mode::Fast } else { Mode::Slow });
        done
    }

    #[cold]
    #[inline(never)]
    fn enter_slow(&self, callee: Callee, count: u64, ticks: u64, source: impl Source) -> bool {
        self.slow_step(source, |claim| descend(claim, callee, count, ticks))
    }

    #[cold]
    #[inline(never)]
    fn leave_slow(&self, ticks: u64, source: impl Source) {
        self.slow_step(source, |claim| {
            claim.writer().calls.pop_any(ticks);
            true
        });
    }

    /// Closes the calls that are still open, and gives the tree back.
    pub fn finish(&self, ticks: u64, source: impl Source) {
        self.slow_step(source, |claim| {
            let calls = &mut claim.writer().calls;
            while !calls.is_empty() {
                calls.pop_any(ticks);
            }
            self.hold_for.set(HoldFor::Call);
            true
        });
    }

    /// Forgets the tree without touching it.
    pub fn abandon(&self) {
        self.claim.set(None);
        self.set_mode(Mode::Slow);
    }
}

/// Opens a call. False when memory has run out.
fn descend(claim: &mut Claim, callee: Callee, count: u64, ticks: u64) -> bool {
    let Some((callee, function)) = claim.function(callee) else {
        return false;
    };
    // Relaxed, for its flags: they are statistics.
    let pool = claim.pool();
    let writer = claim.writer();
    if !writer.calls.make_room(&mut writer.arena) {
        pool.too_deep.store(true, Ordering::Relaxed);
        writer.calls.push_untimed(function, count);
        return true;
    }
    if writer.calls.all_have_paths() {
        let caller = writer.calls.current;
        if let Some(path) = claim.path(caller, callee, function) {
            return claim.writer().calls.push(path, count, ticks);
        }
        if !pool.merged_paths.load(Ordering::Relaxed) {
            pool.merged_paths.store(true, Ordering::Relaxed);
        }
    }
    claim.writer().calls.push_pathless(function, count, ticks);
    true
}
