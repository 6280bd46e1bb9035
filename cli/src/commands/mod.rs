//! The subcommands that read traces and profiles, each in its own file.

pub mod check;
pub mod convert;
pub mod diff;
pub mod merge;
pub mod recover;
pub mod repair;
pub mod report;
