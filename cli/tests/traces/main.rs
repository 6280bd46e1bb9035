//! The subcommands that read traces, run as a user runs them.

mod check;
mod input;
mod live;
mod merge;
mod recover;
mod report;
mod rewrite;
mod stored;
mod support;
mod viewers;
