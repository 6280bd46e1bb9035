//! An event on its way into a ring: measured first, then written as records.

use std::fmt::{self, Write};
use std::ops::{Deref, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::slot::{
    BYTES_IN_PART, MAX_HEAD_TEXT, MAX_PART_TEXT, SLOT_BYTES, Slot, head, part, part_slots, word_at,
};
use crate::site::Site;

/// More records than any ring has.
const NEVER_FITS: usize = u32::MAX as usize / 8;

/// A name or a category.
#[derive(Clone, Copy, Debug)]
pub enum Text<'a> {
    /// Never changes, so an encoder may cache by its address and length.
    Static(&'static str),
    /// Valid for this event only.
    Runtime(&'a str),
}

impl<'a> Text<'a> {
    /// The text itself.
    #[inline]
    pub fn as_str(self) -> &'a str {
        match self {
            Self::Static(text) => text,
            Self::Runtime(text) => text,
        }
    }
}

impl Deref for Text<'_> {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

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
    fn slots(&self) -> usize {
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
    fn write(&self, emit: &mut impl FnMut(Slot)) {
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

/// One event.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub tag: u8,
    pub name: Text<'a>,
    pub cat: Text<'a>,
    /// The head's last word, for tags that have no category.
    pub value: u64,
    /// Takes the place of the clock's reading.
    pub stamp: Option<u64>,
    pub parts: &'a [Arg<'a>],
    /// Further parts, which follow `parts`.
    pub buffered: Option<&'a PartBuffer>,
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn new(tag: u8, name: Text<'a>, cat: Text<'a>) -> Self {
        Self {
            tag,
            name,
            cat,
            value: 0,
            stamp: None,
            parts: &[],
            buffered: None,
        }
    }

    /// An event with the name and the category of `site`.
    #[inline(always)]
    pub fn at(tag: u8, site: &'static Site) -> Self {
        Self::new(tag, Text::Static(site.name), Text::Static(site.cat))
    }

    /// Further arguments for the open span at `depth`.
    #[inline(always)]
    pub fn late_args(depth: usize) -> Self {
        Self {
            value: depth as u64,
            ..Self::new(head::LATE_ARGS, Text::Static(""), Text::Static(""))
        }
    }

    #[inline(always)]
    pub fn with_parts(self, parts: &'a [Arg<'a>]) -> Self {
        Self { parts, ..self }
    }

    #[inline(always)]
    pub fn with_buffered(mut self, parts: &'a PartBuffer) -> Self {
        self.buffered = Some(parts);
        self
    }

    /// Whether it reserves a record for its end.
    #[inline(always)]
    pub fn opens(&self) -> bool {
        matches!(self.tag, head::BEGIN | head::BLOCK)
    }

    /// The events of the file that are lost if it is refused.
    pub fn weight(&self) -> u64 {
        match self.tag {
            head::BLOCK | head::ASYNC_BEGIN => 2,
            head::LATE_ARGS | head::ASYNC_END => 0,
            _ => 1,
        }
    }

    /// What the head points to, and the parts for a name and a category that it cannot point to.
    #[inline(always)]
    pub(super) fn layout(&self) -> Layout<'_> {
        let place = |tag, text: Text<'a>| match text {
            Text::Static(text) if text.len() <= MAX_HEAD_TEXT => (text, None),
            _ => (
                "",
                Some(Arg("", Value::Bytes(tag, text.as_str().as_bytes())))
                    .filter(|_| !text.is_empty()),
            ),
        };
        let ((name, name_part), (cat, cat_part)) =
            (place(part::NAME, self.name), place(part::CAT, self.cat));
        Layout {
            entry: self,
            name,
            cat,
            name_part,
            cat_part,
        }
    }
}

/// An event, sorted into its head and its parts. Plain loops throughout: chained iterators cost this
/// path more than all else.
pub(super) struct Layout<'a> {
    entry: &'a Entry<'a>,
    name: &'static str,
    cat: &'static str,
    name_part: Option<Arg<'a>>,
    cat_part: Option<Arg<'a>>,
}

impl Layout<'_> {
    /// Calls `visit` with each part.
    #[inline(always)]
    fn each_part(&self, mut visit: impl FnMut(&Arg<'_>)) {
        if let Some(arg) = &self.name_part {
            visit(arg);
        }
        if let Some(arg) = &self.cat_part {
            visit(arg);
        }
        for arg in self.entry.parts {
            visit(arg);
        }
        if let Some(buffer) = self.entry.buffered {
            for arg in buffer.range(0..buffer.len()) {
                visit(&arg);
            }
        }
    }

    /// The records that it takes, not counting a reserved end.
    #[inline(always)]
    pub fn slots(&self) -> usize {
        let mut slots = 1;
        self.each_part(
            #[inline(always)]
            |arg| slots = (slots + arg.slots()).min(NEVER_FITS),
        );
        slots
    }

    /// Whether `test` holds for every text that its records point to.
    #[inline(always)]
    pub fn all_static_texts(&self, mut test: impl FnMut(&'static str) -> bool) -> bool {
        let mut all = test(self.name) && test(self.cat);
        for arg in self.entry.parts {
            all = all && test(arg.0);
        }
        for part in self.entry.buffered.map_or(&[][..], |buffer| &buffer.parts) {
            all = all && test(part.key);
        }
        all
    }

    /// The time to record, which is read last so that the span does not include this work.
    #[inline(always)]
    pub fn ticks(&self) -> u64 {
        self.entry.stamp.unwrap_or_else(crate::clock::ticks)
    }

    #[inline(always)]
    pub fn head(&self, ticks: u64) -> Slot {
        Slot::head(self.entry.tag, ticks, self.name, self.cat, self.entry.value)
    }

    /// Emits the records after the head.
    #[inline(always)]
    pub fn write_parts(&self, mut emit: impl FnMut(Slot)) {
        self.each_part(
            #[inline(always)]
            |arg| arg.write(&mut emit),
        );
    }
}
