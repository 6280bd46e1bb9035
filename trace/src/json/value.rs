//! A JSON value as it stands in the file, decoded only on demand.

use std::borrow::Cow;

use ringtrace_writer::{Object, Value};

use super::scan::Scanner;

/// Text that the scanner accepted as one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Json<'a>(pub &'a [u8]);

impl<'a> Json<'a> {
    /// `None` unless `text` is one value, with a space or a bracket at its end.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let mut scanner = Scanner::new(text);
        let value = scanner.value(0).ok()?;
        scanner.peek().is_err().then_some(Self(value))
    }

    /// The number, if this is a bare `NaN` or infinity.
    pub fn non_finite(self) -> Option<f64> {
        let unsigned = self.0.strip_prefix(b"-").unwrap_or(self.0);
        matches!(unsigned, b"NaN" | b"Infinity" | b"nan" | b"inf")
            .then(|| self.text().parse().ok())?
    }

    /// A string's bytes between its quotes, still escaped; any other value's own text.
    #[inline]
    pub fn unquoted(self) -> &'a [u8] {
        match self.0 {
            [b'"', inner @ .., _] => inner,
            other => other,
        }
    }

    /// A string's content; any other value's own text.
    pub fn text(self) -> Cow<'a, str> {
        let bytes = self.unquoted();
        // The strict check is the faster one.
        match str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed) {
            text if self.0[0] == b'"' && text.contains('\\') => unescape(&text).into(),
            text => text,
        }
    }

    /// Shows `each` the keys and values of an object. Anything else has none.
    #[inline(always)]
    pub fn members(self, each: impl FnMut(&'a [u8], &'a [u8])) {
        if self.0.first() == Some(&b'{') {
            // The scanner has accepted this text before.
            let _ = Scanner::new(self.0).object(0, each);
        }
    }

    /// Shows `each` the strings, numbers, words and punctuation that it is made of.
    pub fn tokens(self, mut each: impl FnMut(Json<'a>)) {
        let mut scanner = Scanner::new(self.0);
        while let Ok(byte) = scanner.peek() {
            let start = scanner.at;
            if b"{}[]:,".contains(&byte) {
                scanner.at += 1;
            } else if scanner.value(0).is_err() {
                // Only a number at the very end, which might go on for all that the scanner knows.
                scanner.at = self.0.len();
            }
            each(Json(scanner.since(start)));
        }
    }

    /// The same, typed. A number that is not an `i64` keeps its digits.
    pub fn to_value(self) -> Value {
        match self.0[0] {
            b'{' => {
                let mut object = Object::default();
                self.members(|key, item| {
                    object.push(Json(key).text().into_owned(), Json(item).to_value())
                });
                Value::Map(object)
            }
            b'[' => {
                let mut items = Vec::new();
                let _ = Scanner::new(self.0).array(0, |item| items.push(Json(item).to_value()));
                Value::List(items)
            }
            b'"' => Value::Str(self.text().into_owned()),
            b't' | b'f' => Value::Bool(self.0 == b"true"),
            _ if self.0 == b"null" => Value::Null,
            _ => {
                let text = self.text();
                let exact = text.parse().ok().map(Value::Int);
                let exact = exact.or_else(|| self.non_finite().map(Value::Float));
                exact.unwrap_or_else(|| Value::Verbatim(text.into_owned()))
            }
        }
    }
}

/// Half a surrogate pair becomes U+FFFD. One unknown escape, as in `C:\new\data`, shows that the writer escaped no
/// backslash, so all are kept but those before a quote.
fn unescape(whole: &str) -> String {
    let (mut text, mut rest) = (String::with_capacity(whole.len()), whole);
    while let Some(at) = rest.find('\\') {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        let units = std::iter::from_fn(|| {
            let digits = rest.strip_prefix("\\u")?.get(..4)?;
            let unit = digits
                .chars()
                .try_fold(0, |unit, c| Some(unit * 16 + c.to_digit(16)?))?;
            rest = &rest[6..];
            Some(unit as u16)
        });
        let before = text.len();
        text.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
        if text.len() > before {
            continue;
        }
        let (plain, taken) = match rest.as_bytes().get(1) {
            Some(b'b') => ('\u{8}', 2),
            Some(b'f') => ('\u{c}', 2),
            Some(b'n') => ('\n', 2),
            Some(b'r') => ('\r', 2),
            Some(b't') => ('\t', 2),
            Some(&same @ (b'"' | b'\\' | b'/')) => (char::from(same), 2),
            _ => return whole.replace("\\\"", "\""),
        };
        text.push(plain);
        rest = &rest[taken..];
    }
    text + rest
}

#[cfg(test)]
mod tests {
    use super::Json;

    #[test]
    fn strings_decode_however_they_were_written() {
        for (written, text) in [
            (
                br#""a\"\\\/\n\u00e9\ud83d\ude00""#.as_slice(),
                "a\"\\/\né😀",
            ),
            (br#""C:\users\data""#, r"C:\users\data"),
            (br#""\\host\new\data""#, r"\\host\new\data"),
            (br#""\ud83d!""#, "\u{fffd}!"),
            (b"\"caf\xe9\"", "caf\u{fffd}"),
            (b"12.5", "12.5"),
        ] {
            assert_eq!(Json(written).text(), text);
        }
    }
}
