//! The call trees of a process: handing each to one thread at a time, and adding nodes within the limits.

use std::iter::successors;
use std::ptr::{self, NonNull};

use super::arena::Arena;
use super::edges::{Callee, Edges};
use super::fold::{self, Target};
use super::node::{Label, Node};
use super::stack::CallStack;
use crate::sync::{AtomicBool, AtomicPtr, AtomicUsize, Ordering, UnsafeCell};

/// The call paths of one thread.
pub const MAX_PATHS: usize = 100_000;
pub const MAX_PATHS_IN_PROCESS: usize = 1_000_000;
/// The length of a path, with recursion folded.
pub const MAX_DEPTH: u16 = 512;
/// The names on one thread that do not come from a site.
pub const MAX_NAMES: usize = 10_000;
/// Stands for the names past the limit.
pub const OTHER_NAMES: &str = "(other names)";

/// A list of trees. Its counters and flags are Relaxed: they are statistics, and publish nothing.
#[derive(Default)]
pub struct Pool {
    newest: AtomicPtr<Tree>,
    paths: AtomicUsize,
    /// How many threads have written.
    pub threads: AtomicUsize,
    /// Some call had no path of its own.
    pub merged_paths: AtomicBool,
    /// Some call was counted under `OTHER_NAMES`.
    pub merged_names: AtomicBool,
    /// Some call was counted but not timed.
    pub too_deep: AtomicBool,
}

pub struct Tree {
    older: AtomicPtr<Tree>,
    newest_node: AtomicPtr<Node>,
    pool: &'static Pool,
    locked: AtomicBool,
    writer: UnsafeCell<WriterState>,
}

// SAFETY: `locked` is a lock on the writer state, and a `TreeGuard` is its guard (rule 3). As with a mutex, the
// writer state only has to be `Send`: then nothing that is copied out of it, such as a node, can be written
// without atomics. The other fields are atomic or constant.
unsafe impl Sync for Tree where WriterState: Send {}

/// What only the thread that holds a tree uses.
pub(super) struct WriterState {
    pub arena: Arena,
    pub edges: Edges,
    pub stack: CallStack,
    /// The thread is ending and no hook would release the tree later, so that is done once no call is open.
    pub release_when_idle: bool,
    paths: usize,
    names: usize,
}

/// The right to write to a tree. It has no destructor, so a thread-local can hold it while other destructors run.
pub(super) struct TreeGuard {
    tree: &'static Tree,
}

fn follow<T>(link: &AtomicPtr<T>) -> Option<&'static T> {
    // SAFETY: a link is null or points into an arena. Acquire: pairs with the Release that stored it,
    // or that published its holder, after the target was written (rule 1).
    unsafe { link.load(Ordering::Acquire).as_ref() }
}

impl Pool {
    pub fn trees(&self) -> impl Iterator<Item = &'static Tree> {
        successors(follow(&self.newest), |tree| follow(&tree.older))
    }

    /// The tree of a finished thread, or else a new one.
    pub(super) fn acquire(&'static self) -> Option<TreeGuard> {
        // Acquire: pairs with `release`, so that this thread sees all that the last writer did.
        let free = self.trees().find(|tree| {
            !tree.locked.load(Ordering::Relaxed) && !tree.locked.swap(true, Ordering::Acquire)
        });
        let tree = free.or_else(|| self.new_tree())?;
        Some(TreeGuard { tree })
    }

    fn new_tree(&'static self) -> Option<&'static Tree> {
        let mut arena = Arena::EMPTY;
        let no_label = arena.alloc(Label::default())?;
        let root = arena.alloc(Node::new(no_label))?;
        let tree = arena.alloc(Tree {
            older: AtomicPtr::default(),
            newest_node: AtomicPtr::new(ptr::from_ref(root).cast_mut()),
            pool: self,
            locked: AtomicBool::new(true),
            writer: UnsafeCell::new(WriterState {
                arena: Arena::EMPTY,
                edges: Edges::default(),
                stack: CallStack::new(root),
                release_when_idle: false,
                paths: 0,
                names: 0,
            }),
        })?;
        // SAFETY: no other thread knows of the tree yet.
        unsafe { (*tree.writer.get()).arena = arena };
        let link = |older| {
            tree.older.store(older, Ordering::Relaxed);
            Some(ptr::from_ref(tree).cast_mut())
        };
        // Release: publishes the tree. Acquire: passes on the older ones.
        let _ = (self.newest).fetch_update(Ordering::AcqRel, Ordering::Acquire, link);
        Some(tree)
    }
}

impl Tree {
    /// Every node, newest first, so a parent comes after its children.
    pub fn nodes(&self) -> impl Iterator<Item = &'static Node> {
        successors(follow(&self.newest_node), |node| node.older)
    }
}

impl TreeGuard {
    /// The tree's address, for [`TreeGuard::recover`].
    pub fn address(&self) -> NonNull<()> {
        NonNull::from(self.tree).cast()
    }

    /// Replaces a guard that was lost.
    ///
    /// # Safety
    ///
    /// `address` is that of a guard which this thread had, did not release, and can no longer use.
    pub unsafe fn recover(address: NonNull<()>) -> Self {
        // SAFETY: the address is a tree's, and trees are never freed.
        let tree = unsafe { address.cast().as_ref() };
        Self { tree }
    }

    #[inline(always)]
    pub fn writer(&mut self) -> &mut WriterState {
        // SAFETY: `locked` lets one `TreeGuard` exist for a tree, and this borrows it exclusively.
        unsafe { &mut *self.tree.writer.get() }
    }

    pub fn release(mut self) {
        self.writer().release_when_idle = false;
        // Release: pairs with `Pool::acquire`.
        self.tree.locked.store(false, Ordering::Release);
    }

    /// Opens a call of any kind, and adds the nodes that it needs. False when memory has run out.
    pub fn open_call(&mut self, callee: Callee, count: u64, ticks: u64) -> bool {
        let Some((callee, function)) = self.function(callee) else {
            return false;
        };
        let pool = self.tree.pool;
        let writer = self.writer();
        if !writer.stack.reserve(&mut writer.arena) {
            pool.too_deep.store(true, Ordering::Relaxed);
            writer.stack.push_untimed(function, count);
            return true;
        }
        if writer.stack.all_have_paths() {
            let caller = writer.stack.current;
            if let Some(path) = self.path(caller, callee, function) {
                return self.writer().stack.push(path, count, ticks);
            }
            if !pool.merged_paths.load(Ordering::Relaxed) {
                pool.merged_paths.store(true, Ordering::Relaxed);
            }
        }
        self.writer().stack.push_pathless(function, count, ticks);
        true
    }

    fn publish(&mut self, mut node: Node) -> Option<&'static Node> {
        node.older = follow(&self.tree.newest_node);
        node.index = node.older?.index + 1;
        let node = self.writer().arena.alloc(node)?;
        // Release: rule 1.
        (self.tree.newest_node).store(ptr::from_ref(node).cast_mut(), Ordering::Release);
        Some(node)
    }

    fn link(&mut self, from: Option<&Node>, callee: Callee, to: &'static Node) -> Option<()> {
        let writer = self.writer();
        writer.edges.insert(from, callee, to, &mut writer.arena)
    }

    /// The callee's own node, and the name under which it is known: `OTHER_NAMES` past the limit.
    fn function<'a>(&mut self, callee: Callee<'a>) -> Option<(Callee<'a>, &'static Node)> {
        let writer = self.writer();
        if let Some(function) = writer.edges.find(None, callee) {
            return Some((callee, function));
        }
        if !matches!(callee, Callee::Site(_)) && callee.name() != OTHER_NAMES {
            if writer.names == MAX_NAMES {
                self.tree.pool.merged_names.store(true, Ordering::Relaxed);
                return self.function(callee.renamed(OTHER_NAMES));
            }
            writer.names += 1;
        }
        let label = callee.label(&mut writer.arena)?;
        let function = self.publish(Node::new(label))?;
        self.link(None, callee, function)?;
        Some((callee, function))
    }

    /// The node for a call of `function` from the path `caller`. `None` past a limit.
    fn path(
        &mut self,
        caller: &'static Node,
        callee: Callee,
        function: &'static Node,
    ) -> Option<&'static Node> {
        if let Some(known) = self.writer().edges.find(Some(caller), callee) {
            return Some(known);
        }
        if self.writer().paths >= MAX_PATHS
            || self.tree.pool.paths.load(Ordering::Relaxed) >= MAX_PATHS_IN_PROCESS
        {
            return None;
        }
        let is_callee = |node: &Node| ptr::eq(node.label, function.label);
        let node = match fold::target(caller.ancestors(), is_callee, |node| node.outermost) {
            Target::Ancestor(node) => node,
            Target::New { .. } if caller.depth == MAX_DEPTH => return None,
            Target::New { outermost } => {
                let mut node = Node::new(function.label);
                (node.parent, node.depth) = (Some(caller), caller.depth + 1);
                node.outermost = outermost;
                self.publish(node)?
            }
        };
        self.link(Some(caller), callee, node)?;
        self.writer().paths += 1;
        self.tree.pool.paths.fetch_add(1, Ordering::Relaxed);
        Some(node)
    }
}
