//! Decodes async spans and arrows, which may begin on one thread and end on another.

use ringtrace_writer::{Event, Kind, RecordKind, Value, chrome};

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
                frame.ts = arrow_time(state, before);
                (state.tid, anchor(state))
            }
            None => (state.tid, false),
        };
        let is_spent = |detail: &mut Box<Detail>| detail.size() == 0 && detail.awaiting.is_none();
        self.recycle(frame.detail.take_if(is_spent));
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

    /// One end of an arrow whose other end is in another process's trace.
    pub(super) fn remote_arrow(
        &mut self,
        state: &mut TrackState,
        slot: &Slot,
        sink: &mut impl Sink,
    ) {
        let (kind, phase) = match slot.tag() {
            head::REMOTE_START => (RecordKind::FlowStart, "s"),
            _ => (RecordKind::FlowEnd, "f"),
        };
        let before = state.last;
        let frame = self.frame(state, slot, None);
        record(&frame, kind, state, frame.ts, sink);
        if !anchor(state) {
            return sink.filter(1);
        }
        let ts = Value::Time(arrow_time(state, before).cast_signed());
        let mut raw = chrome::object(frame.name, "", phase, [self.context.pid(), state.tid], ts);
        raw.push("id", Value::Str(format!("{:#x}", slot.value())));
        raw.push("bp", "e");
        sink.event(&Event {
            raw: &[raw],
            ..frame.event(Kind::Raw, state.tid)
        });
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
        let Some(&Detail {
            ticket: id,
            until,
            may_be_filtered,
            awaiting,
            ..
        }) = detail.as_deref()
        else {
            return self.malformed(state);
        };
        let mut frame = self.frame(state, slot, detail);
        let Some(tid) = self.backdate(&mut frame) else {
            return self.malformed(state);
        };
        frame.pinned = !may_be_filtered;
        let (end, end_tid) = until.map_or((state.last, state.tid), |(ticks, tid)| {
            (self.context.segment_at(ticks).nanos_at(ticks), tid)
        });
        let dur = end.saturating_sub(frame.ts).max(1);
        frame.note_awaiting(awaiting, dur);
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

/// Where an end of an arrow is written, if it is the latest record and the one before it was at `before`.
///
/// In JSON, Perfetto binds an arrow to the slice or instant that began last, even one that has ended. So an
/// end goes ahead of whatever its slice holds already.
fn arrow_time(state: &TrackState, before: u64) -> u64 {
    let around = state.frames.last().filter(|around| around.ts < before);
    around.map_or(state.last, |around| around.ts + 1)
}
