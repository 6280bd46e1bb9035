//! Values and events as they were read, written again as strict JSON on one line.

use ringtrace_writer::Buffer;
use ringtrace_writer::json::spell;

use crate::read::{Event, Id, Value};

/// Writes a value. Numbers keep their digits.
pub fn value(out: &mut Buffer, value: Value<'_>) {
    if !matches!(value.0.first(), Some(b'{' | b'[')) {
        return scalar(out, value);
    }
    value.tokens(|token| {
        if matches!(token.0, b"}" | b"]") && out.ends_with(b",") {
            out.truncate(out.len() - 1);
        }
        scalar(out, token);
    });
}

fn scalar(out: &mut Buffer, token: Value<'_>) {
    let is_plain = || {
        token
            .0
            .iter()
            .all(|byte| matches!(byte, b' '..0x80) && *byte != b'\\')
    };
    if token.is_non_finite() {
        let number = token.text().parse().unwrap_or(f64::NAN);
        spell::float(out, number);
    } else if token.is_string() && !is_plain() {
        spell::string(out, &token.text());
    } else {
        out.put(token.0);
    }
}

/// Writes an event with all its keys in their order. Times and ids come from its fields, which a
/// merge may have changed.
pub fn event(out: &mut Buffer, event: &Event<'_>) {
    let (mut separator, mut has_pid) = (b'{', false);
    event.text.members(|key, item| {
        out.put(&[std::mem::replace(&mut separator, b',')]);
        scalar(out, key);
        out.put(b":");
        has_pid |= key.unquoted() == b"pid";
        match (key.unquoted(), event) {
            (
                b"ts",
                Event {
                    ts: Some(nanos), ..
                },
            )
            | (
                b"dur",
                Event {
                    dur: Some(nanos), ..
                },
            ) => micros(out, *nanos),
            (
                b"pid",
                Event {
                    pid: Id::Number(id),
                    ..
                },
            )
            | (
                b"tid",
                Event {
                    tid: Id::Number(id),
                    ..
                },
            ) => spell::integer(out, *id),
            (
                b"id" | b"bind_id",
                Event {
                    new_id: Some(id), ..
                },
            ) if event.shared_id() == Some(item) => {
                if item.is_string() {
                    spell::hex_id(out, *id)
                } else {
                    spell::integer(out, *id)
                }
            }
            (
                b"id2",
                Event {
                    new_id: Some(id), ..
                },
            ) if item.get("global").is_given() => {
                out.put(br#"{"global":"#);
                spell::hex_id(out, *id);
                out.put(b"}");
            }
            _ => value(out, item),
        }
    });
    if let (Id::Number(pid), false) = (event.pid, has_pid) {
        out.put(br#","pid":"#);
        spell::integer(out, pid);
    }
    out.put(b"}");
}

fn micros(out: &mut Buffer, nanos: i64) {
    if nanos < 0 {
        out.put(b"-");
    }
    spell::micros(out, nanos.unsigned_abs());
}
