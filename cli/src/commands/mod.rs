//! The subcommands that read traces, each in its own file. `lint` has the viewer rules of `check`.

pub mod check;
pub mod convert;
mod lint;
pub mod merge;
pub mod recover;
pub mod repair;
pub mod report;
