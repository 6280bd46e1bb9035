//! A span's creation, its later fields, and its close.

use tracing_core::Metadata;
use tracing_core::span::{Attributes, Record};

use super::fields::{Fields, Scratch, unless_too_deep, with_scratch};
use super::options::{Layer, LayerStyle, SpanOrEvent, Subject};
use super::slice;
use super::table::{self, Key, Live, gate_of};
use super::{arrows, limits, open_spans, sites, stack};
use ringtrace_core::clock;
use ringtrace_core::gate::Gate;
use ringtrace_core::record::emit;
use ringtrace_core::record::entry::{Arg, Entry, Packed, Text, Value};
use ringtrace_core::record::handoff::AsyncSpan;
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
    if has_fields || layer.locations || layer.renames() || layer.style == LayerStyle::Async {
        return create_in_full(layer, key, site, Subject::Span(metadata, attributes));
    }
    table::insert(key, site, |live| note_birth(live, Gate::at(site)));
}

#[inline]
fn note_birth(live: &mut Live, gate: Gate) {
    live.history.traced = gate.traces();
    live.history.since.tid = track_id();
}

#[inline(never)]
fn create_in_full(layer: &Layer, key: Key, site: &'static Site, subject: Subject<'_>) {
    let span = SpanOrEvent(subject);
    with_scratch(|scratch| create_with(layer, key, site, &span, scratch));
}

fn create_with(
    layer: &Layer,
    key: Key,
    site: &'static Site,
    span: &SpanOrEvent<'_>,
    Scratch { fields, packed, .. }: &mut Scratch,
) {
    if layer.renames() {
        layer.choose_labels(span, fields);
    }
    let gate = gate_of(site, fields);
    if layer.locations {
        fields.push_location(span.metadata());
    }
    if gate.traces() && layer.args {
        unless_too_deep(|| span.visit(fields));
    }
    let is_async = layer.style == LayerStyle::Async;
    let mut life = (is_async && gate.traces()).then(|| {
        fields.pack(packed);
        begin_life(site, packed)
    });
    table::insert(key, site, |live| {
        note_birth(live, gate);
        (live.history.is_async, live.life) = (is_async, life.take());
        std::mem::swap(&mut live.fields, fields);
    });
}

pub(super) fn begin_life(site: &'static Site, parts: &Packed) -> AsyncSpan {
    AsyncSpan::begin(Text::Static(site.name), Text::Static(site.cat), Some(parts))
}

/// Later values go to the slice that is open here, and to every slice after it.
pub(super) fn record(key: Key, values: &Record<'_>) {
    if table::with(key, |live| live.gate().traces()) != Some(true) {
        return;
    }
    with_scratch(|Scratch { fields, packed, .. }| {
        unless_too_deep(|| values.record(fields));
        fields.pack(packed);
        let shown = stack::add_args(key, packed);
        table::with(key, |live| {
            live.history.news |= !fields.is_empty() && (!shown || live.history.entered > 1);
            live.fields.update(fields);
        });
    });
}

#[inline]
pub(super) fn close(key: Key) {
    let work_left = |live: &Live| {
        let history = &live.history;
        history.news
            || history.pinned
            || history.entered > 0
            || live.life.is_some()
            || !live.arrows.is_empty()
            || history.since.ticks != 0 && limits::may_be_slow(history.since.ticks)
    };
    if let Some(mut live) = table::remove(key, work_left) {
        finish(&mut live);
        table::recycle(live);
    }
}

#[cold]
fn finish(live: &mut Live) {
    let (history, site) = (live.history, live.site);
    if history.entered > 0 {
        stack::announce_stray();
    }
    let traces = live.gate().traces();
    let waiting = std::mem::take(&mut live.arrows);
    if traces && !waiting.is_empty() {
        arrows::finish_at_marker(live.name(), waiting);
    }
    let mut life = live.life.take();
    with_scratch(|Scratch { packed, .. }| {
        if let Some(life) = &mut life {
            return life.end(history.news.then(|| packed_in(&live.fields, packed)));
        }
        if !traces || history.is_async {
            return;
        }
        if history.pinned || was_slow(live) {
            let id = open_spans::id_of(&mut live.history);
            packed.push(history.since.since());
            packed.push(Arg("", Value::Words(part::TICKET, [id, 0])));
            live.fields.pack(packed);
            if slice::record_packed(Entry::at(head::LIFE, site), packed).is_none() {
                // It is two events of the file, and the ring counted one.
                emit::refuse(1);
            }
        } else if history.news {
            let parts = packed_in(&live.fields, packed);
            slice::record_packed(Entry::at(head::INSTANT, site), parts);
        }
    });
}

fn packed_in<'a>(fields: &Fields, packed: &'a mut Packed) -> &'a Packed {
    fields.pack(packed);
    packed
}

/// Whether its life calls for a dump that its last slice has not already called for.
fn was_slow(live: &Live) -> bool {
    let history = &live.history;
    let life = clock::ticks().saturating_sub(history.since.ticks);
    let slice = history.ended.saturating_sub(history.begun.ticks);
    history.since.ticks != 0
        && limits::is_slow(live.name(), life)
        && !limits::is_slow(live.name(), slice)
}
