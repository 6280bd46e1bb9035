//! Reads a trace of either format as a stream of [`Event`]s, without holding it in memory.
//!
//! `input` opens a file, and `encoding` unpacks it and tells its format. Then `json_trace` or
//! `pftrace` takes it apart through a sliding `window`, and hands each event to a [`Visitor`].
//! Whatever they skip or guess on the way is counted in `flaws`.

mod anchor;
mod encoding;
mod event;
mod field;
mod flaws;
pub mod follow;
mod input;
mod json;
mod json_trace;
mod live;
mod packed;
mod pftrace;
mod segments;
#[cfg(test)]
mod tests;
mod window;

pub use anchor::AnchorKey;
pub use event::{Event, Id, Member, Visitor};
pub use field::Field;
pub use flaws::{Flaw, Flaws, Severity};
pub use input::Input;
pub use json::Json;
pub use packed::pack;
pub use segments::{segment, segments_after};

/// From here on, in nanoseconds, a `ts` is taken for a Unix time: it is the year 2001, or an
/// uptime of 31 years.
pub const UNIX_SIZED: i64 = 1_000_000_000_000_000_000;

/// For a thread that reads a trace: it has the main thread's stack, since arguments may nest 512 deep.
pub fn thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(8 << 20)
}
