//! Values and events as they were read, written again as strict JSON on one line.

use ringtrace_writer::Buffer;
use ringtrace_writer::json::spell;

use super::value::Json;
use crate::event::TraceEvent;
use crate::field::Field;

/// Writes a value. Numbers keep their digits.
#[inline(always)]
fn value(out: &mut Buffer, value: Json<'_>) {
    // Most strings, numbers and punctuation need no change.
    match value.0 {
        [b'"', text @ .., _]
            if text
                .iter()
                .all(|byte| matches!(byte, b' '..0x80) && *byte != b'\\') =>
        {
            out.put(value.0)
        }
        [b'0'..=b'9' | b':' | b',', ..] => out.put(value.0),
        _ => unusual_value(out, value),
    }
}

fn unusual_value(out: &mut Buffer, json: Json<'_>) {
    match (json.0, json.non_finite()) {
        (_, Some(number)) => spell::float(out, number),
        ([b'"', ..], _) => spell::string(out, &json.text()),
        ([b'{' | b'[', _, ..], _) => json.tokens(|token| value(out, token)),
        (token, _) => {
            if matches!(token, b"}" | b"]") && out.ends_with(b",") {
                out.truncate(out.len() - 1);
            }
            out.put(token);
        }
    }
}

/// Writes an event with all its keys in their order.
pub fn event(out: &mut Buffer, event: &TraceEvent<'_>) {
    let mut separator = b'{';
    event.members(
        #[inline(always)]
        |key, item| {
            out.put(&[std::mem::replace(&mut separator, b',')]);
            field(out, key);
            out.put(b":");
            field(out, item);
        },
    );
    out.put(b"}");
}

#[inline(always)]
pub fn field(out: &mut Buffer, field: Field<'_>) {
    match field {
        Field::Json(json) => value(out, Json(json)),
        Field::Str(text) => spell::string(out, text),
        typed => spell::value(out, &typed.to_value()),
    }
}
