//! An argument's value as a `DebugAnnotation`, and back.

use super::schema::{argument, private};
use super::wire::{self, Malformed};
use crate::json::spell;
use crate::{Buffer, Value, parse};

/// Deeper values are written as JSON text, like numbers that are too large:
/// protobuf libraries refuse nesting past 100.
const MAX_DEPTH: u32 = 32;

/// Writes what the JSON encoder would, so NaN and the infinities are strings.
#[inline]
pub fn write(out: &mut Buffer, value: &Value) {
    match value {
        Value::Bool(flag) => wire::number(out, argument::BOOL, u64::from(*flag)),
        Value::Int(number) => wire::number(out, argument::INTEGER, number.cast_unsigned()),
        Value::Float(number) => match spell::non_finite_name(*number) {
            Some(name) => wire::bytes(out, argument::STRING, name),
            None => wire::double(out, argument::DOUBLE, *number),
        },
        Value::Str(text) => wire::bytes(out, argument::STRING, text),
    }
}

/// A JSON number as an [`Value::Int`] or a [`Value::Float`], if one holds it.
pub fn number(value: parse::Value<'_>) -> Option<Value> {
    let text = str::from_utf8(value.0).ok()?;
    if text.contains(['.', 'e', 'E']) {
        text.parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .map(Value::Float)
    } else {
        text.parse().ok().map(Value::Int)
    }
}

pub fn write_json(out: &mut Buffer, value: parse::Value<'_>, depth: u32) {
    let start = out.len();
    match value.0.first() {
        Some(b'"') => wire::bytes(out, argument::STRING, &*value.text()),
        Some(b't' | b'f') => write(out, &Value::Bool(value.0 == b"true")),
        Some(b'{') if depth < MAX_DEPTH => value.members(|key, value| {
            wire::message(out, argument::MEMBER, |out| {
                wire::bytes(out, argument::KEY, &*key.text());
                write_json(out, value, depth + 1);
            });
        }),
        Some(b'[') if depth < MAX_DEPTH => value.elements(|value| {
            wire::message(out, argument::ELEMENT, |out| {
                write_json(out, value, depth + 1)
            });
        }),
        _ => number(value).iter().for_each(|number| write(out, number)),
    }
    // Perfetto's own field for JSON text crashes v52 on `null`, `[]` and `{}`.
    if out.len() == start {
        wire::bytes(out, private::JSON, value.0);
        if !matches!(value.0, b"null" | b"[]" | b"{}") {
            wire::bytes(out, argument::STRING, value.0);
        }
    }
}

/// Writes an annotation's value as JSON.
pub fn read(out: &mut Buffer, annotation: &[u8], depth: u32) -> Result<(), Malformed> {
    if depth > MAX_DEPTH {
        return Err("an argument is nested too deeply");
    }
    let (start, mut close) = (out.len(), None);
    wire::fields(annotation, |field| {
        match field.number {
            argument::BOOL => spell::boolean(out, field.value != 0),
            argument::INTEGER => spell::integer(out, field.value.cast_signed()),
            argument::DOUBLE => spell::float(out, f64::from_bits(field.value)),
            argument::STRING if out.len() == start => read_string(out, field.bytes),
            private::JSON => out.put(field.bytes),
            argument::ELEMENT => {
                out.put(if close.replace(b']').is_none() {
                    b"["
                } else {
                    b","
                });
                read(out, field.bytes, depth + 1)?;
            }
            argument::MEMBER => {
                out.put(if close.replace(b'}').is_none() {
                    b"{"
                } else {
                    b","
                });
                let [key] = wire::pick(field.bytes, [argument::KEY])?;
                read_string(out, key.ok_or("an argument has no key")?.bytes);
                out.put(b":");
                read(out, field.bytes, depth + 1)?;
            }
            _ => {}
        }
        Ok(())
    })?;
    out.put(close.as_slice());
    if out.len() == start {
        Err("an argument has no value")
    } else {
        Ok(())
    }
}

/// Writes a protobuf string as a JSON one.
pub fn read_string(out: &mut Buffer, bytes: &[u8]) {
    spell::string(out, &String::from_utf8_lossy(bytes));
}
