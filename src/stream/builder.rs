//! A stream's settings, and which of them make sense together.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringtrace_writer::Format;

use ringtrace_core::gate::AVAILABLE;
use ringtrace_core::record::DEFAULT_BUFFER_LIMIT;
use ringtrace_core::record::categories::Filter;

use crate::heap;
use crate::pid_path::expand;

/// The longest time between a stream's passes, unless one is given.
pub const DEFAULT_STREAM_FLUSH_INTERVAL: Duration = Duration::from_millis(10);

/// A span needs two records.
const MIN_CAPACITY: usize = 2;
/// 1 GiB a thread.
const MAX_CAPACITY: usize = 1 << 25;
/// Less than this would hold little besides a file's header.
const MIN_BYTES: u64 = 1024;

/// What a thread does when its ring is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Refuse the event and count it.
    #[default]
    Drop,
    /// Ask the writer for a pass and wait, so that nothing is lost. The thread gives up, and counts the
    /// event as dropped, if the stream stops or fails.
    Wait,
}

pub(super) enum Target {
    Path(PathBuf),
    Writer(Box<dyn Write + Send>),
    Flight {
        window: Duration,
        max_bytes: usize,
    },
    /// Nowhere but to the clients of the socket.
    #[cfg_attr(not(unix), allow(dead_code, reason = "there is no socket"))]
    Clients,
}

/// The settings of a stream that is yet to start. See [`Stream`](crate::Stream) for the ways to get one.
///
/// Settings are checked by [`start`](Self::start), which names any that makes no sense.
#[must_use = "nothing happens until `start` is called"]
pub struct StreamBuilder {
    pub(super) target: Target,
    pub(super) options: Options,
    /// The stream's further sinks.
    pub(super) others: Vec<(Target, Options)>,
}

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub capacity: usize,
    pub flush_interval: Duration,
    pub when_full: WhenFull,
    pub min_duration: Duration,
    pub categories: String,
    pub rotate: Option<(u64, usize)>,
    pub gzip: bool,
    pub compress: bool,
    pub black_box: bool,
    pub thread_states: bool,
    pub stacks: bool,
    pub slow_spans: Vec<(String, Duration, PathBuf)>,
    pub large_heap: Option<(u64, PathBuf)>,
    pub on_crash: Option<PathBuf>,
    pub on_signals: Vec<(i32, PathBuf)>,
}

impl Options {
    /// Whether the writer has to look out for a reason to dump.
    fn watches(&self) -> bool {
        !self.slow_spans.is_empty() || self.large_heap.is_some()
    }
}

impl fmt::Debug for StreamBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StreamBuilder")
            .field(&self.options)
            .finish_non_exhaustive()
    }
}

impl StreamBuilder {
    pub(super) fn new(target: Target) -> Self {
        let options = Options {
            capacity: DEFAULT_BUFFER_LIMIT,
            flush_interval: DEFAULT_STREAM_FLUSH_INTERVAL,
            when_full: WhenFull::Drop,
            min_duration: Duration::ZERO,
            categories: String::new(),
            rotate: None,
            gzip: false,
            compress: false,
            black_box: false,
            thread_states: false,
            stacks: false,
            slow_spans: Vec::new(),
            large_heap: None,
            on_crash: None,
            on_signals: Vec::new(),
        };
        let others = Vec::new();
        Self {
            target,
            options,
            others,
        }
    }

    /// Sends the same events to `other`'s destination too, with its own `min_duration`, rotation, compression and dumps.
    /// [`Stream::others`](crate::Stream::others) has its counters. All other settings are the stream's, and
    /// go on this builder. A stream has at most one flight recorder.
    ///
    /// Each file or writer then has a thread and a queue of 8 MiB, about 100,000 spans. One that falls further
    /// behind loses its own events, counted and marked, and delays the others by two seconds at most. The exceptions are
    /// [`WhenFull::Wait`], under which the slowest sets the pace, and a file with a black box.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ringtrace::Stream;
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("slow.json");
    /// let stream = Stream::flight_recorder(Duration::from_secs(5), 64 << 20)
    ///     .also(Stream::builder(path).min_duration(Duration::from_secs(3600)))
    ///     .start()?;
    /// drop(ringtrace::span("brief"));
    /// ringtrace::flush_trace()?;
    /// assert_eq!(stream.others()[0].filtered(), 1);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn also(mut self, other: StreamBuilder) -> Self {
        self.others.push((other.target, other.options));
        self.others.extend(other.others);
        self
    }

    /// The most records that a thread may have waiting, from 2 to 33,554,432. A record is 32 bytes; a span takes two,
    /// and an argument one more. They take memory only while they wait.
    ///
    /// The default is [`DEFAULT_BUFFER_LIMIT`]. With any other, each thread can count on that many, and only
    /// [`set_memory_limit`](crate::set_memory_limit) bounds the total.
    pub fn capacity(mut self, records: usize) -> Self {
        self.options.capacity = records;
        self
    }

    /// The longest time between passes of the writer, which goes sooner while rings are filling.
    /// `Duration::MAX` means only on request. The default is [`DEFAULT_STREAM_FLUSH_INTERVAL`].
    pub fn flush_interval(mut self, interval: Duration) -> Self {
        self.options.flush_interval = interval;
        self
    }

    /// What a thread does when its ring is full. The default is [`WhenFull::Drop`].
    pub fn when_full(mut self, policy: WhenFull) -> Self {
        self.options.when_full = policy;
        self
    }

    /// Leaves out spans that are shorter than this, and counts them as filtered. An open span stays, and
    /// so does one that anchors an arrow or that an earlier segment shows open.
    pub fn min_duration(mut self, shortest: Duration) -> Self {
        self.options.min_duration = shortest;
        self
    }

    /// Chooses events by category, at the call site: `"io,db,-db.pool"`.
    ///
    /// A name covers its children after `.` or `::`, and the longest match decides. A list of only
    /// exclusions keeps the rest. Events with no category always pass. An event that is turned away is
    /// like one with the gate off: not attempted and not counted.
    /// [`Stream::set_categories`](crate::Stream::set_categories) changes the list later.
    pub fn categories(mut self, list: impl Into<String>) -> Self {
        self.options.categories = list.into();
        self
    }

    /// Writes `trace.000001.json`, `trace.000002.json` and so on for the path `trace.json`, and keeps the
    /// newest `keep`, an earlier run's included. Nothing else is ever deleted.
    ///
    /// A segment passes `max_bytes` (1024 or more) by at most one event and its trailer. Each opens alone,
    /// with thread names and the spans that are open across its edges.
    pub fn rotate(mut self, max_bytes: u64, keep: usize) -> Self {
        self.options.rotate = Some((max_bytes, keep));
        self
    }

    /// Compresses each closed segment of a rotating stream, on another thread. Stopping waits for that.
    pub fn gzip(mut self, on: bool) -> Self {
        self.options.gzip = on;
        self
    }

    /// Deflates a `.pftrace` as it is written, to about a fifth. Perfetto and the command read it as it is. A cut
    /// file loads up to its last whole write, and the open spans still show.
    pub fn compress(mut self, on: bool) -> Self {
        self.options.compress = on;
        self
    }

    /// Keeps the rings in a mapped file beside the trace, so that after a `kill -9`,
    /// `ringtrace recover TRACE` gets back every admitted event. It survives the process, not a power cut.
    ///
    /// It needs a plain JSON file. A clean stop removes the side file; while one is unrecovered, its
    /// trace's path is refused. On Unix it handles the `SIGBUS` of a truncated side file, and passes any other on.
    pub fn black_box(mut self, on: bool) -> Self {
        self.options.black_box = on;
        self
    }

    /// Records when each recording thread was running, blocked or preempted, in a row under the thread's own.
    /// `ringtrace report --slowest` then tells a spin from a sleep. It needs no root.
    ///
    /// The kernel's records of context switches make the states exact. Where those are denied, they are
    /// estimates from each thread's CPU time at each pass, and say so. On systems other than Linux the stream
    /// starts without states, and says so on stderr.
    pub fn thread_states(mut self, on: bool) -> Self {
        self.options.thread_states = on;
        self
    }

    /// Records the stacks of all threads, also of those without spans: samples of the running ones, and where each is that has been
    /// blocked for some milliseconds. `ringtrace report --slowest` then names the function that made a call slow, and
    /// with [`watch_waits!`](crate::watch_waits) the holder of a lock. It implies [`thread_states`](Self::thread_states).
    ///
    /// It needs the feature `stacks` and Linux on x86-64, and neither root nor frame pointers. Otherwise the stream starts without
    /// stacks, and says so on stderr.
    pub fn stacks(mut self, on: bool) -> Self {
        self.options.stacks = on;
        self
    }

    /// Has a flight recorder dump when a span called `name` runs longer than `limit`, also one that never
    /// ends. A `tracing` span that `name_with` has renamed answers to both names. Call it once for each name to watch.
    /// With [`stacks`](Self::stacks), a rule for a task also dumps when a worker of the async runtime stalls for that long.
    ///
    /// Automatic dumps are numbered, as `slow.000001.json` for the path `slow.json`, and never overwrite
    /// one another. Those for one name are half a window apart, within 1 to 60 seconds; the stop writes any that is due.
    pub fn dump_when_slower_than(
        mut self,
        name: impl Into<String>,
        limit: Duration,
        path: impl AsRef<Path>,
    ) -> Self {
        self.options
            .slow_spans
            .push((name.into(), limit, expand(path.as_ref())));
        self
    }

    /// Has a flight recorder dump when the live heap passes `bytes`, and again whenever it has grown by another quarter. `ringtrace diff` of two
    /// such dumps names what grew. The global allocator must be a [`Heap`](crate::Heap).
    pub fn dump_when_heap_above(mut self, bytes: u64, path: impl AsRef<Path>) -> Self {
        self.options.large_heap = Some((bytes, expand(path.as_ref())));
        self
    }

    /// Has a flight recorder dump on a panic, at most once a second, and on a fatal signal after
    /// `finalize_on_signals()`. It adds a panic hook, which calls the one before it.
    pub fn dump_on_crash(mut self, path: impl AsRef<Path>) -> Self {
        self.options.on_crash = Some(expand(path.as_ref()));
        self
    }

    /// Has a flight recorder dump, at most once a second, when the process gets `signal`, such as
    /// `SIGUSR1`. The process goes on. It needs Unix, the `signals` feature, and a signal that the
    /// application does not use. The signal stays taken, and does nothing, once the stream has stopped.
    pub fn dump_on_signal(mut self, signal: i32, path: impl AsRef<Path>) -> Self {
        self.options
            .on_signals
            .push((signal, expand(path.as_ref())));
        self
    }

    /// Checks the settings, and returns the category filter.
    pub(super) fn check(&self) -> io::Result<Filter> {
        self.target.check(&self.options)?;
        let is_flight = |target: &Target| usize::from(matches!(target, Target::Flight { .. }));
        if is_flight(&self.target)
            + self
                .others
                .iter()
                .map(|other| is_flight(&other.0))
                .sum::<usize>()
            > 1
        {
            return Err(invalid("a stream can have only one flight recorder"));
        }
        for (target, options) in &self.others {
            target.check(options)?;
            let paced = (options.capacity, options.flush_interval, options.when_full);
            if paced
                != (
                    DEFAULT_BUFFER_LIMIT,
                    DEFAULT_STREAM_FLUSH_INTERVAL,
                    WhenFull::Drop,
                )
                || options.black_box
                || (options.thread_states && !self.options.thread_states)
                || (options.stacks && !self.options.stacks)
                || !(options.categories.is_empty() || options.categories == self.options.categories)
            {
                return Err(invalid(
                    "capacity(), flush_interval(), when_full(), categories(), thread_states(), stacks() and black_box() are the whole stream's: set them before also()",
                ));
            }
            if options.watches() && self.options.flush_interval == Duration::MAX {
                return Err(invalid(NEEDS_PASSES));
            }
        }
        Filter::parse(&self.options.categories).map_err(invalid)
    }
}

impl Target {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) => Some(path),
            _ => None,
        }
    }

    fn check(&self, options: &Options) -> io::Result<()> {
        check_capacity(options.capacity)?;
        let path = self.path();
        let flight = if let Target::Flight { window, max_bytes } = *self {
            Some((window, max_bytes))
        } else {
            None
        };
        let plain_json =
            path.is_some_and(|path| Format::of(path) == Format::Json) && options.rotate.is_none();
        let dumps =
            options.watches() || options.on_crash.is_some() || !options.on_signals.is_empty();
        let faults = [
            (
                options.flush_interval.is_zero(),
                "the flush interval must be more than zero",
            ),
            (
                path.and_then(|path| path.extension())
                    .is_some_and(|extension| extension.eq_ignore_ascii_case("gz")),
                "a live file cannot be a .gz, since a cut one does not open: use rotate() with gzip(true)",
            ),
            (
                options.rotate.is_some() && path.is_none(),
                "rotate() needs a stream to a path",
            ),
            (
                options.rotate.is_some_and(|(_, keep)| keep == 0),
                "rotate() must keep at least 1 segment",
            ),
            (
                options.rotate.is_some_and(|(bytes, _)| bytes < MIN_BYTES),
                "rotate() needs a max_bytes of at least 1024",
            ),
            (
                options.gzip && options.rotate.is_none(),
                "gzip() compresses closed segments, so it needs rotate()",
            ),
            (
                options.compress && path.is_none_or(|path| Format::of(path) != Format::Pftrace),
                "compress() needs a stream to a .pftrace; for JSON, use rotate() with gzip(true)",
            ),
            (options.black_box && !plain_json, NEEDS_PLAIN_FILE),
            (
                flight.is_some_and(|(window, _)| window.is_zero()),
                "a flight recorder's window must be more than zero",
            ),
            (
                flight.is_some_and(|(_, bytes)| (bytes as u64) < MIN_BYTES),
                "a flight recorder needs a max_bytes of at least 1024",
            ),
            (
                dumps && flight.is_none(),
                "only a flight recorder can dump: start from Stream::flight_recorder()",
            ),
            (
                options
                    .slow_spans
                    .iter()
                    .any(|(name, limit, _)| name.is_empty() || limit.is_zero()),
                "dump_when_slower_than() needs a span's name and a limit of more than zero",
            ),
            (
                options
                    .slow_spans
                    .iter()
                    .any(|(_, limit, _)| *limit < options.min_duration),
                "dump_when_slower_than() has a limit below min_duration(), which leaves such spans out",
            ),
            (
                options.watches() && options.flush_interval == Duration::MAX,
                NEEDS_PASSES,
            ),
            (
                options.large_heap.as_ref().is_some_and(|it| it.0 == 0),
                "dump_when_heap_above() needs a size of more than zero",
            ),
            (
                options.large_heap.is_some() && AVAILABLE && !heap::table::is_in_use(),
                "dump_when_heap_above() needs a ringtrace::Heap as the #[global_allocator]",
            ),
        ];
        match faults.into_iter().find(|(found, _)| *found) {
            Some((_, fault)) => Err(invalid(fault)),
            None => Ok(()),
        }
    }
}

const NEEDS_PASSES: &str = "dump_when_slower_than() and dump_when_heap_above() need a flush interval: the writer checks them in its passes";
pub(super) const NEEDS_PLAIN_FILE: &str = "the black box needs a plain JSON file: not rotation, .pftrace, a flight recorder, a writer or a pipe";

pub(super) fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, message.into())
}

/// The capacity of what does not shrink again: a ring in a black box, and the copy for `drain`.
pub(super) fn fixed_capacity(capacity: usize) -> usize {
    match capacity {
        DEFAULT_BUFFER_LIMIT => 65_536,
        chosen => chosen,
    }
}

pub(super) fn check_capacity(records: usize) -> io::Result<()> {
    if (MIN_CAPACITY..=MAX_CAPACITY).contains(&records) {
        return Ok(());
    }
    Err(invalid(format!(
        "the capacity must be from {MIN_CAPACITY} to {MAX_CAPACITY} records, not {records}"
    )))
}
