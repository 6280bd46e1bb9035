//! Typed values from a `DebugAnnotation`.

use ringtrace_writer::pftrace::MAX_DEPTH;
use ringtrace_writer::pftrace::schema::{argument, event, interned, nested, private};
use ringtrace_writer::{Object, Value};

use super::wire::{self, Malformed};
use crate::json::Json;

const TOO_DEEP: Malformed = "an argument is nested too deeply";

/// Gives an interned text, by its field in `InternedData` and its number.
pub type Texts<'a> = &'a dyn Fn(u32, u64) -> Result<&'a str, Malformed>;

/// The key of a `DebugAnnotation`.
fn key(message: &[u8], texts: Texts<'_>) -> Result<String, Malformed> {
    match wire::pick(message, [argument::KEY_ID, argument::KEY])? {
        [Some(id), _] => texts(interned::KEYS, id.value).map(str::to_owned),
        [_, in_full] => Ok(in_full.map_or(String::new(), |key| key.text().into_owned())),
    }
}

/// The deprecated `DebugAnnotation.NestedValue`.
fn nested(message: &[u8], depth: u32) -> Result<Value, Malformed> {
    let (mut scalar, mut kind, mut keys, mut items) = (Value::Null, 0, Vec::new(), Vec::new());
    wire::fields(message, |field| {
        match field.number {
            nested::TYPE => kind = field.value,
            nested::KEY => keys.push(field.text().into_owned().into()),
            nested::MEMBER | nested::ELEMENT if depth > MAX_DEPTH => return Err(TOO_DEEP),
            nested::MEMBER | nested::ELEMENT => items.push(nested(field.bytes, depth + 1)?),
            nested::INTEGER => scalar = Value::Int(field.value.cast_signed()),
            nested::DOUBLE => scalar = Value::Float(f64::from_bits(field.value)),
            nested::BOOL => scalar = Value::Bool(field.value != 0),
            nested::STRING => scalar = Value::Str(field.text().into()),
            _ => {}
        }
        Ok(())
    })?;
    Ok(match kind {
        nested::MAP => Value::Map(Object(keys.into_iter().zip(items).collect())),
        nested::LIST => Value::List(items),
        _ => scalar,
    })
}

/// Reads the arguments of one event, and notes what it cannot.
pub struct ValueReader<'a> {
    pub texts: Texts<'a>,
    /// Whether any JSON among them did not parse. That costs the event, but not the rest of the file.
    pub is_damaged: bool,
    /// How many values were messages of their writer's own types, and were read as null.
    pub typed: u64,
}

impl ValueReader<'_> {
    /// The arguments of a `TrackEvent`.
    pub fn arguments(&mut self, event: &[u8]) -> Result<Value, Malformed> {
        let mut args = Object::default();
        wire::fields(event, |field| {
            if field.number == event::ARGUMENT {
                args.push(key(field.bytes, self.texts)?, self.value(field.bytes, 0)?);
            }
            Ok(())
        })?;
        Ok(Value::Map(args))
    }

    fn value(&mut self, message: &[u8], depth: u32) -> Result<Value, Malformed> {
        let (mut scalar, mut items, mut members) = (None, Vec::new(), Object::default());
        wire::fields(message, |field| {
            match field.number {
                _ if depth > MAX_DEPTH => return Err(TOO_DEEP),
                argument::BOOL => scalar = Some(Value::Bool(field.value != 0)),
                argument::INTEGER => scalar = Some(Value::Int(field.value.cast_signed())),
                argument::DOUBLE => scalar = Some(Value::Float(f64::from_bits(field.value))),
                // A string after the JSON is the same text again, for Perfetto.
                argument::STRING => _ = scalar.get_or_insert_with(|| (*field.text()).into()),
                private::JSON | argument::JSON => {
                    scalar = Json::parse(&[field.bytes, b" "].concat()).map(Json::to_value);
                    self.is_damaged |= scalar.is_none();
                }
                argument::ELEMENT => items.push(self.value(field.bytes, depth + 1)?),
                argument::MEMBER => {
                    let key = key(field.bytes, self.texts)?;
                    members.push(key, self.value(field.bytes, depth + 1)?)
                }
                argument::UNSIGNED => scalar = Some(Value::count(field.value)),
                argument::POINTER => scalar = Some(Value::Str(format!("{:#x}", field.value))),
                argument::STRING_ID => {
                    scalar = Some((self.texts)(interned::STRINGS, field.value)?.into())
                }
                argument::MESSAGE => self.typed += 1,
                argument::NESTED => scalar = Some(nested(field.bytes, depth)?),
                _ => {}
            }
            Ok(())
        })?;
        match scalar {
            Some(scalar) => Ok(scalar),
            None if !items.is_empty() => Ok(Value::List(items)),
            None if !members.0.is_empty() => Ok(Value::Map(members)),
            None => Ok(Value::Null),
        }
    }
}
