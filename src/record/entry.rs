//! An event on its way into a ring: measured first, then written as records.

use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use ringtrace_writer::Text;

use super::slot::{
    BYTES_IN_PART, MAX_HEAD_TEXT, MAX_PART_TEXT, SLOT_BYTES, Slot, head, part, part_slots,
};

/// More records than any ring has.
const NEVER_FITS: usize = u32::MAX as usize / 8;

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

impl Arg<'_> {
    /// Its one record, if it has no text.
    #[inline(always)]
    pub(crate) fn as_slot(&self) -> Option<Slot> {
        match self.1 {
            Value::Words(tag, words) if self.0.len() <= MAX_PART_TEXT => {
                Some(Slot::part(tag, self.0, 0, words))
            }
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn needs_formatting(&self) -> bool {
        matches!(self.1, Value::Display(_) | Value::Debug(_))
    }

    #[inline]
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

    #[inline]
    fn write(&self, emit: &mut (impl FnMut(Slot) + ?Sized)) {
        match self.1 {
            Value::Words(tag, words) => emit(Slot::part(tag, self.0, 0, words)),
            Value::Bytes(tag, bytes) => {
                let (first, rest) = bytes.split_at(bytes.len().min(BYTES_IN_PART));
                let Slot([low, high, ..]) = Slot::from_bytes(first);
                emit(Slot::part(tag, self.0, bytes.len(), [low, high]));
                rest.chunks(SLOT_BYTES).map(Slot::from_bytes).for_each(emit);
            }
            Value::Display(_) | Value::Debug(_) => {}
        }
    }
}

/// Arguments that are already records. It is reused, so it stops allocating once it has grown.
#[derive(Debug, Default)]
pub(crate) struct Packed {
    slots: Vec<Slot>,
    keys: Vec<&'static str>,
    /// An argument was over the limit, so the event cannot be recorded.
    oversized: bool,
    text: String,
}

impl Packed {
    /// What is kept between uses, in bytes.
    const KEPT: usize = 64 << 10;

    pub const fn new() -> Self {
        Self {
            slots: Vec::new(),
            keys: Vec::new(),
            oversized: false,
            text: String::new(),
        }
    }

    pub fn clear(&mut self) {
        self.slots.clear();
        self.slots.shrink_to(Self::KEPT / SLOT_BYTES);
        self.keys.clear();
        self.text.clear();
        self.text.shrink_to(Self::KEPT);
        self.oversized = false;
    }

    pub fn push(&mut self, Arg(key, value): Arg<'_>) {
        let value = match value {
            Value::Display(shown) => format_into(&mut self.text, format_args!("{shown}")),
            Value::Debug(shown) => format_into(&mut self.text, format_args!("{shown:?}")),
            ready => ready,
        };
        let arg = Arg(key, value);
        self.oversized |= arg.slots() == NEVER_FITS;
        if !self.oversized {
            self.keys.push(key);
            arg.write(&mut |slot| self.slots.push(slot));
        }
    }
}

/// Formatting runs the application's code only because tracing is on, so its panic stops here.
pub(crate) fn format_into<'a>(text: &'a mut String, shown: fmt::Arguments<'_>) -> Value<'a> {
    /// Stops a formatter once it is past the limit.
    struct Bounded<'a>(&'a mut String);
    impl Write for Bounded<'_> {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            if self.0.len() > MAX_PART_TEXT {
                return Err(fmt::Error);
            }
            self.0.write_str(piece)
        }
    }
    text.clear();
    match catch_unwind(AssertUnwindSafe(|| Bounded(text).write_fmt(shown))) {
        Ok(Ok(())) => {}
        Ok(Err(fmt::Error)) => text.push_str("<formatting failed>"),
        Err(_) => text.push_str("<formatting panicked>"),
    }
    Value::Bytes(part::STR, text.as_bytes())
}

/// One event.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub tag: u8,
    pub name: Text<'a>,
    pub cat: Text<'a>,
    /// The head's last word, for tags that have no category.
    pub value: u64,
    /// Takes the place of the clock's reading.
    pub stamp: Option<u64>,
    pub parts: &'a [Arg<'a>],
    pub packed: Option<&'a Packed>,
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
            packed: None,
        }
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

    /// Calls `visit` with each part but the packed ones, and returns what the head points to.
    #[inline(always)]
    fn split(&self, mut visit: impl FnMut(&Arg<'_>)) -> [&'static str; 2] {
        let mut in_head = |tag, text: Text<'_>| match text {
            Text::Static(text) if text.len() <= MAX_HEAD_TEXT => text,
            _ if text.is_empty() => "",
            _ => {
                visit(&Arg("", Value::Bytes(tag, text.as_bytes())));
                ""
            }
        };
        let pointed_to = [in_head(part::NAME, self.name), in_head(part::CAT, self.cat)];
        self.parts.iter().for_each(visit);
        pointed_to
    }

    /// The records that it takes, not counting a reserved end.
    #[inline]
    pub fn slots(&self) -> usize {
        let packed = self.packed.map_or(0, |packed| {
            if packed.oversized {
                NEVER_FITS
            } else {
                packed.slots.len()
            }
        });
        let mut slots = 1 + packed;
        self.split(|arg| slots = (slots + arg.slots()).min(NEVER_FITS));
        slots
    }

    /// Whether `test` holds for every text that its records point to.
    pub fn all_static_texts(&self, test: impl FnMut(&'static str) -> bool) -> bool {
        let packed = self.packed.map_or(&[][..], |packed| &packed.keys);
        let keys = self
            .parts
            .iter()
            .map(|arg| arg.0)
            .chain(packed.iter().copied());
        self.split(|_| ()).into_iter().chain(keys).all(test)
    }

    #[inline]
    pub fn head(&self, ticks: u64) -> Slot {
        let [name, cat] = self.split(|_| ());
        Slot::head(self.tag, self.stamp.unwrap_or(ticks), name, cat, self.value)
    }

    /// Emits the records after the head.
    #[inline]
    pub fn write_parts(&self, emit: &mut (impl FnMut(Slot) + ?Sized)) {
        self.split(|arg| arg.write(emit));
        self.packed
            .iter()
            .flat_map(|packed| &packed.slots)
            .copied()
            .for_each(emit);
    }
}
