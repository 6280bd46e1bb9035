//! A thread's place in its call tree.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{Ordering, compiler_fence};

use super::MAX_OPEN_CALLS;
use super::edges::{Callee, Edges};
use super::node::Node;
use super::pool::{Claim, NOBODY, Stack};

/// Where a cursor with no tree points. Nothing writes to it.
static NOWHERE: Node = Node::new(&NOBODY);

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// It has a tree, and every open call has a path.
    Fast,
    Slow,
    /// In the middle of a step (rule 4).
    Busy,
}

/// How a cursor gets a tree, and whether it may keep it while no call is open.
pub(super) type Source = fn() -> Option<(Claim, Tenure)>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tenure {
    Thread,
    /// The thread is ending, and nothing would give the tree back later.
    Call,
}

/// The open calls are, from the outside in: those with a path, those without, those not timed.
pub(super) struct Cursor {
    mode: Cell<Mode>,
    current: Cell<&'static Node>,
    depth: Cell<usize>,
    /// Copies of what the claim's workshop holds.
    stack: Cell<Stack>,
    edges: Cell<Edges>,
    claim: Cell<Option<Claim>>,
    tenure: Cell<Tenure>,
    /// The innermost path, while calls without one are open.
    anchor: Cell<Option<&'static Node>>,
    untimed: Cell<u64>,
}

impl Cursor {
    pub const fn new() -> Self {
        Self {
            mode: Cell::new(Mode::Slow),
            current: Cell::new(&NOWHERE),
            depth: Cell::new(0),
            stack: Cell::new(&[]),
            edges: Cell::new(Edges::EMPTY),
            claim: Cell::new(None),
            tenure: Cell::new(Tenure::Thread),
            anchor: Cell::new(None),
            untimed: Cell::new(0),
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
    fn switch_to(&self, node: &'static Node, ticks: u64) {
        self.current.replace(node).own.stop(ticks);
        node.own.start(ticks);
    }

    /// False if the stack is full.
    #[inline(always)]
    fn push(&self, node: &'static Node, calls: u64, ticks: u64) -> bool {
        let depth = self.depth.get();
        let Some(slot) = self.stack.get().get(depth) else {
            return false;
        };
        slot.set(self.current.get());
        self.depth.set(depth + 1);
        node.count(calls);
        self.switch_to(node, ticks);
        true
    }

    /// Does nothing if no call is open: a forked child returns from calls that its parent entered.
    #[inline(always)]
    fn pop(&self, ticks: u64) {
        let depth = self.depth.get().wrapping_sub(1);
        if let Some(slot) = self.stack.get().get(depth) {
            self.depth.set(depth);
            self.switch_to(slot.get(), ticks);
        }
    }

    /// Enters along a known edge. False if that takes `enter_slowly`.
    #[inline(always)]
    pub fn enter_quickly(&self, callee: Callee, calls: u64, ticks: u64) -> bool {
        if self.mode.get() != Mode::Fast {
            return false;
        }
        self.set_mode(Mode::Busy);
        let node = self.edges.get().find(Some(self.current.get()), callee);
        let entered = node.is_some_and(|node| self.push(node, calls, ticks));
        self.set_mode(Mode::Fast);
        entered
    }

    #[inline(always)]
    pub fn leave(&self, ticks: u64) {
        if self.mode.get() != Mode::Fast {
            return self.leave_slowly(ticks);
        }
        self.set_mode(Mode::Busy);
        self.pop(ticks);
        self.set_mode(Mode::Fast);
    }

    pub fn enter_slowly(&self, callee: Callee, calls: u64, ticks: u64, source: Source) -> bool {
        if self.mode.get() == Mode::Busy {
            return false;
        }
        self.set_mode(Mode::Busy);
        let mut claim = self.claim.take().or_else(|| {
            let (claim, tenure) = source()?;
            self.tenure.set(tenure);
            self.current.set(claim.root());
            claim.root().own.start(ticks);
            Some(claim)
        });
        let entered = claim
            .as_mut()
            .and_then(|claim| self.descend(claim, callee, calls, ticks));
        self.settle(claim, ticks);
        entered.is_some()
    }

    fn descend(&self, claim: &mut Claim, callee: Callee, calls: u64, ticks: u64) -> Option<()> {
        let (callee, function) = claim.function(callee)?;
        let depth = self.depth.get();
        let full = depth == claim.workshop().stack.len();
        if self.untimed.get() > 0
            || full && (depth >= MAX_OPEN_CALLS || claim.grow_stack().is_none())
        {
            claim.pool.too_deep.store(true, Ordering::Relaxed);
            function.count(calls);
            self.untimed.set(self.untimed.get() + 1);
            return Some(());
        }
        self.stack.set(claim.workshop().stack);

        let caller = self.current.get();
        if self.anchor.get().is_none() {
            if let Some(path) = claim.path(caller, callee, function) {
                return self.push(path, calls, ticks).then_some(());
            }
            if !claim.pool.merged_paths.load(Ordering::Relaxed) {
                claim.pool.merged_paths.store(true, Ordering::Relaxed);
            }
            self.anchor.set(Some(caller));
            caller.merged.start(ticks);
        }
        let open = function.open.load(Ordering::Relaxed);
        function.open.store(open + 1, Ordering::Relaxed);
        if open == 0 && !self.is_on_path(function) {
            function.merged.start(ticks);
        }
        self.push(function, calls, ticks).then_some(())
    }

    /// Whether a call that has a path already counts this time in the function's total.
    fn is_on_path(&self, function: &Node) -> bool {
        let mut path = self.anchor.get().into_iter().flat_map(Node::lineage);
        path.any(|node| ptr::eq(node.label, function.label))
    }

    #[cold]
    #[inline(never)]
    fn leave_slowly(&self, ticks: u64) {
        if self.mode.get() != Mode::Busy {
            self.set_mode(Mode::Busy);
            self.ascend(ticks);
            self.settle(self.claim.take(), ticks);
        }
    }

    fn ascend(&self, ticks: u64) {
        if let Some(fewer) = self.untimed.get().checked_sub(1) {
            return self.untimed.set(fewer);
        }
        let left = self.current.get();
        self.pop(ticks);
        let Some(anchor) = self.anchor.get() else {
            return;
        };
        let open = left.open.load(Ordering::Relaxed) - 1;
        left.open.store(open, Ordering::Relaxed);
        if open == 0 && !self.is_on_path(left) {
            left.merged.stop(ticks);
        }
        if ptr::eq(self.current.get(), anchor) {
            anchor.merged.stop(ticks);
            self.anchor.set(None);
        }
    }

    fn is_idle(&self) -> bool {
        self.depth.get() == 0 && self.untimed.get() == 0
    }

    /// Ends a slow step.
    fn settle(&self, claim: Option<Claim>, ticks: u64) {
        let Some(mut claim) = claim else {
            return self.set_mode(Mode::Slow);
        };
        let keeps = self.tenure.get() == Tenure::Thread;
        if !keeps && self.is_idle() {
            claim.root().own.stop(ticks);
            claim.release();
            return self.abandon();
        }
        self.edges.set(claim.workshop().edges);
        self.claim.set(Some(claim));
        let plain = keeps && self.anchor.get().is_none() && self.untimed.get() == 0;
        self.set_mode(if plain { Mode::Fast } else { Mode::Slow });
    }

    /// Closes the calls that are still open, and gives the tree back.
    pub fn finish(&self, ticks: u64) {
        self.set_mode(Mode::Busy);
        self.untimed.set(0);
        while !self.is_idle() {
            self.ascend(ticks);
        }
        self.tenure.set(Tenure::Call);
        self.settle(self.claim.take(), ticks);
    }

    /// Forgets the tree without touching it.
    pub fn abandon(&self) {
        self.claim.set(None);
        self.current.set(&NOWHERE);
        self.depth.set(0);
        self.stack.set(&[]);
        self.edges.set(Edges::EMPTY);
        self.anchor.set(None);
        self.untimed.set(0);
        self.set_mode(Mode::Slow);
    }
}
