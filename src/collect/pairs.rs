//! Pairs the begins and the ends of async spans and arrows, which come from any two tracks in either order.

use std::collections::BTreeMap;
use std::ops::Bound;

use ringtrace_writer::{Event, Kind};

use super::frame::Frame;
use ringtrace_core::record::slot::head;
use ringtrace_core::record::tickets::Ticket;
use ringtrace_writer::Sink;

/// The bytes of arguments that unpaired events may keep. Beyond it, an event is cut.
const MAX_DETAIL_BYTES: usize = 64 << 20;

/// A begin or an end.
#[derive(Clone, Debug)]
pub struct UnpairedEvent {
    /// The tag of its head.
    pub tag: u8,
    pub tid: u32,
    pub frame: Frame,
    /// For an arrow: it lies in a slice of the file that is being written.
    pub anchored: bool,
}

impl UnpairedEvent {
    pub fn is_begin(&self) -> bool {
        matches!(self.tag, head::ASYNC_BEGIN | head::FLOW_START)
    }
}

/// The events that wait for their other end: at most one for each ticket.
#[derive(Clone, Debug, Default)]
pub struct Pairs {
    waiting: BTreeMap<Ticket, UnpairedEvent>,
    bytes: usize,
    /// Tickets that are done with, and go back when the records do.
    pub done: Vec<Ticket>,
    /// A slice that began by this time may be in an earlier file, so no arrow can start there.
    pub file_began: u64,
}

impl Pairs {
    pub fn add(&mut self, ticket: Ticket, mut unpaired: UnpairedEvent, sink: &mut impl Sink) {
        let Some(other) = self.remove(ticket) else {
            self.bytes += unpaired
                .frame
                .fit(MAX_DETAIL_BYTES.saturating_sub(self.bytes));
            self.waiting.insert(ticket, unpaired);
            return;
        };
        let (
            UnpairedEvent {
                mut frame,
                tag,
                tid,
                anchored,
            },
            end,
        ) = if unpaired.is_begin() {
            (unpaired, other)
        } else {
            (other, unpaired)
        };
        if frame.cleared || end.frame.cleared {
            // An arrow's start and end were attempted one by one; an async span, at its begin.
            let left = u64::from(!frame.cleared) + u64::from(!end.frame.cleared);
            return sink.filter(if tag == head::FLOW_START {
                left
            } else {
                2 * u64::from(!frame.cleared)
            });
        }
        // The two tracks' times were put in order separately.
        let (id, to_ts) = (ticket.serial(), end.frame.ts.max(frame.ts + 1));
        if tag == head::ASYNC_BEGIN {
            let awaiting = end.frame.detail.as_ref().and_then(|detail| detail.awaiting);
            frame.note_awaiting(awaiting, to_ts - frame.ts);
            frame.add_args(end.frame.detail.into_iter().flat_map(|detail| detail.args));
            sink.event(&frame.event(
                Kind::Async {
                    id,
                    dur: to_ts - frame.ts,
                    end_tid: end.tid,
                },
                tid,
            ));
        } else if anchored && end.anchored {
            sink.event(&frame.event(
                Kind::Arrow {
                    id,
                    to_tid: end.tid,
                    to_ts,
                },
                tid,
            ));
        } else {
            sink.filter(2);
        }
    }

    /// Takes out the event that waits under `ticket`, which is then done with.
    pub fn remove(&mut self, ticket: Ticket) -> Option<UnpairedEvent> {
        let unpaired = self.waiting.remove(&ticket)?;
        self.bytes -= unpaired.frame.size();
        self.done.push(ticket);
        Some(unpaired)
    }

    /// Whether the event that waits under `ticket` was discarded by a `clear_trace`.
    pub fn is_cleared(&self, ticket: Ticket) -> bool {
        self.waiting
            .get(&ticket)
            .is_some_and(|unpaired| unpaired.frame.cleared)
    }

    /// In the order of their begins.
    pub fn waiting(&self) -> impl Iterator<Item = (Ticket, &UnpairedEvent)> {
        self.waiting
            .iter()
            .map(|(ticket, unpaired)| (*ticket, unpaired))
    }

    /// The first begin above `ticket` for which `find` has something.
    pub fn find_begin_after<T>(
        &self,
        ticket: Ticket,
        find: impl Fn(Ticket) -> Option<T>,
    ) -> Option<(Ticket, &UnpairedEvent, T)> {
        let mut begins = self
            .waiting
            .range((Bound::Excluded(ticket), Bound::Unbounded))
            .filter(|(_, unpaired)| unpaired.is_begin());
        begins.find_map(|(ticket, unpaired)| Some((*ticket, unpaired, find(*ticket)?)))
    }

    pub fn waiting_mut(&mut self) -> impl Iterator<Item = &mut UnpairedEvent> {
        self.waiting.values_mut()
    }

    pub fn open_spans(&self, visit: &mut dyn FnMut(&Event<'_>)) {
        for (ticket, unpaired) in self
            .waiting()
            .filter(|(_, unpaired)| unpaired.tag == head::ASYNC_BEGIN && !unpaired.frame.cleared)
        {
            visit(&unpaired.frame.event(
                Kind::AsyncOpen {
                    id: ticket.serial(),
                },
                unpaired.tid,
            ));
        }
    }
}
