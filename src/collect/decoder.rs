//! Turns one track's records, in ring order, into events.

use ringtrace_writer::{Event, Kind, RecordKind};

use super::context::Context;
use super::frame::{Detail, Frame, extent};
use super::pairs::Pairs;
use super::raw;
use super::track_state::{TrackState, anchor, close, next_plain_span, open, record};
use ringtrace_core::record::slot::{Slot, head};
use ringtrace_writer::Sink;

/// Details kept for reuse.
const SPARE_DETAILS: usize = 64;

/// What all tracks share while they are read.
pub struct Decoder<C> {
    pub context: C,
    pub pairs: Pairs,
    /// When the pass began: the time of a raw event that has only its caller's.
    pub now: u64,
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    spare: Vec<Box<Detail>>,
}

impl<C: Context> Decoder<C> {
    pub fn new(context: C) -> Self {
        Self {
            context,
            pairs: Pairs::default(),
            now: 0,
            spare: Vec::new(),
        }
    }

    /// Reads whole events from `slots` until the sink is full, and returns how many records that was.
    /// Unless `complete`, the last event may be cut short, and is left.
    pub fn decode(
        &mut self,
        state: &mut TrackState,
        slots: &[Slot],
        complete: bool,
        sink: &mut impl Sink,
    ) -> usize {
        let mut rest = slots;
        loop {
            if rest
                .first()
                .is_some_and(|slot| slot.plain_tag() == head::BEGIN)
            {
                let (context, rest) = (&self.context, &mut rest);
                sink.plain_spans(
                    state.tid,
                    #[inline(always)]
                    || next_plain_span(state, rest, context),
                );
            }
            let Some(slot) = rest.first().filter(|_| !sink.is_full()) else {
                break;
            };
            let taken = if slot.plain_tag() == head::END {
                self.end(state, slot, sink);
                1
            } else if let Some(taken) = self.any_event(state, rest, complete, sink) {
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
        state: &mut TrackState,
        slot: &Slot,
        detail: Option<Box<Detail>>,
    ) -> Frame {
        let (name, cat) = (
            self.context.text(slot.name()),
            self.context.text(slot.cat()),
        );
        Frame::new(
            name,
            cat,
            state.advance(slot.ticks(), &self.context),
            detail,
        )
    }

    fn end(&mut self, state: &mut TrackState, slot: &Slot, sink: &mut impl Sink) {
        state.advance(slot.ticks(), &self.context);
        let Some(mut frame) = state.frames.pop() else {
            return self.malformed(state);
        };
        if frame.cleared {
            return;
        }
        if slot.value() != 0 {
            frame.note_lost_args();
        }
        if frame.is_block() {
            record(&frame, RecordKind::SpanEnd, state, state.last, sink);
            let raw = &[
                raw::first(&frame, state.tid, &self.context),
                raw::end(&frame, state.last, [self.context.pid(), state.tid]),
            ];
            let (dur, depth) = (state.last.wrapping_sub(frame.ts), state.frames.len() as u32);
            sink.event(&Event {
                raw,
                ..frame.event(Kind::Block { dur, depth }, state.tid)
            });
        } else {
            close(state, &frame, state.last, sink);
        }
        self.recycle(frame.detail);
    }

    /// One step for the event at the start of `slots`: its hole's marker, or itself.
    fn any_event(
        &mut self,
        state: &mut TrackState,
        slots: &[Slot],
        complete: bool,
        sink: &mut impl Sink,
    ) -> Option<usize> {
        let slot = &slots[0];
        let unreported = slot
            .drops_before()
            .map_or(0, |low| low.wrapping_sub(state.reported as u32) as i32);
        if unreported > 0 && sink.reports_drops() {
            let just_before = if slot.tag() == head::RAW_AT {
                0
            } else {
                state
                    .nanos_at(slot.ticks(), &self.context)
                    .saturating_sub(1)
            };
            state.report_drops(unreported as u64, just_before, sink);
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
                let mut frame = self.frame(state, slot, detail);
                if let Some(poll) = frame.detail.as_mut().filter(|it| it.life_began != 0) {
                    poll.age_micros = state.micros_in(slot.ticks().saturating_sub(poll.life_began));
                }
                open(state, frame, sink);
            }
            head::INSTANT | head::COUNTER | head::GAUGE => self.point(state, slot, detail, sink),
            head::LATE_ARGS => {
                // A guard that was dropped out of turn leaves the others' depths too deep.
                let depth = (slot.value() as usize).min(state.frames.len().saturating_sub(1));
                if let (Some(frame), Some(mut detail)) = (state.frames.get_mut(depth), detail) {
                    frame.add_args(detail.args.drain(..));
                    self.recycle(Some(detail));
                }
            }
            head::RAW | head::RAW_AT => self.raw_event(state, slot, detail, sink),
            head::ASYNC_BEGIN..=head::FLOW_END => self.begin_or_end(state, slot, detail, sink),
            head::WHOLE_ASYNC => self.whole_async(state, slot, detail, sink),
            head::REMOTE_START | head::REMOTE_END => self.remote_arrow(state, slot, sink),
            head::HEAP_SAMPLE => self.context.heap_sample(slot.value(), &state.frames),
            _ => self.malformed(state),
        }
        Some(taken)
    }

    fn point(
        &mut self,
        state: &mut TrackState,
        slot: &Slot,
        detail: Option<Box<Detail>>,
        sink: &mut impl Sink,
    ) {
        let frame = self.frame(state, slot, detail);
        let (value, float) = (slot.value(), f64::from_bits(slot.value()));
        let (in_snapshot, in_file) = match slot.tag() {
            head::COUNTER => (RecordKind::Counter(value), Kind::Counter(value)),
            head::GAUGE => (RecordKind::Gauge(float), Kind::Gauge(float)),
            _ => (RecordKind::Instant, Kind::Instant),
        };
        record(&frame, in_snapshot, state, frame.ts, sink);
        sink.event(&frame.event(in_file, state.tid));
        self.recycle(frame.detail);
    }

    fn raw_event(
        &mut self,
        state: &mut TrackState,
        slot: &Slot,
        detail: Option<Box<Detail>>,
        sink: &mut impl Sink,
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
            detail => self.frame(state, slot, detail),
        };
        let phase = raw::phase(&frame);
        if matches!(phase, "s" | "t" | "f") {
            anchor(state);
        }
        let kind = if matches!(phase, "i" | "I") {
            RecordKind::Instant
        } else {
            RecordKind::Raw
        };
        let nanos = stamp.map_or(frame.ts, |micros| (micros * 1000.0).round() as u64);
        record(&frame, kind, state, nanos, sink);
        if stamp.is_none_or(f64::is_finite) {
            let raw = &[raw::first(&frame, state.tid, &self.context)];
            sink.event(&Event {
                raw,
                ..frame.event(Kind::Raw, state.tid)
            });
        } else {
            sink.filter(1);
        }
        self.recycle(frame.detail);
    }

    /// Shows the track's open spans, outermost first, after its name if that is wanted or was not given.
    pub fn open_spans(
        &self,
        state: &TrackState,
        all_names: bool,
        visit: &mut dyn FnMut(&Event<'_>),
    ) {
        let mut frames = (state.frames.iter().zip(0..))
            .filter(|(frame, _)| !frame.cleared)
            .peekable();
        if frames.peek().is_some() && (all_names || !state.announced) {
            state.thread().announce(&mut *visit);
        }
        for (frame, depth) in frames {
            if frame.is_block() {
                let raw = &[raw::first(frame, state.tid, &self.context)];
                visit(&Event {
                    raw,
                    ..frame.event(Kind::Raw, state.tid)
                });
            } else {
                visit(&frame.event(Kind::Open { depth }, state.tid));
            }
        }
    }

    #[cold]
    pub(super) fn malformed(&self, state: &mut TrackState) {
        state.damaged += 1;
        self.context.malformed();
    }

    pub(super) fn recycle(&mut self, detail: Option<Box<Detail>>) {
        if let Some(mut detail) = detail.filter(|_| self.spare.len() < SPARE_DETAILS) {
            detail.clear();
            self.spare.push(detail);
        }
    }
}
