//! The fields of a span or an event, in buffers that are used again.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::fmt;

use tracing_core::Metadata;
use tracing_core::field::{Field, Visit};

use ringtrace_core::record::args::{self, ArgValue};
use ringtrace_core::record::entry::{Arg, Packed, Value, format_into};
use ringtrace_core::record::slot::part;

pub(super) const FILE: &str = "code.file";
pub(super) const LINE: &str = "code.line";
/// The bytes that a field's buffer keeps between uses.
const KEPT_TEXT: usize = 1024;
/// A `Debug` that logs itself would never end. Spans and events nested deeper than this in formatting
/// get no fields, and no chosen names.
const MAX_NESTING: u32 = 3;

/// The most fields that go to a ring without being packed first.
const FEW: usize = 6;

/// Arguments by key, and a name and a category that were made at run time.
#[derive(Debug, Default)]
pub(super) struct Fields {
    /// Those from `len` on are spare.
    items: Vec<Item>,
    len: usize,
}

#[derive(Debug, Default)]
struct Item {
    /// Empty for a name or a category.
    key: &'static str,
    tag: u8,
    /// `None` if it is text.
    words: Option<[u64; 2]>,
    text: String,
}

impl Item {
    #[inline(always)]
    fn arg(&self) -> Arg<'_> {
        match self.words {
            Some(words) => Arg(self.key, Value::Words(self.tag, words)),
            None => Arg(self.key, Value::Bytes(self.tag, self.text.as_bytes())),
        }
    }
}

impl Fields {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn clear(&mut self) {
        for item in &mut self.items[..std::mem::take(&mut self.len)] {
            item.text.clear();
            item.text.shrink_to(KEPT_TEXT);
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Arg<'_>> {
        self.items[..self.len].iter().map(Item::arg)
    }

    /// The run-time name for `part::NAME`, or the category for `part::CAT`.
    #[inline]
    pub fn label(&self, tag: u8) -> Option<&str> {
        let item = self.items[..self.len].iter().find(|item| item.tag == tag)?;
        Some(&item.text)
    }

    /// The text of an argument.
    pub fn text(&self, key: &str) -> Option<&str> {
        let mut items = self.items[..self.len].iter();
        let item = items.rfind(|item| item.key == key && item.words.is_none())?;
        Some(&item.text)
    }

    pub fn push_label(&mut self, tag: u8, text: &str) {
        self.next("", tag).text.push_str(text);
    }

    #[inline]
    pub fn push_number(&mut self, key: &'static str, number: impl ArgValue + Copy) {
        if let Arg(_, Value::Words(tag, words)) = number.to_arg(key) {
            self.next(key, tag).words = Some(words);
        }
    }

    pub fn push_text(&mut self, key: &'static str, text: &str) {
        self.next(key, part::STR).text.push_str(text);
    }

    fn push_shown(&mut self, key: &'static str, shown: fmt::Arguments<'_>) {
        format_into(&mut self.next(key, part::STR).text, shown);
    }

    pub fn push_location(&mut self, metadata: &Metadata<'_>) {
        if let Some(file) = metadata.file() {
            self.push_text(FILE, file);
        }
        if let Some(line) = metadata.line() {
            self.push_number(LINE, line);
        }
    }

    /// Takes in the arguments of `later`, each in place of any that has its key.
    pub fn update(&mut self, later: &mut Self) {
        for item in &mut later.items[..later.len] {
            let known = self.items[..self.len]
                .iter()
                .position(|known| known.key == item.key);
            match known {
                Some(at) => std::mem::swap(&mut self.items[at], item),
                None => std::mem::swap(self.next("", 0), item),
            }
        }
    }

    #[inline]
    pub fn pack(&self, packed: &mut Packed) {
        self.iter().for_each(|arg| packed.push(arg));
    }

    /// Lends the arguments as a slice. `None` if they are many, or if there is a name or a category.
    #[inline(always)]
    pub fn with_few<T>(&self, work: impl FnOnce(&[Arg<'_>]) -> T) -> Option<T> {
        let mut few = [Arg("", Value::Words(0, [0; 2])); FEW];
        let few = few.get_mut(..self.len)?;
        for (to, item) in few.iter_mut().zip(&self.items) {
            if item.tag > part::STR {
                return None;
            }
            *to = item.arg();
        }
        Some(work(few))
    }

    /// The bytes of text, and the number of items.
    pub fn size(&self) -> (usize, usize) {
        let texts = self.items[..self.len].iter().map(|item| item.text.len());
        (texts.sum(), self.len)
    }

    #[inline]
    fn next(&mut self, key: &'static str, tag: u8) -> &mut Item {
        if self.len == self.items.len() {
            self.items.push(Item::default());
        }
        let item = &mut self.items[self.len];
        self.len += 1;
        (item.key, item.tag, item.words) = (key, tag, None);
        item
    }
}

macro_rules! typed {
    ($($method:ident: $type:ty),+) => {$(
        fn $method(&mut self, field: &Field, value: $type) {
            self.push_number(args::key(field.name()), value);
        }
    )+};
}

impl Visit for Fields {
    typed!(record_bool: bool, record_f64: f64, record_i64: i64, record_u64: u64);
    typed!(record_i128: i128, record_u128: u128);

    fn record_str(&mut self, field: &Field, value: &str) {
        self.push_text(args::key(field.name()), value);
    }

    fn record_error(&mut self, field: &Field, error: &(dyn Error + 'static)) {
        let with_causes = fmt::from_fn(|f| {
            write!(f, "{error}")?;
            std::iter::successors(error.source(), |&cause| cause.source())
                .try_for_each(|cause| write!(f, ": {cause}"))
        });
        self.push_shown(args::key(field.name()), format_args!("{with_causes}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.push_shown(args::key(field.name()), format_args!("{value:?}"));
    }
}

/// A thread's buffers.
#[derive(Default)]
pub(super) struct Scratch {
    pub fields: Fields,
    pub packed: Packed,
    pub text: String,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
    static NESTING: Cell<u32> = const { Cell::new(0) };
}

/// Lends empty buffers: the thread's own, unless those are in use or gone.
#[inline]
pub(super) fn with_scratch<T>(mut work: impl FnMut(&mut Scratch) -> T) -> T {
    let lent = SCRATCH.try_with(|scratch| {
        let scratch = &mut *scratch.try_borrow_mut().ok()?;
        let outcome = work(scratch);
        scratch.fields.clear();
        scratch.packed.clear();
        scratch.text.clear();
        Some(outcome)
    });
    lent.ok()
        .flatten()
        .unwrap_or_else(|| work(&mut Scratch::default()))
}

/// Runs `work`, which calls the application's formatters and stops their panics, unless it is nested
/// too deeply in them already.
#[inline]
pub(super) fn unless_too_deep(work: impl FnOnce()) {
    let depth = NESTING.get();
    if depth < MAX_NESTING {
        NESTING.set(depth + 1);
        work();
        NESTING.set(depth);
    }
}
