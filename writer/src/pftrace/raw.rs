//! Any Chrome JSON event to packets, so that Perfetto shows what it would for the JSON.

use super::args;
use super::encode::{Encoder, Item};
use super::packet::{self, Owner};
use super::schema::{event, legacy, private};
use crate::parse::{Event, Id, Value};
use crate::{Buffer, Text};

/// How much of an event is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// All of it.
    Whole,
    /// Of an `X`, only the begin, so that what ties with it can come between that and the end.
    Begin,
    /// Of an `X`, only the end.
    End,
    /// All of it, where Perfetto does not see it.
    Hidden,
}

impl Encoder {
    /// Appends the event whose strict JSON is `line`.
    pub fn raw(&mut self, out: &mut Buffer, line: &[u8], part: Part) {
        let Some(event) = Event::parse(line) else {
            return;
        };
        let owner = owner(&event);
        let times = event.extent().filter(|_| part != Part::Hidden);
        let Some((Ok(ts), Ok(end))) = times.map(|(ts, end)| (ts.try_into(), end.try_into())) else {
            if event.phase == b'M' {
                metadata(out, &event, &owner);
            }
            if part != Part::End {
                packet::hidden(out, line);
            }
            return;
        };
        if part == Part::End {
            return self.item(out, &owner, Item::bare(event::END, end));
        }

        let (name, cat, mut rest) = (event.name.text(), event.cat.text(), rest(&event));
        let mut item = Item {
            name: event.name.is_string().then_some(Text::Runtime(&name)),
            cat: Text::Runtime(if event.cat.is_string() { &cat } else { "" }),
            ..Item::bare(0, ts)
        };
        if event.phase == b'C' {
            return self.raw_counter(out, &event, &owner, item, rest.is_empty());
        }
        let Some(legacy) = legacy_fields(&event) else {
            return packet::hidden(out, line);
        };
        let mut implies_keys = !matches!(event.phase, b'X' | b'B' | b'E');
        if event.phase == b'X' {
            item.kind = event::BEGIN;
        } else if event.phase == b'i' && rest == br#","s":"t""# {
            (item.kind, implies_keys) = (event::INSTANT, false);
            rest.clear();
        }
        if item.kind != event::INSTANT {
            item.legacy = &legacy;
        }
        item.json_args = event.args;
        item.private = (implies_keys || !rest.is_empty()).then_some((private::REST, &rest));
        self.item(out, &owner, item);
        if event.phase == b'X' && part == Part::Whole {
            self.item(out, &owner, Item::bare(event::END, end));
        }
    }

    /// Each series is a counter of its own. Unless the event is as `plain` as ours, its JSON is
    /// kept too.
    fn raw_counter(
        &mut self,
        out: &mut Buffer,
        event: &Event<'_>,
        owner: &Owner,
        item: Item<'_>,
        mut plain: bool,
    ) {
        let mut name = event.name.text();
        if event.id.is_given() {
            name = format!("{name} id: {}", event.id.text()).into();
        }
        plain &= event.name.is_string() && args::number(event.args.get("value")).is_some();
        event
            .args
            .members(|key, _| plain &= key.unquoted() == b"value");
        let item = Item {
            name: None,
            private: (!plain).then_some((private::JSON, &[])),
            ..item
        };
        event.args.members(|series, value| {
            if let Some(value) = args::number(Value(value.unquoted())) {
                self.sample(out, owner, [&name, &series.text()], &value, item);
            }
        });
        if !plain {
            packet::hidden(out, event.text.0);
        }
    }
}

/// Perfetto's ids are 32-bit numbers. Any other gets a stand-in.
fn owner(event: &Event<'_>) -> Owner {
    let (pid, tid) = event.thread();
    if let (Id::Number(pid @ 0..=0x7fff_ffff), Id::Number(tid @ 0..=0xffff_ffff)) = (pid, tid) {
        return Owner::new(pid as u32, tid as u32);
    }
    let real = [pid, tid].map(|id| match id {
        Id::Number(number) => number.to_string().into_bytes(),
        Id::Label(label) => label.0.to_vec(),
        Id::Absent => Vec::new(),
    });
    let [pid, tid] = [(pid, &real[0]), (tid, &real[1])].map(|(id, text)| match id {
        Id::Number(number @ 0..=0x7fff_ffff) => number as u32,
        _ => (packet::hash(text) >> 26) as u32 | 1 << 30,
    });
    Owner {
        pid,
        tid,
        real: Some(Box::new(real)),
    }
}

fn metadata(out: &mut Buffer, event: &Event<'_>, owner: &Owner) {
    let name = event.args.get("name");
    if event.is_named("process_name") && name.is_given() {
        packet::describe_process(out, owner, Some(&name.text()));
    } else if event.is_named("thread_name") && name.is_given() {
        packet::describe_thread(out, owner, Some(&name.text()));
    } else if let Some(Ok(unix_nanos)) = event.anchor().map(u64::try_from) {
        Encoder::anchor(out, unix_nanos);
    }
}

/// The keys that the decoder cannot make from Perfetto's fields, each after a comma.
fn rest(event: &Event<'_>) -> Vec<u8> {
    let mut rest = Vec::new();
    event.text.members(|key, value| {
        let has_a_field = match key.unquoted() {
            b"ph" | b"ts" | b"pid" | b"tid" => true,
            b"name" | b"cat" => value.is_string(),
            b"dur" => event.phase == b'X',
            b"args" => value.0.starts_with(b"{") && value.0.contains(&b'"'),
            _ => false,
        };
        if !has_a_field {
            [b",", key.0, b":", value.0]
                .iter()
                .for_each(|piece| rest.extend_from_slice(piece));
        }
    });
    rest
}

/// `None` for an event that Perfetto would not show.
fn legacy_fields(event: &Event<'_>) -> Option<Vec<(u32, u64)>> {
    let mut fields = Vec::new();
    if event.phase != b'X' {
        fields.push((legacy::PHASE, event.phase.into()));
    }
    match event.phase {
        b'X' | b'B' | b'E' => {}
        b'i' | b'I' | b'R' => {
            let scope = match event.text.get("s").unquoted() {
                b"g" => legacy::SCOPE_GLOBAL,
                b"p" => legacy::SCOPE_PROCESS,
                _ => legacy::SCOPE_THREAD,
            };
            fields.push((legacy::INSTANT_SCOPE, scope));
        }
        b'b' | b'n' | b'e' | b's' | b't' | b'f' => {
            let (field, id) = [
                (legacy::ID, event.id),
                (legacy::GLOBAL_ID, event.id2.get("global")),
                (legacy::LOCAL_ID, event.id2.get("local")),
            ]
            .into_iter()
            .find(|(_, id)| id.is_given())?;
            fields.push((field, id.id()));
            if event.text.get("bp").unquoted() == b"e" {
                fields.push((legacy::BIND_TO_ENCLOSING, 1));
            }
        }
        _ => return None,
    }
    if event.bind_id.is_given() {
        let flag = |key, bit| {
            if event.text.get(key).0 == b"true" {
                bit
            } else {
                0
            }
        };
        let direction = flag("flow_in", legacy::FLOW_IN) | flag("flow_out", legacy::FLOW_OUT);
        fields.extend([
            (legacy::BIND_ID, event.bind_id.id()),
            (legacy::FLOW_DIRECTION, direction),
        ]);
    }
    Some(fields)
}
