//! The sink that encodes events and writes them to a file, to segments or to a pipe.
//!
//! A file is a header, events, and a trailer: the spans that are still open and the format's footer. Each
//! write replaces the trailer, so the file is a whole trace after every one.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::holes::Holes;
use crate::batch::WRITE_BYTES;
use crate::output::Reserve;
use crate::{
    Batch, Destination, Event, FilePosition, Filters, Format, Process, Reason, Sink, Source, Status,
};

/// The trailer is written again with every write. A long one makes writes this many times its size...
const TRAILERS_PER_WRITE: usize = 4;
/// ...or else this far apart, for each of its bytes.
const REST_PER_TRAILER_BYTE: Duration = Duration::from_nanos(50);

/// Writes a trace, and counts what it writes, filters and loses.
pub struct FileSink {
    pub(crate) batch: Batch,
    destination: Destination,
    format: Format,
    process: Process,
    status: Arc<Status>,
    /// The trailer that the file ends with.
    trailer: Vec<u8>,
    trailer_built: Instant,
    /// What failed writes took, until a marker for it is in a batch.
    holes: Holes,
    /// Events were lost, and no flush has said so yet.
    unreported_loss: bool,
    /// Events were lost, and none has been written since.
    failing: bool,
    reserve: Option<Reserve>,
    /// How many category lists the file states, and how many it will once the batch is written.
    lists_in_file: usize,
    lists_in_batch: usize,
}

impl Sink for FileSink {
    fn event(&mut self, event: &Event<'_>) {
        self.batch.event(event);
    }

    fn is_full(&self) -> bool {
        self.batch.is_full()
    }

    fn filter(&mut self, count: u64) {
        self.batch.filter(count);
    }

    /// Begins a new trace if the file was truncated or removed. Each write checks that too, but by then
    /// its events are encoded for the old file, and are lost.
    fn begin_pass(&mut self, source: &mut dyn Source, reason: Reason) {
        if let Err(error) = self.destination.check()
            && self.destination.needs_header()
        {
            if self.batch.events > 0 {
                self.status.fail(&error);
            }
            self.count_loss(source);
            source.next_file();
            self.next_batch();
            // A black box cannot be recovered without its trace.
            if source.needs_checkpoints() {
                self.destination.wake();
                let _ = self.write(source, false);
            }
        }
        if reason == Reason::Flush {
            self.destination.wake();
        }
    }

    fn commit(&mut self, source: &mut dyn Source, reason: Reason) -> io::Result<()> {
        let rest = REST_PER_TRAILER_BYTE.saturating_mul(self.trailer.len() as u32);
        if reason == Reason::Poll
            && !source.needs_checkpoints()
            && self.trailer_built.elapsed() < rest
        {
            return Ok(());
        }
        let written = self.write(source, reason == Reason::Stop);
        match reason {
            Reason::Start => {
                self.reserve = self.destination.reserve_room();
                written
            }
            Reason::Full | Reason::Poll | Reason::Request => written,
            Reason::Flush => self.report_loss().and(written),
            Reason::Stop => {
                if written.is_err() {
                    // The markers alone may fit where the events did not.
                    self.destination.wait_for_compression();
                    self.reserve = None;
                    let _ = self.write(source, true);
                }
                self.unreported_loss |= self.failing;
                let outcome = self.report_loss().and(written);
                outcome.and(
                    self.destination
                        .close()
                        .inspect_err(|error| self.status.fail(error)),
                )
            }
        }
    }
}

impl FileSink {
    /// A sink that has written nothing yet. Closed spans under `min_duration` are filtered.
    pub fn new(
        destination: Destination,
        format: Format,
        process: Process,
        min_duration: Duration,
        status: &Arc<Status>,
    ) -> Self {
        let mut batch = Batch::new(format, process.pid);
        batch.min_duration = crate::nanos(min_duration);
        let mut sink = Self {
            batch,
            destination,
            format,
            process,
            status: Arc::clone(status),
            trailer: Vec::new(),
            trailer_built: Instant::now(),
            holes: Holes::default(),
            unreported_loss: false,
            failing: false,
            reserve: None,
            lists_in_file: 0,
            lists_in_batch: 0,
        };
        sink.next_batch();
        sink
    }

    /// Has a sink of protobuf deflate each write, except for its trailer.
    #[cfg(not(ringtrace_injected))]
    pub fn compress(&mut self) {
        self.batch.deflater = (self.format == Format::Pftrace).then(Default::default);
    }

    fn filters(&self) -> Filters {
        Filters {
            min_duration: self.batch.min_duration,
            categories: self.status.categories(),
        }
    }

    /// States the filters again if the stream has had another category list.
    fn state_new_categories(&mut self) {
        let filters = self.filters();
        if filters.categories.len() > self.lists_in_batch {
            self.lists_in_batch = filters.categories.len();
            self.batch.state_filters(self.process.pid, &filters);
        }
    }

    fn report_loss(&mut self) -> io::Result<()> {
        let lost = std::mem::take(&mut self.unreported_loss);
        self.status.error().filter(|_| lost).map_or(Ok(()), Err)
    }

    /// Writes the batch and a new trailer, unless the file would stay as it is.
    fn write(&mut self, source: &mut dyn Source, last: bool) -> io::Result<()> {
        self.state_new_categories();
        let Self { batch, status, .. } = self;
        status.filtered.add(std::mem::take(&mut batch.filtered));
        status.progress.add(1);
        batch.compress();
        let body = batch.bytes.len();
        if last || self.destination.rewrites_trailer() {
            source.open_spans(false, &mut |event| batch.trailer_event(event));
            batch.bytes.put(self.format.footer());
        }
        self.trailer_built = Instant::now();
        let unchanged = body == batch.header && batch.bytes[body..] == self.trailer;
        if unchanged && !self.destination.awaits_first_write() {
            batch.bytes.truncate(body);
            self.checkpoint(source);
            return Ok(());
        }

        let continues = !self.destination.needs_header();
        let outcome = self.destination.write(&batch.bytes, body);
        match &outcome {
            Ok(()) => {
                status.written.add(batch.events);
                self.lists_in_file = self.lists_in_batch;
                self.failing &= batch.events == 0;
                batch.bytes[body..].clone_into(&mut self.trailer);
            }
            Err(error) => {
                status.fail(error);
                self.count_loss(source);
            }
        }
        self.checkpoint(source);
        self.destination.rotate_if_full();
        if (continues || outcome.is_ok()) && self.destination.needs_header() {
            source.next_file();
        }
        self.next_batch();
        outcome
    }

    fn count_loss(&mut self, source: &mut dyn Source) {
        self.status.lost.add(self.batch.events);
        self.unreported_loss |= self.batch.events > 0;
        self.failing |= self.batch.events > 0;
        for run in &self.batch.runs {
            self.holes.add(*run);
        }
        self.batch.encoder.forget();
        source.forget_names();
    }

    fn checkpoint(&self, source: &mut dyn Source) {
        source.checkpoint(FilePosition {
            len: self.destination.len(),
            unexplained: self.holes.total(),
        });
    }

    fn next_batch(&mut self) {
        self.batch.clear();
        self.lists_in_batch = self.lists_in_file;
        if self.destination.needs_header() {
            let filters = self.filters();
            self.lists_in_batch = filters.categories.len();
            self.batch.begin_file(&self.process, &filters);
        }
        for marker in self.holes.take_markers() {
            self.batch.needs_event = true;
            self.batch.event(&marker);
        }
        let len = self.batch.bytes.len();
        let wanted = len + WRITE_BYTES.max(TRAILERS_PER_WRITE * self.trailer.len());
        self.batch.room = wanted.min(self.destination.room()).max(len + 1);
    }
}
