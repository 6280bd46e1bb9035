//! A sampled profile, and all that is done with one after the run.
//!
//! `data` is what was measured, by each `measure`, and `pprof` saves and loads it. `select` applies `--focus`, and `fold` applies `--frames` and sums each
//! function's figures. From that, `table` with its `footer`, `callers`, `lines`, `flame` and `json` make the reports,
//! and `view` has the options that choose among them.

mod callers;
mod data;
pub mod flame;
pub mod fold;
pub mod footer;
pub mod json;
pub mod lines;
mod measure;
pub mod memory;
pub mod pprof;
pub mod select;
pub mod table;
#[cfg(test)]
pub mod tests;
mod view;

pub use data::*;
pub use measure::{Amounts, Measure};
pub use pprof::save;
pub use view::View;
