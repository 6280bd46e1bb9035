//! The subcommands that read traces, one a file.

pub mod check;
pub mod convert;
mod lint;
pub mod merge;
pub mod recover;
pub mod repair;
pub mod report;
