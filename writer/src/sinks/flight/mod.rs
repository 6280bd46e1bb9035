//! The flight recorder: the latest events, kept in memory until a dump is asked for.
//!
//! An event counts as written when a dump first holds it, and as filtered if it leaves the window,
//! or the stream stops, before any has.

mod dump;
mod large_heap;
mod watch;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use dump::Chunk;
pub use dump::Dump;
use watch::{Due, Watch};
pub use watch::{LargeHeap, SlowSpan};

use crate::{
    Event, EventLog, Filters, Kind, MinDuration, NamedThread, Process, Reason, Series, Sink,
    Source, Status, nanos,
};

/// The window is let go of in pieces of at most this share of its size, and at most this many bytes.
const CHUNKS: usize = 16;
const MAX_CHUNK_BYTES: usize = 256 << 10;

/// The sink that writes nothing until it is asked to.
pub struct FlightRecorder {
    window: u64,
    max_bytes: usize,
    min_duration: MinDuration,
    process: Process,
    status: Arc<Status>,
    /// Those of all the stream's sinks. A dump is as private as their files.
    statuses: Vec<Arc<Status>>,
    /// The events since the last commit.
    newest: EventLog,
    /// Whether any of them is more than a thread's name.
    has_events: bool,
    /// Oldest first. A dump shares them, so that writing it does not hold up the writer thread.
    chunks: VecDeque<Arc<Chunk>>,
    bytes: usize,
    /// The last time in the chunks that have left.
    evicted: u64,
    watch: Watch,
    /// Automatic dumps that are yet to be written. One without its window gets that of the time when it is.
    waiting: Vec<(Due, Option<Dump>)>,
    /// The automatic dump that is being written.
    dumping: Option<Receiver<io::Result<usize>>>,
    failure: Option<io::Error>,
}

impl Sink for FlightRecorder {
    fn event(&mut self, event: &Event<'_>) {
        match event.kind {
            // A dump gets one of its own.
            Kind::Heap => return,
            Kind::LiveBytes(bytes) => self.watch.heap_has(bytes),
            _ => {}
        }
        let is_kept = self.min_duration.apply(event, &mut |event| {
            self.watch.closed(event);
            // One that could never fit must not push out the rest.
            if EventLog::size_of(event) > self.max_bytes / 4 * 3 {
                return self.status.filtered.add(event.weight());
            }
            self.newest.push(event);
            self.has_events = true;
        });
        if !is_kept {
            self.filter(event.weight());
        }
    }

    fn is_full(&self) -> bool {
        self.has_events && self.newest.size() >= (self.max_bytes / CHUNKS).min(MAX_CHUNK_BYTES)
    }

    fn filter(&mut self, count: u64) {
        self.status.filtered.add(count);
    }

    /// Each chunk has the names of its threads, since any may be the oldest in a dump.
    fn thread(&mut self, thread: NamedThread<'_>, _: bool) {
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
        let (now, last) = (source.now(), reason == Reason::Stop);
        let is_whole_pass = !matches!(reason, Reason::Start | Reason::Full);
        if is_whole_pass {
            self.watch.look_at_open_spans(source, now, last);
        }
        let (count, left) = self.surplus(now);
        if is_whole_pass || count > 0 {
            // A dump should show what led up to its span, too.
            let leaving = left.max(now.saturating_sub(self.window / 2));
            while (last || !self.is_backed_up())
                && let Some(due) = self.watch.take_due(now, [left, leaving], last)
            {
                let mut dump = self.dump(source);
                dump.cutoff = dump.cutoff.min(due.span_end);
                self.waiting.push((due, Some(dump)));
            }
        }
        self.bytes -= (self.chunks.drain(..count).map(|chunk| chunk.size())).sum::<usize>();
        self.evicted = self.evicted.max(left);
        if is_whole_pass {
            self.write_waiting(source, now, last);
        }
        self.failure.take_if(|_| last).map_or(Ok(()), Err)
    }
}

impl FlightRecorder {
    /// Keeps the last `window` of events, within `max_bytes`, and dumps by itself for `slow_spans` and a `large_heap`.
    pub fn new(
        (window, max_bytes): (Duration, usize),
        (slow_spans, large_heap): (Vec<SlowSpan>, Option<LargeHeap>),
        process: Process,
        min_duration: Duration,
        status: &Arc<Status>,
        statuses: &[Arc<Status>],
    ) -> Self {
        Self {
            window: nanos(window),
            max_bytes,
            min_duration: MinDuration::new(nanos(min_duration)),
            process,
            status: Arc::clone(status),
            statuses: statuses.to_vec(),
            newest: EventLog::default(),
            has_events: false,
            chunks: VecDeque::new(),
            bytes: 0,
            evicted: 0,
            watch: Watch::new(slow_spans, large_heap, nanos(window)),
            waiting: Vec::new(),
            dumping: None,
            failure: None,
        }
    }

    /// The window as of the last pass.
    pub fn dump(&mut self, source: &mut dyn Source) -> Dump {
        let mut open = EventLog::default();
        source.open_spans(true, &mut |event| {
            self.min_duration
                .show_open(event, &mut |event| open.push(event))
        });
        source.heap(&mut |event| open.push(event));
        let now = source.now();
        Dump {
            chunks: self.chunks.iter().cloned().collect(),
            cutoff: now.saturating_sub(self.window),
            evicted: self.evicted,
            now,
            open,
            process: self.process.clone(),
            access: self.statuses.iter().map(|it| it.access()).collect(),
            filters: Filters {
                min_duration: self.min_duration.nanos(),
                categories: self.status.categories(),
            },
        }
    }

    /// Has a dump written to `series` at the time `from`, or at the stop if that comes first.
    pub fn dump_later(&mut self, series: Series, from: u64) {
        let span_end = from;
        let due = Due {
            series,
            from,
            span_end,
        };
        self.waiting.push((due, None));
    }

    /// Whether as many windows wait to be written as there are rules. That bounds the memory on a slow disk.
    fn is_backed_up(&self) -> bool {
        let windows = self.waiting.iter().filter(|(_, dump)| dump.is_some());
        windows.count() >= self.watch.rule_count()
    }

    /// How many of the oldest chunks have no place in the window any more, and the last time in them.
    fn surplus(&self, now: u64) -> (usize, u64) {
        let (cutoff, mut bytes) = (now.saturating_sub(self.window), self.bytes);
        let surplus = self.chunks.iter().take_while(|oldest| {
            let is_surplus = bytes > self.max_bytes || oldest.newest < cutoff;
            bytes -= oldest.size();
            is_surplus
        });
        surplus.fold((0, 0), |(count, last), it| (count + 1, it.newest.max(last)))
    }

    /// Starts to write the dumps whose time has come. If this is the `last` pass, writes all, and waits for them.
    fn write_waiting(&mut self, source: &mut dyn Source, now: u64, last: bool) {
        while self.dump_is_done(last)
            && let Some(at) = (self.waiting.iter()).position(|(due, _)| last || due.from <= now)
        {
            let (Due { series, .. }, dump) = self.waiting.remove(at);
            let dump = dump.unwrap_or_else(|| self.dump(source));
            let status = Arc::clone(&self.status);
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
