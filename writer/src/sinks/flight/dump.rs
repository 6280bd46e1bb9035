//! The pieces of a flight recorder's window, and writing them out.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::sinks::names::Names;
use crate::{
    Access, Batch, Event, EventLog, Filters, Format, Kind, Process, Series, Sink, Status,
    TraceFile, chrome,
};

/// When an event leaves the window. An arrow goes by its start, so that it leaves before either of its slices.
fn end(event: &Event<'_>) -> u64 {
    event.ts + event.duration().unwrap_or(0)
}

/// The events of one commit, with the names of their threads.
pub(super) struct Chunk {
    events: EventLog,
    pub newest: u64,
    /// Its events have been counted. The window only moves forward, so no later dump holds one that
    /// the first left out.
    counted: AtomicBool,
    status: Arc<Status>,
}

impl Chunk {
    pub fn new(mut events: EventLog, status: &Arc<Status>) -> Self {
        events.shrink();
        Self {
            newest: events.iter().map(|event| end(&event)).max().unwrap_or(0),
            events,
            counted: AtomicBool::new(false),
            status: Arc::clone(status),
        }
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.events.size()
    }

    /// Counts the events from `cutoff` on as written, and the rest as filtered, once.
    fn count(&self, cutoff: u64) {
        // Relaxed: the flag only picks who counts.
        if !self.counted.swap(true, Ordering::Relaxed) {
            for (count, written) in [(&self.status.written, true), (&self.status.filtered, false)] {
                let events = self
                    .events
                    .iter()
                    .filter(|event| (end(event) >= cutoff) == written);
                count.add(events.map(|event| event.weight()).sum());
            }
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.count(u64::MAX);
    }
}

/// A flight recorder's window at one moment. Any thread can write it.
pub struct Dump {
    pub(super) chunks: Vec<Arc<Chunk>>,
    /// Events that ended before this are left out.
    pub(super) cutoff: u64,
    /// The last time in the chunks that have left the window.
    pub(super) evicted: u64,
    /// When it was taken, which is how long the open spans are known to have lasted.
    pub(super) now: u64,
    /// The spans that were open, and the live heap.
    pub(super) open: EventLog,
    pub(super) process: Process,
    pub(super) filters: Filters,
    pub(super) access: Access,
}

impl Dump {
    /// Shows `visit` each event, and whether it belongs in the trailer.
    fn replay(&self, mut visit: impl FnMut(&Event<'_>, bool)) {
        chrome::moment(chrome::DUMP, self.process.pid, self.now, |event| {
            visit(event, true)
        });
        visit(&Event::gap(self.cutoff.max(self.evicted)), false);
        let mut names = Names::default();
        let is_wanted = |event: &Event<'_>| {
            matches!(event.kind, Kind::ThreadName(_)) || end(event) >= self.cutoff
        };
        for chunk in &self.chunks {
            for event in chunk.events.iter().filter(is_wanted) {
                names.forward(&event, |event| visit(event, false));
            }
            chunk.status.progress.add(1);
        }
        for event in self.open.iter() {
            names.forward(&event, |event| visit(event, true));
        }
    }

    /// Writes it as a whole trace. Returns how many events that holds.
    pub fn write(self, path: &Path) -> io::Result<usize> {
        let mut trace = TraceFile::create(path, &self.process, &self.filters, self.access)?;
        self.replay(|event, in_trailer| match in_trailer {
            true => trace.trailer_event(event),
            false => trace.event(event),
        });
        let written = trace.finish()?;
        self.chunks
            .iter()
            .for_each(|chunk| chunk.count(self.cutoff));
        Ok(written)
    }

    /// Writes it as JSON for someone else, so that the stream's counters stay as they are.
    pub fn send(self, out: &mut impl Write) -> io::Result<()> {
        let (mut batch, mut sent) = (Batch::new(Format::Json, self.process.pid), Ok(()));
        batch.begin_file(&self.process, &self.filters, None);
        self.replay(|event, _| {
            if sent.is_ok() {
                batch.event(event);
            }
            if batch.is_full() {
                sent = out.write_all(&batch.bytes);
                batch.clear();
            }
        });
        batch.bytes.put(Format::Json.footer());
        sent.and_then(|()| out.write_all(&batch.bytes))
    }

    /// Writes it as the next member of `series`, so that no earlier dump is overwritten.
    pub fn write_next(mut self, series: &Series) -> io::Result<usize> {
        self.access = self.access.and(series.access());
        series.write_next(|path| self.write(path))
    }
}
