//! The subcommands that read traces and profiles, run as a user runs them.

mod check;
mod diff;
mod input;
mod live;
mod merge;
mod other_tools;
mod parquet;
mod profiles;
mod recover;
mod report;
mod rewrite;
mod slowest;
mod stored;
mod support;
mod tasks;
mod viewers;
