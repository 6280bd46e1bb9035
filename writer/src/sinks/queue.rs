//! A bounded queue of events between two threads, so that a slow sink costs only its own events.
//!
//! The stream's writer has the [`QueueSink`]. A second [`Writer`](crate::Writer), on a thread of its own,
//! reads the [`QueueSource`] into the sink that may be slow. What has no place in the queue is counted as
//! lost to that sink, and marked in its trace.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::mem::take;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex};

use ringtrace_core::os::lock;

use super::holes::Holes;
use super::names::Names;
use crate::event_log::Cursor;
use crate::{Command, Event, EventLog, Kind, Reason, Sink, Source, Status, Thread};

/// What may wait in the queue: about 100,000 spans. As much again may be on its way to the sink.
const MAX_BYTES: usize = 8 << 20;
/// Events enter the queue, or are lost, in logs of this size.
const LOG_BYTES: usize = 256 << 10;
/// Past this many thread names, all are forgotten. They come again with their threads' events.
const MAX_NAMES: usize = 4096;

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    emptied: Condvar,
}

#[derive(Default)]
struct State {
    logs: VecDeque<EventLog>,
    bytes: usize,
    /// The spans that were open after the latest pass, until the reader takes them.
    open: Option<EventLog>,
    now: u64,
    /// The reader has been woken, and has not looked yet.
    woken: bool,
    /// The reader has finished a file that shows the open spans.
    wants_pin: bool,
    reader_gone: bool,
}

/// The two ends of a queue. `commands` lead to the writer that will read it, whose sink has `status`.
/// If it `waits`, a full queue holds up the stream and loses nothing.
pub fn queue(
    commands: Sender<Command<QueueSource>>,
    status: &Arc<Status>,
    waits: bool,
) -> (QueueSink, QueueSource) {
    let source = QueueSource::default();
    let sink = QueueSink {
        shared: Arc::clone(&source.shared),
        commands,
        status: Arc::clone(status),
        waits,
        log: EventLog::default(),
        holes: Holes::default(),
    };
    (sink, source)
}

/// The end that takes events. Dropping it stops the writer at the other end.
pub struct QueueSink {
    shared: Arc<Shared>,
    commands: Sender<Command<QueueSource>>,
    status: Arc<Status>,
    waits: bool,
    log: EventLog,
    holes: Holes,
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

    fn commit(&mut self, source: &mut dyn Source, reason: Reason) -> io::Result<()> {
        let mut open = EventLog::default();
        if reason != Reason::Full {
            source.open_spans(true, &mut |event| open.push(event));
        }
        let (mut log, now) = (take(&mut self.log), source.now());
        log.shrink();
        let is_full = |state: &mut State| state.bytes >= MAX_BYTES && !state.reader_gone;
        let mut state = lock(&self.shared.state);
        while self.waits && is_full(&mut state) {
            state =
                (self.shared.emptied.wait(state)).unwrap_or_else(|poisoned| poisoned.into_inner());
        }
        if state.reader_gone || is_full(&mut state) && reason != Reason::Stop {
            for event in log.iter() {
                self.status.lost.add(event.weight());
                self.holes.add(event.tid, event.ts, event.accounts_for());
            }
        } else {
            self.holes
                .take_markers()
                .for_each(|marker| log.push(&marker));
            state.bytes += log.size();
            state.logs.extend(Some(log).filter(|log| log.size() > 0));
        }
        if reason != Reason::Full {
            (state.open, state.now) = (Some(open), now);
        }
        if !std::mem::replace(&mut state.woken, true) {
            let _ = self.commands.send(Command::Poll);
        }
        if take(&mut state.wants_pin) {
            drop(state);
            source.pin_open_spans();
        }
        Ok(())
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
    open: EventLog,
    now: u64,
    names: Names,
    /// The thread and the time of each span that the last file showed open. This one must show their ends.
    shown: HashSet<(u32, u64)>,
    /// The latest time among the events so far, and among those of earlier files.
    latest: u64,
    file_began: u64,
}

impl Source for QueueSource {
    fn begin_pass(&mut self) {
        let mut state = lock(&self.shared.state);
        self.logs.append(&mut state.logs);
        self.open = state.open.take().unwrap_or_else(|| take(&mut self.open));
        (self.now, state.bytes, state.woken) = (state.now, 0, false);
        self.shared.emptied.notify_all();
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
            matches!(event.kind, Kind::ThreadName) && known.is_some_and(|(_, given)| *given)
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
            .for_each(|(_, given)| *given = false);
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
