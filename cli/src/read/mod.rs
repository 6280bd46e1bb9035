//! The one reader of traces. It streams: memory holds one event at a time.
//!
//! `input` opens a file, `encoding` makes UTF-8 JSON of it, `frame` finds the events, and
//! [`crate::read::json`] takes each apart. Whatever is forgiven on the way is counted in `flaws`.

mod encoding;
mod flaws;
mod frame;
mod hole;
mod input;
pub mod json;
mod live;
mod pftrace;
#[cfg(test)]
mod tests;
mod window;

pub use crate::read::json::{Event, Id, Value};
pub use flaws::{Flaw, Flaws, Weight};
pub use frame::{Member, Visitor};
pub use input::Input;

/// From here on, in nanoseconds, a `ts` is taken for a Unix time: it is the year 2001, or an
/// uptime of 31 years.
pub const UNIX_SIZED: i64 = 1_000_000_000_000_000_000;
