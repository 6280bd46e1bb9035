//! A span's creation, its later values, and its close.
//!
//! Creation adds it to the table, and close removes it. In the threads style, a close usually records
//! nothing, since the span's slices are in the ring already.

use tracing_core::Metadata;
use tracing_core::span::{Attributes, Record};

use super::fields::{self, FieldVisitor, gate_of, unless_too_deep, with_scratch};
use super::options::{Layer, LayerStyle, SpanOrEvent, Subject};
use super::table::{self, Key, SpanData};
use super::{arrows, entry, limits, sites, stack};
use ringtrace_core::clock;
use ringtrace_core::gate::{self, Gate};
use ringtrace_core::record::emit;
use ringtrace_core::record::entry::{Arg, Entry, Value};
use ringtrace_core::record::local::track_id;
use ringtrace_core::record::slot::{head, part};
use ringtrace_core::site::Site;

#[inline]
pub(super) fn create(
    layer: &Layer,
    key: Key,
    metadata: &'static Metadata<'static>,
    attributes: Option<&Attributes<'_>>,
) {
    let site = &sites::of(metadata).site;
    let has_fields = layer.args && !metadata.fields().is_empty();
    if has_fields || layer.locations || layer.has_label_fn() || layer.style == LayerStyle::Async {
        return create_slow_path(layer, key, site, Subject::Span(metadata, attributes));
    }
    table::insert(key, site, |span| note_creation(span, Gate::at(site)));
}

#[inline]
fn note_creation(span: &mut SpanData, gate: Gate) {
    span.state.traced = gate.traces();
    span.state.start.tid = track_id();
}

#[inline(never)]
fn create_slow_path(layer: &Layer, key: Key, site: &'static Site, subject: Subject<'_>) {
    let subject = SpanOrEvent(subject);
    with_scratch(|fields| {
        if layer.has_label_fn() {
            layer.choose_labels(&subject, fields);
        }
        let gate = gate_of(site, fields);
        if layer.locations {
            fields::push_location(fields, subject.metadata());
        }
        if gate.traces() && layer.args {
            unless_too_deep(|| subject.visit(&mut FieldVisitor(fields)));
        }
        let is_async = layer.style == LayerStyle::Async;
        let mut async_span = (is_async && gate.traces()).then(|| entry::begin_async(site, fields));
        table::insert(key, site, |span| {
            note_creation(span, gate);
            (span.state.is_async, span.async_span) = (is_async, async_span.take());
            std::mem::swap(&mut span.fields, fields);
        });
    });
}

/// Later values go to the slice that is open on this thread, and to every slice after it.
pub(super) fn record(key: Key, values: &Record<'_>) {
    if table::with(key, |span| span.gate().traces()) != Some(true) {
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
pub(super) fn close(key: Key) {
    let needs_finish = |span: &SpanData| {
        let state = &span.state;
        state.unwritten_values
            || state.pinned
            || state.open_entries > 0
            || span.async_span.is_some()
            || !span.arrows.is_empty()
            || state.start.ticks != 0 && limits::may_be_slow(state.start.ticks)
    };
    if let Some(mut span) = table::remove(key, needs_finish) {
        finish(&mut span);
        table::recycle(span);
    }
}

/// Records what is left of a span that has closed.
#[cold]
fn finish(span: &mut SpanData) {
    let (state, site) = (span.state, span.site);
    if state.open_entries > 0 {
        stack::announce_remote_exit();
    }
    let traces = span.gate().traces();
    let waiting = std::mem::take(&mut span.arrows);
    if traces && !waiting.is_empty() {
        arrows::finish_at_marker(span.name(), waiting);
    }
    if let Some(mut async_span) = span.async_span.take() {
        return async_span.end(state.unwritten_values.then_some(&span.fields));
    }
    if !traces || state.is_async {
        return;
    }
    let record =
        |entry: Entry<'_>, fields| emit::record(gate::load(), &entry.with_buffered(fields));
    if state.pinned || was_slow(span) {
        // One async span from its start until now.
        let id = Arg("", Value::Words(part::TICKET, [span.state.async_id(), 0]));
        let parts = [state.start.to_part(), id];
        if record(
            Entry::at(head::WHOLE_ASYNC, site).with_parts(&parts),
            &span.fields,
        )
        .is_none()
        {
            // It is two events of the file, and the ring counted one.
            emit::refuse(1);
        }
    } else if state.unwritten_values {
        record(Entry::at(head::INSTANT, site), &span.fields);
    }
}

/// Whether the span's whole duration causes a dump that its last slice has not already caused.
fn was_slow(span: &SpanData) -> bool {
    let state = &span.state;
    let whole = clock::ticks().saturating_sub(state.start.ticks);
    let slice = state.slice_end.saturating_sub(state.slice_start.ticks);
    state.start.ticks != 0
        && limits::is_slow(span.name(), whole)
        && !limits::is_slow(span.name(), slice)
}
