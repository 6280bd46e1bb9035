//! The flight recorder: the latest events, kept in memory until a dump is asked for.
//!
//! An event counts as written when a dump first holds it, and as filtered if it leaves the window,
//! or the stream stops, before any has.

mod dump;
mod watch;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use dump::Chunk;
pub use dump::Dump;
pub use watch::SlowSpan;
use watch::Watch;

use crate::{Event, EventLog, Filters, Process, Reason, Sink, Source, Status, Thread, nanos};

/// The window is let go of in pieces of at most this share of its size, and at most this many bytes.
const CHUNKS: usize = 16;
const MAX_CHUNK_BYTES: usize = 256 << 10;

/// The sink that writes nothing until it is asked to.
pub struct FlightRecorder {
    window: u64,
    max_bytes: usize,
    min_duration: u64,
    process: Process,
    status: Arc<Status>,
    /// The events since the last commit.
    newest: EventLog,
    /// Whether any of them is more than a thread's name.
    has_events: bool,
    /// Oldest first. A dump shares them, so that writing it does not hold up the writer thread.
    chunks: VecDeque<Arc<Chunk>>,
    bytes: usize,
    watch: Watch,
    /// The automatic dump that is being written.
    dumping: Option<Receiver<io::Result<usize>>>,
    failure: Option<io::Error>,
}

impl Sink for FlightRecorder {
    fn event(&mut self, event: &Event<'_>) {
        if !event.passes(self.min_duration) {
            return self.filter(event.weight());
        }
        self.watch.closed(event);
        // One that could never fit must not push out the rest.
        if EventLog::size_of(event) > self.max_bytes / 4 * 3 {
            return self.filter(event.weight());
        }
        self.newest.push(event);
        self.has_events = true;
    }

    fn is_full(&self) -> bool {
        self.has_events && self.newest.size() >= (self.max_bytes / CHUNKS).min(MAX_CHUNK_BYTES)
    }

    fn filter(&mut self, count: u64) {
        self.status.filtered.add(count);
    }

    /// Each chunk has the names of its threads, since any may be the oldest in a dump.
    fn thread(&mut self, thread: Thread<'_>, _: bool) {
        thread.announce(|name| self.newest.push(name));
    }

    fn commit(&mut self, source: &mut dyn Source, reason: Reason) -> io::Result<()> {
        self.status.progress.add(1);
        let events = std::mem::take(&mut self.newest);
        if std::mem::take(&mut self.has_events) {
            let chunk = Chunk::new(events, &self.status);
            self.bytes += chunk.size();
            self.chunks.push_back(Arc::new(chunk));
        }
        let cutoff = source.now().saturating_sub(self.window);
        while let Some(oldest) = (self.chunks)
            .pop_front_if(|oldest| self.bytes > self.max_bytes || oldest.newest < cutoff)
        {
            self.bytes -= oldest.size();
        }
        if !matches!(reason, Reason::Start | Reason::Full) {
            self.dump_if_slow(source, reason == Reason::Stop);
        }
        self.failure
            .take_if(|_| reason == Reason::Stop)
            .map_or(Ok(()), Err)
    }
}

impl FlightRecorder {
    /// Keeps the last `window` of events, within `max_bytes`, and dumps by itself for `slow_spans`.
    pub fn new(
        (window, max_bytes): (Duration, usize),
        slow_spans: Vec<SlowSpan>,
        process: Process,
        min_duration: Duration,
        status: &Arc<Status>,
    ) -> Self {
        Self {
            window: nanos(window),
            max_bytes,
            min_duration: nanos(min_duration),
            process,
            status: Arc::clone(status),
            newest: EventLog::default(),
            has_events: false,
            chunks: VecDeque::new(),
            bytes: 0,
            watch: Watch::new(slow_spans, nanos(window)),
            dumping: None,
            failure: None,
        }
    }

    /// The window as of the last pass.
    pub fn dump(&self, source: &mut dyn Source) -> Dump {
        let mut open = EventLog::default();
        source.open_spans(true, &mut |event| open.push(event));
        let now = source.now();
        Dump {
            chunks: self.chunks.iter().cloned().collect(),
            cutoff: now.saturating_sub(self.window),
            now,
            open,
            process: self.process.clone(),
            filters: Filters {
                min_duration: self.min_duration,
                categories: self.status.categories(),
            },
        }
    }

    /// Starts a dump if a watched span has run too long. If this is the `last` pass, waits for all dumps.
    fn dump_if_slow(&mut self, source: &mut dyn Source, last: bool) {
        let now = source.now();
        self.watch.look_at_open_spans(source, now, last);
        while self.dump_is_done(last)
            && let Some(series) = self.watch.due(now)
        {
            let (dump, status) = (self.dump(source), Arc::clone(&self.status));
            let write = move || {
                dump.write_next(&series)
                    .inspect_err(|error| status.fail(error))
            };
            match self.status.spawn(c"ringtrace-dump", write) {
                Ok(thread) => self.dumping = Some(thread),
                Err(error) => self.status.fail(self.failure.insert(error)),
            }
        }
    }

    /// Whether no automatic dump is being written, after waiting for it if asked to.
    fn dump_is_done(&mut self, wait: bool) -> bool {
        let outcome = match &self.dumping {
            Some(dumping) if wait => dumping.recv().ok(),
            Some(dumping) => match dumping.try_recv() {
                Err(TryRecvError::Empty) => return false,
                outcome => outcome.ok(),
            },
            None => None,
        };
        if let Some(Err(error)) = outcome {
            self.failure = Some(error);
        }
        self.dumping = None;
        true
    }
}
