//! What the writer thread publishes about its stream.

use std::ffi::CStr;
use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};

use crate::{Access, lock};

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

/// What the writer leaves to the library, which knows how to do it in a forked child too.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// Starts a detached thread with this name.
    pub spawn: fn(&'static CStr, Work) -> io::Result<()>,
    /// Prints one line for the user.
    pub say: fn(&dyn Display),
    /// A number that tells one file on stderr from another.
    pub stderr: fn() -> u64,
}

type Work = Box<dyn FnOnce() + Send>;

/// A stream's counters and its latest error.
#[derive(Debug)]
pub struct Status {
    /// Events in the file.
    pub written: Count,
    /// Events left out on purpose.
    pub filtered: Count,
    /// Events that this sink lost: in a write that failed, or because its queue took no more.
    pub lost: Count,
    /// Moves while the writer gets work done, so that a slow one can be told from a hung one.
    pub progress: Count,
    /// The descriptor of the open file, or -1: what a forked child has to close.
    pub descriptor: AtomicI32,
    /// What [`GuardedFile::recognizes`](crate::GuardedFile::recognizes) that file by.
    pub fingerprint: AtomicU64,
    /// A bit for each topic that has had its message.
    said: AtomicU32,
    first_stderr: u64,
    host: Host,
    /// Nothing is allocated or freed under this lock: a global allocator may record, and wait for the writer.
    error: Mutex<Option<Arc<io::Error>>>,
    /// The category lists that the stream has had. Nothing is allocated or freed under this lock either.
    categories: Mutex<Arc<[String]>>,
    access: Mutex<Access>,
}

impl Status {
    /// The status of a new stream.
    pub fn new(host: Host) -> Self {
        Self {
            written: Count::default(),
            filtered: Count::default(),
            lost: Count::default(),
            progress: Count::default(),
            descriptor: AtomicI32::new(-1),
            fingerprint: AtomicU64::new(0),
            said: AtomicU32::new(0),
            first_stderr: (host.stderr)(),
            host,
            error: Mutex::default(),
            categories: Mutex::default(),
            access: Mutex::default(),
        }
    }

    /// The category lists that the stream has had, oldest first.
    pub fn categories(&self) -> Arc<[String]> {
        Arc::clone(&lock(&self.categories))
    }

    /// Adds a category list, unless it is known or names nothing. Calls must not overlap.
    pub fn add_categories(&self, list: &str) {
        let names = list
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty());
        let (list, known) = (Vec::from_iter(names).join(","), self.categories());
        if !list.is_empty() && !known.contains(&list) {
            let all = known.iter().cloned().chain([list]).collect();
            // `known` keeps the old value from being freed here.
            *lock(&self.categories) = all;
        }
    }

    /// What the sink's file allowed when it was last looked at.
    pub fn access(&self) -> Access {
        *lock(&self.access)
    }

    pub(crate) fn set_access(&self, access: Access) {
        *lock(&self.access) = access;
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

    /// Prints `message`, unless this stream has had one on the same `topic`, which is below 32.
    pub(crate) fn say_once(&self, topic: u32, message: impl Display) {
        // Relaxed: it only picks who speaks.
        if self.said.fetch_or(1 << topic, Ordering::Relaxed) & (1 << topic) == 0 {
            (self.host.say)(&message);
        }
    }

    /// For when the program has closed our descriptor. If it closed stderr too, that number may now be
    /// one of its own files.
    pub(crate) fn mute_if_stderr_changed(&self) {
        if (self.host.stderr)() != self.first_stderr {
            self.said.store(u32::MAX, Ordering::Relaxed);
        }
    }

    /// Starts a thread. The receiver gets what `work` returns.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        name: &'static CStr,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<Receiver<T>> {
        let (report, outcome) = channel();
        (self.host.spawn)(name, Box::new(move || drop(report.send(work())))).map(|()| outcome)
    }
}

/// For a stream that starts no thread and prints nothing.
impl Default for Status {
    fn default() -> Self {
        Self::new(Host {
            spawn: |_, _| Err(io::ErrorKind::Unsupported.into()),
            say: |_| (),
            stderr: || 0,
        })
    }
}

pub(crate) fn copy(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}
