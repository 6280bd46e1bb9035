//! Events as instants, with `log` records under their own targets.

use std::fmt;

use tracing_core::Event;
use tracing_core::field::{Field, Visit};

use super::fields::{FILE, Fields, LINE, Scratch, unless_too_deep, with_scratch};
use super::options::{Layer, SpanOrEvent, Subject};
use super::slice;
use super::table::gate_of;
use super::{sites, stack};
use ringtrace_core::record::emit;
use ringtrace_core::record::entry::{Arg, Entry, Text, Value};
use ringtrace_core::record::slot::{head, part};

/// The bytes of a message that make a name.
const MAX_NAME: usize = 80;

pub(super) fn record(layer: &Layer, event: &Event<'_>) {
    stack::catch_up();
    with_scratch(|scratch| record_with(layer, event, scratch));
}

fn record_with(layer: &Layer, event: &Event<'_>, Scratch { fields, packed, .. }: &mut Scratch) {
    let (metadata, item) = (event.metadata(), SpanOrEvent(Subject::Event(event)));
    let link = sites::of(metadata);
    let (site, from_log) = (&link.site, link.from_log);
    if layer.renames() {
        layer.choose_labels(&item, fields);
    }
    if from_log {
        event.record(&mut LogOrigin(fields, layer.locations));
    }
    let gate = gate_of(site, fields);
    if !gate.traces() {
        return;
    }
    if layer.locations {
        fields.push_location(metadata);
    }
    if layer.args {
        fields.push_text("level", metadata.level().as_str());
        unless_too_deep(|| match from_log {
            true => event.record(&mut LogMessage(fields)),
            false => event.record(fields),
        });
    }
    let mut name = Text::Static(site.name);
    if link.unnamed
        && fields.label(part::NAME).is_none()
        && let Some(line) = fields.text("message").and_then(|text| text.lines().next())
    {
        name = Text::Runtime(&line[..line.floor_char_boundary(MAX_NAME)]);
    }
    let directly = |parts: &[Arg<'_>]| {
        emit::record(
            gate,
            &Entry::new(head::INSTANT, name, Text::Static(site.cat)).with_parts(parts),
        )
    };
    // An empty name needs a part of its own, to take the place of the site's.
    if !name.is_empty() && fields.with_few(directly).is_some() {
        return;
    }
    if let Text::Runtime(name) = name {
        packed.push(Arg("", Value::Bytes(part::NAME, name.as_bytes())));
    }
    fields.pack(packed);
    slice::record_packed(Entry::at(head::INSTANT, site), packed);
}

/// Takes a `log` record's target, and its location if that is wanted. It formats nothing.
struct LogOrigin<'a>(&'a mut Fields, bool);

impl Visit for LogOrigin<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "log.target" if self.0.label(part::CAT).is_none() => {
                self.0.push_label(part::CAT, value)
            }
            "log.file" if self.1 => self.0.push_text(FILE, value),
            _ => {}
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        if self.1 && field.name() == "log.line" {
            self.0.push_number(LINE, value);
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

struct LogMessage<'a>(&'a mut Fields);

impl Visit for LogMessage<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "message" {
            self.0.record_debug(field, value);
        }
    }
}
