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
    Batch, Destination, Event, FilePosition, Filters, Format, MinDuration, Notice, Process, Reason,
    Sink, Source, Status, chrome,
};

/// The trailer is written again with every write. A long one makes writes this many times its size...
const TRAILERS_PER_WRITE: usize = 4;
/// ...or else this far apart, for each of its bytes.
const REST_PER_TRAILER_BYTE: Duration = Duration::from_nanos(50);

/// While spans are open and nothing else changes, the trailer's time is renewed when it is this many nanoseconds
/// old, and also this fraction of the time since the last change. So an idle program writes less and less often.
const RENEW_AFTER: u64 = 100_000_000;
const RENEW_FRACTION: u64 = 16;

/// Writes a trace, and counts what it writes, filters and loses.
pub struct FileSink {
    pub(crate) batch: Batch,
    destination: Destination,
    format: Format,
    process: Process,
    status: Arc<Status>,
    /// The open spans that the file ends with, encoded. `None` before the first write.
    open_spans: Option<Vec<u8>>,
    trailer_built: Instant,
    /// On the events' clock: when the file last changed in more than its trailer's time, and that time.
    changed: u64,
    renewed: u64,
    /// When the previous file ended. A segment states it even if it is the first, and has 0.
    gap: Option<u64>,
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
            self.next_file(source);
            self.next_batch(source.now());
            // A black box cannot be recovered without its trace.
            if source.needs_checkpoints() {
                self.destination.wake();
                let _ = self.write(source, Reason::Start);
            }
        }
        if reason == Reason::Flush {
            self.destination.wake();
        }
    }

    fn commit(&mut self, source: &mut dyn Source, reason: Reason) -> io::Result<()> {
        let rest = REST_PER_TRAILER_BYTE.saturating_mul(self.trailer_len() as u32);
        if reason == Reason::Poll
            && !source.needs_checkpoints()
            && self.trailer_built.elapsed() < rest
        {
            return Ok(());
        }
        let written = self.write(source, reason);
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
                    let _ = self.write(source, reason);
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
        batch.min_duration = MinDuration::new(crate::nanos(min_duration));
        let mut sink = Self {
            batch,
            gap: destination.rotates().then_some(0),
            destination,
            format,
            process,
            status: Arc::clone(status),
            open_spans: None,
            trailer_built: Instant::now(),
            changed: 0,
            renewed: 0,
            holes: Holes::default(),
            unreported_loss: false,
            failing: false,
            reserve: None,
            lists_in_file: 0,
            lists_in_batch: 0,
        };
        sink.next_batch(0);
        sink
    }

    /// Has a sink of protobuf deflate each write, except for its trailer.
    #[cfg(not(ringtrace_injected))]
    pub fn compress(&mut self) {
        self.batch.deflater = (self.format == Format::Pftrace).then(Default::default);
    }

    fn trailer_len(&self) -> usize {
        self.open_spans.as_ref().map_or(0, Vec::len)
    }

    fn filters(&self) -> Filters {
        Filters {
            min_duration: self.batch.min_duration.nanos(),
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
    fn write(&mut self, source: &mut dyn Source, reason: Reason) -> io::Result<()> {
        self.state_new_categories();
        let Self { batch, status, .. } = self;
        status.filtered.add(std::mem::take(&mut batch.filtered));
        status.progress.add(1);
        batch.compress();
        let (body, now, last) = (batch.bytes.len(), source.now(), reason == Reason::Stop);
        let has_trailer = last || self.destination.rewrites_trailer();
        if body >= self.destination.room() {
            source.notify(Notice::SegmentEnds);
        }
        if has_trailer {
            source.open_spans(false, &mut |event| batch.trailer_event(event));
        }
        self.trailer_built = Instant::now();
        let open_end = batch.bytes.len();
        let open_spans = &batch.bytes[body..];
        let is_same = body == batch.header && self.open_spans.as_deref() == Some(open_spans);
        let renew_after = RENEW_AFTER.max(now.saturating_sub(self.changed) / RENEW_FRACTION);
        // Within a pass, the ends of spans that seem open may still be in the rings.
        let states_time = open_end > body && !matches!(reason, Reason::Start | Reason::Full);
        let is_stale = states_time
            && !self.destination.needs_header()
            && (last || now.saturating_sub(self.renewed) >= renew_after);
        let closes_pipe = last && !self.destination.rewrites_trailer();
        if is_same && !is_stale && !closes_pipe && !self.destination.awaits_first_write() {
            batch.bytes.truncate(body);
            self.checkpoint(source);
            return Ok(());
        }
        if states_time {
            let pid = self.process.pid;
            chrome::moment(chrome::NOW, pid, now, |event| batch.trailer_event(event));
        }
        if has_trailer {
            batch.bytes.put(self.format.footer());
        }

        let continues = !self.destination.needs_header();
        let outcome = self.destination.write(&batch.bytes, body);
        match &outcome {
            Ok(()) => {
                status.written.add(batch.events);
                self.lists_in_file = self.lists_in_batch;
                self.failing &= batch.events == 0;
                batch.bytes[body..open_end].clone_into(self.open_spans.get_or_insert_default());
                self.renewed = if states_time { now } else { 0 };
                self.changed = if is_same { self.changed } else { now };
            }
            Err(error) => {
                status.fail(error);
                self.count_loss(source);
            }
        }
        self.checkpoint(source);
        self.destination.rotate_if_full();
        if (continues || outcome.is_ok()) && self.destination.needs_header() {
            self.next_file(source);
        }
        self.next_batch(now);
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
        source.notify(Notice::NamesLost);
    }

    fn checkpoint(&self, source: &mut dyn Source) {
        source.notify(Notice::Checkpoint(FilePosition {
            len: self.destination.len(),
            unexplained: self.holes.total(),
        }));
    }

    fn next_file(&mut self, source: &mut dyn Source) {
        source.notify(Notice::NextFile);
        self.gap = Some(source.now());
    }

    fn next_batch(&mut self, now: u64) {
        self.batch.clear();
        self.lists_in_batch = self.lists_in_file;
        if self.destination.needs_header() {
            let filters = self.filters();
            self.lists_in_batch = filters.categories.len();
            self.batch.begin_file(&self.process, &filters, self.gap);
        }
        self.holes.take_markers(now, &mut |marker| {
            self.batch.needs_event = true;
            self.batch.event(marker);
        });
        let len = self.batch.bytes.len();
        let wanted = len + WRITE_BYTES.max(TRAILERS_PER_WRITE * self.trailer_len());
        self.batch.room = wanted.min(self.destination.room()).max(len + 1);
    }
}
