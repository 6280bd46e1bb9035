//! A value of an event, whichever format it was read from.

use std::borrow::Cow;

use ringtrace_writer::json::spell;
use ringtrace_writer::{Object, Value, pftrace};

use super::json::{Json, decimal};

/// A borrowed value. JSON stays text until a command asks for it; protobuf is typed already.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Field<'a> {
    #[default]
    Absent,
    Json(Json<'a>),
    Str(&'a str),
    Typed(&'a Value),
}

impl<'a> Field<'a> {
    /// A value that the scanner has accepted, or no text.
    #[inline]
    pub fn of_json(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        match text.as_ref() {
            [] => Self::Absent,
            text => Self::Json(Json(text)),
        }
    }

    /// Whether the key is there, and not `null`.
    #[inline]
    pub fn is_given(self) -> bool {
        !matches!(
            self,
            Self::Absent | Self::Json(Json(b"null")) | Self::Typed(Value::Null)
        )
    }

    pub fn is_string(self) -> bool {
        matches!(
            self,
            Self::Json(Json([b'"', ..])) | Self::Str(_) | Self::Typed(Value::Str(_))
        )
    }

    /// A string's bytes, to compare with a known word. JSON's escapes are not decoded.
    #[inline]
    pub fn unquoted(self) -> &'a [u8] {
        match self {
            Self::Json(json) => json.unquoted(),
            Self::Str(text) => text.as_bytes(),
            Self::Typed(Value::Str(text)) => text.as_bytes(),
            _ => b"",
        }
    }

    /// A string's content; any other value as JSON.
    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Absent => "".into(),
            Self::Json(json) => json.text(),
            Self::Str(text) => text.into(),
            Self::Typed(Value::Str(text)) => text.into(),
            Self::Typed(value) => spell::to_string(value).into(),
        }
    }

    /// A number, quoted or not, times `10^scale` and rounded.
    #[inline]
    pub fn scaled(self, scale: u32) -> Option<i64> {
        match self {
            Self::Json(json) => decimal::scaled(json.unquoted(), scale),
            Self::Typed(Value::Int(number)) => number.checked_mul(10_i64.pow(scale)),
            _ => decimal::scaled(self.text().as_bytes(), scale),
        }
    }

    /// An id as a number. As in Perfetto, a string is hexadecimal. Any other text is hashed.
    pub fn id(self) -> u64 {
        pftrace::id_number(&self.text(), self.is_string())
    }

    /// Calls `each` with the keys and values of an object. Anything else has none.
    #[inline]
    pub fn members(self, mut each: impl FnMut(Self, Self)) {
        match self {
            Self::Json(json) => json.members(|key, value| each(Self::Json(key), Self::Json(value))),
            Self::Typed(Value::Map(object)) => {
                for (key, value) in &object.0 {
                    each(Self::Str(key), Self::Typed(value));
                }
            }
            _ => {}
        }
    }

    /// An object's last value for `key`.
    pub fn get(self, key: &str) -> Self {
        let mut found = Self::Absent;
        self.members(|name, value| {
            if name.unquoted() == key.as_bytes() {
                found = value;
            }
        });
        found
    }

    /// An object with the keys of both. Those of `later` win.
    pub fn merged_with(self, later: Field<'_>) -> Value {
        let mut object = Object::default();
        self.members(|key, value| {
            if later.get(&key.text()) == Field::Absent {
                object.push(key.text().into_owned(), value.to_value());
            }
        });
        later.members(|key, value| object.push(key.text().into_owned(), value.to_value()));
        Value::Map(object)
    }

    pub fn to_value(self) -> Value {
        match self {
            Self::Absent => Value::Null,
            Self::Json(json) => json.to_value(),
            Self::Str(text) => text.into(),
            Self::Typed(value) => value.clone(),
        }
    }
}
