//! The trees of the process, and who may write to each.

use std::iter::successors;
use std::ptr::{self, NonNull};

use super::arena::Arena;
use super::calls::Calls;
use super::edges::{Callee, Edges};
use super::fold::{self, Place, Step};
use super::node::{Label, Node};
use super::{MAX_DEPTH, MAX_NAMES, MAX_PATHS, MAX_PATHS_IN_PROCESS, OTHER_NAMES};
use crate::sync::{AtomicBool, AtomicPtr, AtomicUsize, Ordering, UnsafeCell};

static NOBODY: Label = Label {
    name: "",
    file: "",
    line: 0,
    site: 0,
};

/// Its counters and flags are Relaxed: they are statistics, and publish nothing.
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
    claimed: AtomicBool,
    writer: UnsafeCell<WriterState>,
}

// SAFETY: `claimed` is a lock on the writer state, and a `Claim` is its guard (rule 3). As with a mutex, the
// writer state only has to be `Send`: then nothing that is copied out of it, such as a node, can be written
// without atomics. The other fields are atomic or constant.
unsafe impl Sync for Tree where WriterState: Send {}

/// The part of a tree that readers never see.
pub(super) struct WriterState {
    pub arena: Arena,
    pub edges: Edges,
    pub calls: Calls,
    paths: usize,
    names: usize,
}

/// The right to write to a tree. It has no destructor, so that a thread-local can hold it to the last.
pub(super) struct Claim {
    tree: &'static Tree,
}

fn published<T>(link: &AtomicPtr<T>) -> Option<&'static T> {
    // SAFETY: a link is null or points into an arena. Acquire: pairs with the Release that stored it,
    // or that published its holder, after the target was written (rule 1).
    unsafe { link.load(Ordering::Acquire).as_ref() }
}

impl Pool {
    pub fn trees(&self) -> impl Iterator<Item = &'static Tree> {
        successors(published(&self.newest), |tree| published(&tree.older))
    }

    /// The tree of a finished thread, or else a new one.
    pub(super) fn claim(&'static self) -> Option<Claim> {
        // Acquire: pairs with `release`, so that this thread sees all that the last writer did.
        let free = self.trees().find(|tree| {
            !tree.claimed.load(Ordering::Relaxed) && !tree.claimed.swap(true, Ordering::Acquire)
        });
        let tree = free.or_else(|| self.new_tree())?;
        Some(Claim { tree })
    }

    fn new_tree(&'static self) -> Option<&'static Tree> {
        let mut arena = Arena::EMPTY;
        let root = arena.keep(Node::new(&NOBODY))?;
        let tree = arena.keep(Tree {
            older: AtomicPtr::default(),
            newest_node: AtomicPtr::new(ptr::from_ref(root).cast_mut()),
            pool: self,
            claimed: AtomicBool::new(true),
            writer: UnsafeCell::new(WriterState {
                arena: Arena::EMPTY,
                edges: Edges::default(),
                calls: Calls::new(root),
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
        successors(published(&self.newest_node), |node| node.older)
    }
}

impl Claim {
    /// The tree's address, for [`Claim::recover`].
    pub fn address(&self) -> NonNull<()> {
        NonNull::from(self.tree).cast()
    }

    /// Replaces a claim that was lost.
    ///
    /// # Safety
    ///
    /// `address` is that of a claim which this thread had, did not release, and can no longer use.
    pub unsafe fn recover(address: NonNull<()>) -> Self {
        // SAFETY: the address is a tree's, and trees are never freed.
        let tree = unsafe { address.cast().as_ref() };
        Self { tree }
    }

    pub fn pool(&self) -> &'static Pool {
        self.tree.pool
    }

    #[inline(always)]
    pub fn writer(&mut self) -> &mut WriterState {
        // SAFETY: `claimed` lets one `Claim` exist for a tree, and this borrows it exclusively.
        unsafe { &mut *self.tree.writer.get() }
    }

    pub fn release(self) {
        // Release: pairs with `Pool::claim`.
        self.tree.claimed.store(false, Ordering::Release);
    }

    fn publish(&mut self, mut node: Node) -> Option<&'static Node> {
        node.older = published(&self.tree.newest_node);
        node.index = node.older?.index + 1;
        let node = self.writer().arena.keep(node)?;
        // Release: rule 1.
        (self.tree.newest_node).store(ptr::from_ref(node).cast_mut(), Ordering::Release);
        Some(node)
    }

    fn link(&mut self, from: Option<&Node>, callee: Callee, to: &'static Node) -> Option<()> {
        let writer = self.writer();
        writer.edges.insert(from, callee, to, &mut writer.arena)
    }

    /// The callee's own node, and the name under which it is known: `OTHER_NAMES` past the limit.
    pub fn function<'a>(&mut self, callee: Callee<'a>) -> Option<(Callee<'a>, &'static Node)> {
        let writer = self.writer();
        if let Some(function) = writer.edges.find(None, callee) {
            return Some((callee, function));
        }
        let label = callee.label();
        if !matches!(callee, Callee::Site(_)) && label.name != OTHER_NAMES {
            if writer.names == MAX_NAMES {
                self.pool().merged_names.store(true, Ordering::Relaxed);
                return self.function(callee.renamed(OTHER_NAMES));
            }
            writer.names += 1;
        }
        let name = match callee {
            Callee::Site(site) => site.name,
            Callee::Static(name, _) => name,
            Callee::Named(name, _) => writer.arena.text(name)?,
        };
        let Label {
            file, line, site, ..
        } = label;
        let label = writer.arena.keep(Label {
            name,
            file,
            line,
            site,
        })?;
        let function = self.publish(Node::new(label))?;
        self.link(None, callee, function)?;
        Some((callee, function))
    }

    /// The node for a call of `function` from the path `caller`. `None` past a limit.
    pub fn path(
        &mut self,
        caller: &'static Node,
        callee: Callee,
        function: &'static Node,
    ) -> Option<&'static Node> {
        if let Some(known) = self.writer().edges.find(Some(caller), callee) {
            return Some(known);
        }
        if self.writer().paths >= MAX_PATHS
            || self.pool().paths.load(Ordering::Relaxed) >= MAX_PATHS_IN_PROCESS
        {
            return None;
        }
        let lineage = caller.lineage().map(|node| Step {
            node,
            is_callee: ptr::eq(node.label, function.label),
            outermost: node.outermost,
        });
        let node = match fold::place(lineage) {
            Place::Ancestor(node) => node,
            Place::New { .. } if caller.depth == MAX_DEPTH => return None,
            Place::New { outermost } => {
                let mut node = Node::new(function.label);
                (node.parent, node.depth) = (Some(caller), caller.depth + 1);
                node.outermost = outermost;
                self.publish(node)?
            }
        };
        self.link(Some(caller), callee, node)?;
        self.writer().paths += 1;
        self.pool().paths.fetch_add(1, Ordering::Relaxed);
        Some(node)
    }
}
