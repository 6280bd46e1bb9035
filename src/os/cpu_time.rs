//! The CPU time of this process.

use std::time::Duration;

/// The time of all threads so far, in user code and in the kernel. It goes on across an `exec`, and starts
/// at zero in a forked child.
#[cfg(unix)]
pub(crate) fn cpu_time() -> Option<Duration> {
    let mut time = std::mem::MaybeUninit::uninit();
    // SAFETY: the call fills `time` when it returns 0, and only then is `time` read.
    let time = unsafe {
        let status = libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, time.as_mut_ptr());
        (status == 0).then(|| time.assume_init())?
    };
    Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Windows counts CPU time in steps of 16 ms, which is too coarse for a short run.
#[cfg(not(unix))]
pub(crate) fn cpu_time() -> Option<Duration> {
    None
}
