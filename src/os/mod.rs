//! What the library needs from the process around it, beyond what recording does: threads, a console
//! and its CPU time.

mod console;
mod cpu_time;
mod spawn;

pub(crate) use console::{Console, block_write_signals, say};
pub(crate) use cpu_time::cpu_time;
pub(crate) use ringtrace_core::os::*;
pub(crate) use spawn::{on_own_thread, spawn};

/// The process id, or 1 where there is none.
pub(crate) fn pid() -> u32 {
    if cfg!(target_family = "wasm") {
        1
    } else {
        std::process::id()
    }
}
