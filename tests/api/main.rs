//! The public API, end to end. Each test that records runs in a process of its own.
#![cfg(not(ringtrace_off))]

mod async_work;
mod bad_input;
mod buffers;
#[path = "../common/mod.rs"]
mod common;
mod environment;
mod examples;
mod exits;
#[cfg(unix)]
mod file_changes;
mod filters;
mod flight;
#[cfg(unix)]
mod fork;
mod gate;
mod instrument;
mod layer;
#[cfg(unix)]
mod listen;
mod manual;
mod memory;
mod plugin;
mod profile_flame;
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
