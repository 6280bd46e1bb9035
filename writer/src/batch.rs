//! The events of one write: filtered, encoded and counted.

use crate::flight::{Line, Watch};
use crate::{Buffer, Encoder, Event, Format, Kind, PlainSpan, Process};

/// How much a write carries. Writes of 64 to 256 KiB are the fastest; smaller ones reach half the rate.
pub(crate) const WRITE_BYTES: usize = 256 << 10;

/// Events of one thread that are missing, or would be if the write failed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hole {
    pub tid: u32,
    pub ts: u64,
    pub count: u64,
}

/// Encoded events on their way to a file.
#[derive(Debug)]
pub struct Batch {
    pub(crate) encoder: Encoder,
    pub(crate) bytes: Buffer,
    /// The length at which it is full.
    pub(crate) room: usize,
    /// The length of the file's header, if it starts with one.
    pub(crate) header: usize,
    /// Its events, and those that its drop markers stand for, by runs of one thread.
    pub(crate) stakes: Vec<Hole>,
    pub(crate) needs_event: bool,
    pub(crate) events: u64,
    pub(crate) filtered: u64,
    pub(crate) min_duration: u64,
    /// A flight recorder's view of each event.
    pub(crate) flight: Option<Box<(Vec<Line>, Watch)>>,
}

impl Batch {
    /// An empty batch for events of the process `pid`.
    pub fn new(format: Format, pid: u32) -> Self {
        Self {
            encoder: Encoder::new(format, pid),
            bytes: Buffer::default(),
            room: WRITE_BYTES,
            header: 0,
            stakes: Vec::new(),
            needs_event: false,
            events: 0,
            filtered: 0,
            min_duration: 0,
            flight: None,
        }
    }

    /// Whether it is time to write. It always takes one event, however large, if it begins a file or
    /// follows a failed write: names and markers alone could fill it again and again.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= self.room && (self.events > 0 || !self.needs_event)
    }

    /// Adds an event, or counts it as filtered.
    #[inline(always)]
    pub fn push(&mut self, event: &Event<'_>) {
        let weight = event.weight();
        let too_short = event
            .duration()
            .is_some_and(|dur| dur < self.min_duration && !event.pinned);
        if too_short || !event.is_writable() {
            return self.filter(weight);
        }
        let start = self.bytes.len();
        self.encoder.event(&mut self.bytes, event);
        self.events += weight;
        self.stake(
            event.tid,
            event.ts,
            if let Kind::Dropped(count) = event.kind {
                count
            } else {
                weight
            },
        );
        if self.flight.is_some() {
            self.note_for_flight(*event, start);
        }
    }

    /// Adds spans of the thread `tid` until `next` has none or the batch is full. It may stop sooner.
    /// This is [`Batch::push`] with all that does not depend on the span taken out of the loop.
    #[inline(always)]
    pub fn push_plain(&mut self, tid: u32, next: impl FnMut() -> Option<PlainSpan>) {
        if self.flight.is_some() {
            return;
        }
        let (out, limits) = (&mut self.bytes, (self.room, self.min_duration));
        let (written, filtered, ts) = match &mut self.encoder {
            Encoder::Json(json) => run(out, limits, next, |out, span| {
                json.plain_span(out, tid, span)
            }),
            Encoder::Pftrace(pftrace) => {
                let pftrace = &mut **pftrace;
                run(out, limits, next, |out, span| {
                    pftrace.event(out, &span.event(tid))
                })
            }
        };
        self.events += written;
        self.filtered += filtered;
        self.stake(tid, ts, written);
    }

    #[inline(always)]
    fn stake(&mut self, tid: u32, ts: u64, count: u64) {
        match self.stakes.last_mut() {
            Some(run) if run.tid == tid => run.count += count,
            _ if count == 0 => {}
            _ => self.stakes.push(Hole { tid, ts, count }),
        }
    }

    /// Counts events that the source left out.
    #[inline]
    pub fn filter(&mut self, count: u64) {
        self.filtered += count;
    }

    #[inline(never)]
    fn note_for_flight(&mut self, event: Event<'_>, start: usize) {
        if let Some((lines, watch)) = self.flight.as_deref_mut() {
            lines.push(Line::of(&event, self.bytes.len() - start));
            watch.closed(&event);
        }
    }

    pub(crate) fn begin_file(&mut self, process: &Process) {
        self.encoder.header(&mut self.bytes, process);
        (self.header, self.needs_event) = (self.bytes.len(), true);
    }

    pub(crate) fn provisional(&mut self, event: &Event<'_>) {
        self.encoder.provisional(&mut self.bytes, event);
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.truncate(0);
        self.stakes.clear();
        (self.header, self.events, self.needs_event) = (0, 0, false);
    }
}

/// Returns the spans written and filtered, and the time of one that was written. A function for each
/// format, so that its loop has the registers to itself.
#[inline(never)]
fn run(
    out: &mut Buffer,
    (room, min_duration): (usize, u64),
    mut next: impl FnMut() -> Option<PlainSpan>,
    mut encode: impl FnMut(&mut Buffer, PlainSpan),
) -> (u64, u64, u64) {
    let (mut written, mut filtered, mut ts) = (0, 0, 0);
    while out.len() < room
        && let Some(span) = next()
    {
        if span.dur < min_duration {
            filtered += 1;
        } else {
            encode(out, span);
            (written, ts) = (written + 1, span.ts);
        }
    }
    (written, filtered, ts)
}
