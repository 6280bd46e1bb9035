//! A value of an event, whichever format it was read from.

use std::borrow::Cow;
use std::fmt;

use ringtrace_writer::json::spell;
use ringtrace_writer::{Link, Object, Packed, Value, pftrace};
use serde::Serialize;

use crate::json::{Json, decimal};

/// A borrowed value. Most arguments are never looked at, so they are decoded only on demand.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Field<'a> {
    #[default]
    Absent,
    Int(i64),
    /// Nanoseconds, which JSON gives as microseconds.
    Time(i64),
    Str(&'a str),
    /// Text that the JSON scanner has accepted as one value.
    Json(&'a [u8]),
    /// What [`Value::pack`] has made.
    Packed(&'a [u8]),
}

impl<'a> Field<'a> {
    /// Whether the key is there.
    #[inline]
    pub fn is_present(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    /// Whether the key is there, and not `null`.
    #[inline]
    pub fn is_given(self) -> bool {
        match self {
            Self::Packed(bytes) => !Packed(bytes).is_null(),
            _ => !matches!(self, Self::Absent | Self::Json(b"null")),
        }
    }

    #[inline]
    pub fn or(self, default: Self) -> Self {
        if self.is_given() { self } else { default }
    }

    #[inline]
    pub fn is_string(self) -> bool {
        match self {
            Self::Packed(bytes) => Packed(bytes).as_str().is_some(),
            _ => matches!(self, Self::Json([b'"', ..]) | Self::Str(_)),
        }
    }

    /// A string's bytes, to compare with a known word. JSON's escapes are not decoded.
    #[inline]
    pub fn unquoted(self) -> &'a [u8] {
        match self {
            Self::Json(json) => Json(json).unquoted(),
            Self::Str(text) => text.as_bytes(),
            Self::Packed(bytes) => Packed(bytes).as_str().unwrap_or("").as_bytes(),
            _ => b"",
        }
    }

    /// A string's content; any other value as JSON.
    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Absent => "".into(),
            Self::Json(json) => Json(json).text(),
            Self::Str(text) => text.into(),
            _ if self.is_string() => String::from_utf8_lossy(self.unquoted()),
            _ => spell::to_string(&self.to_value()).into(),
        }
    }

    /// A number, quoted or not, times `10^scale` and rounded.
    #[inline]
    pub fn scaled(self, scale: u32) -> Option<i64> {
        match self {
            Self::Absent => None,
            Self::Json(json) => decimal::scaled(Json(json).unquoted(), scale),
            _ => decimal::scaled(self.text().as_bytes(), scale),
        }
    }

    /// A whole number that is not negative.
    pub fn count(self) -> Option<u64> {
        self.scaled(0)?.try_into().ok()
    }

    /// For a `pid` or a `tid`, where `7` and `"7"` are the same: an [`Self::Int`] if it can be one.
    pub(crate) fn as_whole_number(self) -> Self {
        let text = self.unquoted();
        let is_whole = text
            .strip_prefix(b"-")
            .unwrap_or(text)
            .iter()
            .all(u8::is_ascii_digit);
        let number = self.scaled(0).filter(|_| is_whole || !self.is_string());
        number.map_or(self, Self::Int)
    }

    /// An id as a number. As in Perfetto, a string is hexadecimal. Any other text is hashed.
    pub fn id(self) -> u64 {
        pftrace::id_number(&self.text(), self.is_string())
    }

    /// Calls `each` with the keys and values of an object. Anything else has none.
    #[inline]
    pub fn members(self, mut each: impl FnMut(Self, Self)) {
        match self {
            Self::Json(json) => {
                Json(json).members(|key, value| each(Self::Json(key), Self::Json(value)))
            }
            Self::Packed(bytes) => (Packed(bytes).members())
                .for_each(|(key, value)| each(Self::Str(key), Self::Packed(value.0))),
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

    /// Whether these arguments may say anything that a [`Link`] holds. It is quicker than reading them.
    #[inline]
    pub(crate) fn may_link(self) -> bool {
        match self {
            Self::Json(bytes) | Self::Packed(bytes) => {
                memchr::memmem::find(bytes, b"ringtrace.").is_some()
            }
            _ => false,
        }
    }

    /// What these arguments say of a span's task and its time.
    pub fn link(self) -> Link {
        let mut link = Link::default();
        self.members(|key, value| _ = link.take(key.unquoted(), || value.count()));
        link
    }

    /// An object with the keys of both. Those of `later` win.
    pub fn merged_with(self, later: Field<'_>) -> Value {
        let mut object = Object::default();
        self.members(|key, value| {
            if !later.get(&key.text()).is_present() {
                object.push(key.text().into_owned(), value.to_value());
            }
        });
        later.members(|key, value| object.push(key.text().into_owned(), value.to_value()));
        Value::Map(object)
    }

    /// As strict JSON.
    pub fn to_json(self) -> String {
        let mut text = ringtrace_writer::Buffer::default();
        crate::json::write::field(&mut text, self);
        String::from_utf8_lossy(&text).into_owned()
    }

    pub fn to_value(self) -> Value {
        match self {
            Self::Absent => Value::Null,
            Self::Int(number) => Value::Int(number),
            Self::Time(nanos) => Value::Time(nanos),
            Self::Str(text) => text.into(),
            Self::Json(json) => Json(json).to_value(),
            Self::Packed(bytes) => Packed(bytes).unpack(),
        }
    }
}

/// An owned `pid` or `tid`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Id {
    Number(i64),
    Label(String),
}

impl Id {
    pub fn as_field(&self) -> Field<'_> {
        match self {
            Self::Number(number) => Field::Int(*number),
            Self::Label(label) => Field::Str(label),
        }
    }
}

impl From<Field<'_>> for Id {
    #[inline]
    fn from(id: Field<'_>) -> Self {
        match id {
            Field::Int(number) => Self::Number(number),
            label => Self::Label(label.text().into_owned()),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.as_field().text())
    }
}
