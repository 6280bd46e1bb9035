//! A span's whole life as one async span, which is recorded at its end: whether it is, and with what.

use super::limits;
use super::table::{Moment, SpanData, SpanState};
use ringtrace_core::clock;
use ringtrace_core::gate;
use ringtrace_core::record::entry::{Arg, Entry, Value};
use ringtrace_core::record::slot::{head, part};
use ringtrace_core::record::{emit, task};

/// Where a span that is ending now is taken to end.
pub(super) fn end_of(state: &SpanState) -> Moment {
    match state.slice_end {
        ticks @ 1.. if state.only_held => Moment {
            ticks,
            ..state.slice_start
        },
        _ => Moment {
            ticks: clock::ticks(),
            ..state.start
        },
    }
}

/// In the tasks style, it is one unless it was entered just once.
#[inline]
pub(super) fn is_task(state: &SpanState) -> bool {
    state.task != 0 && state.entries != 1
}

/// Whether the trace gets the life of a span that ends at the ticks `end`.
pub(super) fn is_recorded(span: &SpanData, end: u64) -> bool {
    let state = &span.state;
    let slice = state.slice_end.saturating_sub(state.slice_start.ticks);
    let is_slow = |ticks| limits::is_slow([span.name(), span.site.name], ticks);
    // A slow last slice has caused the dump already.
    let causes_dump = || is_slow(end.saturating_sub(state.start.ticks)) && !is_slow(slice);
    !state.is_async && state.start.ticks != 0 && (state.pinned || is_task(state) || causes_dump())
}

pub(super) fn may_be_filtered(state: &SpanState) -> bool {
    state.task != 0 && !state.pinned
}

/// The part that says how much of a task's life was between its polls.
pub(super) fn awaiting(state: &SpanState, end: u64) -> Option<Arg<'static>> {
    let whole = end.saturating_sub(state.start.ticks);
    (state.task != 0).then(|| task::awaiting(whole, state.busy))
}

pub(super) fn record(span: &mut SpanData, end: Moment) {
    let state = &mut span.state;
    let id = [state.async_id(), may_be_filtered(state).into()];
    let mut parts = [Arg("", Value::Words(part::TICKET, id)); 4];
    let optional = [
        Some(state.start.to_part(part::SINCE)),
        state.only_held.then(|| end.to_part(part::UNTIL)),
        awaiting(state, end.ticks),
    ];
    let mut count = 1;
    for part in optional.into_iter().flatten() {
        parts[count] = part;
        count += 1;
    }
    let life = Entry::at(head::WHOLE_ASYNC, span.site).with_parts(&parts[..count]);
    if emit::record(gate::load(), &life.with_buffered(&span.fields)).is_none() {
        // It is two events of the file, and the ring counted one.
        emit::refuse(1);
    }
}
