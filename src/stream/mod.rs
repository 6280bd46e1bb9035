//! Taking events out: streams, with their start, flush and stop, and drains and saves.
//!
//! A [`builder`] holds the settings. [`control`] has [`open`] make a sink for each destination, and
//! [`running`] starts a [`worker`] thread that reads the [`ring_source`] into them. The application keeps a
//! [`handle`]. [`ending`] and [`dumps`] act at an exit, a signal or a fork.

pub(crate) mod builder;
#[cfg(unix)]
pub(crate) mod clients;
pub(crate) mod control;
mod dumps;
mod ending;
pub(crate) mod env;
mod env_recorder;
pub(crate) mod handle;
pub(crate) mod host;
mod open;
pub(crate) mod ring_source;
mod running;
pub(crate) mod take;
pub(crate) mod units;
pub(crate) mod worker;
