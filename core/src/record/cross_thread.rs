//! Work that begins on one thread and may end on another: async spans and arrows.

use super::emit;
use super::entry::{Arg, Entry, PartBuffer, Text, Value};
use super::local::registry;
use super::slot::{head, part};
use super::tickets::{StoredEnd, Ticket};
use crate::gate::{self, Gate};
use crate::{clock, os};

/// A begin that is waiting for its end.
#[derive(Debug)]
struct Pending {
    ticket: Ticket,
    name: &'static str,
    /// A forked child inherits the guard, but not the begin.
    generation: u32,
}

impl Pending {
    /// Records `begin`, which has at most two parts besides buffered ones, with a ticket. `None` if it was
    /// refused and counted.
    fn begin(begin: &Entry<'_>) -> Option<Self> {
        let registry = registry();
        let mut ticket = registry.tickets.take();
        if ticket.is_none() && registry.backpressure.is_on() && os::may_wait() {
            // One pass returns every ticket that can be returned.
            os::never_waiting(|| {
                registry.backpressure.wait(1, || {
                    ticket = registry.tickets.take();
                    ticket.is_some()
                })
            });
        }
        let Some(ticket) = ticket else {
            emit::refuse(begin.weight());
            return None;
        };
        let mut parts = [Arg("", Value::Words(part::TICKET, [ticket.0, 0])); 3];
        let parts = &mut parts[..=begin.parts.len()];
        parts[1..].copy_from_slice(begin.parts);
        if emit::record(gate::load(), &begin.with_parts(parts)).is_none() {
            registry.tickets.give_back(ticket);
            return None;
        }
        let name = if let Text::Static(name) = begin.name {
            name
        } else {
            ""
        };
        Some(Self {
            ticket,
            name,
            generation: os::fork_generation(),
        })
    }

    /// Records the end. If the ring will not have it, `otherwise` goes into the ticket.
    fn end(
        self,
        tag: u8,
        parts: &[Arg<'_>],
        buffered: Option<&PartBuffer>,
        otherwise: impl FnOnce() -> StoredEnd,
    ) {
        let entry = Entry {
            value: self.ticket.0,
            parts,
            buffered,
            ..Entry::new(tag, Text::Static(self.name), Text::Static(""))
        };
        if self.generation == os::fork_generation() && emit::record(gate::load(), &entry).is_none()
        {
            self.store_end(otherwise());
        }
    }

    fn store_end(self, end: StoredEnd) {
        if self.generation == os::fork_generation() {
            registry().tickets.store_end(self.ticket, end);
        }
    }
}

/// An open async span, which ends when this is dropped, on any thread.
#[must_use = "the span ends when this is dropped: bind it with `let _span = ...`"]
#[derive(Debug)]
pub struct AsyncSpan(Option<Pending>);

/// Begins a span on a row of its own, apart from any thread's. The guard is `Send`, and may be held across an `.await`.
///
/// It counts as two events, a `b` and an `e`, which are admitted or refused together: its end is kept
/// even when the ring is full. While it is open, the end of the file shows it. At most 262,144 async spans
/// and arrows can be open or unread at once; more are refused and counted.
///
/// ```
/// # use ringtrace_core as ringtrace;
/// let request = ringtrace::async_span("request");
/// std::thread::spawn(move || drop(request));
/// ```
#[inline]
pub fn async_span(name: &'static str) -> AsyncSpan {
    async_span_in("", name)
}

/// [`async_span`] with a category, which a stream's filter can turn away.
///
/// ```
/// # use ringtrace_core as ringtrace;
/// let _query = ringtrace::async_span_in("db", "query");
/// ```
#[inline]
pub fn async_span_in(cat: &'static str, name: &'static str) -> AsyncSpan {
    if Gate::of_category(cat).traces() {
        AsyncSpan::begin(Text::Static(name), Text::Static(cat), None)
    } else {
        AsyncSpan::none()
    }
}

impl AsyncSpan {
    pub(super) const fn none() -> Self {
        Self(None)
    }

    /// The caller has looked at the gate.
    #[doc(hidden)]
    pub fn begin(name: Text<'_>, cat: Text<'_>, args: Option<&PartBuffer>) -> Self {
        Self(Pending::begin(&Entry {
            buffered: args,
            ..Entry::new(head::ASYNC_BEGIN, name, cat)
        }))
    }

    /// The same for a task's life, with the parts that say which task it is.
    pub(super) fn begin_life(name: Text<'_>, cat: Text<'_>, parts: &[Arg<'_>]) -> Self {
        Self(Pending::begin(
            &Entry::new(head::ASYNC_BEGIN, name, cat).with_parts(parts),
        ))
    }

    /// Leaves the end to the reader, which is the caller. It gets the ticket, if there is one.
    #[doc(hidden)]
    pub fn into_ticket(mut self) -> Option<Ticket> {
        self.0.take().map(|pending| pending.ticket)
    }

    /// Ends it, with arguments that are added to those of its begin.
    #[inline]
    #[doc(hidden)]
    pub fn end(&mut self, args: Option<&PartBuffer>) {
        self.end_with(&[], args);
    }

    /// The same, with `parts` before those.
    #[inline]
    #[doc(hidden)]
    pub fn end_with(&mut self, parts: &[Arg<'_>], args: Option<&PartBuffer>) {
        if let Some(pending) = self.0.take() {
            pending.end(head::ASYNC_END, parts, args, || StoredEnd::Ended {
                ticks: clock::ticks(),
                lost_args: args.is_some(),
            });
        }
    }
}

impl Drop for AsyncSpan {
    #[inline]
    fn drop(&mut self) {
        self.end(None);
    }
}

/// The start of an arrow. Send it along with a job, and call [`Flow::finish`] where the job runs.
#[must_use = "no arrow is drawn unless `finish` is called"]
#[derive(Debug)]
pub struct Flow(FlowState);

#[derive(Debug)]
enum FlowState {
    NotAttempted,
    Refused,
    Started(Pending),
}

/// Starts an arrow at the innermost open span of this thread.
///
/// The start and the finish count as one event each, and are written together or not at all. They are
/// counted as filtered if the flow is dropped unfinished, if either is outside any span, or if a
/// rotation or a restart falls between them.
///
/// ```
/// # use ringtrace_core as ringtrace;
/// let _submit = ringtrace::span("submit");
/// let flow = ringtrace::flow("job");
/// std::thread::spawn(move || {
///     let _run = ringtrace::span("run");
///     flow.finish();
/// });
/// ```
#[inline]
pub fn flow(name: &'static str) -> Flow {
    flow_in("", name)
}

/// [`flow`] with a category, which a stream's filter can turn away.
///
/// ```
/// # use ringtrace_core as ringtrace;
/// let _submit = ringtrace::span("submit");
/// let flow = ringtrace::flow_in("pool", "job");
/// ```
#[inline]
pub fn flow_in(cat: &'static str, name: &'static str) -> Flow {
    if Gate::of_category(cat).traces() {
        Flow::start_in(cat, name, None)
    } else {
        Flow(FlowState::NotAttempted)
    }
}

impl Flow {
    /// The caller has looked at the gate. A `SINCE` part moves the start into an earlier slice.
    #[doc(hidden)]
    pub fn start(name: &'static str, parts: Option<&PartBuffer>) -> Self {
        Self::start_in("", name, parts)
    }

    fn start_in(cat: &'static str, name: &'static str, parts: Option<&PartBuffer>) -> Self {
        let start = Entry {
            buffered: parts,
            ..Entry::new(head::FLOW_START, Text::Static(name), Text::Static(cat))
        };
        Self(Pending::begin(&start).map_or(FlowState::Refused, FlowState::Started))
    }

    /// A start that is counted as dropped, as its finish will be.
    #[doc(hidden)]
    pub fn refused() -> Self {
        emit::refuse(1);
        Self(FlowState::Refused)
    }

    /// Ends the arrow at the innermost open span of this thread.
    pub fn finish(mut self) {
        if gate::is_enabled() {
            match std::mem::replace(&mut self.0, FlowState::NotAttempted) {
                FlowState::NotAttempted => {}
                FlowState::Refused => emit::refuse(1),
                FlowState::Started(pending) => {
                    pending.end(head::FLOW_END, &[], None, || StoredEnd::Cancelled)
                }
            }
        }
    }
}

impl Drop for Flow {
    #[inline]
    fn drop(&mut self) {
        if let FlowState::Started(pending) = std::mem::replace(&mut self.0, FlowState::NotAttempted)
        {
            pending.store_end(StoredEnd::Cancelled);
        }
    }
}
