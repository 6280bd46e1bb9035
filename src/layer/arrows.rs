//! `follows_from` as an arrow from the cause's latest slice to the next slice of the span that follows.
//!
//! Viewers bind an arrow only to slices on threads. For a span that has none to offer, a marker stands
//! in: an empty slice with the span's name, on the calling thread.

use std::time::Duration;

use super::fields::{Scratch, with_scratch};
use super::slice::Moment;
use super::table::{self, History, Key};
use super::{limits, stack};
use ringtrace_core::clock;
use ringtrace_core::gate;
use ringtrace_core::record::emit;
use ringtrace_core::record::entry::{Entry, Text};
use ringtrace_core::record::handoff::Flow;
use ringtrace_core::record::slot::head;

const NAME: &str = "follows_from";
/// The marker of a cause of which only the id is left.
const CLOSED: &str = "(closed span)";
/// The arrows that may wait for one entry. Each holds a ticket, so with more they end at a marker.
const MAX_WAITING: usize = 1024;
/// The clock's mapping of older ticks may have been thinned, which moves them by more than an arrow can bear.
const MAX_AGE: Duration = Duration::from_secs(30);
/// How far into a slice an arrow starts: past the nanoseconds that are added on a tie.
const INSET_NANOS: f64 = 6.0;

/// `cause` is `None` if that span has closed.
pub(super) fn draw(cause: Option<Key>, effect: Key) {
    let Some((_, effect_history)) = traced(effect) else {
        return;
    };
    let flow = match cause.map(|key| (key, traced(key))) {
        None => start_at_marker(CLOSED),
        Some((_, None)) => return,
        Some((key, _)) if stack::is_innermost(key) => Flow::start(NAME, None),
        Some((_, Some((name, history)))) => match point_in_slice(&history) {
            Some(point) => with_scratch(|Scratch { packed, .. }| {
                packed.push(point.since());
                Flow::start(NAME, Some(packed))
            }),
            None => start_at_marker(&name),
        },
    };
    if stack::is_innermost(effect) {
        return flow.finish();
    }
    let mut flow = Some(flow);
    let waiting = table::with(effect, |live| {
        live.arrows.extend(flow.take());
        live.arrows.len()
    });
    if waiting >= Some(MAX_WAITING) || effect_history.is_async && effect_history.entered > 0 {
        finish_waiting(effect, false);
    }
}

/// Its name and history, unless its category is turned away.
fn traced(key: Key) -> Option<(String, History)> {
    table::with(key, |live| {
        (live.gate().traces()).then(|| (live.name().to_owned(), live.history))
    })?
}

/// A moment just inside its latest slice, if the file is sure to have that slice.
fn point_in_slice(&History { begun, ended, .. }: &History) -> Option<Moment> {
    let now = clock::ticks();
    let end = if ended == 0 { now } else { ended };
    let usable = begun.tid != 0
        && limits::keeps_slice(end.saturating_sub(begun.ticks))
        && limits::duration(now.saturating_sub(begun.ticks)) < MAX_AGE;
    let ticks = begun.ticks + (INSET_NANOS / clock::nanos_per_tick()).ceil() as u64;
    usable.then_some(Moment { ticks, ..begun })
}

/// Ends the arrows that wait for `key`: in the innermost slice if that is its own, else at a marker.
#[cold]
pub(super) fn finish_waiting(key: Key, in_own_slice: bool) {
    let taken = table::with(key, |live| {
        (live.name().to_owned(), std::mem::take(&mut live.arrows))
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

/// Runs `work` inside a marker. Not if the ring refuses that: an arrow would bind to the slice around it.
fn at_marker<T>(name: &str, work: impl FnOnce() -> T) -> Option<T> {
    emit::record(
        gate::load(),
        &Entry::new(head::BEGIN, Text::Runtime(name), Text::Static(NAME)),
    )?;
    let outcome = work();
    emit::end(clock::ticks(), false);
    Some(outcome)
}
