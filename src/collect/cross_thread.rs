//! Decodes async spans and arrows, which may begin on one thread and end on another.

use ringtrace_writer::{Kind, RecordKind};

use super::context::Context;
use super::decoder::Decoder;
use super::frame::{Detail, Frame};
use super::pairs::UnpairedEvent;
use super::track_state::{TrackState, anchor, record};
use ringtrace_core::record::slot::{Slot, head};
use ringtrace_core::record::tickets::{StoredEnd, Ticket, Tickets};
use ringtrace_writer::Sink;

impl<C: Context> Decoder<C> {
    pub(super) fn begin_or_end(
        &mut self,
        state: &mut TrackState,
        slot: &Slot,
        detail: Option<Box<Detail>>,
        sink: &mut impl Sink,
    ) {
        let own_ticket = detail.as_ref().map_or(0, |detail| detail.ticket);
        let (kind, ticket) = match slot.tag() {
            head::ASYNC_BEGIN => (RecordKind::AsyncBegin, own_ticket),
            head::ASYNC_END => (RecordKind::AsyncEnd, slot.value()),
            head::FLOW_START => (RecordKind::FlowStart, own_ticket),
            _ => (RecordKind::FlowEnd, slot.value()),
        };
        let before = state.last;
        let mut frame = self.frame(state, slot, detail);
        if !self.pairs.is_cleared(Ticket(ticket)) {
            record(&frame, kind, state, frame.ts, sink);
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
                let around = state.frames.last().filter(|around| around.ts < before);
                frame.ts = around.map_or(frame.ts, |around| around.ts + 1);
                (state.tid, anchor(state))
            }
            None => (state.tid, false),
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
            sink,
        );
    }

    /// Moves a frame to the time that its `SINCE` part gives, and returns that part's track.
    fn backdate(&self, frame: &mut Frame) -> Option<u32> {
        let (ticks, tid) = frame.detail.as_ref()?.since?;
        frame.ts = self.context.segment_at(ticks).nanos_at(ticks).min(frame.ts);
        Some(tid)
    }

    /// An async span that is recorded in one piece at its end, as the `tracing` layer does.
    pub(super) fn whole_async(
        &mut self,
        state: &mut TrackState,
        slot: &Slot,
        detail: Option<Box<Detail>>,
        sink: &mut impl Sink,
    ) {
        let id = detail.as_ref().map_or(0, |detail| detail.ticket);
        let mut frame = self.frame(state, slot, detail);
        let Some(tid) = self.backdate(&mut frame) else {
            return self.malformed(state);
        };
        frame.pinned = true;
        let (dur, end_tid) = (state.last - frame.ts, state.tid);
        sink.event(&frame.event(Kind::Async { id, dur, end_tid }, tid));
        self.recycle(frame.detail);
    }

    /// Completes the begins whose ends went into their tickets. False if the sink filled up first.
    pub fn stored_ends(&mut self, tickets: &Tickets, sink: &mut impl Sink) -> bool {
        let mut after = Ticket(0);
        while tickets.any_stored_end()
            && let Some((ticket, begin, stored)) = self
                .pairs
                .find_begin_after(after, |ticket| tickets.stored_end(ticket))
        {
            if sink.is_full() {
                return false;
            }
            after = ticket;
            let StoredEnd::Ended { ticks, lost_args } = stored else {
                sink.filter(u64::from(!begin.frame.cleared));
                self.pairs.remove(ticket);
                continue;
            };
            let mut frame =
                Frame::new("", "", self.context.segment_at(ticks).nanos_at(ticks), None);
            if lost_args {
                frame.note_lost_args();
            }
            if !begin.frame.cleared {
                sink.record(
                    begin.tid,
                    RecordKind::AsyncEnd,
                    begin.frame.name(),
                    0,
                    frame.ts,
                );
            }
            self.pairs.add(
                ticket,
                UnpairedEvent {
                    tag: head::ASYNC_END,
                    tid: begin.tid,
                    frame,
                    anchored: false,
                },
                sink,
            );
        }
        true
    }
}
