//! What the collector remembers of one track: its clock, its drops and its stack of open spans.

use std::sync::Arc;

use ringtrace_writer::{Event, Kind, NamedThread, PlainSpan, RecordKind, Role};

use super::context::Context;
use super::frame::Frame;
use ringtrace_core::clock::Segment;
use ringtrace_core::record::slot::{Slot, head};
use ringtrace_writer::Sink;

/// Where the reading of one track stands. It survives drains, saves and restarts.
#[derive(Clone, Debug)]
pub struct TrackState {
    pub tid: u32,
    /// The system's number for the thread, or 0.
    pub os_tid: u64,
    pub name: Option<Arc<str>>,
    /// The file has the name.
    pub announced: bool,
    /// The open spans, outermost first.
    pub frames: Vec<Frame>,
    /// Their size, as of the latest `fit`.
    pub open_bytes: usize,
    /// The time of the latest record.
    pub last: u64,
    /// The drops that have been reported.
    pub reported: u64,
    /// Records that were skipped as damaged, and are not yet among the track's drops.
    pub damaged: u64,
    segment: Segment,
}

impl TrackState {
    pub fn new(tid: u32) -> Self {
        Self {
            tid,
            os_tid: 0,
            name: None,
            announced: false,
            frames: Vec::new(),
            open_bytes: 0,
            last: 0,
            reported: 0,
            damaged: 0,
            segment: Segment::EMPTY,
        }
    }

    #[inline(always)]
    pub fn nanos_at(&mut self, ticks: u64, context: &impl Context) -> u64 {
        if self.segment.covers(ticks) {
            self.segment.nanos_within(ticks)
        } else {
            self.nanos_beyond(ticks, context)
        }
    }

    #[cold]
    #[inline(never)]
    fn nanos_beyond(&mut self, ticks: u64, context: &impl Context) -> u64 {
        self.segment = context.segment_at(ticks);
        self.segment.nanos_at(ticks)
    }

    /// The time of the next record. Viewers misplace spans whose times tie, so each is later than the last.
    #[inline(always)]
    pub(super) fn advance(&mut self, ticks: u64, context: &impl Context) -> u64 {
        self.last = self.nanos_at(ticks, context).max(self.last.wrapping_add(1));
        self.last
    }

    /// Roughly how long `ticks` last, at the time of the latest record.
    pub(super) fn micros_in(&self, ticks: u64) -> u32 {
        let nanos = (u128::from(ticks) * u128::from(self.segment.slope)) >> 32;
        (nanos / 1000).try_into().unwrap_or(u32::MAX)
    }

    /// Cuts the open spans that do not fit in `room` bytes. The outer ones are served first.
    pub(super) fn fit(&mut self, room: usize) {
        self.open_bytes = self
            .frames
            .iter_mut()
            .fold(0, |used, frame| used + frame.fit(room.saturating_sub(used)));
    }

    pub fn thread(&self) -> NamedThread<'_> {
        NamedThread {
            tid: self.tid,
            name: self.name.as_deref(),
            role: Role::Thread(self.os_tid),
        }
    }

    /// Marks a hole of `count` events, at `nanos` if that is after the latest record.
    pub fn report_drops(&mut self, count: u64, nanos: u64, sink: &mut impl Sink) {
        self.reported += count;
        self.last = nanos.max(self.last.wrapping_add(1));
        sink.event(&Event::new(Kind::Dropped(count), self.tid, self.last));
    }
}

/// Reads up to the end of the next span, unless anything but a plain begin or a plain span's end comes first.
#[inline(always)]
pub(super) fn next_plain_span(
    state: &mut TrackState,
    rest: &mut &[Slot],
    context: &impl Context,
) -> Option<PlainSpan> {
    let is_plain_end = |slot: &Slot| slot.plain_tag() == head::END && slot.value() == 0;
    let (name, cat, ts, end) = loop {
        match *rest {
            [begin, after @ ..] if begin.plain_tag() == head::BEGIN => {
                begin.prefetch_later_ones();
                let (name, cat) = (context.text(begin.name()), context.text(begin.cat()));
                let ts = state.advance(begin.ticks(), context);
                // A span with nothing inside never needs the stack.
                if let [end, after @ ..] = after
                    && is_plain_end(end)
                {
                    *rest = after;
                    break (name, cat, ts, end);
                }
                *rest = after;
                state.frames.push(Frame::new(name, cat, ts, None));
            }
            [end, after @ ..] if is_plain_end(end) => {
                let frame = state
                    .frames
                    .pop_if(|frame| frame.detail.is_none() && !frame.cleared && !frame.pinned)?;
                *rest = after;
                break (frame.name, frame.cat, frame.ts, end);
            }
            _ => return None,
        }
    };
    let dur = state.advance(end.ticks(), context).wrapping_sub(ts);
    Some(PlainSpan {
        name,
        cat,
        ts,
        dur,
        depth: state.frames.len() as u32,
    })
}

#[inline(always)]
pub(super) fn record(
    frame: &Frame,
    kind: RecordKind,
    state: &TrackState,
    nanos: u64,
    sink: &mut impl Sink,
) {
    sink.record(
        state.tid,
        kind,
        frame.name(),
        state.frames.len() as u32,
        nanos,
    );
}

#[inline(always)]
pub(super) fn open(state: &mut TrackState, frame: Frame, sink: &mut impl Sink) {
    record(&frame, RecordKind::SpanBegin, state, frame.ts, sink);
    state.frames.push(frame);
}

/// Gives a span that is off the stack.
#[inline(always)]
pub(super) fn close(state: &TrackState, frame: &Frame, end: u64, sink: &mut impl Sink) {
    record(frame, RecordKind::SpanEnd, state, end, sink);
    let kind = Kind::Span {
        dur: end.wrapping_sub(frame.ts),
        depth: state.frames.len() as u32,
    };
    sink.event(&frame.event(kind, state.tid));
}

/// Ties an arrow to the innermost open span. False if there is none.
pub(super) fn anchor(state: &mut TrackState) -> bool {
    state.frames.last_mut().is_some_and(|frame| {
        frame.pinned = true;
        !frame.cleared
    })
}
