//! Typed events to sinks to bytes. Internal to `ringtrace`: nothing here is a supported interface.
//!
//! A [`Writer`] makes passes, in which a [`Source`] gives [`Event`]s to its [`Sink`]s. A [`FileSink`] encodes
//! them into a [`Batch`] and writes that to a [`Destination`]. A [`FlightRecorder`] keeps them in memory.
//! [`TraceFile`] writes a whole trace in one go.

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
pub mod chrome;
mod encoder;
mod event;
mod event_log;
pub mod heap;
pub mod json;
pub mod link;
mod min_duration;
mod output;
pub mod pftrace;
mod sink;
mod sinks;
pub mod stack;
mod status;
mod value;
mod writer;

pub use batch::Batch;
pub use buffer::Buffer;
pub use encoder::{Encoder, Format};
pub use event::{
    Arg, Event, Filters, Kind, NamedThread, PlainSpan, Process, RecordKind, Role, Text, UNTRACKED,
};
pub use event_log::EventLog;
pub use link::Link;
pub use min_duration::MinDuration;
pub use output::{
    Access, Appender, Destination, GuardedFile, LockedFile, Pipe, Rotation, Series, WholeFile,
    black_box_path, path_error,
};
pub use sink::{FilePosition, Fill, Notice, Reason, Sink, Source};
pub use sinks::{
    Dump, FileSink, FlightRecorder, LargeHeap, QueueSink, QueueSource, SlowSpan, TraceFile, queue,
};
pub use status::{Host, Status};
pub use value::{MAX_DEPTH, Object, Packed, Value};
pub use writer::{Command, Writer};

use ringtrace_core::os::lock;

/// A duration in nanoseconds, saturating.
fn nanos(duration: std::time::Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// Where the command's build script finds the sources that it embeds.
pub const SOURCE_DIR: &str = env!("CARGO_MANIFEST_DIR");
