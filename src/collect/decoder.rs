//! Turns one track's records, in ring order, into events.

use ringtrace_writer::{Buffer, Event, Kind};

use super::context::Context;
use super::frame::{Detail, Frame, extent};
use super::pairs::Pairs;
use super::raw::{self, Line};
use super::snapshot::RecordKind;
use super::track_state::{TrackState, anchor, close, next_plain_span, open, record};
use super::visitor::Visitor;
use ringtrace_core::record::slot::{Slot, head};

/// Details kept for reuse.
const SPARE_DETAILS: usize = 64;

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
        lane: &mut TrackState,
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
    pub(super) fn frame(
        &self,
        lane: &mut TrackState,
        slot: &Slot,
        detail: Option<Box<Detail>>,
    ) -> Frame {
        let (name, cat) = (
            self.context.text(slot.name()),
            self.context.text(slot.cat()),
        );
        Frame::new(name, cat, lane.advance(slot.ticks(), &self.context), detail)
    }

    fn end(&mut self, lane: &mut TrackState, slot: &Slot, visitor: &mut impl Visitor) {
        lane.advance(slot.ticks(), &self.context);
        let Some(mut frame) = lane.frames.pop() else {
            return self.malformed(lane);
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
        lane: &mut TrackState,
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
            _ => self.malformed(lane),
        }
        Some(taken)
    }

    fn point(
        &mut self,
        lane: &mut TrackState,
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
        lane: &mut TrackState,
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

    /// Shows the lane's open spans, outermost first, after its name if the file lacks that.
    pub fn open_spans(&mut self, lane: &TrackState, visit: &mut dyn FnMut(&Event<'_>)) {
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

    #[cold]
    pub(super) fn malformed(&self, lane: &mut TrackState) {
        lane.damaged += 1;
        self.context.malformed();
    }

    pub(super) fn recycle(&mut self, detail: Option<Box<Detail>>) {
        if let Some(mut detail) = detail.filter(|_| self.spare.len() < SPARE_DETAILS) {
            detail.clear();
            self.spare.push(detail);
        }
    }
}
