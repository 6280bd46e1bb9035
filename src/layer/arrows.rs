//! `follows_from` as an arrow from the cause's latest slice to the next slice of the span that follows.
//!
//! Viewers bind an arrow only to slices on threads. For a span that has none to offer, a marker stands
//! in: an empty slice with the span's name, on the calling thread.

use std::time::Duration;

use super::fields::with_scratch;
use super::limits;
use super::state::{Moment, SpanKey, SpanState, Tracking};
use super::table;
use ringtrace_core::clock;
use ringtrace_core::gate;
use ringtrace_core::record::cross_thread::Flow;
use ringtrace_core::record::emit;
use ringtrace_core::record::entry::{Entry, Text};
use ringtrace_core::record::slot::{head, part};

const NAME: &str = "follows_from";
/// The name of the marker for a cause that has closed.
const CLOSED: &str = "(closed span)";
/// The arrows that may wait for one entry. Each holds a ticket, so at this many they end at a marker.
const MAX_WAITING: usize = 1024;
/// The clock maps older ticks to time less exactly, so an arrow's start could miss its slice.
const MAX_AGE: Duration = Duration::from_secs(30);
/// How far into a slice an arrow starts: past the nanoseconds that a reader adds to keep times distinct.
const INSET_NANOS: f64 = 6.0;

/// `cause` is `None` if that span has closed. `innermost` has the innermost slice on this thread.
pub(super) fn draw(cause: Option<SpanKey>, effect: SpanKey, innermost: Option<SpanKey>) {
    let Some((_, effect_state)) = traced(effect) else {
        return;
    };
    let flow = match cause.map(|key| (key, traced(key))) {
        None => start_at_marker(CLOSED),
        Some((_, None)) => return,
        Some((key, _)) if innermost == Some(key) => Flow::start(NAME, None),
        Some((_, Some((name, state)))) => match point_in_slice(&state) {
            Some(point) => with_scratch(|parts| {
                parts.push(point.to_part(part::SINCE));
                Flow::start(NAME, Some(parts))
            }),
            None => start_at_marker(&name),
        },
    };
    if innermost == Some(effect) {
        return flow.finish();
    }
    let mut flow = Some(flow);
    let waiting = table::with(effect, |span| {
        span.arrows.extend(flow.take());
        span.arrows.len()
    });
    let is_async = effect_state.tracking == Tracking::Async;
    if waiting >= Some(MAX_WAITING) || is_async && effect_state.open_entries > 0 {
        finish_waiting(effect, false);
    }
}

/// The span's name and state, unless its category is filtered out.
fn traced(key: SpanKey) -> Option<(String, SpanState)> {
    table::with(key, |span| {
        (span.gate().traces()).then(|| (span.name().to_owned(), span.state))
    })?
}

/// A moment just inside the span's latest slice, if the file is sure to have that slice.
fn point_in_slice(state: &SpanState) -> Option<Moment> {
    let (start, ended) = (state.slice_start, state.slice_end);
    let now = clock::ticks();
    let end = if ended == 0 { now } else { ended };
    let usable = start.tid != 0
        && limits::keeps_slice(end.saturating_sub(start.ticks))
        && limits::duration(now.saturating_sub(start.ticks)) < MAX_AGE;
    let ticks = start.ticks + (INSET_NANOS / clock::nanos_per_tick()).ceil() as u64;
    usable.then_some(Moment { ticks, ..start })
}

/// Ends the arrows that wait for `key`: in the innermost slice if that is its own, else at a marker.
#[cold]
pub(super) fn finish_waiting(key: SpanKey, in_own_slice: bool) {
    let taken = table::with(key, |span| {
        (span.name().to_owned(), std::mem::take(&mut span.arrows))
    });
    match taken {
        Some((_, flows)) if in_own_slice => flows.into_iter().for_each(Flow::finish),
        Some((name, flows)) if !flows.is_empty() => finish_at_marker(&name, flows),
        _ => {}
    }
}

pub(super) fn finish_at_marker(name: &str, flows: Vec<Flow>) {
    let count = flows.len() as u64;
    if at_marker(name, || flows.into_iter().for_each(Flow::finish)).is_none() {
        emit::refuse(count);
    }
}

fn start_at_marker(name: &str) -> Flow {
    at_marker(name, || Flow::start(NAME, None)).unwrap_or_else(Flow::refused)
}

/// Runs `work` inside a marker. If the ring refuses the marker, `work` is skipped: its arrow would bind to
/// the enclosing slice.
fn at_marker<T>(name: &str, work: impl FnOnce() -> T) -> Option<T> {
    emit::record(
        gate::load(),
        &Entry::new(head::BEGIN, Text::Runtime(name), Text::Static(NAME)),
    )?;
    let outcome = work();
    emit::end(clock::ticks(), false);
    Some(outcome)
}
