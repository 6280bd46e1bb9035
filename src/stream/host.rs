//! What the writer needs from this process. The runtime of `ringtrace run` uses it too.

use std::path::Path;
use std::sync::atomic::{AtomicI32, AtomicU64};

use ringtrace_core::clock;
use ringtrace_writer::{Host, Process};

use crate::os;

pub(crate) const HOST: Host = Host {
    spawn: |name, work| os::spawn(name, work).map(drop),
    say: |message| os::say(message),
    stderr: || os::Console::Stderr.identity(),
};

/// What a file says about this process.
pub(crate) fn process() -> Process {
    let program = std::env::current_exe().ok();
    let name = program
        .as_deref()
        .and_then(Path::file_stem)
        .map(|stem| stem.to_string_lossy().into_owned());
    Process {
        pid: os::pid(),
        name: name.unwrap_or_else(|| "process".to_owned()),
        host: os::host_name(),
        unix_origin: clock::unix_origin(),
    }
}

/// Closes a file or a socket of the parent's. For a trace, that gives up the child's share of its lock.
///
/// # Safety
///
/// This process is a forked child of the one that opened it.
#[cfg_attr(not(unix), allow(unused_variables))]
pub(crate) unsafe fn close_inherited(descriptor: &AtomicI32, fingerprint: &AtomicU64) {
    #[cfg(unix)]
    {
        use std::sync::atomic::Ordering;

        let descriptor @ 0.. = descriptor.swap(-1, Ordering::SeqCst) else {
            return;
        };
        // SAFETY: it is closed only if it is still ours. Its owner is then a thread of the library, which
        // the child does not have. Otherwise it is only looked at.
        let file = unsafe { std::os::fd::FromRawFd::from_raw_fd(descriptor) };
        let fingerprint = fingerprint.load(Ordering::SeqCst);
        if !ringtrace_writer::GuardedFile::recognizes(fingerprint, &file) {
            std::mem::forget(file);
        }
    }
}
