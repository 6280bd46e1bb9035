//! An argument's value as a `DebugAnnotation`.

use super::schema::{argument, private};
use super::wire;
use crate::json::spell;
use crate::{Buffer, Value};

/// Deeper values are written as JSON text, like numbers that are too large:
/// protobuf libraries refuse nesting past 100.
pub const MAX_DEPTH: u32 = 32;

/// A number, quoted or not, as a [`Value::Int`] or a finite [`Value::Float`], if one holds it.
pub fn number(value: &Value) -> Option<Value> {
    let float = |number: f64| number.is_finite().then_some(Value::Float(number));
    match value {
        Value::Int(number) => Some(Value::Int(*number)),
        Value::Float(number) => float(*number),
        Value::Time(nanos) => float(*nanos as f64 / 1000.0),
        Value::Str(text) | Value::Verbatim(text) if text.contains(['.', 'e', 'E']) => {
            float(text.parse().ok()?)
        }
        Value::Str(text) | Value::Verbatim(text) => text.parse().ok().map(Value::Int),
        _ => None,
    }
}

/// Writes what the JSON encoder would, so NaN and the infinities are strings.
pub fn write(out: &mut Buffer, value: &Value, depth: u32) {
    let start = out.len();
    match value {
        Value::Bool(flag) => wire::number(out, argument::BOOL, u64::from(*flag)),
        Value::Int(number) => wire::number(out, argument::INTEGER, number.cast_unsigned()),
        Value::Float(number) => match spell::non_finite_name(*number) {
            Some(name) => wire::bytes(out, argument::STRING, name),
            None => wire::double(out, argument::DOUBLE, *number),
        },
        Value::Str(text) => wire::bytes(out, argument::STRING, text),
        Value::Map(members) if depth < MAX_DEPTH => members.0.iter().for_each(|(key, value)| {
            wire::message(out, argument::MEMBER, |out| {
                wire::bytes(out, argument::KEY, &**key);
                write(out, value, depth + 1);
            });
        }),
        Value::List(items) if depth < MAX_DEPTH => items.iter().for_each(|item| {
            wire::message(out, argument::ELEMENT, |out| write(out, item, depth + 1));
        }),
        _ => number(value)
            .iter()
            .for_each(|number| write(out, number, depth)),
    }
    // Perfetto's own field for JSON text crashes v52 on `null`, `[]` and `{}`.
    if out.len() == start {
        let json = spell::to_string(value);
        wire::bytes(out, private::JSON, &json);
        if !matches!(&*json, "null" | "[]" | "{}") {
            wire::bytes(out, argument::STRING, &json);
        }
    }
}
