//! The profiler's call trees.

#[path = "../../../src/profile/fold.rs"]
mod fold;
pub(crate) mod tree;
