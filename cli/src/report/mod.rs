//! What `ringtrace report` says about traces.
//!
//! `trace` reads the files into spans. Beside them it keeps the threads' `states`, and the `links` of spans to
//! their tasks and to the values of `--by`. From those, `profiler` makes the `rows` that `summary` prints, and
//! `slowest` explains single calls.

mod links;
mod profiler;
mod rows;
mod slowest;
mod states;
mod summary;
mod trace;

pub use slowest::Slowest;
pub use states::States;
pub use summary::{MERGED_PATHS, Summary};
pub use trace::{Query, dropped};
