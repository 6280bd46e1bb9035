//! The call trees, with small limits, in the heap, and behind a face that the models can reach.

#[path = "../../core/src/tree/calls.rs"]
mod calls;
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

use cursor::{Cursor, HoldFor};
use edges::Callee;
use pool::{Pool, Tree};

use crate::site::Site;

const MAX_PATHS: usize = 8;
const MAX_PATHS_IN_PROCESS: usize = 16;
const MAX_DEPTH: u16 = 4;
const MAX_OPEN_CALLS: usize = 4;
const MAX_NAMES: usize = 4;
const OTHER_NAMES: &str = "(other names)";

mod arena {
    pub(super) struct Arena;

    impl Arena {
        pub const EMPTY: Self = Self;

        pub fn slice<T>(
            &mut self,
            len: usize,
            item: impl Fn(usize) -> T,
        ) -> Option<&'static mut [T]> {
            Some(Vec::from_iter((0..len).map(item)).leak())
        }

        pub fn keep<T>(&mut self, value: T) -> Option<&'static T> {
            Some(Box::leak(Box::new(value)))
        }

        pub fn text(&mut self, text: &str) -> Option<&'static str> {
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
        let cursor = Cursor::new();
        let source = || Some((self.0.claim()?, HoldFor::Thread));
        assert!(cursor.enter(Callee::Site(&SITE), 1, 0, source));
        cursor.leave(1, || None);
        cursor.finish(1, || None);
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
