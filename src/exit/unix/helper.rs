//! A thread that a signal handler can wake, through a pipe.

use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};

use crate::os;

/// SeqCst throughout: none of it is hot.
pub(super) struct Helper {
    /// The process in which the thread runs. A child has the pipe but not the thread.
    pid: AtomicU32,
    pipe: AtomicI32,
    /// The process that has started the thread, or is doing so.
    starter: AtomicU32,
}

impl Helper {
    pub const fn new() -> Self {
        Self {
            pid: AtomicU32::new(0),
            pipe: AtomicI32::new(-1),
            starter: AtomicU32::new(0),
        }
    }

    pub fn is_running(&self) -> bool {
        self.pid.load(Ordering::SeqCst) == os::pid()
    }

    /// Starts the thread, unless this process has it. It calls `work` after each wake-up.
    pub fn start(&self, work: impl Fn() + Send + 'static) -> io::Result<()> {
        if self.starter.swap(os::pid(), Ordering::SeqCst) == os::pid() {
            return Ok(());
        }
        self.spawn(work).map_err(|error| {
            self.starter.store(0, Ordering::SeqCst);
            let message = format!("cannot start the thread that answers signals: {error}");
            io::Error::new(error.kind(), message)
        })
    }

    fn spawn(&self, work: impl Fn() + Send + 'static) -> io::Result<()> {
        let (mut reader, writer) = io::pipe()?;
        let (mut started, mut starting) = io::pipe()?;
        os::spawn("ringtrace-signal", move || {
            // A byte, not the pipe's end: a child that is forked meanwhile would keep that open.
            let _ = io::Write::write_all(&mut starting, &[0]);
            drop(starting);
            while reader.read_exact(&mut [0]).is_ok() {
                work();
            }
        })?;
        // A thread that is still starting needs locks that a crash may leave held.
        let _ = started.read_exact(&mut [0]);
        let pipe = writer.into_raw_fd();
        // SAFETY: the descriptor is open. A full pipe must not block a handler.
        unsafe { libc::fcntl(pipe, libc::F_SETFL, libc::O_NONBLOCK) };
        self.pipe.store(pipe, Ordering::SeqCst);
        self.pid.store(os::pid(), Ordering::SeqCst);
        Ok(())
    }

    /// Async-signal-safe.
    pub fn wake(&self) {
        if self.is_running() {
            // SAFETY: the descriptor is never closed, and the byte is valid for reads.
            unsafe { libc::write(self.pipe.load(Ordering::SeqCst), [0_u8].as_ptr().cast(), 1) };
        }
    }
}
