//! What the library needs from the process around it, beyond what recording does: threads, a lock, a console,
//! signals' actions, its environment, its CPU time and the machine's name.

#[cfg(unix)]
pub(crate) mod action;
mod console;
mod cpu_time;
mod environment;
mod host_name;
mod spawn;
#[cfg_attr(
    not(feature = "tracing"),
    allow(dead_code, reason = "the layer uses the rest")
)]
pub(crate) mod spin_lock;

pub(crate) use console::{Console, block_write_signals, say};
pub(crate) use cpu_time::cpu_time;
pub(crate) use environment::add_variable;
pub(crate) use host_name::host_name;
pub(crate) use ringtrace_core::os::*;
pub(crate) use spawn::{on_own_thread, receive, receive_within, spawn};

/// The process id, or 1 where there is none.
pub(crate) fn pid() -> u32 {
    if cfg!(target_family = "wasm") {
        1
    } else {
        std::process::id()
    }
}
