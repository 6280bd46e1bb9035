//! The library's own threads. They take none of the application's signals, and never wait for a ring.

use std::cell::Cell;
use std::io;
use std::thread::{Builder, JoinHandle};

thread_local! {
    static MAY_WAIT: Cell<bool> = const { Cell::new(true) };
}

/// Whether this thread may block until the writer has made room.
pub(crate) fn may_wait() -> bool {
    MAY_WAIT.get()
}

/// Marks this thread as one of the library's own.
pub(crate) fn never_wait() {
    MAY_WAIT.set(false);
}

/// Runs `work`, during which a full ring refuses whatever the stream's policy. The work may hold what
/// the writer needs, and a global allocator may record in the middle of it.
pub(crate) fn never_waiting<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            MAY_WAIT.set(self.0);
        }
    }
    let _restore = Restore(MAY_WAIT.replace(false));
    work()
}

/// Starts a thread with signals blocked from its first instruction. That covers `SIGPIPE` and
/// `SIGXFSZ`, which go to the thread that writes: its writes fail with an error instead.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    #[cfg(unix)]
    let _blocked = Blocked::all_but_faults();
    Builder::new().name(name.to_owned()).spawn(|| {
        never_wait();
        work()
    })
}

/// Runs `work`, which writes files, on such a thread, and waits for it.
pub(crate) fn aside<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = {
            #[cfg(unix)]
            let _blocked = Blocked::all_but_faults();
            Builder::new()
                .name("ringtrace-save".to_owned())
                .spawn_scoped(scope, || {
                    never_wait();
                    work()
                })?
        };
        thread
            .join()
            .unwrap_or_else(|_| Err(io::Error::other("the saving thread panicked")))
    })
}

/// The calling thread's signal mask as it was, put back on drop.
#[cfg(unix)]
struct Blocked(libc::sigset_t);

#[cfg(unix)]
impl Blocked {
    /// A fault that is blocked kills the process without running its handlers, so those stay open.
    fn all_but_faults() -> Self {
        // SAFETY: zeroes are a valid `sigset_t`, and both sets outlive the calls.
        unsafe {
            let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut blocked);
            for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
                libc::sigdelset(&mut blocked, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
            Self(before)
        }
    }
}

#[cfg(unix)]
impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the set was filled in by `pthread_sigmask`.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}
