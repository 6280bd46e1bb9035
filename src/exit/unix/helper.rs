//! A thread that a signal handler can wake.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

use super::semaphore::Semaphore;
use crate::os::{self, OnceBox, PerProcess};

pub(super) struct Helper {
    /// The process in which the thread runs, and what it waits on. The id is for a child that
    /// was made without `fork`'s hooks, and has this but not the thread.
    running: PerProcess<OnceBox<(u32, Semaphore)>>,
    /// The process that has started the thread, or is doing so. SeqCst, since none of this is hot.
    starter: AtomicU32,
}

impl Helper {
    pub const fn new() -> Self {
        Self {
            running: PerProcess::new(OnceBox::new),
            starter: AtomicU32::new(0),
        }
    }

    fn semaphore(&self) -> Option<Semaphore> {
        let (pid, semaphore) = self.running.existing()?.get()?;
        (*pid == os::pid()).then_some(*semaphore)
    }

    pub fn is_running(&self) -> bool {
        self.semaphore().is_some()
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
        // Not a channel, whose wait needs the loader's lock. A library's constructor may be holding that.
        let (semaphore, started) = (Semaphore::new()?, Semaphore::new()?);
        os::spawn(c"ringtrace-signal", move || {
            started.post();
            loop {
                if semaphore.wait() {
                    work();
                }
            }
        })?;
        // A thread that is still starting needs locks that a crash may leave held.
        while !started.wait() {}
        self.running.get().set((os::pid(), semaphore));
        Ok(())
    }

    /// Async-signal-safe.
    pub fn wake(&self) {
        if let Some(semaphore) = self.semaphore() {
            semaphore.post();
        }
    }
}
