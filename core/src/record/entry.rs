//! An event on its way into a ring: measured first, then written as records.

use std::ops::Deref;

pub use super::part::{Arg, PartBuffer, Value};
use super::ring::words::Cursor;
use super::slot::{MAX_HEAD_TEXT, NEVER_FITS, Slot, head, part};
use crate::site::Site;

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
        Self::new(tag, Text::Static(site.trace_name()), Text::Static(site.cat))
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
    /// Calls `visit` with each part but the buffered ones.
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
    }

    /// The records that it takes, not counting a reserved end.
    #[inline(always)]
    pub fn slots(&self) -> usize {
        let mut slots = 1 + self.entry.buffered.map_or(0, PartBuffer::slots);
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
        if let Some(buffer) = self.entry.buffered {
            all = all && buffer.keys().all(test);
        }
        all
    }

    /// Writes its `slots` records. `drops` is the track's count, after a hole.
    #[inline(always)]
    pub fn write(&self, cursor: &mut Cursor<'_>, slots: usize, ticks: u64, drops: Option<u64>) {
        let head = Slot::head(self.entry.tag, ticks, self.name, self.cat, self.entry.value)
            .with_parts(slots > 1);
        cursor.put(drops.map_or(head, |drops| head.after_hole(drops)));
        self.each_part(
            #[inline(always)]
            |arg| arg.write(cursor),
        );
        if let Some(buffer) = self.entry.buffered {
            buffer.write(cursor);
        }
    }
}
