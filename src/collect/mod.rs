//! Records back into events.
//!
//! In each pass the [`collector`] gives a turn to the [`reader`] of each track. That copies records out of the
//! track's rings for the [`decoder`], which keeps open spans as [`frame`]s in the [`track_state`], and gives
//! each event that is complete to a sink. [`live`] is this process's collector; the command's `recover` has
//! another, with a [`context`] of its own.

pub(crate) mod collector;
pub(crate) mod context;
mod cross_thread;
mod damage;
pub(crate) mod decoder;
pub(crate) mod frame;
pub(crate) mod live;
pub(crate) mod pairs;
mod raw;
pub(crate) mod reader;
#[cfg(not(ringtrace_injected))]
pub(crate) mod snapshot;
#[cfg(not(ringtrace_injected))]
pub(crate) mod snapshot_buffer;
pub(crate) mod track_state;
