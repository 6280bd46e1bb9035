//! Between `serde_json`'s values, which the API has, and the writer's.

use ringtrace_writer::json::spell;
use ringtrace_writer::{MAX_DEPTH, Object, Value};
use serde_json::Value as Json;

/// `json` lies inside `depth` others. Past [`MAX_DEPTH`], it becomes a string with its JSON text.
pub(super) fn from_json(json: &Json, depth: usize) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(int), _) => Value::Int(int),
            (None, Some(float)) if number.is_f64() => Value::Float(float),
            _ => Value::Str(number.to_string()),
        },
        Json::String(text) => Value::Str(text.clone()),
        _ if depth == MAX_DEPTH => Value::Str(json.to_string()),
        Json::Array(items) => Value::List(
            items
                .iter()
                .map(|item| from_json(item, depth + 1))
                .collect(),
        ),
        Json::Object(members) => {
            let member =
                |(key, item): (&String, _)| (key.clone().into(), from_json(item, depth + 1));
            Value::Map(Object(members.iter().map(member).collect()))
        }
    }
}

/// What a reader of the file would get.
pub(super) fn to_json(value: Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => flag.into(),
        Value::Int(int) => int.into(),
        Value::Float(float) => spell::non_finite_name(float).map_or(float.into(), Json::from),
        Value::Time(nanos) => (nanos as f64 / 1000.0).into(),
        Value::Str(text) | Value::Verbatim(text) => text.into(),
        Value::List(items) => items.into_iter().map(to_json).collect(),
        Value::Map(members) => (members.0.into_iter())
            .map(|(key, item)| (key, to_json(item)))
            .collect(),
    }
}
