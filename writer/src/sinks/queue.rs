//! A bounded queue of events between two threads, so that a slow sink costs only its own events.
//!
//! The stream's writer has the [`QueueSink`]. A second [`Writer`](crate::Writer), on a thread of its own,
//! reads the [`QueueSource`] into the sink that may be slow. What has no place in the queue is counted as
//! lost to that sink, and marked in its trace.
//!
//! A flush or a stop empties the rings faster than any sink writes, so its pass may exceed the queue's limit.
//! The rings' size bounds such a pass.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::io;
use std::mem::take;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use ringtrace_core::os::lock;

use super::holes::Holes;
use super::names::Names;
use crate::batch::Run;
use crate::event_log::Cursor;
use crate::{Command, Event, EventLog, Kind, Reason, Sink, Source, Status, Thread};

/// What may wait in the queue: about 100,000 spans. As much again may be on its way to the sink.
const MAX_BYTES: usize = 8 << 20;
/// Events enter the queue, or are lost, in logs of this size.
const LOG_BYTES: usize = 256 << 10;
/// Past this many thread names, all are forgotten. They come again with their threads' events.
const MAX_NAMES: usize = 4096;
/// How often a wait for room looks whether the stream is stopping. The stop does not notify it, because a
/// dying process must not wait for the queue's lock.
const STOP_CHECK: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    emptied: Condvar,
}

#[derive(Default)]
struct State {
    logs: VecDeque<EventLog>,
    /// The size of the logs that count against [`MAX_BYTES`].
    bytes: usize,
    /// The size of the others. Once it reaches that limit too, further flushes are like any pass.
    exempt_bytes: usize,
    /// The spans that were open after the latest pass, until the reader takes them.
    open: Option<EventLog>,
    now: u64,
    /// The reader has been woken, and has not looked yet.
    woken: bool,
    /// The reader has closed a segment that shows spans as open. The next commit pins those spans, so that
    /// their ends are written even if they are shorter than the minimum duration.
    wants_pin: bool,
    reader_gone: bool,
}

/// The two ends of a queue. `commands` lead to the writer that will read it, whose sink has `status`.
/// If it `waits`, a full queue holds up the stream and loses nothing. Once `stopping` is set, it takes all
/// that comes without waiting.
pub fn queue(
    commands: Sender<Command<QueueSource>>,
    status: &Arc<Status>,
    waits: bool,
    stopping: &Arc<AtomicBool>,
) -> (QueueSink, QueueSource) {
    let source = QueueSource::default();
    let sink = QueueSink {
        shared: Arc::clone(&source.shared),
        commands,
        status: Arc::clone(status),
        waits,
        stopping: Arc::clone(stopping),
        pass_is_exempt: false,
        log: EventLog::default(),
        holes: Holes::default(),
        unreported: 0,
    };
    (sink, source)
}

/// The end that takes events. Dropping it stops the writer at the other end.
pub struct QueueSink {
    shared: Arc<Shared>,
    commands: Sender<Command<QueueSource>>,
    status: Arc<Status>,
    waits: bool,
    stopping: Arc<AtomicBool>,
    /// The current pass is a flush that the limit does not apply to.
    pass_is_exempt: bool,
    log: EventLog,
    holes: Holes,
    /// The events lost since the last flush.
    unreported: u64,
}

impl QueueSink {
    /// Puts the events so far into the queue, or counts them as lost, with the spans that are `open` at `now` if
    /// those are given. Returns whether the reader wants the open spans pinned, and whether it is gone.
    pub fn hand_over(&mut self, open: Option<EventLog>, now: u64) -> (bool, bool) {
        let mut log = take(&mut self.log);
        log.shrink();
        let is_full = |state: &State| state.bytes >= MAX_BYTES && !self.is_exempt();
        let mut state = lock(&self.shared.state);
        while self.waits && is_full(&state) && !state.reader_gone {
            let woken = self.shared.emptied.wait_timeout(state, STOP_CHECK);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        if state.reader_gone || is_full(&state) {
            for event in log.iter() {
                self.unreported += event.weight();
                self.status.lost.add(event.weight());
                self.holes.add(Run::of(&event));
            }
        } else {
            self.holes
                .take_markers()
                .for_each(|marker| log.push(&marker));
            if self.is_exempt() {
                state.exempt_bytes += log.size();
            } else {
                state.bytes += log.size();
            }
            state.logs.extend(Some(log).filter(|log| log.size() > 0));
        }
        if open.is_some() {
            (state.open, state.now) = (open, now);
        }
        if !std::mem::replace(&mut state.woken, true) {
            let _ = self.commands.send(Command::Poll);
        }
        (take(&mut state.wants_pin), state.reader_gone)
    }

    fn is_exempt(&self) -> bool {
        // Relaxed: the flag publishes nothing, and the command to stop orders it before the last pass.
        self.pass_is_exempt || self.stopping.load(Ordering::Relaxed)
    }

    fn report_loss(&mut self, reader_gone: bool) -> io::Result<()> {
        let lost = take(&mut self.unreported);
        if lost == 0 {
            return Ok(());
        }
        let cause = self.status.error().filter(|_| reader_gone);
        Err(cause.unwrap_or_else(|| {
            io::Error::other(format!(
                "a destination of the trace fell behind, and lost {lost} events"
            ))
        }))
    }
}

impl Sink for QueueSink {
    fn event(&mut self, event: &Event<'_>) {
        self.log.push(event);
    }

    fn is_full(&self) -> bool {
        self.log.size() >= LOG_BYTES
    }

    fn filter(&mut self, count: u64) {
        self.status.filtered.add(count);
    }

    fn thread(&mut self, thread: Thread<'_>, _: bool) {
        thread.announce(|name| self.log.push(name));
    }

    fn begin_pass(&mut self, _: &mut dyn Source, reason: Reason) {
        self.pass_is_exempt = reason == Reason::Flush
            && !self.waits
            && lock(&self.shared.state).exempt_bytes < MAX_BYTES;
    }

    fn commit(&mut self, source: &mut dyn Source, reason: Reason) -> io::Result<()> {
        let open = (reason != Reason::Full).then(|| {
            let mut open = EventLog::default();
            source.open_spans(true, &mut |event| open.push(event));
            open
        });
        let (wants_pin, reader_gone) = self.hand_over(open, source.now());
        if wants_pin {
            source.pin_open_spans();
        }
        match reason {
            Reason::Flush => self.report_loss(reader_gone),
            _ => Ok(()),
        }
    }
}

impl Drop for QueueSink {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stop);
    }
}

/// The end that gives events. It does for its one sink what the collector does for a file that it feeds itself.
#[derive(Default)]
pub struct QueueSource {
    shared: Arc<Shared>,
    logs: VecDeque<EventLog>,
    cursor: Cursor,
    open: OpenSpans,
    now: u64,
    names: Names,
    /// The thread and the start of each span that the previous file showed as open. When such a span ends,
    /// it is written even if it is shorter than the minimum duration.
    shown: HashSet<(u32, u64)>,
    /// The latest time among the events so far, and among those of earlier files.
    latest: u64,
    file_began: u64,
}

impl Source for QueueSource {
    fn begin_pass(&mut self, _: Reason) {
        let mut state = lock(&self.shared.state);
        self.logs.append(&mut state.logs);
        let open = state.open.take();
        (self.now, state.woken) = (state.now, false);
        (state.bytes, state.exempt_bytes) = (0, 0);
        drop(state);
        self.shared.emptied.notify_all();
        if let Some(open) = open {
            self.open = OpenSpans::new(open);
        }
    }

    fn pull(&mut self, sink: &mut impl Sink) -> bool {
        while let Some(log) = self.logs.front() {
            if sink.is_full() {
                return false;
            }
            let Some(mut event) = log.next(&mut self.cursor) else {
                self.logs.pop_front();
                self.cursor = Cursor::default();
                if self.names.0.len() > MAX_NAMES {
                    self.names.0.clear();
                }
                continue;
            };
            event.pinned |= !self.shown.is_empty() && self.shown.contains(&(event.tid, event.ts));
            self.open.note(&event);
            self.latest = self.latest.max(event.ts + event.duration().unwrap_or(0));
            match event.kind {
                // The slice at its start may be in an earlier file.
                Kind::Arrow { .. } if event.ts <= self.file_began => sink.filter(event.weight()),
                _ => self.names.forward(&event, |event| sink.event(event)),
            }
        }
        true
    }

    fn open_spans(&mut self, all_names: bool, visit: &mut dyn FnMut(&Event<'_>)) {
        let is_given = |event: &Event<'_>| {
            let known = self.names.0.get(&event.tid);
            matches!(event.kind, Kind::ThreadName(_)) && known.is_some_and(|(.., given)| *given)
        };
        let events = self
            .open
            .iter()
            .filter(|event| all_names || !is_given(event));
        events.for_each(|event| visit(&event));
    }

    fn forget_names(&mut self) {
        self.names
            .0
            .values_mut()
            .for_each(|(.., given)| *given = false);
    }

    fn next_file(&mut self) {
        self.forget_names();
        self.shown = self
            .open
            .iter()
            .map(|event| (event.tid, event.ts))
            .collect();
        self.file_began = self.latest;
        lock(&self.shared.state).wants_pin |= self.latest > 0;
    }

    fn now(&self) -> u64 {
        self.now
    }
}

impl Drop for QueueSource {
    fn drop(&mut self) {
        lock(&self.shared.state).reader_gone = true;
        self.shared.emptied.notify_all();
    }
}

/// The spans that were open after one of the stream's passes, without those whose ends have been given since.
#[derive(Default)]
struct OpenSpans {
    /// The spans, and their threads' names.
    log: EventLog,
    unended: BTreeSet<SpanKey>,
}

impl OpenSpans {
    fn new(log: EventLog) -> Self {
        let unended = log.iter().map(|event| SpanKey::of(&event)).collect();
        Self { log, unended }
    }

    /// Takes out the span that `event` ends, if there is one.
    fn note(&mut self, event: &Event<'_>) {
        if event.duration().is_some() {
            self.unended.remove(&SpanKey::of(event));
        }
    }

    fn iter(&self) -> impl Iterator<Item = Event<'_>> {
        self.log.iter().filter(|event| {
            matches!(event.kind, Kind::ThreadName(_)) || self.unended.contains(&SpanKey::of(event))
        })
    }
}

/// What a span has in common when it is open and when it has ended.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SpanKey {
    OnThread { tid: u32, ts: u64 },
    Async { id: u64 },
}

impl SpanKey {
    fn of(&Event { kind, tid, ts, .. }: &Event<'_>) -> Self {
        match kind {
            Kind::Async { id, .. } | Kind::AsyncOpen { id } => Self::Async { id },
            _ => Self::OnThread { tid, ts },
        }
    }
}

#[cfg(test)]
mod tests;
