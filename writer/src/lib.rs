//! Events to bytes to files. Internal to `ringtrace`: nothing here is a supported interface.
//!
//! A [`Source`] puts [`Event`]s into a [`Batch`], which encodes them. A [`Pump`] moves batches to a
//! [`Destination`], and [`run`] is the writer thread's loop around it. [`TraceFile`] writes a whole
//! trace in one go.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    warn(
        clippy::disallowed_macros,
        clippy::disallowed_methods,
        clippy::disallowed_types
    )
)]

mod batch;
mod buffer;
mod encoder;
mod event;
mod flight;
pub mod json;
mod output;
pub mod parse;
pub mod pftrace;
mod pump;
mod source;
mod status;
mod thread;

pub use batch::Batch;
pub use buffer::Buffer;
pub use encoder::{Encoder, Format};
pub use event::{Arg, Event, Kind, PlainSpan, Process, Text, Thread, UNTRACKED, Value};
pub use flight::{Dump, FlightRecorder, SlowSpan};
pub use output::{
    Appender, Claim, Destination, GuardedFile, Pipe, Rotation, Series, TraceFile, WholeFile,
    black_box_path, path_error,
};
pub use pump::Pump;
pub use source::{Fill, Mark, Source};
pub use status::{Host, Status};
pub use thread::{Command, run};

/// Locks without passing on another thread's panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A duration in nanoseconds, saturating.
fn nanos(duration: std::time::Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// Where the command's build script finds the sources that it embeds.
pub const SOURCE_DIR: &str = env!("CARGO_MANIFEST_DIR");
