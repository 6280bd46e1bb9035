//! Decodes what spans threads: the halves of async spans and arrows.

use ringtrace_writer::Kind;

use super::context::Context;
use super::decoder::Decoder;
use super::frame::{Detail, Frame};
use super::pairs::UnpairedEvent;
use super::snapshot::{Record, RecordKind};
use super::track_state::{TrackState, anchor, record};
use super::visitor::Visitor;
use ringtrace_core::record::slot::{Slot, head};
use ringtrace_core::record::tickets::{Parked, Ticket, Tickets};

impl<C: Context> Decoder<C> {
    pub(super) fn half(
        &mut self,
        lane: &mut TrackState,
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
            UnpairedEvent {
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

    /// A `tracing` span's whole life, which is recorded at its end.
    pub(super) fn life(
        &mut self,
        lane: &mut TrackState,
        slot: &Slot,
        detail: Option<Box<Detail>>,
        visitor: &mut impl Visitor,
    ) {
        let id = detail.as_ref().map_or(0, |detail| detail.ticket);
        let mut frame = self.frame(lane, slot, detail);
        let Some(tid) = self.backdate(&mut frame) else {
            return self.malformed(lane);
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
                UnpairedEvent {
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
}
