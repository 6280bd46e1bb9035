//! Exact call counts and times, as a table and a flame graph.
//!
//! While profiling is on, every instrumented function and span updates its thread's call tree. Nothing
//! is sampled or dropped, and no trace needs to be recorded. [`start`] turns it on and prints the table
//! at exit; [`snapshot`] gives the profile at any time.
//!
//! Timing a call takes time itself, which inflates small, hot functions and their callers. The
//! table's footer estimates how much, and a line above the table warns when it is a lot.

// `snapshot` reads the live call trees, and the command reads traces. Both feed the `builder`, which makes the
// plain data of `model`. `table`, with its `footer`, and `flame` render that, and `report` writes them at exit.
pub(crate) mod builder;
pub(crate) mod flame;
mod footer;
pub(crate) mod model;
mod report;
mod snapshot;
pub(crate) mod table;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod uptime;

pub use model::{Profile, Row};
pub(crate) use report::init_from_env;
pub use report::start;
pub use snapshot::snapshot;
