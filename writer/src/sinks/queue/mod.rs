//! A bounded queue of events between two threads, so that a slow sink costs only its own events.
//!
//! The stream's writer has the [`QueueSink`]. A second [`Writer`](crate::Writer), on a thread of its own,
//! reads the [`QueueSource`] into the sink that may be slow. What has no place in the queue is counted as
//! lost to that sink, and marked in its trace.
//!
//! A flush or a stop empties the rings faster than any sink writes, so its pass may exceed the queue's limit.
//! The rings' size bounds such a pass. Any pass through a backlog is as fast, so where the rings have room for one, a
//! full queue may hold up the stream for a short while: see [`Grace`].

mod grace;
mod source;

use std::io;
use std::mem::take;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use ringtrace_core::os::lock;

use self::grace::Grace;
pub use self::source::QueueSource;
use self::source::{Shared, State};
use super::holes::Holes;
use crate::batch::Run;
use crate::{Command, Event, EventLog, NamedThread, Notice, Reason, Sink, Source, Status};

/// What may wait in the queue: about 100,000 spans. As much again may be on its way to the sink.
const MAX_BYTES: usize = 8 << 20;
/// Events enter the queue, or are lost, in logs of this size.
const LOG_BYTES: usize = 256 << 10;
/// How often a wait for room looks whether the stream is stopping. The stop does not notify it, because a
/// dying process must not wait for the queue's lock.
const STOP_CHECK: Duration = Duration::from_millis(20);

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
        grace: None,
        stopping: Arc::clone(stopping),
        pass_is_exempt: false,
        rotates: false,
        log_bytes: LOG_BYTES,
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
    grace: Option<Grace>,
    stopping: Arc<AtomicBool>,
    /// The current pass is a flush that the limit does not apply to.
    pass_is_exempt: bool,
    /// The sink may close a segment anywhere, so the reader needs the open spans with each log.
    rotates: bool,
    /// The size of a full log. Many open spans make it larger, since they are then copied with each.
    log_bytes: usize,
    log: EventLog,
    holes: Holes,
    /// The events lost since the last flush.
    unreported: u64,
}

impl QueueSink {
    /// Says that the sink at the other end writes segments.
    pub fn set_rotating(&mut self) {
        self.rotates = true;
    }

    /// Says that the rings can hold what is recorded while the stream is held up for a moment.
    pub fn give_grace(&mut self) {
        self.grace = Some(Grace::new(Instant::now()));
    }

    /// Puts the events so far into the queue, or counts them as lost, with the spans that are `open` at `now` if
    /// those are given. Returns whether the reader wants the open spans pinned, and whether it is gone.
    pub fn hand_over(&mut self, open: Option<EventLog>, now: u64) -> (bool, bool) {
        let mut log = take(&mut self.log);
        log.shrink();
        let is_full = |state: &State| state.bytes >= MAX_BYTES && !self.is_exempt();
        let mut state = lock(&self.shared.state);
        let began = Instant::now();
        let allowed = match &self.grace {
            _ if self.waits => Duration::MAX,
            grace => grace
                .as_ref()
                .map_or(Duration::ZERO, |it| it.allowed(began)),
        };
        let was_full = is_full(&state);
        while is_full(&state) && !state.reader_gone && began.elapsed() < allowed {
            let woken = self.shared.emptied.wait_timeout(state, STOP_CHECK);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        let is_full = is_full(&state);
        if let Some(grace) = &mut self.grace {
            grace.note(
                began,
                if was_full {
                    began.elapsed()
                } else {
                    Duration::ZERO
                },
                is_full,
            );
        }
        if state.reader_gone || is_full {
            for event in log.iter() {
                self.unreported += event.weight();
                self.status.lost.add(event.weight());
                self.holes.add(Run::of(&event));
            }
        } else {
            self.holes.take_markers(now, &mut |marker| log.push(marker));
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
        self.log.size() >= self.log_bytes
    }

    fn filter(&mut self, count: u64) {
        self.status.filtered.add(count);
    }

    fn thread(&mut self, thread: NamedThread<'_>, _: bool) {
        thread.announce(|name| self.log.push(name));
    }

    fn begin_pass(&mut self, _: &mut dyn Source, reason: Reason) {
        self.pass_is_exempt = reason == Reason::Flush
            && !self.waits
            && lock(&self.shared.state).exempt_bytes < MAX_BYTES;
    }

    fn commit(&mut self, source: &mut dyn Source, reason: Reason) -> io::Result<()> {
        let open = (reason != Reason::Full || self.rotates).then(|| {
            let mut open = EventLog::default();
            source.open_spans(true, &mut |event| open.push(event));
            self.log_bytes = (4 * open.size()).clamp(LOG_BYTES, MAX_BYTES / 4);
            open
        });
        let (wants_pin, reader_gone) = self.hand_over(open, source.now());
        if wants_pin {
            source.notify(Notice::OpenSpansShown);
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

#[cfg(test)]
mod tests;
