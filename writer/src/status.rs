//! What the writer thread publishes about its stream.

use std::io;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{Builder, JoinHandle};

use crate::lock;

/// A count that only grows. Relaxed: each stands alone, and a flush's answer orders it for the caller.
#[derive(Debug, Default)]
pub struct Count(AtomicU64);

impl Count {
    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }
}

/// A stream's counters and its latest error.
#[derive(Debug)]
pub struct Status {
    /// Events in the file.
    pub written: Count,
    /// Events left out on purpose.
    pub filtered: Count,
    /// Events that a failed write took with it.
    pub lost: Count,
    /// Moves while the writer gets work done, so that a slow one can be told from a hung one.
    pub progress: Count,
    /// The descriptor of the open file, or -1: what a forked child has to close.
    pub descriptor: AtomicI32,
    /// What each thread that the writer starts runs first.
    enter_thread: fn(),
    /// Nothing is allocated or freed under this lock: a global allocator may record, and wait for the writer.
    error: Mutex<Option<Arc<io::Error>>>,
}

impl Status {
    /// The status of a new stream. Each thread that its writer starts will run `enter_thread` first.
    pub fn new(enter_thread: fn()) -> Self {
        Self {
            written: Count::default(),
            filtered: Count::default(),
            lost: Count::default(),
            progress: Count::default(),
            descriptor: AtomicI32::new(-1),
            enter_thread,
            error: Mutex::default(),
        }
    }

    /// A copy of the latest error.
    pub fn error(&self) -> Option<io::Error> {
        let latest = lock(&self.error).clone();
        latest.as_deref().map(copy)
    }

    /// Keeps `error` as the latest.
    pub fn fail(&self, error: &io::Error) {
        let error = Arc::new(copy(error));
        let _earlier = lock(&self.error).replace(error);
    }

    /// Starts a thread from the writer's, whose blocked signals it inherits.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        let enter_thread = self.enter_thread;
        Builder::new().name(name.to_owned()).spawn(move || {
            enter_thread();
            work()
        })
    }
}

impl Default for Status {
    fn default() -> Self {
        Self::new(|| ())
    }
}

pub(crate) fn copy(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}
