//! A span's creation, its later values, and its close.
//!
//! Creation adds it to the table, and close removes it. In the threads style, a close usually records
//! nothing, since the span's slices are in the ring already.

use tracing_core::Metadata;
use tracing_core::span::{Attributes, Record};

use super::fields::{self, FieldVisitor, gate_of, unless_too_deep, with_scratch};
use super::options::{Layer, LayerStyle, SpanOrEvent, Subject};
use super::table::{self, Key, SpanData};
use super::{arrows, entry, life, limits, sites, stack};
use ringtrace_core::clock;
use ringtrace_core::gate::{self, Gate};
use ringtrace_core::record::emit;
use ringtrace_core::record::entry::Entry;
use ringtrace_core::record::local::track_id;
use ringtrace_core::record::slot::head;
use ringtrace_core::record::task;
use ringtrace_core::site::Site;

#[inline]
pub(super) fn create(
    layer: &Layer,
    key: Key,
    metadata: &'static Metadata<'static>,
    attributes: Option<&Attributes<'_>>,
    parent: impl FnOnce() -> Option<Key>,
) {
    let site = &sites::of(metadata).site;
    let has_fields = layer.args && !metadata.fields().is_empty();
    if has_fields || layer.locations || layer.has_label_fn() || layer.style != LayerStyle::Threads {
        let parent = (layer.style == LayerStyle::Tasks).then(parent).flatten();
        return create_slow_path(
            layer,
            key,
            site,
            Subject::Span(metadata, attributes),
            parent,
        );
    }
    table::insert(key, site, |span| note_creation(span, Gate::at(site)));
}

#[inline]
fn note_creation(span: &mut SpanData, gate: Gate) {
    span.state.traced = gate.traces();
    span.state.start.tid = if gate.traces() { track_id() } else { 0 };
}

/// The number of the task that a child of `parent` belongs to. A span that the filter turns away is passed over.
fn task_of(parent: Key) -> u64 {
    let task = |span: &mut SpanData| match gate::is_enabled() && !span.gate().traces() {
        true => span.state.parent_task,
        false => span.state.task,
    };
    table::with(parent, task).unwrap_or(0)
}

#[inline(never)]
fn create_slow_path(
    layer: &Layer,
    key: Key,
    site: &'static Site,
    subject: Subject<'_>,
    parent: Option<Key>,
) {
    let subject = SpanOrEvent(subject);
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
        let is_async = layer.style == LayerStyle::Async;
        let mut async_span = (is_async && gate.traces()).then(|| entry::begin_async(site, fields));
        let link = (layer.style == LayerStyle::Tasks).then(|| {
            let link = (
                task::new_number(),
                clock::ticks(),
                parent.map_or(0, task_of),
            );
            task::with_parts(link.0, link.1, link.2, |parts| {
                parts.iter().for_each(|part| fields.push(*part))
            });
            link
        });
        table::insert(key, site, |span| {
            note_creation(span, gate);
            if let Some((number, ticks, parent_task)) = link {
                let state = &mut span.state;
                (state.task, state.parent_task) = (number, parent_task);
                state.parent_span = parent.map_or(0, |parent| parent.span);
                state.start.ticks = if gate.traces() { ticks } else { 0 };
            }
            (span.state.is_async, span.async_span) = (is_async, async_span.take());
            std::mem::swap(&mut span.fields, fields);
        });
    });
}

/// Later values go to the slice that is open on this thread, and to every slice after it.
pub(super) fn record(layer: &Layer, key: Key, values: &Record<'_>) {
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
pub(super) fn close(key: Key) {
    let needs_finish = |span: &SpanData| {
        let state = &span.state;
        state.unwritten_values
            || state.pinned
            || life::is_task(state)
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
    if !traces || state.is_async || state.finished {
        return;
    }
    let end = life::end_of(&state);
    if life::is_recorded(span, end.ticks) {
        life::record(span, end);
    } else if state.unwritten_values {
        let instant = Entry::at(head::INSTANT, site);
        emit::record(gate::load(), &instant.with_buffered(&span.fields));
    }
}
