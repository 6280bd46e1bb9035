//! Trace files to typed events to spans, in bounded memory. Internal to `ringtrace`: nothing here is a supported
//! interface.
//!
//! An [`Input`] is a file, which `json` or `pftrace` reads as [`TraceEvent`]s. [`Joined`] reads several as one.
//! [`spans`] pairs and nests the events, and divides each span's time into its own, its children's and unknown.
//! [`calls`] adds tasks and thread states, and sums up by name. A [`TraceWriter`] writes events to a new file.

#![forbid(unsafe_code)]
#![allow(
    missing_docs,
    reason = "most names say it all, and only the command uses them"
)]

pub mod calls;
pub mod console;
mod event;
mod field;
mod flaws;
pub mod input;
mod json;
mod output;
mod pftrace;
mod recording;
pub mod spans;
pub mod spool;

pub use event::{Member, Phase, TraceEvent, Visitor};
pub use field::{Field, Id};
pub use flaws::{Flaw, Flaws, Severity};
pub use input::Input;
pub use json::{Lint, Members};
pub use output::TraceWriter;
pub use recording::Joined;

/// From here on, in nanoseconds, a `ts` is taken for a Unix time: it is the year 2001, or an
/// uptime of 31 years.
const UNIX_SIZED: i64 = 1_000_000_000_000_000_000;

/// For a thread that reads a trace: it has the main thread's stack, since arguments may nest 512 deep.
pub fn thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(8 << 20)
}

/// A thread's result. Its panic goes on in this one.
pub fn unwind<T>(joined: std::thread::Result<T>) -> T {
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
