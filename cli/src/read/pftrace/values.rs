//! Typed values from a `DebugAnnotation`, and from the JSON that the private fields hold.

use ringtrace_writer::pftrace::MAX_DEPTH;
use ringtrace_writer::pftrace::schema::{argument, private};
use ringtrace_writer::{Object, Value};

use super::wire::{self, Malformed};
use crate::read::json::{Json, Quirks, Scanner};

/// Reads the values of one event, and remembers what was wrong with the JSON among them.
#[derive(Default)]
pub struct ValueReader {
    pub quirks: Quirks,
    /// Whether any of it did not parse. That costs the event, but not the rest of the file.
    pub damaged: bool,
}

impl ValueReader {
    fn json(&mut self, pieces: [&[u8]; 3]) -> Value {
        let text = pieces.concat();
        let mut scanner = Scanner::new(&text);
        let json = scanner.value(0).ok();
        self.quirks.add(scanner.quirks);
        self.damaged |= json.is_none() || scanner.peek().is_ok();
        json.map_or(Value::Null, |json| Json(json).to_value())
    }

    /// The keys in `text`, which has a comma before each.
    pub fn members(&mut self, text: &[u8]) -> Object {
        match self.json([b"{", text.strip_prefix(b",").unwrap_or(text), b"}"]) {
            Value::Map(object) => object,
            _ => Object::default(),
        }
    }

    pub fn annotation(&mut self, message: &[u8], depth: u32) -> Result<Value, Malformed> {
        if depth > MAX_DEPTH {
            return Err("an argument is nested too deeply");
        }
        let (mut scalar, mut items, mut members) = (None, Vec::new(), Object::default());
        wire::fields(message, |field| {
            match field.number {
                argument::BOOL => scalar = Some(Value::Bool(field.value != 0)),
                argument::INTEGER => scalar = Some(Value::Int(field.value.cast_signed())),
                argument::DOUBLE => scalar = Some(Value::Float(f64::from_bits(field.value))),
                // A string after the JSON is the same text again, for Perfetto.
                argument::STRING if scalar.is_none() => {
                    scalar = Some(Value::Str(field.text().into()))
                }
                // The space tells the scanner that a number has ended.
                private::JSON => scalar = Some(self.json([b"", field.bytes, b" "])),
                argument::ELEMENT => items.push(self.annotation(field.bytes, depth + 1)?),
                argument::MEMBER => {
                    let [key] = wire::pick(field.bytes, [argument::KEY])?;
                    let key = key.ok_or("an argument has no key")?.text().into_owned();
                    members.push(key, self.annotation(field.bytes, depth + 1)?);
                }
                _ => {}
            }
            Ok(())
        })?;
        match scalar {
            Some(scalar) => Ok(scalar),
            None if !items.is_empty() => Ok(Value::List(items)),
            None if !members.0.is_empty() => Ok(Value::Map(members)),
            None => Err("an argument has no value"),
        }
    }
}
