//! ringtrace's protocol code under loom.
//!
//! The modules with a `#[path]` are the library's own files. The others stand in for what loom cannot
//! run: the standard primitives, the clock, mapped memory, the thread-local, and the black box's file.
//!
//! Each model tries every schedule with up to two preemptions. For a deeper run:
//!
//! ```text
//! LOOM_MAX_PREEMPTIONS=3 cargo test -p ringtrace-loom-tests
//! ```

#![cfg(test)]
#![allow(dead_code, reason = "the models use only part of the library's files")]

mod black_box;
mod collect;
#[path = "../../src/stream/feed.rs"]
mod feed;
mod models;
mod process;
mod record;
mod sync;

use process::{clock, gate, os};
