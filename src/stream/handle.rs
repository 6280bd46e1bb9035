//! The handle of a stream, and the ways to start one.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ringtrace_writer::Status;

use super::builder::{StreamBuilder, Target, invalid};
use super::control::{self, exclusively};
use super::running::{self, Running};
use crate::os;
use crate::pid_path::expand;
use ringtrace_core::record::categories::Filter;

/// A cheap handle to a stream. Dropping it does not stop the stream, and it stays readable after the stop.
///
/// There is one stream at a time. While it runs, recording is on (that switch is the *gate*), and a writer
/// thread goes through all the rings every few milliseconds and writes what they hold (that is a *pass*).
/// It ends with [`stop_streaming`](crate::stop_streaming), with the start of another, or with the process.
///
/// The counters are in events of the file, and only grow. Every event that was attempted is written,
/// dropped, filtered, or still on its way.
///
/// ```
/// use std::time::Duration;
/// use ringtrace::{Stream, WhenFull};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("trace.json");
/// let stream = Stream::builder(path).when_full(WhenFull::Wait).start()?;
/// drop(ringtrace::span("work"));
/// ringtrace::stop_streaming()?;
/// assert_eq!((stream.written(), stream.dropped()), (1, 0));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream {
    running: Arc<Running>,
    /// Which of its sinks the counters are of.
    sink: usize,
}

/// Starts a stream to `path`, with at most `capacity` records waiting on a thread and a pass at least every `flush_interval`.
/// It is short for [`Stream::builder`] with those two settings.
///
/// # Errors
///
/// Those of [`StreamBuilder::start`].
///
/// ```
/// use ringtrace::{DEFAULT_BUFFER_LIMIT, DEFAULT_STREAM_FLUSH_INTERVAL};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("trace.json");
/// ringtrace::stream_trace(path, DEFAULT_BUFFER_LIMIT, DEFAULT_STREAM_FLUSH_INTERVAL)?;
/// let _main = ringtrace::span("main");
/// # ringtrace::stop_streaming()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn stream_trace(
    path: impl AsRef<Path>,
    capacity: usize,
    flush_interval: Duration,
) -> io::Result<Stream> {
    Stream::builder(path)
        .capacity(capacity)
        .flush_interval(flush_interval)
        .start()
}

impl StreamBuilder {
    /// Finalizes any running stream, starts this one, and turns the gate on. Events that are already
    /// buffered go out in its first pass.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense, the path cannot be written, another process is streaming to it, or it
    /// has an unrecovered black box. A running stream and the buffered events are then left as they were.
    pub fn start(mut self) -> io::Result<Stream> {
        // Every destination states the stream's categories.
        for (_, other) in &mut self.others {
            if other.categories.is_empty() {
                other.categories.clone_from(&self.options.categories);
            }
        }
        control::start(self).map(Stream::of)
    }
}

impl Stream {
    /// A stream to a file: Perfetto's protobuf format if the path ends in `.pftrace`, else Chrome Trace JSON.
    /// An existing file is replaced, folders are created, and `{pid}` becomes the process id.
    pub fn builder(path: impl AsRef<Path>) -> StreamBuilder {
        StreamBuilder::new(Target::Path(expand(path.as_ref())))
    }

    /// A stream of JSON to `sink`, which is used on the writer thread and dropped at the stop. It gets the
    /// open spans and the closing bracket only then. After an error or a panic it is not used again.
    pub fn to_writer(sink: impl Write + Send + 'static) -> StreamBuilder {
        StreamBuilder::new(Target::Writer(Box::new(sink)))
    }

    /// A stream that writes nothing, and keeps the last `window` of events in at most `max_bytes` of memory
    /// (about 80 bytes a span) for [`dump`](Self::dump).
    ///
    /// An event counts as written when a dump first holds it, and as filtered if it leaves the window first.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let (slow, now) = (folder.path().join("slow.json"), folder.path().join("now.json"));
    /// let recorder = ringtrace::Stream::flight_recorder(Duration::from_secs(5), 64 << 20)
    ///     .dump_when_slower_than("frame", Duration::from_millis(50), slow)
    ///     .start()?;
    /// drop(ringtrace::span("frame"));
    /// assert_eq!(recorder.dump(now)?, 1);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn flight_recorder(window: Duration, max_bytes: usize) -> StreamBuilder {
        StreamBuilder::new(Target::Flight { window, max_bytes })
    }

    /// The stream that is running, such as the one that [`init_from_env`](crate::init_from_env) started.
    pub fn current() -> Option<Self> {
        running::programs_own().map(Self::of)
    }

    /// A handle for each destination that was added with [`StreamBuilder::also`], in that order. Its counters
    /// and its error are that destination's.
    pub fn others(&self) -> Vec<Self> {
        let other = |sink| Self {
            sink,
            ..self.clone()
        };
        (1..self.running.statuses.len()).map(other).collect()
    }

    fn of(running: Arc<Running>) -> Self {
        Self { running, sink: 0 }
    }

    fn status(&self) -> &Status {
        &self.running.statuses[self.sink]
    }

    /// Events in the file.
    pub fn written(&self) -> u64 {
        self.status().written.get()
    }

    /// Events that a ring refused, or that a failed write or a full queue lost, with earlier drops that nothing had reported.
    pub fn dropped(&self) -> u64 {
        self.running.refused() + self.status().lost.get()
    }

    /// Events that were left out on purpose: too short, impossible to draw, or never dumped.
    pub fn filtered(&self) -> u64 {
        self.status().filtered.get()
    }

    /// The latest error. It stays after writing has resumed, since the trace may have a hole.
    pub fn error(&self) -> Option<io::Error> {
        self.running
            .is_ours()
            .then(|| self.status().error())
            .flatten()
    }

    /// Replaces the list of [`StreamBuilder::categories`]. An empty one lets every category pass.
    ///
    /// # Errors
    ///
    /// If the list makes no sense, or the stream has stopped.
    pub fn set_categories(&self, list: &str) -> io::Result<()> {
        let filter = Filter::parse(list).map_err(invalid)?;
        self.while_running(|| {
            // First, so that no file lacks events without saying why.
            (self.running.statuses.iter()).for_each(|status| status.add_categories(list));
            filter.install();
        })
    }

    /// Writes a flight recorder's window to `path` as a whole trace, with the spans that began before it,
    /// while recording goes on. Returns the events written. The extension picks the format; `.gz` compresses.
    ///
    /// # Errors
    ///
    /// If this is not a running flight recorder, or the path cannot be written. The window is kept.
    pub fn dump(&self, path: impl AsRef<Path>) -> io::Result<usize> {
        let path = expand(path.as_ref());
        let answer = self.while_running(|| self.running.ask_for_dump())?;
        let dump = os::never_waiting(|| os::receive(&answer)).map_err(|_| stopped())?;
        let dump = dump.ok_or_else(|| {
            invalid("only a flight recorder can dump; this stream writes its events as they come")
        })?;
        os::on_own_thread(move || dump.write(&path))
    }

    fn while_running<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        exclusively(|_| {
            running::current()
                .filter(|current| Arc::ptr_eq(current, &self.running))
                .map(|_| work())
        })?
        .ok_or_else(stopped)
    }
}

fn stopped() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, "the stream has stopped")
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("written", &self.written())
            .field("dropped", &self.dropped())
            .field("filtered", &self.filtered())
            .field("error", &self.error())
            .finish()
    }
}
