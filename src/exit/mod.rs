//! The end of the process: hooks that run at exit and, on request, before a signal kills it.
//!
//! A hook that runs for a signal has a thread of its own, and two seconds from its last progress. The thread that took the
//! signal is stopped wherever it was, so a hook must not need its locks.

#[cfg(windows)]
mod exit_process;
mod hooks;
#[cfg(all(feature = "signals", unix))]
#[path = "unix/mod.rs"]
mod signals;
#[cfg(all(feature = "signals", windows))]
#[path = "windows.rs"]
mod signals;
#[cfg(all(feature = "signals", not(any(unix, windows))))]
mod signals {
    pub(super) fn arm() -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(ringtrace_injected)]
pub(crate) use hooks::wait_for;
pub(crate) use hooks::{Ending, PATIENCE, STALL, note_step};
#[cfg(all(feature = "signals", unix))]
pub(crate) use signals::{answer_signals, handles, on_signal};

/// Whether the signal's present handler is the one of `finalize_on_signals`.
#[cfg(all(not(feature = "signals"), unix))]
pub(crate) fn handles(_: i32) -> bool {
    false
}

use crate::os::Subsystem;

/// Has `hook` run once when the process ends. A subsystem keeps its first hook. A forked child inherits the
/// hooks; registering again there brings back the thread that runs it for a signal.
pub(crate) fn register(subsystem: Subsystem, hook: fn(Ending)) {
    hooks::set(subsystem, hook);
    #[cfg(all(feature = "signals", unix))]
    if let Err(error) = signals::start_helpers() {
        crate::os::say(error);
    }
}

#[cfg(all(feature = "signals", not(unix)))]
pub(crate) fn on_signal(signal: i32, _hook: fn(i32)) -> std::io::Result<()> {
    let message = format!("cannot take signal {signal}: that needs Unix");
    Err(std::io::Error::new(
        std::io::ErrorKind::Unsupported,
        message,
    ))
}

/// Finishes the trace and prints the profile when a signal is about to kill the process.
///
/// The library takes none of these signals until this is called. On Unix it covers `SIGINT`, `SIGTERM`,
/// `SIGHUP`, an abort, a segmentation fault or other crash, and a stack overflow. The work takes at
/// most two seconds; then the process dies of the same signal, and Rust's own messages still print.
///
/// Signals stay the application's. One that is ignored, as under `nohup`, or that has a handler is
/// left alone, and a handler installed later takes over. A forked child calls this again.
///
/// On Windows it covers Ctrl-C, the closing of the console, and an access violation or another exception that
/// nothing handles, but not an abort. Call it before setting a console handler or a crash reporter.
///
/// # Errors
///
/// If the system refuses a thread, a semaphore or the handler.
///
/// ```
/// ringtrace::finalize_on_signals()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[cfg(feature = "signals")]
pub fn finalize_on_signals() -> std::io::Result<()> {
    if !ringtrace_core::gate::AVAILABLE {
        return Ok(());
    }
    hooks::watch_exit();
    signals::arm()
}
