//! Turns one track's records, in ring order, into events.

use std::sync::Arc;

use ringtrace_writer::{Buffer, Event, Kind, PlainSpan, Thread};

use super::context::Context;
use super::frame::{Detail, Frame, extent};
use super::pairs::{Half, Pairs};
use super::raw::{self, Line};
use super::snapshot::{Record, RecordKind};
use super::visitor::Visitor;
use crate::clock::Segment;
use crate::record::slot::{Slot, head};
use crate::record::tickets::{Parked, Ticket, Tickets};

/// Details kept for reuse.
const SPARE_DETAILS: usize = 64;

/// Where the reading of one track stands. It survives drains, saves and restarts.
#[derive(Clone, Debug)]
pub(crate) struct Lane {
    pub tid: u32,
    pub name: Option<Arc<str>>,
    /// The file has the name.
    pub announced: bool,
    /// The open spans, outermost first.
    pub frames: Vec<Frame>,
    /// The time of the latest record.
    pub last: u64,
    /// The drops that have been reported.
    pub reported: u64,
    segment: Segment,
}

impl Lane {
    pub fn new(tid: u32) -> Self {
        Self {
            tid,
            name: None,
            announced: false,
            frames: Vec::new(),
            last: 0,
            reported: 0,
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
    fn advance(&mut self, ticks: u64, context: &impl Context) -> u64 {
        self.last = self.nanos_at(ticks, context).max(self.last.wrapping_add(1));
        self.last
    }

    pub fn announce(&self, visit: impl FnOnce(&Event<'_>)) {
        let unnamed = || format!("thread {}", self.tid).into();
        let name = self.name.clone().unwrap_or_else(unnamed);
        visit(&Event::thread_name(Thread {
            tid: self.tid,
            name: &name,
        }));
    }

    /// Marks a hole of `count` events, at `nanos` if that is after the latest record.
    pub fn report_drops(&mut self, count: u64, nanos: u64, visitor: &mut impl Visitor) {
        self.reported += count;
        self.last = nanos.max(self.last.wrapping_add(1));
        visitor.event(&Event::new(Kind::Dropped(count), self.tid, self.last));
    }
}

/// What all tracks share while they are read.
pub(crate) struct Decoder<C> {
    pub context: C,
    pub pairs: Pairs,
    /// When the pass began: the time of a raw event that has only its caller's.
    pub now: u64,
    pid: u32,
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    spare: Vec<Box<Detail>>,
    lines: [Buffer; 2],
}

impl<C: Context> Decoder<C> {
    pub fn new(context: C) -> Self {
        Self {
            pid: context.pid(),
            context,
            pairs: Pairs::default(),
            now: 0,
            spare: Vec::new(),
            lines: Default::default(),
        }
    }

    /// Reads whole events from `slots` until the visitor is full, and returns how many records that was.
    /// Unless `complete`, the last event may be cut short, and is left.
    pub fn decode(
        &mut self,
        lane: &mut Lane,
        slots: &[Slot],
        complete: bool,
        visitor: &mut impl Visitor,
    ) -> usize {
        let mut rest = slots;
        loop {
            if rest
                .first()
                .is_some_and(|slot| slot.plain_tag() == head::BEGIN)
            {
                let (context, rest) = (&self.context, &mut rest);
                visitor.plain_spans(
                    lane.tid,
                    #[inline(always)]
                    || next_plain_span(lane, rest, context),
                );
            }
            let Some(slot) = rest.first().filter(|_| !visitor.is_full()) else {
                break;
            };
            let taken = if slot.plain_tag() == head::END {
                self.end(lane, slot, visitor);
                1
            } else if let Some(taken) = self.any_event(lane, rest, complete, visitor) {
                taken
            } else {
                break;
            };
            rest = &rest[taken..];
        }
        slots.len() - rest.len()
    }

    #[inline(always)]
    fn frame(&self, lane: &mut Lane, slot: &Slot, detail: Option<Box<Detail>>) -> Frame {
        let (name, cat) = (
            self.context.text(slot.name()),
            self.context.text(slot.cat()),
        );
        Frame::new(name, cat, lane.advance(slot.ticks(), &self.context), detail)
    }

    fn end(&mut self, lane: &mut Lane, slot: &Slot, visitor: &mut impl Visitor) {
        lane.advance(slot.ticks(), &self.context);
        let Some(mut frame) = lane.frames.pop() else {
            return self.context.malformed();
        };
        if frame.cleared {
            return;
        }
        if slot.value() != 0 {
            frame.note_lost_args();
        }
        if frame.is_block() {
            visitor.record(|| record(&frame, RecordKind::SpanEnd, lane, lane.last));
            let ([begin, end], owner) = (&mut self.lines, [self.pid, lane.tid]);
            let begin = raw::line(begin, &frame, Line::First, owner);
            let end = raw::line(end, &frame, Line::End(lane.last), owner);
            visitor.event(&frame.event(
                Kind::Block {
                    begin,
                    end,
                    dur: lane.last.wrapping_sub(frame.ts),
                },
                lane.tid,
            ));
        } else {
            close(lane, &frame, lane.last, visitor);
        }
        self.recycle(frame.detail);
    }

    /// One step for the event at the start of `slots`: its hole's marker, or itself.
    fn any_event(
        &mut self,
        lane: &mut Lane,
        slots: &[Slot],
        complete: bool,
        visitor: &mut impl Visitor,
    ) -> Option<usize> {
        let slot = &slots[0];
        let unreported = slot
            .drops_before()
            .map_or(0, |low| low.wrapping_sub(lane.reported as u32) as i32);
        if unreported > 0 && visitor.reports_drops() {
            let just_before = if slot.tag() == head::RAW_AT {
                0
            } else {
                lane.nanos_at(slot.ticks(), &self.context).saturating_sub(1)
            };
            lane.report_drops(unreported as u64, just_before, visitor);
            return Some(0);
        }
        let taken = extent(slots, complete)?;
        let detail = (taken > 1 || matches!(slot.tag(), head::BLOCK | head::RAW_AT)).then(|| {
            let mut detail = self.spare.pop().unwrap_or_default();
            detail.read(&slots[1..taken], &self.context);
            detail.is_block = slot.tag() == head::BLOCK;
            detail
        });
        match slot.tag() {
            head::BEGIN | head::BLOCK => {
                let frame = self.frame(lane, slot, detail);
                open(lane, frame, visitor);
            }
            head::INSTANT | head::COUNTER | head::GAUGE => self.point(lane, slot, detail, visitor),
            head::LATE_ARGS => {
                // A guard that was dropped out of turn leaves the others' depths too deep.
                let depth = (slot.value() as usize).min(lane.frames.len().saturating_sub(1));
                if let (Some(frame), Some(mut detail)) = (lane.frames.get_mut(depth), detail) {
                    frame.add_args(detail.args.drain(..));
                    self.recycle(Some(detail));
                }
            }
            head::RAW | head::RAW_AT => self.raw_event(lane, slot, detail, visitor),
            head::ASYNC_BEGIN..=head::FLOW_END => self.half(lane, slot, detail, visitor),
            head::LIFE => self.life(lane, slot, detail, visitor),
            _ => self.context.malformed(),
        }
        Some(taken)
    }

    fn point(
        &mut self,
        lane: &mut Lane,
        slot: &Slot,
        detail: Option<Box<Detail>>,
        visitor: &mut impl Visitor,
    ) {
        let frame = self.frame(lane, slot, detail);
        let (value, float) = (slot.value(), f64::from_bits(slot.value()));
        let (in_snapshot, in_file) = match slot.tag() {
            head::COUNTER => (RecordKind::Counter(value), Kind::Counter(value)),
            head::GAUGE => (RecordKind::Gauge(float), Kind::Gauge(float)),
            _ => (RecordKind::Instant, Kind::Instant),
        };
        visitor.record(|| record(&frame, in_snapshot, lane, frame.ts));
        visitor.event(&frame.event(in_file, lane.tid));
        self.recycle(frame.detail);
    }

    fn raw_event(
        &mut self,
        lane: &mut Lane,
        slot: &Slot,
        detail: Option<Box<Detail>>,
        visitor: &mut impl Visitor,
    ) {
        let stamp = (slot.tag() == head::RAW_AT).then(|| f64::from_bits(slot.ticks()));
        let frame = match detail {
            Some(mut detail) if stamp.is_some() => {
                detail.stamp = stamp;
                Frame::new(
                    self.context.text(slot.name()),
                    self.context.text(slot.cat()),
                    self.now,
                    Some(detail),
                )
            }
            detail => self.frame(lane, slot, detail),
        };
        let phase = raw::phase(&frame);
        if matches!(phase, "s" | "t" | "f") {
            anchor(lane);
        }
        let kind = if matches!(phase, "i" | "I") {
            RecordKind::Instant
        } else {
            RecordKind::Raw
        };
        let nanos = stamp.map_or(frame.ts, |micros| (micros * 1000.0).round() as u64);
        visitor.record(|| record(&frame, kind, lane, nanos));
        if stamp.is_none_or(f64::is_finite) {
            let line = raw::line(
                &mut self.lines[0],
                &frame,
                Line::First,
                [self.pid, lane.tid],
            );
            visitor.event(&frame.event(Kind::Raw(line), lane.tid));
        } else {
            visitor.filter(1);
        }
        self.recycle(frame.detail);
    }

    fn half(
        &mut self,
        lane: &mut Lane,
        slot: &Slot,
        detail: Option<Box<Detail>>,
        visitor: &mut impl Visitor,
    ) {
        let own_ticket = detail.as_ref().map_or(0, |detail| detail.ticket);
        let (kind, ticket) = match slot.tag() {
            head::ASYNC_BEGIN => (RecordKind::AsyncBegin, own_ticket),
            head::ASYNC_END => (RecordKind::AsyncEnd, slot.value()),
            head::FLOW_START => (RecordKind::FlowStart, own_ticket),
            _ => (RecordKind::FlowEnd, slot.value()),
        };
        let before = lane.last;
        let mut frame = self.frame(lane, slot, detail);
        if !self.pairs.is_cleared(Ticket(ticket)) {
            visitor.record(|| record(&frame, kind, lane, frame.ts));
        }
        let (tid, anchored) = match self.backdate(&mut frame) {
            Some(tid) => {
                // Ahead of any slice that began at that tick.
                frame.ts = frame.ts.saturating_sub(1);
                (tid, frame.ts > self.pairs.file_began)
            }
            None if slot.tag() >= head::FLOW_START => {
                // In JSON, Perfetto binds an arrow to the slice or instant that began last, even one
                // that has ended. So an end goes ahead of whatever its slice holds already.
                let around = lane.frames.last().filter(|around| around.ts < before);
                frame.ts = around.map_or(frame.ts, |around| around.ts + 1);
                (lane.tid, anchor(lane))
            }
            None => (lane.tid, false),
        };
        self.recycle(frame.detail.take_if(|detail| detail.size() == 0));
        self.pairs.add(
            Ticket(ticket),
            Half {
                tag: slot.tag(),
                tid,
                frame,
                anchored,
            },
            visitor,
        );
    }

    /// Moves a frame to the time that its `SINCE` part gives, and returns that part's track.
    fn backdate(&self, frame: &mut Frame) -> Option<u32> {
        let (ticks, tid) = frame.detail.as_ref()?.since?;
        frame.ts = self.context.segment_at(ticks).nanos_at(ticks).min(frame.ts);
        Some(tid)
    }

    fn life(
        &mut self,
        lane: &mut Lane,
        slot: &Slot,
        detail: Option<Box<Detail>>,
        visitor: &mut impl Visitor,
    ) {
        let id = detail.as_ref().map_or(0, |detail| detail.ticket);
        let mut frame = self.frame(lane, slot, detail);
        let Some(tid) = self.backdate(&mut frame) else {
            return self.context.malformed();
        };
        frame.pinned = true;
        let (dur, end_tid) = (lane.last - frame.ts, lane.tid);
        visitor.event(&frame.event(Kind::Async { id, dur, end_tid }, tid));
        self.recycle(frame.detail);
    }

    /// Completes the begins whose ends went into their tickets. False if the visitor filled up first.
    pub fn parked_ends(&mut self, tickets: &Tickets, visitor: &mut impl Visitor) -> bool {
        let mut after = Ticket(0);
        while tickets.any_parked()
            && let Some((ticket, begin, parked)) = self
                .pairs
                .find_begin_after(after, |ticket| tickets.parked(ticket))
        {
            if visitor.is_full() {
                return false;
            }
            after = ticket;
            let Parked::Ended { ticks, lost_args } = parked else {
                visitor.filter(u64::from(!begin.frame.cleared));
                self.pairs.remove(ticket);
                continue;
            };
            let mut frame =
                Frame::new("", "", self.context.segment_at(ticks).nanos_at(ticks), None);
            if lost_args {
                frame.note_lost_args();
            }
            if !begin.frame.cleared {
                visitor.track(begin.tid, None);
                visitor.record(|| Record {
                    name: begin.frame.owned_name(),
                    kind: RecordKind::AsyncEnd,
                    depth: 0,
                    nanos: frame.ts,
                });
            }
            self.pairs.add(
                ticket,
                Half {
                    tag: head::ASYNC_END,
                    tid: begin.tid,
                    frame,
                    anchored: false,
                },
                visitor,
            );
        }
        true
    }

    /// Shows the lane's open spans, outermost first, after its name if the file lacks that.
    pub fn open_spans(&mut self, lane: &Lane, visit: &mut dyn FnMut(&Event<'_>)) {
        let mut frames = lane
            .frames
            .iter()
            .zip(0..)
            .filter(|(frame, _)| !frame.cleared)
            .peekable();
        if frames.peek().is_some() && !lane.announced {
            lane.announce(&mut *visit);
        }
        for (frame, depth) in frames {
            let kind = if frame.is_block() {
                Kind::Raw(raw::line(
                    &mut self.lines[0],
                    frame,
                    Line::First,
                    [self.pid, lane.tid],
                ))
            } else {
                Kind::Open { depth }
            };
            visit(&frame.event(kind, lane.tid));
        }
    }

    fn recycle(&mut self, detail: Option<Box<Detail>>) {
        if let Some(mut detail) = detail.filter(|_| self.spare.len() < SPARE_DETAILS) {
            detail.clear();
            self.spare.push(detail);
        }
    }
}

/// Reads up to the end of the next span, unless anything but a plain begin or a plain span's end comes first.
#[inline(always)]
fn next_plain_span(
    lane: &mut Lane,
    rest: &mut &[Slot],
    context: &impl Context,
) -> Option<PlainSpan> {
    let is_plain_end = |slot: &Slot| slot.plain_tag() == head::END && slot.value() == 0;
    let (name, cat, ts, end) = loop {
        match *rest {
            [begin, after @ ..] if begin.plain_tag() == head::BEGIN => {
                let (name, cat) = (context.text(begin.name()), context.text(begin.cat()));
                let ts = lane.advance(begin.ticks(), context);
                // A span with nothing inside never needs the stack.
                if let [end, after @ ..] = after
                    && is_plain_end(end)
                {
                    *rest = after;
                    break (name, cat, ts, end);
                }
                *rest = after;
                lane.frames.push(Frame::new(name, cat, ts, None));
            }
            [end, after @ ..] if is_plain_end(end) => {
                let frame = lane
                    .frames
                    .pop_if(|frame| frame.detail.is_none() && !frame.cleared && !frame.pinned)?;
                *rest = after;
                break (frame.name, frame.cat, frame.ts, end);
            }
            _ => return None,
        }
    };
    let dur = lane.advance(end.ticks(), context).wrapping_sub(ts);
    Some(PlainSpan {
        name,
        cat,
        ts,
        dur,
        depth: lane.frames.len() as u32,
    })
}

#[inline(always)]
fn record(frame: &Frame, kind: RecordKind, lane: &Lane, nanos: u64) -> Record {
    Record {
        name: frame.owned_name(),
        kind,
        depth: lane.frames.len() as u32,
        nanos,
    }
}

#[inline(always)]
fn open(lane: &mut Lane, frame: Frame, visitor: &mut impl Visitor) {
    visitor.record(|| record(&frame, RecordKind::SpanBegin, lane, frame.ts));
    lane.frames.push(frame);
}

/// Gives a span that is off the stack.
#[inline(always)]
fn close(lane: &Lane, frame: &Frame, end: u64, visitor: &mut impl Visitor) {
    visitor.record(|| record(frame, RecordKind::SpanEnd, lane, end));
    let kind = Kind::Span {
        dur: end.wrapping_sub(frame.ts),
        depth: lane.frames.len() as u32,
    };
    visitor.event(&frame.event(kind, lane.tid));
}

/// Ties an arrow to the innermost open span. False if there is none.
fn anchor(lane: &mut Lane) -> bool {
    lane.frames.last_mut().is_some_and(|frame| {
        frame.pinned = true;
        !frame.cleared
    })
}
