//! A span's creation, its later values, and its close.
//!
//! Creation adds it to the table, and close removes it. For a span that was entered once, a close usually
//! records nothing, since its slice is in the ring already.

use tracing_core::Metadata;
use tracing_core::span::{Attributes, Record};

use super::fields::{self, FieldVisitor, gate_of, unless_too_deep, with_scratch};
use super::options::{Layer, LayerStyle, SpanOrEvent, Subject};
use super::sites::{self, CallSite};
use super::state::{SpanKey, Tracking};
use super::table::{self, SpanData};
use super::{arrows, entry, life, limits, stack};
use ringtrace_core::clock;
use ringtrace_core::gate::{self, Gate};
use ringtrace_core::record::emit;
use ringtrace_core::record::entry::Entry;
use ringtrace_core::record::local::track_id;
use ringtrace_core::record::slot::{head, part};

/// `attributes` are lacking for a span that was made earlier. `parent` gives the number of the task that it belongs to.
#[inline]
pub(super) fn create(
    layer: &Layer,
    key: SpanKey,
    metadata: &'static Metadata<'static>,
    attributes: Option<&Attributes<'_>>,
    parent: impl FnOnce() -> u64,
) {
    let call_site = sites::of(metadata);
    let gate = Gate::at(&call_site.site);
    let tracking = match layer.style {
        LayerStyle::Auto if call_site.usage.is_entered_once() || !gate.traces() => Tracking::Once,
        LayerStyle::Auto if call_site.usage.makes_tasks() => Tracking::Task,
        LayerStyle::Auto => Tracking::Undecided,
        LayerStyle::Threads => Tracking::Slices,
        LayerStyle::Tasks => Tracking::Task,
        LayerStyle::Async => Tracking::Async,
    };
    let has_fields = layer.args && !metadata.fields().is_empty();
    if tracking > Tracking::Slices || has_fields || layer.adds_parts || attributes.is_none() {
        let may_be_task = matches!(tracking, Tracking::Task | Tracking::Undecided);
        let parent = if may_be_task { parent() } else { 0 };
        let subject = Subject::Span(metadata, attributes);
        return create_slow_path(layer, key, call_site, subject, tracking, parent);
    }
    table::insert(key, call_site, |span| note_creation(span, gate, tracking));
}

#[inline]
fn note_creation(SpanData { state, .. }: &mut SpanData, gate: Gate, tracking: Tracking) {
    (state.tracking, state.traced) = (tracking, gate.traces());
    match gate.traces() {
        true => state.start.tid = track_id(),
        false => state.began_earlier = true,
    }
}

/// The number for a child of the span `key` to name as its parent. `None` if the child should pass it over,
/// because the filter turns it away, or it is only a slice.
pub(super) fn number_as_parent(key: SpanKey) -> Option<u64> {
    table::with(key, |span| {
        let is_turned_away = gate::is_enabled() && !span.gate().traces();
        (span.state.is_timed && !is_turned_away).then(|| span.state.number())
    })?
}

#[inline(never)]
fn create_slow_path(
    layer: &Layer,
    key: SpanKey,
    call_site: &'static CallSite,
    subject: Subject<'_>,
    tracking: Tracking,
    parent: u64,
) {
    let was_made_earlier = matches!(subject, Subject::Span(_, None));
    let (subject, site) = (SpanOrEvent(subject), &call_site.site);
    with_scratch(|fields| {
        if layer.has_label_fn() {
            layer.choose_labels(&subject, fields);
        }
        let gate = gate_of(site, fields);
        if layer.locations {
            fields::push_location(fields, subject.metadata());
        }
        if (gate.traces() || layer.keeps_fields) && layer.args {
            unless_too_deep(|| subject.visit(&mut FieldVisitor(fields)));
        }
        let mut async_span = (tracking == Tracking::Async && gate.traces())
            .then(|| entry::begin_async(site, fields));
        table::insert(key, call_site, |span| {
            note_creation(span, gate, tracking);
            std::mem::swap(&mut span.fields, fields);
            let state = &mut span.state;
            state.began_earlier |= was_made_earlier;
            if tracking > Tracking::Slices {
                (state.is_timed, state.parent) = (true, parent);
                state.start.ticks = if gate.traces() { clock::ticks() } else { 0 };
                span.async_span = async_span.take();
                if tracking == Tracking::Task {
                    span.make_task();
                }
            }
        });
    });
}

/// Later values go to the slice that is open on this thread, and to every slice after it.
pub(super) fn record(layer: &Layer, key: SpanKey, values: &Record<'_>) {
    if !layer.keeps_fields && table::with(key, |span| span.gate().traces()) != Some(true) {
        return;
    }
    with_scratch(|fields| {
        unless_too_deep(|| values.record(&mut FieldVisitor(fields)));
        let written = stack::add_args(key, fields);
        table::with(key, |span| {
            span.state.unwritten_values |=
                !fields.is_empty() && (!written || span.state.open_entries > 1);
            span.fields.update(fields);
        });
    });
}

#[inline]
pub(super) fn close(key: SpanKey) {
    let needs_finish = |span: &SpanData| {
        let state = &span.state;
        state.unwritten_values
            || state.pinned
            || state.is_timed
            || state.open_entries > 0
            || !span.arrows.is_empty()
            || state.tracking == Tracking::Slices && limits::may_be_slow(state.start.ticks)
    };
    if let Some(mut span) = table::remove(key, needs_finish) {
        finish(&mut span);
        table::recycle(span);
    }
}

/// Records what is left of a span that has closed.
#[cold]
fn finish(span: &mut SpanData) {
    let (state, CallSite { site, usage, .. }) = (span.state, span.call_site);
    if state.open_entries > 0 {
        stack::announce_remote_exit();
    }
    let traces = span.gate().traces();
    let waiting = std::mem::take(&mut span.arrows);
    if traces && !waiting.is_empty() {
        arrows::finish_at_marker(span.name(), waiting);
    }
    let now = clock::ticks();
    let end = life::end_of(&state, now);
    if let Some(mut async_span) = span.async_span.take() {
        let earlier = (end.ticks < now).then(|| end.to_part(part::SINCE));
        let values = state.unwritten_values.then_some(&span.fields);
        return async_span.end_with(earlier.as_slice(), values);
    }
    if !traces || state.tracking == Tracking::Async || state.finished {
        return;
    }
    usage.note_end(span.key, &state, now);
    if life::is_recorded(span, end.ticks) {
        life::record(span, end);
    } else if state.unwritten_values {
        let instant = Entry::at(head::INSTANT, site);
        emit::record(gate::load(), &instant.with_buffered(&span.fields));
    }
}
