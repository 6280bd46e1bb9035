//! From a call site into the thread's ring.
//!
//! [`span`], [`point`], [`cross_thread`], [`remote`] and [`future`] are the calls. Each describes an event and gives it to
//! [`emit`], which borrows the thread's recorder from [`local`]. The recorder admits or refuses it, and puts
//! its records ([`slot`]) into the [`ring`]. A reader finds the rings through the [`registry`].
//! Comments cite the numbered rules of `docs/architecture.md`.
//!
//! A reader follows the addresses in a record, so no safe caller may choose them:
//!
//! - Only this crate has a ring's producer, or adds a track or a ring to the process's registry.
//! - Every address that it writes is that of a `&'static str`. A caller may choose an event's tags, but
//!   cannot make a head read as a part, or a part as a head.
//! - A ring of the process's registry whose memory a caller supplied comes with `Consumer::text_check`.
//!
//! The rings of `Registry::restored` have no such check, and may hold anything. They are in a registry of
//! their own, whose reader must look addresses up in `Region::texts` and never follow them.
//!
//! ```compile_fail
//! # use ringtrace_core::record::{local::registry, track::Track};
//! let _ = |track: &std::sync::Arc<Track>| registry().add(track);
//! ```
//!
//! ```compile_fail
//! let _ = |ring: &ringtrace_core::record::ring::Consumer| drop(ring.memory());
//! ```

pub mod args;
pub mod backpressure;
pub mod categories;
pub mod cleanup;
pub mod cross_thread;
pub mod emit;
pub mod entry;
pub mod future;
pub mod local;
mod macros;
pub mod os_thread;
mod part;
#[cfg(test)]
mod part_tests;
pub mod point;
mod recorder;
pub mod registry;
pub mod remote;
mod restore;
pub mod ring;
pub mod slot;
pub mod span;
pub mod task;
pub mod tickets;
pub mod track;
pub mod track_ids;
pub mod wakes;

/// The `tid` that drops are shown on when their thread had no track.
pub const UNTRACKED: u32 = i32::MAX as u32;

/// The most records that a thread may have waiting, unless a capacity is given. A record is 32 bytes, and takes memory
/// only while it waits. With this capacity, all threads together keep within [`DEFAULT_MEMORY_LIMIT`].
pub const DEFAULT_BUFFER_LIMIT: usize = 3_000_000;

/// The most bytes that the waiting records of all threads may take, unless a capacity or a limit is given.
pub const DEFAULT_MEMORY_LIMIT: usize = 128 << 20;

/// How many threads can hold a ring at once. A further thread's events are refused and counted until
/// another has ended and its events have been taken.
pub const MAX_TRACKS: usize = 32_768;
