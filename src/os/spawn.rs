//! The library's own threads. They take none of the application's signals, and never wait for a ring.

use std::ffi::CStr;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError, channel};
use std::time::{Duration, Instant};

type Work = Box<dyn FnOnce() + Send>;

/// Starts a detached thread. The receiver gets what `work` returns, and disconnects if it panics.
///
/// Signals are blocked from the thread's first instruction. That covers `SIGPIPE` and `SIGXFSZ`, which
/// except on macOS go to the thread that writes: its writes fail with an error instead.
pub(crate) fn spawn<T: Send + 'static>(
    name: &'static CStr,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Receiver<T>> {
    let (report, outcome) = channel();
    let run = move || {
        super::never_wait();
        let _ = catch_unwind(AssertUnwindSafe(work)).map(|done| report.send(done));
    };
    super::stay_loaded();
    start_thread(name, Box::new(run)).map(|()| outcome)
}

/// Runs `work`, which writes files, on such a thread, and waits for it.
pub(crate) fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let outcome = spawn(c"ringtrace-file", work)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot start a thread: {error}")))?;
    receive(&outcome).unwrap_or_else(|_| Err(io::Error::other("a thread of ringtrace panicked")))
}

/// How an application's thread waits for an answer.
pub(crate) fn receive<T>(answer: &Receiver<T>) -> Result<T, RecvTimeoutError> {
    receive_within(answer, Duration::MAX)
}

/// A forked child polls. On macOS a thread waits on a Mach port, and one from before the fork crashes the child.
pub(crate) fn receive_within<T>(
    answer: &Receiver<T>,
    timeout: Duration,
) -> Result<T, RecvTimeoutError> {
    if super::fork_generation() == 0 {
        return answer.recv_timeout(timeout);
    }
    let start = Instant::now();
    loop {
        match answer.try_recv() {
            Ok(value) => return Ok(value),
            Err(TryRecvError::Disconnected) => return Err(RecvTimeoutError::Disconnected),
            Err(TryRecvError::Empty) if start.elapsed() > timeout => {
                return Err(RecvTimeoutError::Timeout);
            }
            Err(TryRecvError::Empty) => std::thread::sleep(
                Duration::from_micros(50)
                    .max(start.elapsed() / 16)
                    .min(Duration::from_millis(10)),
            ),
        }
    }
}

/// Not through `std`, whose threads all take one process-wide lock as they start and end. In a forked
/// child that lock may belong to a thread that is gone, and a child cannot always tell that it is one.
#[cfg(unix)]
fn start_thread(name: &'static CStr, run: Work) -> io::Result<()> {
    /// What `std` gives a thread. An application's sink runs on one of ours, and musl's default is 128 KiB.
    const MIN_STACK: usize = 2 << 20;

    extern "C" fn start(task: *mut libc::c_void) -> *mut libc::c_void {
        // SAFETY: the box that was leaked below, which only this thread gets.
        let (name, run) = *unsafe { Box::from_raw(task.cast::<(&CStr, Work)>()) };
        name_this_thread(name);
        run();
        std::ptr::null_mut()
    }

    let task: *mut (&CStr, Work) = Box::into_raw(Box::new((name, run)));
    let _blocked = Blocked::all_but_faults();
    // SAFETY: the attributes are initialized before they are used, and do not move. `thread` and `stack`
    // are valid for writes. If no thread starts, the box is still ours.
    unsafe {
        let (mut attributes, mut thread, mut stack) = (std::mem::zeroed(), std::mem::zeroed(), 0);
        let mut error = libc::pthread_attr_init(&mut attributes);
        if error == 0 {
            libc::pthread_attr_setdetachstate(&mut attributes, libc::PTHREAD_CREATE_DETACHED);
            libc::pthread_attr_getstacksize(&attributes, &mut stack);
            libc::pthread_attr_setstacksize(&mut attributes, stack.max(MIN_STACK));
            error = libc::pthread_create(&mut thread, &attributes, start, task.cast());
            libc::pthread_attr_destroy(&mut attributes);
        }
        if error != 0 {
            drop(Box::from_raw(task));
            return Err(io::Error::from_raw_os_error(error));
        }
    }
    Ok(())
}

#[cfg(not(unix))]
#[allow(clippy::disallowed_types, reason = "nothing forks here")]
fn start_thread(name: &'static CStr, run: Work) -> io::Result<()> {
    let builder = std::thread::Builder::new().name(name.to_string_lossy().into_owned());
    builder.spawn(run).map(drop)
}

#[cfg(unix)]
#[allow(unused_variables, unused_unsafe)]
fn name_this_thread(name: &CStr) {
    // SAFETY: the name is a C string, which Linux cuts to its limit.
    unsafe {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
        #[cfg(target_vendor = "apple")]
        libc::pthread_setname_np(name.as_ptr());
    }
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
