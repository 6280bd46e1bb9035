//! Exact call counts and times, as a table and a flame graph.
//!
//! While profiling is on, every instrumented function and span updates its thread's call tree. Nothing
//! is sampled or dropped, and no trace needs to be recorded. [`start`] turns it on and prints the table
//! at exit; [`snapshot`] gives the profile at any time.
//!
//! Timing a call takes time itself, which inflates small, hot functions and their callers. The
//! table's footer estimates how much.

mod flame;
mod gather;
pub(crate) mod model;
pub(crate) mod report;
pub(crate) mod table;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod uptime;

pub use gather::snapshot;
pub use model::{Profile, Row};
pub(crate) use report::init_from_env;
pub use report::start;
