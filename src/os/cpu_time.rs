//! The CPU time of this process.

use std::time::Duration;

/// The time of all threads so far, in user code and in the kernel. It goes on across an `exec`, and starts
/// at zero in a forked child.
#[cfg(unix)]
pub(crate) fn cpu_time() -> Option<Duration> {
    super::read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from_nanos)
}

/// Windows counts CPU time in steps of 16 ms, which is too coarse for a short run.
#[cfg(not(unix))]
pub(crate) fn cpu_time() -> Option<Duration> {
    None
}
