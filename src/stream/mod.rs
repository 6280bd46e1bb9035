//! Taking events out: streams, with their start, flush and stop, and drains and saves.

pub(crate) mod builder;
pub(crate) mod control;
mod dumps;
mod ending;
pub(crate) mod env;
pub(crate) mod handle;
mod open;
mod ring_source;
mod running;
pub(crate) mod take;
pub(crate) mod units;
mod worker;
