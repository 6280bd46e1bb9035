//! Passes: from a source, through a batch, to a destination, with the books kept on the way.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::batch::{Hole, WRITE_BYTES};
use crate::output::Reserve;
use crate::{
    Batch, Destination, Dump, Event, Format, Kind, Mark, Process, Source, Status, UNTRACKED,
};

/// Threads whose lost events are told apart while writes keep failing.
const MAX_HOLES: usize = 1024;
/// The tail is written again with every write. A long one makes writes this many times its size...
const TAILS_PER_WRITE: usize = 4;
/// ...or else this far apart, for each of its bytes.
const REST_PER_TAIL_BYTE: Duration = Duration::from_nanos(50);

/// All that the writer thread owns.
pub struct Pump<S> {
    source: S,
    destination: Destination,
    format: Format,
    process: Process,
    status: Arc<Status>,
    batch: Batch,
    /// The tail that the file ends with.
    tail: Vec<u8>,
    tail_built: Instant,
    /// What failed writes took, by thread, until a marker for it is in a batch.
    holes: BTreeMap<u32, Hole>,
    /// Events were lost, and no flush has said so yet.
    unreported_loss: bool,
    /// Events were lost, and none has been written since.
    failing: bool,
    reserve: Option<Reserve>,
}

impl<S: Source> Pump<S> {
    /// A pump that has written nothing yet. Closed spans under `min_duration` are filtered.
    pub fn new(
        mut source: S,
        mut destination: Destination,
        format: Format,
        process: Process,
        min_duration: Duration,
        status: Arc<Status>,
    ) -> Self {
        source.next_file();
        let mut batch = Batch::new(format, process.pid);
        batch.min_duration = crate::nanos(min_duration);
        if let Destination::Flight(flight) = &mut destination {
            batch.flight = Some(Box::new((Vec::new(), flight.take_watch())));
        }
        let mut pump = Self {
            source,
            destination,
            format,
            process,
            status,
            batch,
            tail: Vec::new(),
            tail_built: Instant::now(),
            holes: BTreeMap::new(),
            unreported_loss: false,
            failing: false,
            reserve: None,
        };
        pump.next_batch();
        pump
    }

    /// The source, between passes.
    pub fn source(&mut self) -> &mut S {
        &mut self.source
    }

    /// Writes the header and the open spans, so that the file is a trace from the start.
    pub fn open(&mut self) -> io::Result<()> {
        self.write(false)?;
        self.reserve = self.destination.reserve_room();
        Ok(())
    }

    /// A pass that nobody waits for.
    pub fn poll(&mut self) {
        self.pull_all();
        let tail = self.tail.len();
        let rested = || self.tail_built.elapsed() >= REST_PER_TAIL_BYTE.saturating_mul(tail as u32);
        if self.source.holds_until_settled() || rested() {
            // The status has the error.
            let _ = self.write(false);
        }
        self.watch(false);
    }

    /// A pass, after which all that was recorded before is in the file. Returns the events it wrote.
    /// It fails if events were lost since the last flush.
    pub fn flush(&mut self) -> io::Result<usize> {
        let before = self.status.written.get();
        self.check_file();
        self.destination.wake();
        let outcome = self.pass();
        self.report_loss().and(outcome)?;
        Ok((self.status.written.get() - before) as usize)
    }

    /// A pass that ends with a write, and leaves any loss for a flush to report.
    pub fn pass(&mut self) -> io::Result<()> {
        self.pull_all();
        let outcome = self.write(false);
        self.watch(false);
        outcome
    }

    /// A pass, and then a flight recorder's window. `None` for any other destination.
    pub fn dump(&mut self) -> Option<Dump> {
        let _ = self.pass();
        match &mut self.destination {
            Destination::Flight(flight) => Some(flight.dump(&mut self.source, &self.process)),
            _ => None,
        }
    }

    /// The last pass. Closes the destination, and hands back the source.
    pub fn finish(mut self) -> (S, io::Result<()>) {
        self.pull_all();
        let written = self.write(true);
        if written.is_err() {
            // The markers alone may fit where the events did not.
            self.destination.wait_for_compression();
            self.reserve = None;
            let _ = self.write(true);
        }
        self.watch(true);
        self.unreported_loss |= self.failing;
        let outcome = self.report_loss().and(written);
        let closed = self
            .destination
            .close()
            .inspect_err(|error| self.status.fail(error));
        (self.source, outcome.and(closed))
    }

    fn report_loss(&mut self) -> io::Result<()> {
        let lost = std::mem::take(&mut self.unreported_loss);
        self.status.error().filter(|_| lost).map_or(Ok(()), Err)
    }

    /// Begins a new trace if the file was truncated or removed. Each write checks that too, but by then
    /// its events are encoded for the old file, and are lost.
    fn check_file(&mut self) {
        if let Err(error) = self.destination.check()
            && self.destination.needs_header()
        {
            if self.batch.events > 0 {
                self.status.fail(&error);
            }
            self.count_loss();
            self.source.next_file();
            self.next_batch();
            // A black box cannot be recovered without its trace.
            if self.source.holds_until_settled() {
                self.destination.wake();
                let _ = self.write(false);
            }
        }
    }

    fn pull_all(&mut self) {
        self.check_file();
        self.source.begin_pass();
        while !self.source.pull(&mut self.batch) {
            let _ = self.write(false);
        }
    }

    fn watch(&mut self, last: bool) {
        if let (Destination::Flight(flight), Some((_, watch))) =
            (&mut self.destination, self.batch.flight.as_deref_mut())
        {
            flight.dump_if_slow(watch, &mut self.source, &self.process, last);
        }
    }

    /// Writes the batch and a new tail, unless the file would stay as it is.
    fn write(&mut self, last: bool) -> io::Result<()> {
        let Self {
            batch,
            source,
            status,
            ..
        } = self;
        status.filtered.add(std::mem::take(&mut batch.filtered));
        status.progress.add(1);
        if let Destination::Flight(flight) = &mut self.destination {
            flight.keep(batch, source.now());
            source.forget_names();
            self.settle();
            self.next_batch();
            return Ok(());
        }

        let body = batch.bytes.len();
        if last || self.destination.rewrites_tail() {
            source.open_spans(&mut |event| batch.provisional(event));
            batch.bytes.put(self.format.footer());
        }
        self.tail_built = Instant::now();
        let unchanged = body == batch.header && batch.bytes[body..] == self.tail;
        if unchanged && !self.destination.awaits_first_write() {
            batch.bytes.truncate(body);
            self.settle();
            return Ok(());
        }

        let continues = !self.destination.needs_header();
        let outcome = self.destination.write(&batch.bytes, body);
        match &outcome {
            Ok(()) => {
                status.written.add(batch.events);
                self.failing &= batch.events == 0;
                batch.bytes[body..].clone_into(&mut self.tail);
            }
            Err(error) => {
                status.fail(error);
                self.count_loss();
            }
        }
        self.settle();
        self.destination.rotate_if_full();
        if (continues || outcome.is_ok()) && self.destination.needs_header() {
            self.source.next_file();
        }
        self.next_batch();
        outcome
    }

    fn count_loss(&mut self) {
        self.status.lost.add(self.batch.events);
        self.unreported_loss |= self.batch.events > 0;
        self.failing |= self.batch.events > 0;
        for &stake in &self.batch.stakes {
            let apart = self.holes.len() < MAX_HOLES || self.holes.contains_key(&stake.tid);
            let tid = if apart { stake.tid } else { UNTRACKED };
            let hole = self.holes.entry(tid).or_insert(Hole {
                tid,
                count: 0,
                ..stake
            });
            hole.count += stake.count;
        }
        self.batch.encoder.forget();
        self.source.forget_names();
    }

    fn settle(&mut self) {
        let unexplained = self.holes.values().map(|hole| hole.count).sum();
        self.source.settle(Mark {
            len: self.destination.len(),
            unexplained,
        });
    }

    fn next_batch(&mut self) {
        self.batch.clear();
        if self.destination.needs_header() {
            self.batch.begin_file(&self.process);
        }
        self.batch.needs_event |= !self.holes.is_empty();
        for hole in std::mem::take(&mut self.holes).into_values() {
            self.batch
                .push(&Event::new(Kind::Dropped(hole.count), hole.tid, hole.ts));
        }
        let wanted = self.batch.bytes.len() + WRITE_BYTES.max(TAILS_PER_WRITE * self.tail.len());
        self.batch.room = wanted
            .min(self.destination.room())
            .max(self.batch.bytes.len() + 1);
    }
}
