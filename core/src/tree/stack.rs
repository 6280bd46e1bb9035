//! The stack of a thread's open calls. A push or a pop moves the running time from one node to another.

use std::ptr;

use super::arena::Arena;
use super::node::{Node, add};

/// Calls nested deeper than this are counted, and their time goes to their caller.
pub const MAX_OPEN_CALLS: usize = 1 << 22;

/// From the outside in, it holds calls that have a path, then pathless calls (past a limit on paths), then
/// untimed calls (past [`MAX_OPEN_CALLS`]).
pub(super) struct CallStack {
    /// The innermost timed call, or the root.
    pub current: &'static Node,
    depth: usize,
    /// The nodes to return to. Entries past `depth` are stale.
    callers: &'static mut [&'static Node],
    /// The innermost path, while pathless calls are open.
    last_path: Option<&'static Node>,
    untimed: u64,
}

impl CallStack {
    pub fn new(root: &'static Node) -> Self {
        Self {
            current: root,
            depth: 0,
            callers: &mut [],
            last_path: None,
            untimed: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.depth == 0 && self.untimed == 0
    }

    pub fn len(&self) -> usize {
        self.depth + self.untimed as usize
    }

    pub fn all_have_paths(&self) -> bool {
        self.last_path.is_none() && self.untimed == 0
    }

    /// Whether one more call can be timed. False past the limit, or when memory has run out.
    pub fn reserve(&mut self, arena: &mut Arena) -> bool {
        if self.untimed == 0 && self.depth == self.callers.len() && self.depth < MAX_OPEN_CALLS {
            let entry = |depth| self.callers.get(depth).copied().unwrap_or(self.current);
            if let Some(doubled) = arena.alloc_slice((self.depth * 2).max(256), entry) {
                self.callers = doubled;
            }
        }
        self.untimed == 0 && self.depth < self.callers.len()
    }

    #[inline(always)]
    fn switch_to(&mut self, node: &'static Node, ticks: u64) {
        std::mem::replace(&mut self.current, node)
            .self_time
            .stop(ticks);
        node.self_time.start(ticks);
    }

    /// Opens a call of a path. False if the stack is full.
    #[inline(always)]
    pub fn push(&mut self, node: &'static Node, count: u64, ticks: u64) -> bool {
        let Some(slot) = self.callers.get_mut(self.depth) else {
            return false;
        };
        *slot = self.current;
        self.depth += 1;
        node.count(count);
        self.switch_to(node, ticks);
        true
    }

    /// Opens a call of `function` that has no path. [`Self::reserve`] must have succeeded.
    pub fn push_pathless(&mut self, function: &'static Node, count: u64, ticks: u64) {
        if self.last_path.is_none() {
            self.last_path = Some(self.current);
            self.current.pathless_time.start(ticks);
        }
        if add(&function.open_calls, 1) == 0 && !self.is_on_path(function) {
            function.pathless_time.start(ticks);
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
        if let Some(&caller) = self.callers.get(depth) {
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
        let Some(last_path) = self.last_path else {
            return;
        };
        if add(&left.open_calls, 1u64.wrapping_neg()) == 1 && !self.is_on_path(left) {
            left.pathless_time.stop(ticks);
        }
        if ptr::eq(self.current, last_path) {
            last_path.pathless_time.stop(ticks);
            self.last_path = None;
        }
    }

    /// Whether a call that has a path already counts this time in the function's total.
    fn is_on_path(&self, function: &Node) -> bool {
        let mut path = self.last_path.into_iter().flat_map(Node::ancestors);
        path.any(|node| ptr::eq(node.label, function.label))
    }
}
