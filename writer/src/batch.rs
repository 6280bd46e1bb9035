//! The events of one write: filtered, encoded and counted.

use crate::{
    Buffer, Encoder, Event, Filters, Format, Kind, MinDuration, PlainSpan, Process, Sink, chrome,
};

/// How much a write carries. Writes of 64 to 256 KiB are the fastest; smaller ones reach half the rate.
pub(crate) const WRITE_BYTES: usize = 256 << 10;

/// Consecutive events of one thread, which would be missing if the write failed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub tid: u32,
    pub ts: u64,
    pub count: u64,
    pub is_of_states: bool,
}

impl Run {
    /// What `event` alone accounts for.
    #[inline(always)]
    pub fn of(event: &Event<'_>) -> Self {
        Self {
            tid: event.tid,
            ts: event.ts,
            count: event.accounts_for(),
            is_of_states: event.is_about_states(),
        }
    }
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
    /// Its events, and those that its drop markers stand for.
    pub(crate) runs: Vec<Run>,
    pub(crate) needs_event: bool,
    pub(crate) events: u64,
    pub(crate) filtered: u64,
    pub(crate) min_duration: MinDuration,
    /// The bytes that compression took off.
    saved: usize,
    #[cfg(not(ringtrace_injected))]
    pub(crate) deflater: Option<crate::pftrace::Deflater>,
}

impl Batch {
    /// An empty batch for events of the process `pid`.
    pub fn new(format: Format, pid: u32) -> Self {
        Self {
            encoder: Encoder::new(format, pid),
            bytes: Buffer::default(),
            room: WRITE_BYTES,
            header: 0,
            runs: Vec::new(),
            needs_event: false,
            events: 0,
            filtered: 0,
            min_duration: MinDuration::default(),
            saved: 0,
            #[cfg(not(ringtrace_injected))]
            deflater: None,
        }
    }

    /// What ended before `gap` may be missing from the file.
    pub(crate) fn begin_file(&mut self, process: &Process, filters: &Filters, gap: Option<u64>) {
        self.encoder.header(&mut self.bytes, process);
        self.state_filters(process.pid, filters);
        if let Some(until) = gap {
            self.encoder.event(&mut self.bytes, &Event::gap(until));
        }
        (self.header, self.needs_event) = (self.bytes.len(), true);
    }

    /// Appends the metadata event for `filters`, if they leave anything out. It is not counted.
    pub(crate) fn state_filters(&mut self, pid: u32, filters: &Filters) {
        if let Some(object) = chrome::filters(filters, pid) {
            let event = Event {
                raw: &[object],
                ..Event::new(Kind::Raw, pid, 0)
            };
            self.encoder.event(&mut self.bytes, &event);
        }
    }

    /// Compresses its events, if it is to. The header stays as it is, since it says whose file this is.
    pub(crate) fn compress(&mut self) {
        #[cfg(not(ringtrace_injected))]
        if let Some(deflater) = &mut self.deflater {
            let before = self.bytes.len();
            deflater.pack(&mut self.bytes, self.header);
            self.saved = before - self.bytes.len();
        }
    }

    pub(crate) fn trailer_event(&mut self, event: &Event<'_>) {
        let write = &mut |event: &Event<'_>| self.encoder.trailer_event(&mut self.bytes, event);
        self.min_duration.show_open(event, write);
    }

    pub(crate) fn clear(&mut self) {
        if let Encoder::Pftrace(pftrace) = &mut self.encoder {
            pftrace.count_written(self.bytes.len() + std::mem::take(&mut self.saved));
        }
        self.bytes.truncate(0);
        self.runs.clear();
        (self.header, self.events, self.needs_event) = (0, 0, false);
    }

    #[inline(always)]
    fn count(&mut self, event: &Event<'_>) {
        self.events += event.weight();
        self.needs_event &= !matches!(event.kind, Kind::State(_) | Kind::LiveBytes(_) | Kind::Heap);
        self.add_to_run(Run::of(event));
    }

    #[inline(never)]
    fn event_if_long_enough(&mut self, event: &Event<'_>) {
        let write = &mut |event: &Event<'_>| self.encoder.event(&mut self.bytes, event);
        match self.min_duration.apply(event, write) {
            true => self.count(event),
            false => self.filter(event.weight()),
        }
    }

    #[inline(always)]
    fn add_to_run(&mut self, more: Run) {
        match self.runs.last_mut() {
            Some(run) if run.tid == more.tid => run.count += more.count,
            _ if more.count == 0 => {}
            _ => self.runs.push(more),
        }
    }
}

impl Sink for Batch {
    /// It always takes one event, however large, if it begins a file or follows a failed write: names and
    /// markers alone could fill it again and again.
    #[inline(always)]
    fn is_full(&self) -> bool {
        self.bytes.len() >= self.room && (self.events > 0 || !self.needs_event)
    }

    #[inline(always)]
    fn event(&mut self, event: &Event<'_>) {
        if self.min_duration.nanos() > 0 || !event.passes(0) {
            return self.event_if_long_enough(event);
        }
        self.encoder.event(&mut self.bytes, event);
        self.count(event);
    }

    #[inline(always)]
    fn plain_spans(&mut self, tid: u32, mut next: impl FnMut() -> Option<PlainSpan>) {
        if self.min_duration.nanos() > 0 {
            while self.bytes.len() < self.room
                && let Some(span) = next()
            {
                self.event_if_long_enough(&span.event(tid));
            }
            return;
        }
        let (out, room) = (&mut self.bytes, self.room);
        let (written, ts) = match &mut self.encoder {
            Encoder::Json(json) => {
                encode_all(out, room, next, |out, span| json.plain_span(out, tid, span))
            }
            Encoder::Pftrace(pftrace) => {
                let pftrace = &mut **pftrace;
                encode_all(out, room, next, |out, span| {
                    pftrace.event(out, &span.event(tid))
                })
            }
        };
        self.events += written;
        self.add_to_run(Run {
            tid,
            ts,
            count: written,
            is_of_states: false,
        });
    }

    #[inline]
    fn filter(&mut self, count: u64) {
        self.filtered += count;
    }
}

/// Returns the spans written, and the time of one of them. A function for each format, so that its loop has the
/// registers to itself.
#[inline(never)]
fn encode_all(
    out: &mut Buffer,
    room: usize,
    mut next: impl FnMut() -> Option<PlainSpan>,
    mut encode: impl FnMut(&mut Buffer, PlainSpan),
) -> (u64, u64) {
    let (mut written, mut ts) = (0, 0);
    while out.len() < room
        && let Some(span) = next()
    {
        encode(out, span);
        (written, ts) = (written + 1, span.ts);
    }
    (written, ts)
}
