//! The subcommands that read traces and profiles, each in its own file. `lint` has the viewer rules of `check`.

pub mod check;
pub mod convert;
pub mod diff;
mod lint;
pub mod merge;
pub mod recover;
pub mod repair;
pub mod report;
