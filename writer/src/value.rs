//! The values of arguments and of raw events, and their compact form in a ring.

use std::borrow::Cow;

/// Deeper values are not packed, since reading them back recurses.
pub const MAX_DEPTH: usize = 500;

/// Any value that a trace can hold.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// May be NaN or infinite.
    Float(f64),
    /// Integers beyond `i64` come as their decimal text, since viewers misread them.
    Str(String),
    /// Nanoseconds, which JSON gives as microseconds.
    Time(i64),
    List(Vec<Value>),
    Map(Object),
    /// Strict JSON from another file, to be written as it is. A number keeps its digits this way.
    Verbatim(String),
}

/// Keys and their values, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object(pub Vec<(Cow<'static, str>, Value)>);

impl Value {
    /// A time in microseconds, unchanged: as nanoseconds where those say exactly that.
    pub fn micros(micros: f64) -> Self {
        let nanos = (micros * 1000.0).round();
        if (0.0..9e15).contains(&nanos) && nanos / 1000.0 == micros {
            Self::Time(nanos as i64)
        } else {
            Self::Float(micros)
        }
    }

    /// A counter's sample. Perfetto reads an integer above `i64::MAX` as a negative one, and takes no string.
    pub fn count(count: u64) -> Self {
        i64::try_from(count).map_or(Self::Float(count as f64), Self::Int)
    }

    /// A map with one key.
    pub fn of(key: &'static str, value: impl Into<Self>) -> Self {
        Self::Map(Object(vec![(key.into(), value.into())]))
    }

    /// Its packed form, which [`Packed`] reads.
    pub fn pack(&self) -> Vec<u8> {
        let mut out = Vec::new();
        pack(&mut out, self);
        out
    }

    /// The text of a string.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    /// The value for `key`, if this is a map that has one, and else `Null`.
    pub fn get(&self, key: &str) -> &Self {
        match self {
            Self::Map(object) => object.get(key),
            _ => &Self::Null,
        }
    }

    /// Roughly the memory that it holds, beyond its own size.
    #[inline]
    pub fn heap_size(&self) -> usize {
        match self {
            Self::Str(text) | Self::Verbatim(text) => text.len(),
            Self::List(items) => {
                size_of_val(&**items) + items.iter().map(Self::heap_size).sum::<usize>()
            }
            Self::Map(object) => object.heap_size(),
            _ => 0,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Str(text.to_owned())
    }
}

impl Object {
    /// The last value for `key`, or `Null`.
    pub fn get(&self, key: &str) -> &Value {
        let found = self.0.iter().rfind(|(name, _)| name == key);
        found.map_or(&Value::Null, |(_, value)| value)
    }

    /// Adds a key at the end.
    pub fn push(&mut self, key: impl Into<Cow<'static, str>>, value: impl Into<Value>) {
        self.0.push((key.into(), value.into()));
    }

    /// Roughly the memory that it holds.
    pub fn heap_size(&self) -> usize {
        let held = self
            .0
            .iter()
            .map(|(key, value)| key.len() + value.heap_size());
        size_of_val(&*self.0) + held.sum::<usize>()
    }

    /// Its packed form: each key as a string, and then its value. Black-box files hold this, so a change
    /// is a new version of that format.
    ///
    /// A value is a tag and a number, both as varints. The number is an integer or a time in zigzag form,
    /// a float's bits with their bytes reversed, or else how many bytes, items or keys follow.
    pub fn pack(&self) -> Vec<u8> {
        let mut out = Vec::new();
        pack_members(&mut out, self);
        out
    }

    /// `None` unless `bytes` are a packed object, nested at most [`MAX_DEPTH`] deep.
    pub fn unpack(mut bytes: &[u8]) -> Option<Self> {
        let mut members = Vec::new();
        while !bytes.is_empty() {
            members.push(unpack_member(&mut bytes, 0)?);
        }
        Some(Self(members))
    }
}

/// A value that [`Value::pack`] has packed, which is read in place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Packed<'a>(pub &'a [u8]);

impl<'a> Packed<'a> {
    /// The whole value.
    pub fn unpack(mut self) -> Value {
        unpack(&mut self.0, 0).unwrap_or_default()
    }

    /// Whether it is [`Value::Null`].
    pub fn is_null(self) -> bool {
        self.0.first() == Some(&tag::NULL)
    }

    /// The text of a string.
    pub fn as_str(mut self) -> Option<&'a str> {
        let length = self.take_head().filter(|head| head.0 == tag::STR)?.1;
        str::from_utf8(self.0.get(..length as usize)?).ok()
    }

    /// The keys and the values of a map.
    pub fn members(mut self) -> impl Iterator<Item = (&'a str, Self)> {
        let count = self.take_head().filter(|head| head.0 == tag::MAP);
        (0..count.map_or(0, |head| head.1))
            .map_while(move |_| Some((self.take()?.as_str()?, self.take()?)))
    }

    fn take_head(&mut self) -> Option<(u8, u64)> {
        let tag = *self.0.split_off_first()?;
        Some((tag, crate::pftrace::wire::take_varint(&mut self.0)?))
    }

    /// Takes the first of several values.
    fn take(&mut self) -> Option<Self> {
        let (all, mut left) = (self.0, 1);
        while left > 0 {
            match self.take_head()? {
                (tag::STR | tag::VERBATIM, length) => self.0 = self.0.get(length as usize..)?,
                (tag::LIST, count) => left += count,
                (tag::MAP, count) => left += 2 * count,
                _ => {}
            }
            left -= 1;
        }
        Some(Self(&all[..all.len() - self.0.len()]))
    }
}

mod tag {
    pub const NULL: u8 = 0;
    pub const BOOL: u8 = 1;
    pub const INT: u8 = 2;
    pub const FLOAT: u8 = 3;
    pub const STR: u8 = 4;
    pub const TIME: u8 = 5;
    pub const LIST: u8 = 6;
    pub const MAP: u8 = 7;
    /// The recorder makes none, so no black box has one.
    pub const VERBATIM: u8 = 8;
}

fn pack_members(out: &mut Vec<u8>, object: &Object) {
    for (key, value) in &object.0 {
        pack_text(out, tag::STR, key);
        pack(out, value);
    }
}

fn pack_text(out: &mut Vec<u8>, tag: u8, text: &str) {
    pack_head(out, tag, text.len() as u64);
    out.extend(text.as_bytes());
}

fn pack_head(out: &mut Vec<u8>, tag: u8, mut number: u64) {
    out.push(tag);
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn pack(out: &mut Vec<u8>, value: &Value) {
    let zigzag = |number: i64| (number << 1 ^ number >> 63).cast_unsigned();
    match value {
        Value::Null => pack_head(out, tag::NULL, 0),
        Value::Bool(flag) => pack_head(out, tag::BOOL, u64::from(*flag)),
        Value::Int(number) => pack_head(out, tag::INT, zigzag(*number)),
        Value::Time(nanos) => pack_head(out, tag::TIME, zigzag(*nanos)),
        Value::Float(number) => pack_head(out, tag::FLOAT, number.to_bits().swap_bytes()),
        Value::Str(text) => pack_text(out, tag::STR, text),
        Value::Verbatim(text) => pack_text(out, tag::VERBATIM, text),
        Value::List(items) => {
            pack_head(out, tag::LIST, items.len() as u64);
            items.iter().for_each(|item| pack(out, item));
        }
        Value::Map(object) => {
            pack_head(out, tag::MAP, object.0.len() as u64);
            pack_members(out, object);
        }
    }
}

fn unpack_member(bytes: &mut &[u8], depth: usize) -> Option<(Cow<'static, str>, Value)> {
    match unpack(bytes, depth)? {
        Value::Str(key) => Some((key.into(), unpack(bytes, depth)?)),
        _ => None,
    }
}

fn unpack(bytes: &mut &[u8], depth: usize) -> Option<Value> {
    let tag = *bytes.split_off_first().filter(|_| depth <= MAX_DEPTH)?;
    let number = crate::pftrace::wire::take_varint(bytes)?;
    let signed = (number >> 1).cast_signed() ^ -(number & 1).cast_signed();
    Some(match tag {
        tag::NULL => Value::Null,
        tag::BOOL => Value::Bool(number != 0),
        tag::INT => Value::Int(signed),
        tag::TIME => Value::Time(signed),
        tag::FLOAT => Value::Float(f64::from_bits(number.swap_bytes())),
        tag::STR | tag::VERBATIM => {
            let text = str::from_utf8(bytes.split_off(..usize::try_from(number).ok()?)?).ok()?;
            [Value::Str, Value::Verbatim][usize::from(tag == tag::VERBATIM)](text.to_owned())
        }
        tag::LIST => Value::List(
            (0..number)
                .map(|_| unpack(bytes, depth + 1))
                .collect::<Option<_>>()?,
        ),
        tag::MAP => {
            let members = (0..number).map(|_| unpack_member(bytes, depth + 1));
            Value::Map(Object(members.collect::<Option<_>>()?))
        }
        _ => return None,
    })
}

#[test]
fn a_packed_object_comes_back_and_a_damaged_one_never_panics() {
    let scalars = [i64::MIN, -1, 0, i64::MAX].map(Value::Int).into_iter();
    let scalars = scalars.chain([
        Value::Null,
        Value::Bool(true),
        Value::Float(-0.1),
        Value::Time(-5),
    ]);
    let mut inner = Object::default();
    inner.push("", Value::List(scalars.collect()));
    let mut object = Object::default();
    object.push("é", "text");
    object.push("inner", Value::Map(inner));
    let packed = object.pack();
    assert_eq!(Object::unpack(&packed), Some(object));
    assert_eq!(Object::unpack(&packed[..packed.len() - 1]), None);
    let mut rng = fastrand::Rng::with_seed(1);
    let refused = (0..2000).filter(|_| {
        let mut damaged = packed.clone();
        damaged[rng.usize(..packed.len())] = rng.u8(..);
        Object::unpack(&damaged).is_none()
    });
    assert!(refused.count() > 500);
    let deep = [
        &[tag::STR, 0][..],
        &[tag::LIST, 1].repeat(100_000),
        &[tag::NULL, 0],
    ];
    assert_eq!(Object::unpack(&deep.concat()), None);
}
