//! Values and events as they were read, written again as strict JSON on one line.

use ringtrace_writer::Buffer;
use ringtrace_writer::json::spell;

use crate::read::{Event, Field, Json};

/// Writes a value. Numbers keep their digits.
pub fn value(out: &mut Buffer, value: Json<'_>) {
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

fn scalar(out: &mut Buffer, token: Json<'_>) {
    let is_plain = || {
        token
            .0
            .iter()
            .all(|byte| matches!(byte, b' '..0x80) && *byte != b'\\')
    };
    if let Some(number) = token.non_finite() {
        spell::float(out, number);
    } else if token.is_string() && !is_plain() {
        spell::string(out, &token.text());
    } else {
        out.put(token.0);
    }
}

/// Writes an event with all its keys in their order.
pub fn event(out: &mut Buffer, event: &Event<'_>) {
    let mut separator = b'{';
    event.members(|key, item| {
        out.put(&[std::mem::replace(&mut separator, b',')]);
        field(out, key);
        out.put(b":");
        field(out, item);
    });
    out.put(b"}");
}

#[inline(always)]
fn field(out: &mut Buffer, field: Field<'_>) {
    match field {
        Field::Absent => out.put(b"null"),
        Field::Json(json) => value(out, json),
        Field::Str(text) => spell::string(out, text),
        Field::Typed(typed) => spell::value(out, typed),
    }
}
