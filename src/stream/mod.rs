//! Taking events out: streams, with their start, flush and stop, and drains and saves.
//!
//! A [`builder`] holds the settings. [`control`] has [`open`] make a sink for each destination, and
//! [`running`] starts a [`worker`] thread that reads the [`ring_source`] into them. The application keeps a
//! [`handle`]. [`ending`] and [`dumps`] act at an exit, a signal or a fork.

pub(crate) mod builder;
pub(crate) mod control;
mod dumps;
mod ending;
pub(crate) mod env;
pub(crate) mod handle;
mod host;
mod open;
mod ring_source;
mod running;
pub(crate) mod take;
pub(crate) mod units;
mod worker;
