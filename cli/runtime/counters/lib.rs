//! The runtime of `ringtrace profile`: exact counts, at one increment a call. It has no dependencies.
//!
//! Each rewritten crate has a thread-local array of `counters`, on pages of its own. When a thread starts,
//! which `threads` sees to, `shared` maps a part of the command's memory over those pages. So the counts
//! outlive the program however it ends, and it needs no exit hook and no signal handler. `sites` says which
//! counter is which function's, and `allocator` adds the counts of the global allocator.

#![deny(clippy::undocumented_unsafe_blocks)]

pub mod allocator;
pub mod counters;
mod layout;
#[allow(dead_code, reason = "the other runtime uses the rest")]
mod libc;
pub mod scoped_future;
pub mod shared;
pub mod sites;
pub mod threads;
