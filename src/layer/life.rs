//! A span's whole life as one async span, which is recorded at its end: whether it is, and with what.

use std::cell::Cell;

use super::limits;
use super::sites::CallSite;
use super::state::{Moment, SpanState, Tracking};
use super::table::SpanData;
use super::usage::{self, Verdict};
use ringtrace_core::clock::{self, Segment};
use ringtrace_core::gate;
use ringtrace_core::record::entry::{Arg, Entry, Value};
use ringtrace_core::record::slot::{head, part};
use ringtrace_core::record::{emit, task};
use ringtrace_writer::link;

/// Where a span that closes at the ticks `now` is taken to end. That is its last exit, since a child may have
/// kept it open. The threads and async styles go by the close, unless they know of such a child.
pub(super) fn end_of(state: &SpanState, now: u64) -> Moment {
    let goes_by_close =
        matches!(state.tracking, Tracking::Slices | Tracking::Async) && !state.was_held();
    if goes_by_close || state.last_exit == 0 || state.open_entries > 0 {
        return Moment {
            ticks: now,
            ..state.start
        };
    }
    let last_thread = Some(state.slice_start.tid).filter(|tid| *tid != 0);
    Moment {
        ticks: state.last_exit,
        tid: last_thread.unwrap_or(state.start.tid),
    }
}

/// Whether the trace gets the life of a span that ends at the ticks `end`.
pub(super) fn is_recorded(span: &SpanData, end: u64) -> bool {
    let (state, CallSite { site, usage, .. }) = (&span.state, span.call_site);
    let slice = state.slice_end.saturating_sub(state.slice_start.ticks);
    let is_slow = |ticks| limits::is_slow([span.name(), site.name], ticks);
    // A slow last slice has caused the dump already.
    let causes_dump = || is_slow(end.saturating_sub(state.start.ticks)) && !is_slow(slice);
    state.start.ticks != 0
        && match state.tracking {
            Tracking::Async => false,
            _ if state.pinned => true,
            Tracking::Marked => true,
            Tracking::Once | Tracking::Undecided => usage.makes_tasks(),
            Tracking::Task => usage.makes_tasks() || causes_dump(),
            Tracking::Slices => causes_dump(),
        }
}

pub(super) fn may_be_filtered(state: &SpanState) -> bool {
    state.tracking != Tracking::Slices && !state.pinned
}

/// The parts that say what a life means, beside the span's fields. `end` is `None` while it is open.
///
/// It takes the clock's lock, so the caller must not hold a shard's. `state` has its number if it needs one.
pub(super) fn describe(
    state: &SpanState,
    call_site: &CallSite,
    end: Option<u64>,
    mut add: impl FnMut(Arg<'static>),
) {
    let number = |key, value| Arg(key, Value::Words(part::UINT, [value, 0]));
    let flag = |key| Arg(key, Value::Words(part::BOOL, [1, 0]));
    let since_start =
        |key, ticks| number(key, nanos(ticks).saturating_sub(nanos(state.start.ticks)));
    if end.is_none() && state.seems_let_go {
        add(since_start(link::ENDED, state.last_exit));
    }
    if state.tracking == Tracking::Slices {
        return;
    }
    if state.began_earlier {
        add(flag(link::BEGAN_EARLIER));
    }
    let busy = match state.is_timed {
        true => state.busy,
        false => state.last_exit.saturating_sub(state.slice_start.ticks),
    };
    match end {
        Some(end) => add(task::awaiting(end.saturating_sub(state.start.ticks), busy)),
        None if state.open_entries == 0 => add(since_start(link::POLLED, state.start.ticks + busy)),
        None => {}
    }
    if state.tracking == Tracking::Task {
        return;
    }

    task::with_parts(state.number, 0, state.parent, |parts| {
        parts.iter().for_each(|part| add(*part))
    });
    let plain_slice = match state.tracking {
        Tracking::Marked => state.plain_slice,
        _ => state.slice_start,
    };
    if plain_slice.tid != 0 {
        add(since_start(link::FIRST_ENTRY, plain_slice.ticks));
        add(number(link::FIRST_ENTRY_TID, plain_slice.tid.into()));
    }
    match call_site.usage.verdict(state, end.is_some()) {
        Verdict::Task => {}
        Verdict::Reused => add(flag(link::REUSED)),
        Verdict::MaybeReused => {
            add(flag(link::MAYBE_REUSED));
            if usage::may_be_waiting(state, end.is_some()) {
                let since = end.map_or(state.last_exit, |_| state.previous_exit);
                add(since_start(link::IDLE_SINCE, since));
            }
        }
    }
}

/// The time of a moment that may be long past.
pub(super) fn nanos(ticks: u64) -> u64 {
    thread_local! {
        static LATEST: Cell<Segment> = const { Cell::new(Segment::EMPTY) };
    }
    if !LATEST.get().covers(ticks) {
        LATEST.set(clock::segment_at(ticks));
    }
    LATEST.get().nanos_at(ticks)
}

pub(super) fn record(span: &mut SpanData, end: Moment) {
    let id = span.state.identify();
    let state = &span.state;
    let ticket = Value::Words(part::TICKET, [id, may_be_filtered(state).into()]);
    let (mut parts, mut count) = ([Arg("", ticket); 12], 3);
    (parts[1], parts[2]) = (state.start.to_part(part::SINCE), end.to_part(part::UNTIL));
    describe(state, span.call_site, Some(end.ticks), |part| {
        parts[count] = part;
        count += 1;
    });
    let life = Entry::at(head::WHOLE_ASYNC, &span.call_site.site).with_parts(&parts[..count]);
    if emit::record(gate::load(), &life.with_buffered(&span.fields)).is_none() {
        // It is two events of the file, and the ring counted one.
        emit::refuse(1);
    }
}
