//! An event that was read, as the values that the writer's encoders take.

use ringtrace_writer::{Object, Value};

use crate::read::{self, Event, Id};

/// All its keys, in their order.
pub fn event(event: &Event<'_>) -> Object {
    let mut object = Object::default();
    event.text.members(|key, item| {
        let id = |id| {
            if let Id::Number(number) = id {
                Some(Value::Int(number))
            } else {
                None
            }
        };
        let known = match key.unquoted() {
            b"ts" => event.ts.map(Value::Time),
            b"dur" => event.dur.map(Value::Time),
            b"pid" => id(event.pid),
            b"tid" => id(event.tid),
            _ => None,
        };
        object.push(
            key.text().into_owned(),
            known.unwrap_or_else(|| value(item)),
        );
    });
    object
}

fn value(json: read::Value<'_>) -> Value {
    match json.0.first() {
        Some(b'{') => {
            let mut object = Object::default();
            json.members(|key, item| object.push(key.text().into_owned(), value(item)));
            Value::Map(object)
        }
        Some(b'[') => {
            let mut items = Vec::new();
            json.elements(|item| items.push(value(item)));
            Value::List(items)
        }
        Some(b'"') => Value::Str(json.text().into_owned()),
        Some(b't' | b'f') => Value::Bool(json.0 == b"true"),
        _ if !json.is_given() => Value::Null,
        _ => (json.text().parse().map(Value::Int))
            .unwrap_or_else(|_| Value::Verbatim(json.text().into_owned())),
    }
}
