//! The public API, end to end. Each test that records runs in a process of its own.
#![cfg(not(ringtrace_off))]

mod bad_input;
mod buffers;
#[path = "../common/mod.rs"]
mod common;
mod environment;
mod exits;
#[cfg(unix)]
mod file_changes;
mod filters;
mod flight;
#[cfg(unix)]
mod fork;
mod gate;
#[cfg(unix)]
mod listen;
mod properties;
mod raw_events;
mod rotation;
mod several_sinks;
mod sinks;
mod spans;
mod streams;
mod teardown;
#[cfg(target_os = "linux")]
mod thread_states;
mod threads;
mod viewers;
#[cfg(windows)]
mod windows;

use common::streams::*;
