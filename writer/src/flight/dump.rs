//! The pieces of a flight recorder's window, and writing them out.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Buffer, Event, Kind, Process, Series, Status, TraceFile, json};

/// Where an event, or a pair, lies in a chunk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    /// When it ends. For a thread's name, the `tid`.
    at: u64,
    len: u32,
    weight: u8,
    names_thread: bool,
}

impl Line {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn weight(&self) -> u64 {
        self.weight.into()
    }

    pub fn of(event: &Event<'_>, len: usize) -> Self {
        let names_thread = matches!(event.kind, Kind::ThreadName);
        // An arrow goes by its start, so that it leaves the window before either of its slices.
        let at = if names_thread {
            event.tid.into()
        } else {
            event.ts + event.duration().unwrap_or(0)
        };
        Self {
            at,
            len: len as u32,
            weight: event.weight() as u8,
            names_thread,
        }
    }
}

/// The events of one batch, with the names of their threads.
pub(super) struct Chunk {
    bytes: Box<[u8]>,
    lines: Box<[Line]>,
    pub newest: u64,
    /// Its events are in the books. The window only moves forward, so no later dump holds one that
    /// the first left out.
    counted: AtomicBool,
    status: Arc<Status>,
}

impl Chunk {
    pub fn new(bytes: &[u8], lines: &[Line], status: &Arc<Status>) -> Self {
        let times = lines
            .iter()
            .filter(|line| !line.names_thread)
            .map(|line| line.at);
        Self {
            bytes: bytes.into(),
            lines: lines.into(),
            newest: times.max().unwrap_or(0),
            counted: AtomicBool::new(false),
            status: Arc::clone(status),
        }
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        2 * size_of::<Self>() + self.bytes.len() + size_of_val(&*self.lines)
    }

    /// Counts the events from `cutoff` on as written, and the rest as filtered, once.
    fn count(&self, cutoff: u64) {
        // Relaxed: the flag only picks who counts.
        if !self.counted.swap(true, Ordering::Relaxed) {
            let weigh = |written: bool| {
                let lines = self
                    .lines
                    .iter()
                    .filter(|line| (line.at >= cutoff) == written);
                lines.map(Line::weight).sum()
            };
            self.status.written.add(weigh(true));
            self.status.filtered.add(weigh(false));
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
    /// The spans that were open, as JSON lines.
    pub(super) open: Buffer,
    pub(super) process: Process,
}

impl Dump {
    /// Writes it as a whole trace. Returns how many events that holds.
    pub fn write(self, path: &Path) -> io::Result<usize> {
        let mut trace = TraceFile::create(path, &self.process)?;
        let mut names = HashMap::new();
        let mut events = 0;
        for chunk in &self.chunks {
            let mut rest = &*chunk.bytes;
            for line in &chunk.lines {
                let text;
                (text, rest) = rest.split_at(line.len());
                let wanted = if line.names_thread {
                    names.insert(line.at, text) != Some(text)
                } else {
                    line.at >= self.cutoff
                };
                if wanted {
                    events += usize::from(line.weight);
                    raw_events(text).try_for_each(|event| trace.push(&event))?;
                }
            }
            chunk.status.progress.add(1);
        }
        raw_events(&self.open).try_for_each(|event| trace.push(&event))?;
        trace.commit()?;
        self.chunks
            .iter()
            .for_each(|chunk| chunk.count(self.cutoff));
        Ok(events)
    }

    /// Writes it as the next member of `series`, so that no earlier dump is overwritten.
    pub fn write_next(self, series: &Series) -> io::Result<usize> {
        series.write_next(|path| self.write(path))
    }
}

fn raw_events(encoded: &[u8]) -> impl Iterator<Item = Event<'_>> {
    json::lines(encoded).map(|line| Event::new(Kind::Raw(line), 0, 0))
}
