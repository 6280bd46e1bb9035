//! A trace that is written in one go, and appears whole or not at all.

use std::io::{self, Write};
use std::path::Path;

use crate::{
    Access, Batch, Event, Filters, Format, MinDuration, PlainSpan, Process, Sink, WholeFile, chrome,
};

/// A whole trace of one process, in the format that its path asks for.
pub struct TraceFile {
    file: WholeFile,
    format: Format,
    pid: u32,
    batch: Batch,
    /// The events in the file, or the first error.
    written: io::Result<u64>,
}

impl TraceFile {
    /// Starts a trace at `path`, as [`WholeFile::create`] does. It states the `filters` that its events
    /// have passed, and applies none.
    pub fn create(
        path: &Path,
        process: &Process,
        filters: &Filters,
        access: Access,
    ) -> io::Result<Self> {
        let mut trace = Self::continuing(
            WholeFile::create(path, access)?,
            Format::of(path),
            process.pid,
        );
        trace.batch.begin_file(process, filters, None);
        Ok(trace)
    }

    /// Goes on with a trace whose header is already in `file`.
    pub fn continuing(file: WholeFile, format: Format, pid: u32) -> Self {
        Self {
            file,
            format,
            pid,
            batch: Batch::new(format, pid),
            written: Ok(0),
        }
    }

    /// Adds an event that is not counted: metadata, or after all other events an open span.
    pub(crate) fn trailer_event(&mut self, event: &Event<'_>) {
        self.batch.trailer_event(event);
    }

    /// After all other events: adds the spans that `show` visits, which are still open at the time `now`
    /// if that is given.
    pub fn open_spans(&mut self, now: Option<u64>, show: impl FnOnce(&mut dyn FnMut(&Event<'_>))) {
        let before = self.batch.bytes.len();
        show(&mut |event| self.trailer_event(event));
        if let Some(now) = now.filter(|_| self.batch.bytes.len() > before) {
            chrome::moment(chrome::NOW, self.pid, now, |event| {
                self.trailer_event(event)
            });
        }
    }

    /// Has it leave out short spans from here on.
    pub fn set_min_duration(&mut self, min_duration: MinDuration) {
        self.batch.min_duration = min_duration;
    }

    fn spill(&mut self) {
        if let Ok(count) = self.written {
            self.written =
                (self.file.write_all(&self.batch.bytes)).map(|()| count + self.batch.events);
        }
        self.batch.clear();
    }

    /// Closes the trace and puts it in place. Returns how many events it holds.
    pub fn finish(mut self) -> io::Result<usize> {
        self.batch.bytes.put(self.format.footer());
        self.spill();
        let written = self.written?;
        self.file.commit().map(|()| written as usize)
    }
}

/// It is never full. A failed write is reported by [`TraceFile::finish`].
impl Sink for TraceFile {
    fn event(&mut self, event: &Event<'_>) {
        self.batch.event(event);
        if self.batch.is_full() {
            self.spill();
        }
    }

    fn plain_spans(&mut self, tid: u32, next: impl FnMut() -> Option<PlainSpan>) {
        self.batch.plain_spans(tid, next);
    }
}
