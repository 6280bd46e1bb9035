//! What the writer thread publishes about its stream.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};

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
    error: Mutex<Option<io::Error>>,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            written: Count::default(),
            filtered: Count::default(),
            lost: Count::default(),
            progress: Count::default(),
            descriptor: AtomicI32::new(-1),
            error: Mutex::default(),
        }
    }
}

impl Status {
    /// A copy of the latest error.
    pub fn error(&self) -> Option<io::Error> {
        lock(&self.error).as_ref().map(copy)
    }

    /// Keeps `error` as the latest.
    pub fn fail(&self, error: &io::Error) {
        let error = copy(error);
        lock(&self.error).replace(error);
    }
}

pub(crate) fn copy(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}
