//! JSON values, spelled so that real viewers read them right.
//!
//! - Strings are raw UTF-8, with only `"`, `\` and control characters escaped. A backslash at the very
//!   end is `\u005c`: Perfetto v52 loses the rest of the file after a string that ends in `\\`.
//! - NaN and the infinities are strings. Perfetto hangs on a bare one.
//! - A long float is in exponent form. Perfetto misreads long plain decimals.
//! - An integer above `i64::MAX` is a string. Perfetto shows `u64::MAX` as -1.
//! - Times are microseconds with three decimals, formatted from integers.

use std::io::Write;

use crate::{Buffer, Object, Value};

/// What goes before each event but the first.
pub const SEPARATOR: &[u8] = b",\n";

/// The longest float that is written without an exponent.
const PLAIN_FLOAT_BYTES: usize = 17;

/// A power of two long, so that a mask is its bounds check.
const TRIPLES: &[[u8; 4]; 1024] = &{
    let mut table = [[b'.'; 4]; 1024];
    let mut n = 0;
    while n < 1000 {
        table[n][0] = b'0' + (n / 100) as u8;
        table[n][1] = b'0' + (n / 10 % 10) as u8;
        table[n][2] = b'0' + (n % 10) as u8;
        n += 1;
    }
    table
};

/// The three digits of `n`, which is below 1000, and a point.
#[inline(always)]
pub(super) fn triple(n: u32) -> [u8; 4] {
    TRIPLES[n as usize % 1024]
}

/// The bytes that a string cannot hold as they are.
const ESCAPED: &[bool; 256] = &{
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = byte < 0x20 || byte == b'"' as usize || byte == b'\\' as usize;
        byte += 1;
    }
    table
};

/// A quoted string.
#[inline]
pub fn string(out: &mut Buffer, text: &str) {
    const SHORT: usize = 64;
    if text.len() <= SHORT {
        let quoted = out.spare::<{ SHORT + 2 }>();
        let mut any_escaped = false;
        for (to, &byte) in quoted[1..].iter_mut().zip(text.as_bytes()) {
            *to = byte;
            any_escaped |= ESCAPED[usize::from(byte)];
        }
        (quoted[0], quoted[text.len() + 1]) = (b'"', b'"');
        if !any_escaped {
            return out.advance(text.len() + 2);
        }
    }
    any_string(out, text);
}

fn any_string(out: &mut Buffer, text: &str) {
    out.put(b"\"");
    let mut rest = text.as_bytes();
    while let Some(at) = rest.iter().position(|&byte| ESCAPED[usize::from(byte)]) {
        out.put(&rest[..at]);
        match rest[at] {
            b'"' => out.put(br#"\""#),
            b'\\' if at + 1 < rest.len() => out.put(br"\\"),
            b'\n' => out.put(br"\n"),
            b'\r' => out.put(br"\r"),
            b'\t' => out.put(br"\t"),
            byte => formatted(out, format_args!("\\u{byte:04x}")),
        }
        rest = &rest[at + 1..];
    }
    out.put(rest);
    out.put(b"\"");
}

/// An integer, bare.
#[inline]
pub fn integer(out: &mut Buffer, value: impl itoa::Integer) {
    out.put(itoa::Buffer::new().format(value).as_bytes());
}

/// `true` or `false`.
pub fn boolean(out: &mut Buffer, value: bool) {
    out.put(if value { b"true" } else { b"false" });
}

/// An id, as a quoted hexadecimal number.
pub fn hex_id(out: &mut Buffer, id: u64) {
    formatted(out, format_args!("\"{id:#x}\""));
}

/// A float, with the fewest digits that read back as the same value.
pub fn float(out: &mut Buffer, value: f64) {
    if let Some(name) = non_finite_name(value) {
        return string(out, name);
    }
    let start = out.len();
    formatted(out, format_args!("{value:?}"));
    if out.len() - start > PLAIN_FLOAT_BYTES {
        out.truncate(start);
        formatted(out, format_args!("{value:e}"));
    }
}

/// The string that stands for a float that JSON cannot hold.
pub fn non_finite_name(value: f64) -> Option<&'static str> {
    match value {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => value.is_nan().then_some("NaN"),
    }
}

/// Nanoseconds, as microseconds with three decimals.
#[inline]
pub fn micros(out: &mut Buffer, nanos: u64) {
    integer(out, nanos / 1000);
    let [a, b, c, point] = triple((nanos % 1000) as u32);
    out.put(&[point, a, b, c]);
}

/// Any value.
pub fn value(out: &mut Buffer, item: &Value) {
    match item {
        Value::Null => out.put(b"null"),
        Value::Bool(flag) => boolean(out, *flag),
        Value::Int(number) => integer(out, *number),
        Value::Float(number) => float(out, *number),
        Value::Str(text) => string(out, text),
        Value::Time(nanos) => {
            out.put(if *nanos < 0 { b"-" } else { b"" });
            micros(out, nanos.unsigned_abs());
        }
        Value::List(items) => list(out, *b"[]", items, value),
        Value::Map(members) => object(out, members),
        Value::Verbatim(json) => out.put(json.as_bytes()),
    }
}

/// An object.
pub fn object(out: &mut Buffer, members: &Object) {
    list(out, *b"{}", &members.0, |out, (key, item)| {
        member(out, key, item)
    });
}

/// A key and its value.
#[inline]
pub fn member(out: &mut Buffer, key: &str, item: &Value) {
    string(out, key);
    out.put(b":");
    value(out, item);
}

/// Writes an event's first keys, up to where the value of `tid` goes.
pub(super) fn open_object(out: &mut Buffer, name: &str, cat: &str, ph: &str, pid: u32) {
    out.put(br#"{"name":"#);
    string(out, name);
    out.put(br#","cat":"#);
    string(out, cat);
    out.put(br#","ph":"#);
    string(out, ph);
    out.put(br#","pid":"#);
    integer(out, pid);
    out.put(br#","tid":"#);
}

/// A value as JSON text.
pub fn to_string(item: &Value) -> String {
    let mut out = Buffer::default();
    value(&mut out, item);
    String::from_utf8_lossy(&out).into_owned()
}

fn list<T>(
    out: &mut Buffer,
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Buffer, T),
) {
    out.put(&[open]);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.put(b",");
        }
        write(out, item);
    }
    out.put(&[close]);
}

fn formatted(out: &mut Buffer, text: std::fmt::Arguments<'_>) {
    // A `Buffer` takes everything.
    let _ = out.write_fmt(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled<T>(spell: fn(&mut Buffer, T), value: T) -> String {
        let mut out = Buffer::default();
        spell(&mut out, value);
        String::from_utf8(out.to_vec()).unwrap()
    }

    #[test]
    fn the_viewers_rules_hold() {
        assert_eq!(spelled(string, "\\é\u{1}\"\\"), r#""\\é\u0001\"\u005c""#);
        assert_eq!(spelled(float, 0.25), "0.25");
        assert_eq!(spelled(float, 0.1 + 0.2), "3.0000000000000004e-1");
        assert_eq!(spelled(float, f64::NAN), r#""NaN""#);
        assert_eq!(spelled(micros, 1_000_007), "1000.007");
        assert_eq!(
            [5.0, 0.0001, -1.0].map(|ts| to_string(&Value::micros(ts))),
            ["5.000", "0.0001", "-1.0"]
        );
    }
}
