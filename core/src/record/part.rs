//! The parts of an event, which follow its head in the ring: arguments, and texts that are not static.

use std::fmt::{self, Write};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::slot::{
    BYTES_IN_PART, MAX_PART_TEXT, NEVER_FITS, SLOT_BYTES, Slot, part, part_slots, word_at,
};

/// What an argument, or another part of an event, holds.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// A part's tag and its two words.
    Words(u8, [u64; 2]),
    /// A part's tag and its text, which is made valid UTF-8 when it is read.
    Bytes(u8, &'a [u8]),
    /// Formatted once the event is known to be wanted.
    Display(&'a dyn fmt::Display),
    /// Likewise.
    Debug(&'a dyn fmt::Debug),
}

/// A key and its value. Parts that are not arguments have an empty key.
#[derive(Clone, Copy)]
pub struct Arg<'a>(pub &'static str, pub Value<'a>);

impl<'a> Arg<'a> {
    /// The argument `key = %value`.
    #[inline(always)]
    pub fn display(key: &'static str, value: &'a dyn fmt::Display) -> Self {
        Self(key, Value::Display(value))
    }

    /// The argument `key = ?value`.
    #[inline(always)]
    pub fn debug(key: &'static str, value: &'a dyn fmt::Debug) -> Self {
        Self(key, Value::Debug(value))
    }

    /// A copy that is made field by field, so that only the branch that calls this stores the arguments.
    #[inline(always)]
    pub(super) fn copy_all<const ARGS: usize>(args: [Self; ARGS]) -> [Self; ARGS] {
        let mut copy = [Arg("", Value::Words(0, [0; 2])); ARGS];
        for (to, Arg(key, value)) in copy.iter_mut().zip(args) {
            *to = match value {
                Value::Words(tag, [low, high]) => Arg(key, Value::Words(tag, [low, high])),
                other => Arg(key, other),
            };
        }
        copy
    }

    /// Its one record, if it has no text.
    #[inline(always)]
    pub fn as_slot(&self) -> Option<Slot> {
        match self.1 {
            Value::Words(tag, words) if self.0.len() <= MAX_PART_TEXT => {
                Some(Slot::part(tag, self.0, 0, words))
            }
            _ => None,
        }
    }

    #[inline]
    pub fn needs_formatting(&self) -> bool {
        matches!(self.1, Value::Display(_) | Value::Debug(_))
    }

    #[inline(always)]
    pub(super) fn slots(&self) -> usize {
        let text_len = match self.1 {
            Value::Words(..) => 0,
            Value::Bytes(_, bytes) => bytes.len(),
            Value::Display(_) | Value::Debug(_) => return NEVER_FITS,
        };
        if text_len.max(self.0.len()) > MAX_PART_TEXT {
            NEVER_FITS
        } else {
            part_slots(text_len)
        }
    }

    #[inline(always)]
    pub(super) fn write(&self, emit: &mut impl FnMut(Slot)) {
        #[inline(never)]
        fn write_text(tag: u8, key: &'static str, bytes: &[u8], emit: &mut impl FnMut(Slot)) {
            let words = [word_at(bytes, 0), word_at(bytes, 8)];
            emit(Slot::part(tag, key, bytes.len(), words));
            for chunk in bytes
                .get(BYTES_IN_PART..)
                .unwrap_or_default()
                .chunks(SLOT_BYTES)
            {
                emit(Slot::from_bytes(chunk));
            }
        }
        match self.1 {
            Value::Words(tag, words) => emit(Slot::part(tag, self.0, 0, words)),
            Value::Bytes(tag, bytes) => write_text(tag, self.0, bytes, emit),
            Value::Display(_) | Value::Debug(_) => {}
        }
    }
}

/// Parts that own their text: formatted arguments, and the fields that the `tracing` layer keeps.
/// It is reused, so it stops allocating once it has grown.
#[derive(Debug, Default)]
pub struct PartBuffer {
    parts: Vec<BufferedPart>,
    /// The texts of `parts`, in their order.
    text: String,
}

#[derive(Debug)]
struct BufferedPart {
    key: &'static str,
    tag: u8,
    /// `None` if the value is text.
    words: Option<[u64; 2]>,
    text: Range<usize>,
}

impl PartBuffer {
    /// What a part adds to [`size`](Self::size) besides its text.
    pub const PART_BYTES: usize = size_of::<BufferedPart>();

    pub const fn new() -> Self {
        Self {
            parts: Vec::new(),
            text: String::new(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.parts.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The bytes in use.
    pub fn size(&self) -> usize {
        self.len() * Self::PART_BYTES + self.text.len()
    }

    /// How much [`size`](Self::size) can surely grow without allocating.
    pub fn spare(&self) -> usize {
        let parts = (self.parts.capacity() - self.len()) * Self::PART_BYTES;
        parts.min(self.text.capacity() - self.text.len())
    }

    /// Makes [`spare`](Self::spare) at least `bytes`.
    pub fn reserve(&mut self, bytes: usize) {
        self.parts.reserve(bytes.div_ceil(Self::PART_BYTES));
        self.text.reserve(bytes);
    }

    /// Empties it, and keeps memory for up to `kept_text` bytes of text.
    #[inline]
    pub fn clear(&mut self, kept_text: usize) {
        self.parts.clear();
        self.text.clear();
        // `shrink_to` makes this test too, but is not inlined.
        if self.text.capacity() > kept_text {
            self.text.shrink_to(kept_text);
        }
    }

    /// The parts that have these indices.
    #[inline(always)]
    pub fn range(&self, indices: Range<usize>) -> impl Iterator<Item = Arg<'_>> {
        self.parts[indices].iter().map(|part| {
            let text = || Value::Bytes(part.tag, &self.text.as_bytes()[part.text.clone()]);
            let number = part.words.map(|words| Value::Words(part.tag, words));
            Arg(part.key, number.unwrap_or_else(text))
        })
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.parts.iter().map(|part| part.key)
    }

    /// The text of the last part that has this key and tag.
    #[inline]
    pub fn text(&self, key: &str, tag: u8) -> Option<&str> {
        let mut parts = self.parts.iter();
        let part = parts.rfind(|part| part.tag == tag && part.key == key)?;
        self.text.get(part.text.clone())
    }

    /// Adds a part, and formats its value if it needs that.
    #[inline(always)]
    pub fn push(&mut self, Arg(key, value): Arg<'_>) {
        match value {
            Value::Words(tag, words) => self.add(key, tag, Some(words), |_| ()),
            Value::Bytes(tag, bytes) => {
                // One byte over the limit is enough to have the event refused.
                let bytes = bytes.get(..=MAX_PART_TEXT).unwrap_or(bytes);
                // `from_utf8` is much the faster on valid text.
                match str::from_utf8(bytes) {
                    Ok(text) => self.push_text(key, tag, text),
                    Err(_) => self.push_text(key, tag, &String::from_utf8_lossy(bytes)),
                }
            }
            Value::Display(shown) => self.push_formatted(key, format_args!("{shown}")),
            Value::Debug(shown) => self.push_formatted(key, format_args!("{shown:?}")),
        }
    }

    #[inline]
    pub fn push_text(&mut self, key: &'static str, tag: u8, text: &str) {
        self.add(key, tag, None, |all| all.push_str(text));
    }

    /// Formatting runs the application's code only because tracing is on, so its panic stops here.
    fn push_formatted(&mut self, key: &'static str, shown: fmt::Arguments<'_>) {
        /// Stops a formatter once the text is longer than the number.
        struct Bounded<'a>(&'a mut String, usize);
        impl Write for Bounded<'_> {
            fn write_str(&mut self, piece: &str) -> fmt::Result {
                if self.0.len() > self.1 {
                    return Err(fmt::Error);
                }
                self.0.write_str(piece)
            }
        }
        self.add(key, part::STR, None, |text| {
            let limit = text.len() + MAX_PART_TEXT;
            match catch_unwind(AssertUnwindSafe(|| Bounded(text, limit).write_fmt(shown))) {
                Ok(Ok(())) => {}
                Ok(Err(fmt::Error)) => text.push_str("<formatting failed>"),
                Err(_) => text.push_str("<formatting panicked>"),
            }
        });
    }

    /// Adds a copy of each part of `other`.
    pub fn append(&mut self, other: &Self) {
        for part in &other.parts {
            self.push_copy(part, &other.text[part.text.clone()]);
        }
    }

    /// Like [`append`](Self::append), but a part replaces the one that has its key.
    pub fn update(&mut self, other: &Self) {
        for part in &other.parts {
            let text = &other.text[part.text.clone()];
            let Some(at) = self.parts.iter().position(|old| old.key == part.key) else {
                self.push_copy(part, text);
                continue;
            };
            let old = self.parts[at].text.clone();
            self.text.replace_range(old.clone(), text);
            let mut end = old.start + text.len();
            self.parts[at] = BufferedPart {
                text: old.start..end,
                ..*part
            };
            for later in &mut self.parts[at + 1..] {
                later.text = end..end + later.text.len();
                end = later.text.end;
            }
        }
    }

    fn push_copy(&mut self, part: &BufferedPart, text: &str) {
        self.add(part.key, part.tag, part.words, |all| all.push_str(text));
    }

    #[inline(always)]
    fn add(
        &mut self,
        key: &'static str,
        tag: u8,
        words: Option<[u64; 2]>,
        write_text: impl FnOnce(&mut String),
    ) {
        let start = self.text.len();
        write_text(&mut self.text);
        self.parts.push(BufferedPart {
            key,
            tag,
            words,
            text: start..self.text.len(),
        });
    }
}
