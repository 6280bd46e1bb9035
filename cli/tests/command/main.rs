//! The subcommands that read traces, profiles and running programs, run as a user runs them.
#![cfg(not(ringtrace_off))]

mod black_box;
mod check;
#[path = "../../../tests/common/mod.rs"]
mod common;
mod completions;
mod diff;
mod fleet;
mod growing;
mod heap;
mod input;
mod live;
mod merge;
mod other_tools;
mod parquet;
mod pftrace;
mod profiles;
mod recover;
mod report;
mod rewrite;
mod slow_requests;
mod slowest;
mod stored;
mod support;
mod tasks;
mod viewers;
