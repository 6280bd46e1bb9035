//! The call trees, by the rules at the top of `core/src/tree/mod.rs`.

use super::{check, join, spawn};
use crate::tree::Trees;

#[test]
fn a_reader_finds_only_whole_trees_and_nodes() {
    check(|| {
        let trees = Trees::new();
        let reader = spawn(move || trees.calls());
        trees.call_and_end();
        assert!(join(reader) <= 1);
    });
}

#[test]
fn one_thread_at_a_time_adds_to_a_tree_and_no_call_is_lost() {
    // The threads race to plant trees, or for the one that a finished thread has left.
    for earlier in [0, 1] {
        check(move || {
            let trees = Trees::new();
            (0..earlier).for_each(|_| trees.call_and_end());
            let other = spawn(move || trees.call_and_end());
            trees.call_and_end();
            join(other);
            assert_eq!(trees.calls(), earlier + 2);
            assert!(trees.count() <= 2);
        });
    }
}
