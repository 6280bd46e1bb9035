//! Any Chrome event to packets, so that Perfetto shows what it would for the JSON.

use std::borrow::Cow;

use super::args;
use super::encode::{Encoder, Item};
use super::packet::{self, Owner};
use super::schema::{event, legacy, private};
use crate::chrome::CLOCK;
use crate::json::spell;
use crate::{Buffer, Object, Text, Value};

/// How much of an event is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Portion {
    /// All of it.
    Whole,
    /// Of an `X`, only the begin, so that what ties with it can come between that and the end.
    Begin,
    /// Of an `X`, only the end.
    End,
    /// All of it, where Perfetto sees it at this other time.
    At(u64),
    /// All of it, where Perfetto does not see it.
    Hidden,
}

impl Encoder {
    /// Appends a Chrome event.
    pub fn raw(&mut self, out: &mut Buffer, event: &Object, portion: Portion) {
        self.raw_on_lane(out, event, portion, 0);
    }

    /// The same on one of its thread's further tracks, unless `lane` is 0.
    pub fn raw_on_lane(&mut self, out: &mut Buffer, event: &Object, portion: Portion, lane: u32) {
        let (owner, phase) = (
            Owner {
                lane,
                ..owner(event)
            },
            phase(event),
        );
        let never_ends =
            phase == b'X' && portion == Portion::Begin && *event.get("dur") == Value::Null;
        let extent = extent(event, if never_ends { b'B' } else { phase });
        let Some((ts, end)) = extent.filter(|_| portion != Portion::Hidden) else {
            if phase == b'M' {
                self.metadata(out, event, &owner);
            }
            if portion != Portion::End {
                packet::hidden(out, event);
            }
            return;
        };
        if portion == Portion::End {
            return self.item(out, &owner, Item::bare(event::END, end));
        }

        let mut rest = rest(event, phase);
        let mut item = Item {
            name: name(event, phase).map(Text::Runtime),
            cat: Text::Runtime(event.get("cat").as_str().unwrap_or("")),
            ..Item::bare(0, ts)
        };
        if phase == b'C' {
            return self.raw_counter(out, event, &owner, item, rest.is_empty());
        }
        let Some(legacy) = legacy_fields(event, phase) else {
            return packet::hidden(out, event);
        };
        let mut implies_keys = !matches!(phase, b'X' | b'B' | b'E');
        if phase == b'X' {
            item.kind = event::BEGIN;
        } else if phase == b'i' && *rest == *br#","s":"t""# {
            (item.kind, implies_keys) = (event::INSTANT, false);
            rest.truncate(0);
        }
        if item.kind != event::INSTANT {
            item.legacy = &legacy;
        }
        item.raw_args = members(event.get("args"));
        item.private = (implies_keys || !rest.is_empty()).then_some((private::REST, &rest));
        let mut whole = Buffer::default();
        if let Portion::At(ts) = portion {
            item.ts = ts;
        }
        if never_ends || matches!(portion, Portion::At(_)) {
            spell::object(&mut whole, event);
            item.private = Some((private::JSON, &whole));
        }
        self.item(out, &owner, item);
        if phase == b'X' && portion == Portion::Whole {
            self.item(out, &owner, Item::bare(event::END, end));
        }
    }

    /// The fast way for the begin of an `X` that has no other keys than these, or for its end.
    pub fn plain_edge(
        &mut self,
        out: &mut Buffer,
        [pid, tid, lane]: [u32; 3],
        ts: u64,
        begin: Option<([&str; 2], &Value)>,
    ) {
        let item = begin.map_or(Item::bare(event::END, ts), |([name, cat], args)| Item {
            name: Some(Text::Runtime(name)),
            cat: Text::Runtime(cat),
            raw_args: members(args),
            ..Item::bare(event::BEGIN, ts)
        });
        self.item(
            out,
            &Owner {
                lane,
                ..Owner::new(pid, tid)
            },
            item,
        );
    }

    fn metadata(&mut self, out: &mut Buffer, event: &Object, owner: &Owner) {
        let args = event.get("args");
        let name = Some(args.get("name"))
            .filter(|name| **name != Value::Null)
            .map(text);
        match (
            event.get("name").as_str(),
            name,
            args::number(args.get("unix_ns")),
        ) {
            (Some("process_name"), Some(name), _) => {
                packet::describe_process(out, owner, Some(&name))
            }
            (Some("thread_name"), Some(name), _) => {
                packet::describe_thread(out, owner, Some(&name))
            }
            (Some(CLOCK), _, Some(Value::Int(unix_nanos @ 0..))) => {
                self.anchor(out, unix_nanos as u64)
            }
            _ => {}
        }
    }

    /// Each series is a counter of its own. Unless the event is as `plain` as ours, it is kept whole too.
    fn raw_counter(
        &mut self,
        out: &mut Buffer,
        event: &Object,
        owner: &Owner,
        item: Item<'_>,
        plain: bool,
    ) {
        let name = match event.get("id") {
            Value::Null => text(event.get("name")),
            id => format!("{} id: {}", text(event.get("name")), text(id)).into(),
        };
        let samples = members(event.get("args"));
        let is_number = |value: &Value| value.as_str().is_none() && args::number(value).is_some();
        let plain = plain
            && item.name.is_some()
            && matches!(samples, [(series, value)] if series == "value" && is_number(value));
        let item = Item {
            name: None,
            private: (!plain).then_some((private::JSON, &[])),
            ..item
        };
        for (series, value) in samples {
            if let Some(value) = args::number(value) {
                self.sample(out, owner, [&name, series], &value, item);
            }
        }
        if !plain {
            packet::hidden(out, event);
        }
    }
}

fn members(value: &Value) -> &[(Cow<'static, str>, Value)] {
    match value {
        Value::Map(object) => &object.0,
        _ => &[],
    }
}

/// A string's content, nothing for `Null`, and any other value as JSON.
fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::Str(text) => text.into(),
        other => spell::to_string(other).into(),
    }
}

/// The name that Perfetto gets. In JSON an `E` with an empty one closes any span, and in protobuf it closes none.
fn name(event: &Object, phase: u8) -> Option<&str> {
    (event.get("name").as_str()).filter(|name| phase != b'E' || !name.is_empty())
}

/// The letter of `ph`; `?` if that is not one letter, and 0 if it is absent.
fn phase(event: &Object) -> u8 {
    match event.get("ph") {
        Value::Null => 0,
        Value::Str(letter) if letter.len() == 1 => letter.as_bytes()[0],
        _ => b'?',
    }
}

/// The start and the end in nanoseconds, if Perfetto can place the event.
fn extent(event: &Object, phase: u8) -> Option<(u64, u64)> {
    let nanos = |key| match (event.get(key), args::number(event.get(key))?) {
        (Value::Time(nanos), _) => Some(*nanos),
        (_, Value::Int(micros)) => micros.checked_mul(1000),
        (_, Value::Float(micros)) if micros.abs() < 9e15 => Some((micros * 1000.0).round() as i64),
        _ => None,
    };
    let ts = nanos("ts").filter(|_| !matches!(phase, 0 | b'M'))?;
    let dur = if phase == b'X' {
        nanos("dur").filter(|dur| *dur >= 0)?
    } else {
        0
    };
    Some((ts.try_into().ok()?, ts.checked_add(dur)?.try_into().ok()?))
}

/// Perfetto's ids are 32-bit numbers, and any other gets a stand-in. Its defaults are process 0, and the
/// process's main thread.
fn owner(event: &Object) -> Owner {
    let given = |key| Some(event.get(key)).filter(|id| **id != Value::Null);
    let pid = given("pid").unwrap_or(&Value::Int(0));
    let tid = given("tid").unwrap_or(pid);
    if let (Value::Int(pid @ 0..=0x7fff_ffff), Value::Int(tid @ 0..=0xffff_ffff)) = (pid, tid) {
        return Owner::new(*pid as u32, *tid as u32);
    }
    let stand_in = |id: &Value| match id {
        Value::Int(number @ 0..=0x7fff_ffff) => *number as u32,
        _ => (packet::hash(spell::to_string(id).as_bytes()) >> 26) as u32 | 1 << 30,
    };
    Owner {
        pid: stand_in(pid),
        tid: stand_in(tid),
        lane: 0,
        real: Some(Box::new([pid.clone(), tid.clone()])),
    }
}

/// The keys that have no field in Perfetto's format, as JSON, each after a comma.
fn rest(event: &Object, phase: u8) -> Buffer {
    let mut rest = Buffer::default();
    for (key, value) in &event.0 {
        let has_a_field = match &**key {
            "ph" | "ts" | "pid" | "tid" => true,
            "name" => name(event, phase).is_some(),
            "cat" => value.as_str().is_some(),
            "dur" => phase == b'X',
            "args" => !members(value).is_empty(),
            _ => false,
        };
        if !has_a_field {
            rest.put(b",");
            spell::member(&mut rest, key, value);
        }
    }
    rest
}

/// An id as a number. As in Perfetto, a string is hexadecimal. Any other text is hashed.
pub fn id_number(text: &str, is_string: bool) -> u64 {
    let number = if is_string {
        u64::from_str_radix(text.trim_start_matches("0x"), 16)
    } else {
        text.parse()
    };
    number.unwrap_or_else(|_| packet::full_hash(text))
}

/// `None` for an event that Perfetto would not show.
fn legacy_fields(event: &Object, phase: u8) -> Option<Vec<(u32, u64)>> {
    let id = |id: &Value| (*id != Value::Null).then(|| id_number(&text(id), id.as_str().is_some()));
    let mut fields = Vec::new();
    if phase != b'X' {
        fields.push((legacy::PHASE, phase.into()));
    }
    match phase {
        b'X' | b'B' | b'E' => {}
        b'i' | b'I' | b'R' => {
            let scope = match event.get("s").as_str() {
                Some("g") => legacy::SCOPE_GLOBAL,
                Some("p") => legacy::SCOPE_PROCESS,
                _ => legacy::SCOPE_THREAD,
            };
            fields.push((legacy::INSTANT_SCOPE, scope));
        }
        b'b' | b'n' | b'e' | b's' | b't' | b'f' => {
            let ids = [
                (legacy::ID, event.get("id")),
                (legacy::GLOBAL_ID, event.get("id2").get("global")),
                (legacy::LOCAL_ID, event.get("id2").get("local")),
            ];
            fields.push((ids.into_iter()).find_map(|(field, value)| Some((field, id(value)?)))?);
            if event.get("bp").as_str() == Some("e") {
                fields.push((legacy::BIND_TO_ENCLOSING, 1));
            }
        }
        _ => return None,
    }
    if let Some(bind_id) = id(event.get("bind_id")) {
        let flag = |key, bit| bit * u64::from(*event.get(key) == Value::Bool(true));
        let direction = flag("flow_in", legacy::FLOW_IN) | flag("flow_out", legacy::FLOW_OUT);
        fields.extend([
            (legacy::BIND_ID, bind_id),
            (legacy::FLOW_DIRECTION, direction),
        ]);
    }
    Some(fields)
}
