//! A trace recorder and profiler.
//!
//! Each thread pushes fixed-size records into a lock-free ring of its own. A writer thread appends them
//! to a file that [Perfetto](https://ui.perfetto.dev) opens, and that stays whole if the program crashes.
//! A full ring refuses the event and counts it, and the file shows where.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("trace.json");
//! let stream = ringtrace::Stream::builder(path).start()?;
//! for frame in 0..3_u64 {
//!     let _frame = ringtrace::span!("frame", cat = "game", number = frame);
//!     ringtrace::counter("entities", 100 + frame);
//! }
//! ringtrace::stop_streaming()?;
//! assert_eq!((stream.written(), stream.dropped()), (6, 0));
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Record | [`span()`], [`span!`], [`instant()`], [`instant!`], [`counter`], [`gauge`] |
//! | Record across threads and `.await` | [`FutureExt::traced`], [`async_span`], [`flow`], [`remote_flow`] |
//! | Record any Chrome event | [`trace_event!`], [`build_event`] |
//! | Turn recording on | [`Stream`], [`init_from_env`], [`set_enabled`] |
//! | Look into the running program | [`listen()`] |
//! | Take events in the program | [`drain`], [`snapshot_default_buffer`], [`save_trace`] |
//! | Name the culprit of a slow call | [`StreamBuilder::stacks`], [`watch_waits!`] |
//! | See what holds the memory | [`Heap`] |
//! | See where the time went | [`profile`], `#[instrument]` |
//!
//! The features are `macros` (`#[instrument]`) and `signals` (`finalize_on_signals`), both on by default,
//! `tracing` (`layer`) and `stacks`. Building with `--cfg ringtrace_off` compiles recording out.

#![cfg_attr(
    not(test),
    warn(
        clippy::disallowed_macros,
        clippy::disallowed_methods,
        clippy::disallowed_types
    )
)]

#[allow(missing_docs)]
mod black_box;
#[allow(missing_docs)]
mod collect;
mod env;
mod exit;
mod heap;
#[cfg(feature = "tracing")]
mod layer;
mod listen;
#[cfg(all(feature = "stacks", target_os = "linux", target_arch = "x86_64"))]
mod names;
mod os;
mod pid_path;
pub mod profile;
mod raw;
mod same_run;
#[cfg_attr(not(target_os = "linux"), path = "states/unsupported.rs")]
mod states;
mod stream;
mod watch_waits;

pub use collect::snapshot::{Record, RecordKind, Snapshot, ThreadTrace, ThreadTrack};
#[cfg(feature = "signals")]
pub use exit::finalize_on_signals;
pub use heap::Heap;
#[cfg(feature = "tracing")]
pub use layer::{Layer, LayerStyle, SpanOrEvent, layer};
pub use listen::listen;
pub use raw::record::record_trace;
pub use raw::{Event, build_event};
#[doc(inline)]
pub use ringtrace_core::{
    ArgValue, AsyncSpan, DEFAULT_BUFFER_LIMIT, DEFAULT_MEMORY_LIMIT, Flow, FlowId, FutureExt,
    MAX_TRACKS, ParseFlowIdError, Span, Traced, async_span, async_span_in, clock_nanos, counter,
    flow, flow_in, gauge, instant, is_enabled, register_thread, remote_flow, set_enabled, span,
};
pub use stream::builder::{DEFAULT_STREAM_FLUSH_INTERVAL, StreamBuilder, WhenFull};
pub use stream::control::{
    clear_trace, flush_trace, set_capacity, set_memory_limit, stop_streaming,
};
pub use stream::env::init_from_env;
pub use stream::handle::{Stream, stream_trace};
pub use stream::take::{drain, save_trace, snapshot_default_buffer};

/// Times a function, or each one in an `impl`, a trait or an inline module, for the trace and the profile.
///
/// `name = ".."` names a function, or prefixes those of a larger item. `cat = ".."` sets the category.
/// `skip` leaves out an item inside an instrumented one. An `async fn` counts one call, and is timed
/// only while it is polled.
///
/// ```
/// struct Level(Vec<u8>);
///
/// #[ringtrace::instrument(cat = "world")]
/// impl Level {
///     fn load() -> Self {
///         Self(vec![0; 64])
///     }
///
///     #[ringtrace::instrument(skip)]
///     fn size(&self) -> usize {
///         self.0.len()
///     }
/// }
///
/// ringtrace::profile::start();
/// assert_eq!(Level::load().size(), 64);
/// assert_eq!(ringtrace::profile::snapshot().rows()[0].name, "Level::load");
/// ```
#[cfg(feature = "macros")]
pub use ringtrace_macros::instrument;

#[cfg(all(doctest, feature = "macros"))]
#[doc = include_str!("../tests/instrument_compile.md")]
struct InstrumentCompiles;

/// The examples in the README and the manual are tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/recording.md")]
    struct Recording;
    #[doc = include_str!("../docs/streams.md")]
    struct Streams;
    #[doc = include_str!("../docs/crashes.md")]
    struct Crashes;
    #[doc = include_str!("../docs/live.md")]
    struct Live;
    #[doc = include_str!("../docs/slow.md")]
    struct Slow;
    #[doc = include_str!("../docs/memory.md")]
    struct Memory;
}

/// For the macros and the `ringtrace` command. Not a supported interface, but sound for any safe caller.
#[doc(hidden)]
pub mod __private {
    pub use ringtrace_core::__private::{Gate, Site, enter, traced_at};
    #[cfg(all(
        feature = "stacks",
        target_os = "linux",
        target_arch = "x86_64",
        not(ringtrace_off)
    ))]
    pub use ringtrace_stacks::inside::wakes::syscall;
    pub use serde_json;
    pub use std::borrow::ToOwned;
    pub use std::string::ToString;

    pub use crate::collect::collector::Collector;
    pub use crate::collect::context::Context;
    pub use crate::collect::frame::Frame;
    pub use crate::collect::track_state::TrackState;
    pub use crate::profile::builder::{FunctionId, PathId, ProfileBuilder};
    pub use crate::profile::flame::{Annotations, Mark, UNKNOWN};
    pub use crate::profile::model::{Origin, TimedRun, Unit, call_paths, nanos};
    pub use crate::profile::table::{TERMINAL_ROWS, columns, paragraph, table_top, write_table};
    pub use crate::profile::text::{command_line, counted, format_bytes, format_nanos, share};
    pub use crate::raw::record::{begin_block, untimed_event};
    pub use crate::raw::{Leaf, NotAFloat, SomeFloat, leaf_value};
    pub use crate::stream::units::parse_duration;

    /// The socket's place and protocol.
    pub mod socket {
        #[cfg(unix)]
        pub use crate::listen::folder::{candidates, check};
        pub use crate::listen::protocol::{
            Action, MAX_REQUEST_BYTES, OPEN_SPANS, RENEWAL, Request,
        };
    }

    /// The side file's layout.
    pub mod black_box {
        pub use crate::black_box::checkpoint::{Checkpoint, decode};
        pub use crate::black_box::{FORMAT_VERSION, HEADER_WORDS, MAGIC, hash, region_words, word};
    }

    /// Where the command's build script finds the sources that it embeds.
    pub const SOURCE_DIR: &str = env!("CARGO_MANIFEST_DIR");
}
