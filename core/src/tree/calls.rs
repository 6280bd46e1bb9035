//! The calls that are open in a tree, and the stopwatches that they run.

use std::ptr;
use std::sync::atomic::Ordering;

use super::MAX_OPEN_CALLS;
use super::arena::Arena;
use super::node::Node;

/// The open calls are, from the outside in: those with a path, those without, those not timed.
///
/// A node's `open` is Relaxed throughout: only the thread that has claimed the tree uses it.
pub(super) struct Calls {
    /// The innermost timed call, or the root.
    pub current: &'static Node,
    depth: usize,
    /// The nodes to return to. Entries past `depth` are stale.
    stack: &'static mut [&'static Node],
    /// The innermost path, while calls without one are open.
    anchor: Option<&'static Node>,
    untimed: u64,
}

impl Calls {
    pub fn new(root: &'static Node) -> Self {
        Self {
            current: root,
            depth: 0,
            stack: &mut [],
            anchor: None,
            untimed: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.depth == 0 && self.untimed == 0
    }

    pub fn all_have_paths(&self) -> bool {
        self.anchor.is_none() && self.untimed == 0
    }

    /// Whether one more call can be timed. False past the limit, or when memory has run out.
    pub fn make_room(&mut self, arena: &mut Arena) -> bool {
        if self.untimed == 0 && self.depth == self.stack.len() && self.depth < MAX_OPEN_CALLS {
            let entry = |depth| self.stack.get(depth).copied().unwrap_or(self.current);
            if let Some(doubled) = arena.slice((self.depth * 2).max(256), entry) {
                self.stack = doubled;
            }
        }
        self.untimed == 0 && self.depth < self.stack.len()
    }

    #[inline(always)]
    fn switch_to(&mut self, node: &'static Node, ticks: u64) {
        std::mem::replace(&mut self.current, node).own.stop(ticks);
        node.own.start(ticks);
    }

    /// Opens a call of a path. False if the stack is full.
    #[inline(always)]
    pub fn push(&mut self, node: &'static Node, count: u64, ticks: u64) -> bool {
        let Some(slot) = self.stack.get_mut(self.depth) else {
            return false;
        };
        *slot = self.current;
        self.depth += 1;
        node.count(count);
        self.switch_to(node, ticks);
        true
    }

    /// Opens a call of `function` that has no path. There must be room.
    pub fn push_pathless(&mut self, function: &'static Node, count: u64, ticks: u64) {
        if self.anchor.is_none() {
            self.anchor = Some(self.current);
            self.current.merged.start(ticks);
        }
        let open = function.open.load(Ordering::Relaxed);
        function.open.store(open + 1, Ordering::Relaxed);
        if open == 0 && !self.is_on_path(function) {
            function.merged.start(ticks);
        }
        self.push(function, count, ticks);
    }

    /// Opens a call of `function` whose time goes to its caller.
    pub fn push_untimed(&mut self, function: &Node, count: u64) {
        function.count(count);
        self.untimed += 1;
    }

    /// Closes a call that has a path. Does nothing if no call is open: a forked child returns from calls
    /// that its parent entered.
    #[inline(always)]
    pub fn pop(&mut self, ticks: u64) {
        let depth = self.depth.wrapping_sub(1);
        if let Some(&caller) = self.stack.get(depth) {
            self.depth = depth;
            self.switch_to(caller, ticks);
        }
    }

    /// Closes a call of any kind.
    pub fn pop_any(&mut self, ticks: u64) {
        if self.untimed > 0 {
            self.untimed -= 1;
            return;
        }
        let left = self.current;
        self.pop(ticks);
        let Some(anchor) = self.anchor else {
            return;
        };
        let open = left.open.load(Ordering::Relaxed) - 1;
        left.open.store(open, Ordering::Relaxed);
        if open == 0 && !self.is_on_path(left) {
            left.merged.stop(ticks);
        }
        if ptr::eq(self.current, anchor) {
            anchor.merged.stop(ticks);
            self.anchor = None;
        }
    }

    /// Whether a call that has a path already counts this time in the function's total.
    fn is_on_path(&self, function: &Node) -> bool {
        let mut path = self.anchor.into_iter().flat_map(Node::lineage);
        path.any(|node| ptr::eq(node.label, function.label))
    }
}
