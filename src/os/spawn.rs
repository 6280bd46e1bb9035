//! The library's own threads. They take none of the application's signals, and never wait for a ring.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, channel};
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

/// A thread of the library. Dropping this lets it run on.
pub(crate) struct Thread<T> {
    outcome: Receiver<T>,
    handle: Option<JoinHandle<()>>,
}

impl<T> Thread<T> {
    /// Waits for its work to end. `None` if that panicked.
    pub fn join(self) -> Option<T> {
        let _ = self.handle.map(JoinHandle::join);
        self.outcome.recv().ok()
    }
}

/// Starts a thread with signals blocked from its first instruction. That covers `SIGPIPE` and
/// `SIGXFSZ`, which go to the thread that writes: its writes fail with an error instead.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Thread<T>> {
    let (report, outcome) = channel();
    let run = move || {
        never_wait();
        let _ = catch_unwind(AssertUnwindSafe(work)).map(|done| report.send(done));
    };
    #[cfg(unix)]
    let _blocked = Blocked::all_but_faults();
    #[cfg(unix)]
    if super::fork_generation() > 0 {
        return spawn_without_std(Box::new(run)).map(|()| Thread {
            outcome,
            handle: None,
        });
    }
    let handle = Builder::new().name(name.to_owned()).spawn(run)?;
    Ok(Thread {
        outcome,
        handle: Some(handle),
    })
}

/// Runs `work`, which writes files, on such a thread, and waits for it.
pub(crate) fn aside<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn("ringtrace-save", work)?
        .join()
        .unwrap_or_else(|| Err(io::Error::other("the saving thread panicked")))
}

/// Each thread of `std` takes one process-wide lock as it starts and ends. In a forked child that lock
/// may belong to a thread that is gone.
#[cfg(unix)]
fn spawn_without_std(run: Box<dyn FnOnce() + Send>) -> io::Result<()> {
    type Run = Box<dyn FnOnce() + Send>;
    extern "C" fn start(run: *mut libc::c_void) -> *mut libc::c_void {
        // SAFETY: the box that was leaked below, which only this thread gets.
        unsafe { Box::from_raw(run.cast::<Run>())() };
        std::ptr::null_mut()
    }
    let run: *mut Run = Box::into_raw(Box::new(run));
    // SAFETY: `thread` is valid for writes, and is used only once it is set. If no thread starts, the
    // box is still ours.
    unsafe {
        let mut thread = std::mem::zeroed();
        match libc::pthread_create(&mut thread, std::ptr::null(), start, run.cast()) {
            0 => _ = libc::pthread_detach(thread),
            error => {
                drop(Box::from_raw(run));
                return Err(io::Error::from_raw_os_error(error));
            }
        }
    }
    Ok(())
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
