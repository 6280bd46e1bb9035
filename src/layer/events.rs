//! Records an event as an instant. A `log` record, which `tracing-log` turns into an event, keeps its own
//! target and location.

use std::fmt;

use tracing_core::Event;
use tracing_core::field::{Field, Visit};

use super::fields::{
    self, FILE, FieldVisitor, LINE, gate_of, label, unless_too_deep, with_scratch,
};
use super::options::{Layer, SpanOrEvent, Subject};
use super::{sites, stack};
use ringtrace_core::record::args::arg;
use ringtrace_core::record::emit;
use ringtrace_core::record::entry::{Arg, Entry, PartBuffer, Value};
use ringtrace_core::record::slot::{head, part};

/// The most bytes of a message that go into the event's name.
const MAX_NAME: u64 = 80;

pub(super) fn record(layer: &Layer, event: &Event<'_>) {
    stack::end_remote_exits();
    with_scratch(|scratch| record_with(layer, event, scratch));
}

fn record_with(layer: &Layer, event: &Event<'_>, fields: &mut PartBuffer) {
    let (metadata, item) = (event.metadata(), SpanOrEvent(Subject::Event(event)));
    let call_site = sites::of(metadata);
    let (site, from_log) = (&call_site.site, call_site.from_log);
    if layer.has_label_fn() {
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
        fields::push_location(fields, metadata);
    }
    if layer.args {
        unless_too_deep(|| match from_log {
            true => event.record(&mut LogMessage(fields)),
            false => event.record(&mut FieldVisitor(fields)),
        });
    }
    // The reading side takes the name from the message, which saves searching and copying it here.
    let parts = || {
        [
            arg("level", metadata.level().as_str()),
            Arg("", Value::Words(part::NAMED_BY_MESSAGE, [MAX_NAME, 0])),
        ]
    };
    let instant = || Entry::at(head::INSTANT, site).with_buffered(fields);
    let count = usize::from(layer.args) + usize::from(layer.args && call_site.unnamed);
    // The usual case has parts of its own, which then need not be stored.
    if count < 2 || emit::fast_path(gate, &instant().with_parts(&parts())).is_none() {
        emit::record(gate, &instant().with_parts(&parts()[..count]));
    }
}

/// Takes a `log` record's target, and its location if that is wanted. It formats nothing.
struct LogOrigin<'a>(&'a mut PartBuffer, bool);

impl Visit for LogOrigin<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "log.target" if label(self.0, part::CAT).is_none() => {
                self.0.push_text("", part::CAT, value)
            }
            "log.file" if self.1 => self.0.push_text(FILE, part::STR, value),
            _ => {}
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        if self.1 && field.name() == "log.line" {
            self.0.push(arg(LINE, &value));
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

/// Takes a `log` record's message, and none of the fields that `tracing-log` adds.
struct LogMessage<'a>(&'a mut PartBuffer);

impl Visit for LogMessage<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "message" {
            FieldVisitor(self.0).record_debug(field, value);
        }
    }
}
