//! The parts of an event, which follow its head in the ring: arguments, and texts that are not static.

use std::fmt::{self, Write};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::ring::words::Cursor;
use super::slot::{
    BYTES_IN_PART, MAX_PART_TEXT, NEVER_FITS, SLOT_BYTES, Slot, last_words, part, part_slots,
};
use crate::sync::AtomicU64;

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

    #[inline]
    pub fn needs_formatting(&self) -> bool {
        matches!(self.1, Value::Display(_) | Value::Debug(_))
    }

    #[inline(always)]
    pub(super) fn slots(&self) -> usize {
        match self.1 {
            Value::Words(..) => slots_of(self.0.len(), 0),
            Value::Bytes(_, bytes) => slots_of(self.0.len(), bytes.len()),
            Value::Display(_) | Value::Debug(_) => NEVER_FITS,
        }
    }

    #[inline(always)]
    pub(super) fn write(&self, cursor: &mut Cursor<'_>) {
        match self.1 {
            Value::Words(tag, words) => cursor.put(Slot::part(tag, self.0, 0, words)),
            Value::Bytes(tag, bytes) => {
                let [first, key, ..] = Slot::part(tag, self.0, bytes.len(), [0; 2]).0;
                if cursor.next_block.is_none() {
                    cursor.index = write_text(cursor.records, cursor.index, first, key, bytes);
                } else {
                    put_start(cursor, first, key, bytes);
                    put_rest(cursor, bytes.get(BYTES_IN_PART..).unwrap_or_default());
                }
            }
            Value::Display(_) | Value::Debug(_) => {}
        }
    }
}

#[inline(always)]
fn slots_of(key_len: usize, text_len: usize) -> usize {
    match key_len.max(text_len) {
        ..=MAX_PART_TEXT => part_slots(text_len),
        _ => NEVER_FITS,
    }
}

/// Puts the record of a part that starts with the words `first` and `key`.
#[inline(always)]
fn put_start(cursor: &mut Cursor<'_>, first: u64, key: u64, bytes: &[u8]) {
    let [low, high, ..] = match bytes.first_chunk::<BYTES_IN_PART>() {
        Some(start) => Slot::from_bytes(start).0,
        None => Slot::from_bytes(bytes).0,
    };
    cursor.put(Slot([first, key, low, high]));
}

/// Puts the text that a part's own record has no room for.
#[inline(always)]
fn put_rest(cursor: &mut Cursor<'_>, bytes: &[u8]) {
    let (whole, odd) = bytes.as_chunks::<SLOT_BYTES>();
    for chunk in whole {
        cursor.put(Slot::from_bytes(chunk));
    }
    if !odd.is_empty() {
        cursor.put(Slot(last_words(bytes, odd.len())));
    }
}

/// Writes a part that fits in `records`, and returns the next index. The cursor comes in pieces, which are passed
/// in registers.
#[inline(never)]
fn write_text(
    records: &[[AtomicU64; 4]],
    index: usize,
    first: u64,
    key: u64,
    bytes: &[u8],
) -> usize {
    let mut cursor = Cursor::new(records, index);
    put_start(&mut cursor, first, key, bytes);
    match bytes.len().saturating_sub(BYTES_IN_PART) {
        0 => {}
        left @ ..=SLOT_BYTES => cursor.put(Slot(last_words(bytes, left))),
        _ => return write_long_text(records, cursor.index, &bytes[BYTES_IN_PART..]),
    }
    cursor.index
}

/// Apart from the short ones, which then need few registers.
#[inline(never)]
fn write_long_text(records: &[[AtomicU64; 4]], index: usize, bytes: &[u8]) -> usize {
    let mut cursor = Cursor::new(records, index);
    put_rest(&mut cursor, bytes);
    cursor.index
}

/// Parts that own their text: formatted arguments, and the fields that the `tracing` layer keeps.
/// It is reused, so it stops allocating once it has grown.
#[derive(Debug, Default)]
pub struct PartBuffer {
    parts: Vec<BufferedPart>,
    /// The texts of `parts`, in their order.
    text: String,
    /// The records that the texts take, beyond the one of each part.
    text_slots: usize,
    has_labels: bool,
}

#[derive(Clone, Copy, Debug)]
struct BufferedPart {
    key: &'static str,
    tag: u8,
    is_text: bool,
    /// The value, or where the text starts and ends.
    words: [u64; 2],
}

impl BufferedPart {
    #[inline(always)]
    fn text(&self) -> Option<Range<usize>> {
        (self.is_text).then_some(self.words[0] as usize..self.words[1] as usize)
    }
}

impl PartBuffer {
    /// What a part adds to [`size`](Self::size) besides its text.
    pub const PART_BYTES: usize = size_of::<BufferedPart>();

    pub const fn new() -> Self {
        Self {
            parts: Vec::new(),
            text: String::new(),
            text_slots: 0,
            has_labels: false,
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
        (self.text_slots, self.has_labels) = (0, false);
        // `shrink_to` makes this test too, but is not inlined.
        if self.text.capacity() > kept_text {
            self.text.shrink_to(kept_text);
        }
    }

    /// The parts that have these indices.
    #[inline(always)]
    pub fn range(&self, indices: Range<usize>) -> impl Iterator<Item = Arg<'_>> {
        self.parts[indices].iter().map(|part| self.arg(part))
    }

    #[inline(always)]
    fn arg(&self, part: &BufferedPart) -> Arg<'_> {
        match part.text() {
            Some(text) => Arg(
                part.key,
                Value::Bytes(part.tag, &self.text.as_bytes()[text]),
            ),
            None => Arg(part.key, Value::Words(part.tag, part.words)),
        }
    }

    /// The records that its parts take.
    #[inline(always)]
    pub(super) fn slots(&self) -> usize {
        self.len() + self.text_slots
    }

    #[inline(always)]
    pub(super) fn write(&self, cursor: &mut Cursor<'_>) {
        for part in &self.parts {
            self.arg(part).write(cursor);
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.parts.iter().map(|part| part.key)
    }

    /// The text of the last part that has the tag `NAME`, or `CAT`.
    #[inline]
    pub fn label(&self, tag: u8) -> Option<&str> {
        let parts = self.has_labels.then_some(&self.parts)?;
        self.text
            .get(parts.iter().rfind(|part| part.tag == tag)?.text()?)
    }

    /// Adds a part, and formats its value if it needs that.
    #[inline(always)]
    pub fn push(&mut self, Arg(key, value): Arg<'_>) {
        match value {
            Value::Words(tag, words) => self.add(BufferedPart {
                key,
                tag,
                is_text: false,
                words,
            }),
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
        self.add_text(key, tag, |all| push_str(all, text));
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
                push_str(self.0, piece);
                Ok(())
            }
        }
        self.add_text(key, part::STR, |text| {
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
        other
            .parts
            .iter()
            .for_each(|part| self.push_copy(other, part));
    }

    /// Like [`append`](Self::append), but a part replaces the one that has its key.
    pub fn update(&mut self, other: &Self) {
        for part in &other.parts {
            let Some(at) = self.parts.iter().position(|old| old.key == part.key) else {
                self.push_copy(other, part);
                continue;
            };
            let before = self.parts[..at].iter().rev().find_map(BufferedPart::text);
            let start = before.map_or(0, |text| text.end);
            let old = self.parts[at].text().unwrap_or(start..start);
            self.text
                .replace_range(old, &other.text[part.text().unwrap_or(0..0)]);
            self.parts[at] = *part;
            let mut end = start as u64;
            for later in self.parts[at..].iter_mut().filter(|later| later.is_text) {
                later.words = [end, end + later.words[1] - later.words[0]];
                end = later.words[1];
            }
            let slots = self.parts.iter().map(|part| self.arg(part).slots() - 1);
            self.text_slots = slots.fold(0, |sum, slots| (sum + slots).min(NEVER_FITS));
        }
    }

    fn push_copy(&mut self, from: &Self, part: &BufferedPart) {
        match part.text() {
            Some(text) => self.push_text(part.key, part.tag, &from.text[text]),
            None => self.add(*part),
        }
    }

    #[inline(always)]
    fn add_text(&mut self, key: &'static str, tag: u8, write: impl FnOnce(&mut String)) {
        let start = self.text.len();
        write(&mut self.text);
        let (len, words) = (
            self.text.len() - start,
            [start as u64, self.text.len() as u64],
        );
        if len > BYTES_IN_PART {
            self.text_slots = (self.text_slots + slots_of(0, len) - 1).min(NEVER_FITS);
        }
        self.has_labels |= matches!(tag, part::NAME | part::CAT);
        self.add(BufferedPart {
            key,
            tag,
            is_text: true,
            words,
        });
    }

    #[inline(always)]
    fn add(&mut self, part: BufferedPart) {
        if part.key.len() > MAX_PART_TEXT {
            self.text_slots = NEVER_FITS;
        }
        match self.parts.len() == self.parts.capacity() {
            true => growing(|| self.parts.push(part)),
            false => self.parts.push(part),
        }
    }
}

#[inline(always)]
fn push_str(all: &mut String, text: &str) {
    match all.capacity() - all.len() < text.len() {
        true => growing(|| all.push_str(text)),
        false => all.push_str(text),
    }
}

/// Marks an allocation as the library's own.
#[cold]
#[inline(never)]
fn growing(work: impl FnOnce()) {
    crate::os::never_waiting(work);
}
