//! An argument's value from a `DebugAnnotation`.

use ringtrace_writer::Buffer;
use ringtrace_writer::json::spell;
use ringtrace_writer::pftrace::MAX_DEPTH;
use ringtrace_writer::pftrace::schema::{argument, private};

use super::wire::{self, Malformed};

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
