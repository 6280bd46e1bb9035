//! The runtime of `ringtrace run`: the crate `ringtrace_injected`, which rewritten code calls.
//!
//! Each project builds it once, so it is made to compile quickly. It holds those modules of `src/` and
//! `writer/` that it needs, and exports only what rewritten code calls. The compiler generates no code
//! for the rest, except for trait impls: that is why unused sinks are left out.

// The modules of `src/` name the writer's crate, and find its exports here.
extern crate self as ringtrace_writer;

mod names;
pub mod sudden_ends;
mod timeline;
mod timers;

pub use ringtrace_core::site::Site;
pub use timers::{enter, is_among, request_start, start, traced};

use from_library::{profile::model::nanos, *};
use from_writer::{batch::*, buffer::*, encoder::*, event::*, output::*, sink::*, status::*};
use from_writer::{min_duration::*, sinks::file::*, value::*, writer::*, *};
use os::lock;

#[path = "../../writer/src"]
#[allow(unused)]
mod from_writer {
    pub mod batch;
    pub mod buffer;
    pub mod chrome;
    pub mod encoder;
    pub mod event;
    pub mod json;
    pub mod link;
    pub mod min_duration;
    pub mod output;
    pub mod pftrace;
    pub mod sink;
    pub mod sinks {
        pub mod file;
        mod holes;
    }
    pub mod status;
    pub mod value;
    pub mod writer;
}

#[path = "../../src"]
#[allow(unused)]
mod from_library {
    pub mod collect;
    pub mod env;
    #[path = "heap/absent.rs"]
    pub mod heap;
    pub mod os;
    pub mod pid_path;
    pub mod profile;
    pub mod same_run;
    #[path = "states/unsupported.rs"]
    pub mod states;
    pub mod stream {
        pub mod host;
        pub mod ring_source;
        pub mod worker;
    }
}

// At the root, where its `pub(in crate::exit)` needs it.
#[path = "../../src/exit/mod.rs"]
#[allow(unused)]
mod exit;

/// The runtime has no black box, so this type has no values.
mod black_box {
    pub enum BlackBox {}

    impl BlackBox {
        pub fn checkpoint<C>(&self, _: &C, _: crate::FilePosition) -> bool {
            match *self {}
        }

        pub fn look_after(&self) {
            match *self {}
        }

        pub fn remove(&self) {
            match *self {}
        }
    }
}
