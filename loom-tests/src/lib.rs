//! ringtrace's protocol code under loom.
//!
//! The modules with a `#[path]` are the library's own files. The others stand in for what loom cannot
//! run: the standard primitives, the clock, mapped memory, the system's hooks, and the black box's file.
//! The models of rings and streams drive a recorder directly, through `record::emit`.
//!
//! Each model tries every schedule with up to two preemptions. For a deeper run:
//!
//! ```text
//! LOOM_MAX_PREEMPTIONS=3 cargo test -p ringtrace-loom-tests
//! ```

#![cfg(test)]
#![allow(dead_code, reason = "the models use only part of the library's files")]

// The library's `libc::pthread_atfork` is then the one in `os`.
extern crate self as libc;
// And the collector reads the rings that are modelled here.
extern crate self as ringtrace_core;

/// loom's thread-local, declared as the library declares its own.
macro_rules! thread_local {
    (static $name:ident: $type:ty = const $initial:block;) => {
        loom::thread_local!(static $name: $type = $initial);
    };
}

mod black_box;
mod clock;
mod collect;
#[path = "../../core/src/gate.rs"]
mod gate;
#[path = "../../src/heap/absent.rs"]
mod heap;
mod models;
mod os;
mod record;
#[path = "../../src/stream/ring_source.rs"]
mod ring_source;
#[path = "../../core/src/site.rs"]
mod site;
#[path = "../../src/states/unsupported.rs"]
mod states;
mod sync;
mod tree;

use os::pthread_atfork;
