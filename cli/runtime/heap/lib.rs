//! The runtime of `ringtrace profile --heap`. It has no dependencies, and allocates nothing.
//!
//! A program's `malloc` is replaced by the one in `malloc`, and a global allocator of its own is wrapped by `allocator`. Both go through
//! `sampler`, which puts each sample with a copy of its stack, and later its `free`, into a `queue` in the command's memory. So the result
//! outlives the program however that ends. `total` counts all live bytes, by which the command knows the moment of the peak.

#![deny(clippy::undocumented_unsafe_blocks)]

pub mod allocator;
mod layout;
#[path = "../counters/libc.rs"]
#[allow(dead_code, reason = "the other runtime uses the rest")]
mod libc;
pub mod malloc;
pub mod queue;
mod sampler;
mod total;

#[path = "../../../core/src"]
#[allow(unused)]
mod from_core {
    pub mod heap;
    pub mod os {
        pub mod own_stack;
    }
}
