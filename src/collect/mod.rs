//! The reading side: records back into events.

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
pub(crate) mod snapshot;
pub(crate) mod snapshot_buffer;
pub(crate) mod track_state;
