//! Puts an [`Event`] into the ring, as plain records: nothing that it owns stays behind.

use std::borrow::Cow;

use ringtrace_writer::Object;
use serde_json::Value as Json;

use super::Event;
use super::values::from_json;
use crate::os;
use ringtrace_core::gate::Gate;
use ringtrace_core::record::entry::{Arg, Entry, Text, Value};
use ringtrace_core::record::slot::{head, part};
use ringtrace_core::record::span::Span;
use ringtrace_core::record::{emit, local};

/// Records a raw event on this thread's ring, if the gate is on.
///
/// ```
/// ringtrace::record_trace(ringtrace::build_event("deploy").s("g"));
/// ```
pub fn record_trace(mut event: Event) {
    let gate = Gate::of_category(&event.cat);
    if !gate.traces() {
        return;
    }
    if !can_be_shown(&mut event) {
        // The reading side counts it as filtered.
        event = event.ts(f64::NAN);
    }
    let stamp = (!event.untimed).then_some(event.ts.to_bits());
    let tag = stamp.map_or(head::RAW, |_| head::RAW_AT);
    with_entry(&event, tag, None, |entry| {
        emit::record(gate, &Entry { stamp, ..entry })
    });
}

/// The event that `trace_event!` starts from.
pub fn untimed_event(name: Cow<'static, str>) -> Event {
    Event::untimed(name)
}

/// Begins the `B`/`E` pair of a `trace_event!` block.
pub fn begin_block(event: Event) -> Span {
    let gate = Gate::of_category(&event.cat);
    if !gate.traces() {
        return gate.no_span();
    }
    let own_ts = (!event.untimed && event.ts.is_finite()).then_some(event.ts);
    let event = Event {
        ph: "B".into(),
        dur: event.dur.filter(|dur| dur.is_finite()),
        ..event
    };
    with_entry(&event, head::BLOCK, own_ts, |entry| gate.trace_only(&entry))
}

/// Whether viewers can take it. A counter's samples must be numbers, so one beyond `i64` becomes a float.
fn can_be_shown(event: &mut Event) -> bool {
    let mut shown = event.dur.is_none_or(f64::is_finite);
    if event.ph == "C" {
        for sample in event
            .args
            .iter_mut()
            .filter_map(Json::as_object_mut)
            .flat_map(|args| args.values_mut())
        {
            if sample.is_u64() && !sample.is_i64() {
                *sample = sample.as_f64().into();
            }
            let not_finite =
                |text: &str| text.parse::<f64>().is_ok_and(|number| !number.is_finite());
            shown &= !sample.is_null() && !sample.as_str().is_some_and(not_finite);
        }
    }
    shown
}

fn with_entry<T>(
    event: &Event,
    tag: u8,
    own_ts: Option<f64>,
    record: impl FnOnce(Entry<'_>) -> T,
) -> T {
    let fields = optional_fields(event).pack();
    let elsewhere = (event.pid, event.tid) != (os::pid(), local::track_id());
    let possible = [
        elsewhere.then_some(Value::Words(
            part::OWNER,
            [event.pid.into(), event.tid.into()],
        )),
        (event.ph != "i" && tag != head::BLOCK)
            .then_some(Value::Bytes(part::PHASE, event.ph.as_bytes())),
        (!fields.is_empty()).then_some(Value::Bytes(part::FIELDS, &fields)),
        own_ts.map(|ts| Value::Words(part::STAMP, [ts.to_bits(), 0])),
    ];
    let parts: Vec<_> = possible
        .into_iter()
        .flatten()
        .map(|value| Arg("", value))
        .collect();
    record(Entry::new(tag, text(&event.name), text(&event.cat)).with_parts(&parts))
}

#[allow(clippy::ptr_arg, reason = "a borrowed text is static")]
fn text<'a>(text: &'a Cow<'static, str>) -> Text<'a> {
    match text {
        Cow::Borrowed(text) => Text::Static(text),
        Cow::Owned(text) => Text::Runtime(text),
    }
}

/// The keys beyond those that every event has. None comes twice.
fn optional_fields(event: &Event) -> Object {
    let mut fields = Object::default();
    if let Some(dur) = event.dur {
        fields.push("dur", ringtrace_writer::Value::micros(dur));
    }
    let texts = [
        ("scope", &event.scope),
        ("cname", &event.cname),
        ("s", &event.s),
        ("bp", &event.bp),
    ];
    for (key, text) in texts {
        text.iter().for_each(|text| fields.push(key, text.as_str()));
    }
    for (key, json) in [
        ("id", &event.id),
        ("metadata", &event.metadata),
        ("args", &event.args),
    ] {
        json.iter()
            .for_each(|json| fields.push(key, from_json(json, 0)));
    }
    let given = fields.0.len();
    for (key, json) in &event.extra {
        if !["name", "cat", "ph", "ts", "pid", "tid"].contains(&key.as_str())
            && fields.0[..given].iter().all(|(known, _)| known != key)
        {
            fields.push(key.clone(), from_json(json, 0));
        }
    }
    // With no fields at all, the reading side adds this one.
    let is_instant = event.ph == "i" || event.ph == "I";
    if is_instant && !fields.0.is_empty() && event.s.is_none() && !event.extra.contains_key("s") {
        fields.push("s", "t");
    }
    fields
}
