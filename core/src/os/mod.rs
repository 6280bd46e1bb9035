//! What recording needs from the process around it: forks, thread ends, memory, and lazy state that is safe
//! across a fork.

mod fork;
mod loaded;
mod once;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod own_stack;
mod pages;
mod thread_end;
mod waiting;
mod writes;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use fork::{PerProcess, fork_generation, in_forked_child};
pub use loaded::stay_loaded;
pub use once::{AtLeastOnce, OnceBox};
pub(crate) use pages::{Pages, discard_pages};
pub(crate) use thread_end::{at_thread_end, cancel_thread_end, thread_state};
pub use waiting::{may_wait, never_wait, never_waiting};
pub use writes::{check_file_size, preallocate, without_sigpipe};

/// Each of these can hold one hook for a fork, one for a thread's end, and one for the exit.
#[derive(Clone, Copy)]
pub enum Subsystem {
    Record,
    Profile,
    Stream,
    Listener,
}

pub const SUBSYSTEMS: usize = 4;

/// Whether Windows has killed the process's other threads, whatever locks they held, and is about to end it.
pub fn other_threads_are_dead() -> bool {
    #[cfg(windows)]
    {
        // Microsoft promises no import library for it.
        #[cfg_attr(not(target_env = "msvc"), link(name = "ntdll"))]
        #[cfg_attr(
            all(target_env = "msvc", not(target_arch = "x86")),
            link(name = "ntdll", kind = "raw-dylib")
        )]
        #[cfg_attr(
            all(target_env = "msvc", target_arch = "x86"),
            link(name = "ntdll", kind = "raw-dylib", import_name_type = "undecorated")
        )]
        unsafe extern "system" {
            safe fn RtlDllShutdownInProgress() -> u8;
        }
        RtlDllShutdownInProgress() != 0
    }
    #[cfg(not(windows))]
    false
}

/// Locks without passing on another thread's panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Closes a file. In a debug build, dropping it aborts the process if the program has just closed its descriptor.
pub fn close(file: std::fs::File) {
    // SAFETY: the file gives up the descriptor.
    #[cfg(unix)]
    unsafe {
        libc::close(std::os::fd::IntoRawFd::into_raw_fd(file))
    };
    #[cfg(not(unix))]
    let _ = file;
}

/// The reading of one of the system's clocks, in nanoseconds.
#[cfg(unix)]
pub fn read_clock(clock: libc::clockid_t) -> Option<u64> {
    let mut time = std::mem::MaybeUninit::uninit();
    // SAFETY: the call fills `time` when it returns 0, and only then is `time` read.
    let time = unsafe {
        (libc::clock_gettime(clock, time.as_mut_ptr()) == 0).then(|| time.assume_init())?
    };
    Some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
