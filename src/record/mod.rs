//! The hot path: from a call site into the thread's ring.
//!
//! Comments here and in `collect` cite the numbered rules of `docs/architecture.md`.

pub(crate) mod args;
pub(crate) mod categories;
pub(crate) mod entry;
pub(crate) mod future;
pub(crate) mod handoff;
pub(crate) mod local;
mod macros;
pub(crate) mod point;
mod recorder;
pub(crate) mod registry;
pub(crate) mod ring;
pub(crate) mod room;
#[cfg(feature = "tracing")]
pub(crate) mod slice;
pub(crate) mod slot;
pub(crate) mod span;
pub(crate) mod tickets;
pub(crate) mod track;

/// The records in each thread's ring, unless a capacity is given. A record is 32 bytes.
pub const DEFAULT_BUFFER_LIMIT: usize = 65_536;

/// How many threads can hold a ring at once. A further thread's events are refused and counted until
/// another has ended and its events have been taken.
pub const MAX_TRACKS: usize = 1024;
