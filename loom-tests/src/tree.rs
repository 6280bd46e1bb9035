//! The call trees with an arena in the heap, and what the models do with them.

#[path = "../../core/src/tree/cursor.rs"]
mod cursor;
#[path = "../../core/src/tree/edges.rs"]
mod edges;
#[path = "../../core/src/tree/fold.rs"]
mod fold;
#[path = "../../core/src/tree/node.rs"]
mod node;
#[path = "../../core/src/tree/pool.rs"]
mod pool;
#[path = "../../core/src/tree/stack.rs"]
mod stack;

use cursor::PoolWriter;
use edges::Callee;
use pool::{Pool, Tree};

use crate::site::Site;

mod arena {
    pub(super) struct Arena;

    impl Arena {
        pub const EMPTY: Self = Self;

        pub fn alloc_slice<T>(
            &mut self,
            len: usize,
            item: impl Fn(usize) -> T,
        ) -> Option<&'static mut [T]> {
            Some(Vec::from_iter((0..len).map(item)).leak())
        }

        pub fn alloc<T>(&mut self, value: T) -> Option<&'static T> {
            Some(Box::leak(Box::new(value)))
        }

        pub fn alloc_str(&mut self, text: &str) -> Option<&'static str> {
            Some(text.to_owned().leak())
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Trees(&'static Pool);

impl Trees {
    pub fn new() -> Self {
        Self(Box::leak(Box::default()))
    }

    /// The whole life of a thread that makes one call.
    pub fn call_and_end(self) {
        static SITE: Site = Site::new("call", "", "", 0);
        let writer = PoolWriter::new(self.0);
        assert!(writer.enter(Callee::Site(&SITE), 0));
        writer.leave(1);
        writer.finish(1);
    }

    /// The calls that a reader finds.
    pub fn calls(self) -> u64 {
        let nodes = self.0.trees().flat_map(Tree::nodes);
        nodes.map(node::Node::calls).sum()
    }

    pub fn count(self) -> usize {
        self.0.trees().count()
    }
}
