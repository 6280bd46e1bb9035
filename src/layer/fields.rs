//! Puts the fields of a span or an event into a [`PartBuffer`], the one form in which the layer keeps
//! them and hands them to a ring.
//!
//! The buffer also holds the *labels*: a name and a category that were chosen at run time.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::fmt;

use tracing_core::Metadata;
use tracing_core::field::{Field, Visit};

use ringtrace_core::gate::Gate;
use ringtrace_core::record::args::{arg, key};
use ringtrace_core::record::entry::{Arg, PartBuffer};
use ringtrace_core::record::slot::part;
use ringtrace_core::site::Site;

pub(super) const FILE: &str = "code.file";
pub(super) const LINE: &str = "code.line";
/// The bytes of text that a buffer keeps memory for between uses.
pub(super) const KEPT_TEXT: usize = 4096;
/// A `Debug` that logs itself would never end. Spans and events nested deeper than this in formatting
/// get no fields and no labels.
const MAX_NESTING: u32 = 3;

/// The chosen name for `part::NAME`, or the chosen category for `part::CAT`.
#[inline]
pub(super) fn label(fields: &PartBuffer, tag: u8) -> Option<&str> {
    fields.label(tag)
}

/// The gate for a span or an event. It does not trace if the category is filtered out.
#[inline]
pub(super) fn gate_of(site: &Site, fields: &PartBuffer) -> Gate {
    match label(fields, part::CAT) {
        None => Gate::at(site),
        Some(cat) => Gate::of_category(cat),
    }
}

pub(super) fn push_location(fields: &mut PartBuffer, metadata: &Metadata<'_>) {
    if let Some(file) = metadata.file() {
        fields.push_text(FILE, part::STR, file);
    }
    if let Some(line) = metadata.line() {
        fields.push(arg(LINE, &line));
    }
}

/// Adds each field that it visits as an argument.
pub(super) struct FieldVisitor<'a>(pub &'a mut PartBuffer);

macro_rules! typed {
    ($($method:ident: $type:ty),+) => {$(
        fn $method(&mut self, field: &Field, value: $type) {
            self.0.push(arg(key(field.name()), &value));
        }
    )+};
}

impl Visit for FieldVisitor<'_> {
    typed!(record_bool: bool, record_f64: f64, record_i64: i64, record_u64: u64);
    typed!(record_i128: i128, record_u128: u128);

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.push_text(key(field.name()), part::STR, value);
    }

    fn record_error(&mut self, field: &Field, error: &(dyn Error + 'static)) {
        let with_causes = fmt::from_fn(|f| {
            write!(f, "{error}")?;
            std::iter::successors(error.source(), |&cause| cause.source())
                .try_for_each(|cause| write!(f, ": {cause}"))
        });
        self.0.push(Arg::display(key(field.name()), &with_causes));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.push(Arg::debug(key(field.name()), value));
    }
}

thread_local! {
    static SCRATCH: RefCell<PartBuffer> = const { RefCell::new(PartBuffer::new()) };
    static NESTING: Cell<u32> = const { Cell::new(0) };
}

/// Lends an empty buffer: the thread's own, unless that is in use or already destroyed.
#[inline]
pub(super) fn with_scratch<T>(mut work: impl FnMut(&mut PartBuffer) -> T) -> T {
    let lent = SCRATCH.try_with(|scratch| {
        let scratch = &mut *scratch.try_borrow_mut().ok()?;
        let outcome = work(scratch);
        scratch.clear(KEPT_TEXT);
        Some(outcome)
    });
    lent.ok()
        .flatten()
        .unwrap_or_else(|| work(&mut PartBuffer::new()))
}

/// Runs `work`, which calls the application's formatters and stops their panics, unless it is nested
/// too deeply in them already.
#[inline]
pub(super) fn unless_too_deep(work: impl FnOnce()) {
    NESTING.with(|nesting| {
        let depth = nesting.get();
        if depth < MAX_NESTING {
            nesting.set(depth + 1);
            work();
            nesting.set(depth);
        }
    });
}
