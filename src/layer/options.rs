//! The layer's public types: its settings, and what the callbacks that choose names are given.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use tracing_core::dispatcher::WeakDispatch;
use tracing_core::field::{Field, Visit};
use tracing_core::span::Attributes;
use tracing_core::{Event, Metadata};

use super::fields::unless_too_deep;
use ringtrace_core::record::args::key;
use ringtrace_core::record::entry::PartBuffer;
use ringtrace_core::record::slot::part;

type LabelFn = Box<dyn Fn(&SpanOrEvent<'_>) -> Option<String> + Send + Sync>;

/// The `tracing` layer that [`layer`](crate::layer()) makes.
///
/// ```
/// use ringtrace::LayerStyle;
/// use tracing_subscriber::prelude::*;
///
/// let layer = ringtrace::layer()
///     .style(LayerStyle::Async)
///     .locations(true)
///     .name_with(|item| item.field("route"));
/// tracing_subscriber::registry().with(layer).init();
/// ```
#[must_use = "a layer does nothing until it is added to a subscriber"]
pub struct Layer {
    /// Tells its spans from those of another subscriber, which have the same ids.
    pub(super) serial: u64,
    pub(super) style: LayerStyle,
    pub(super) args: bool,
    pub(super) locations: bool,
    /// It has `locations`, or a callback for names or categories.
    pub(super) adds_parts: bool,
    pub(super) keeps_fields: bool,
    /// Spans go into the table while the gate is off, too.
    pub(super) keeps_spans: bool,
    #[allow(clippy::disallowed_types, reason = "reading it never waits")]
    pub(super) subscriber: std::sync::OnceLock<WeakDispatch>,
    name: Option<LabelFn>,
    category: Option<LabelFn>,
}

/// How the layer shows a span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LayerStyle {
    /// Each entry is a slice on the *track* of the thread that ran it: that thread's row in a viewer. The layer
    /// finds out from how spans end which are futures, and records those as in [`Tasks`](Self::Tasks). A span
    /// that is made once and entered in each frame is a call for each entry. Where it cannot tell, the trace
    /// says so, and `ringtrace report` shows both.
    #[default]
    Auto,
    /// Each entry is a slice and a call, also each poll of a future.
    Threads,
    /// It is one async span from its creation until it closes, in a row that belongs to no thread.
    Async,
    /// Both, tied together: the span's life is an async span, each entry is a slice, and all name their task
    /// and its parent. `ringtrace report` counts it as one call that lasts as long as its life, and
    /// `min_duration` judges that. A span that is entered once is only a slice, unless others of its
    /// call site are entered more often.
    Tasks,
}

impl Layer {
    pub(super) fn new() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            // Relaxed: only uniqueness matters.
            serial: MADE.fetch_add(1, Ordering::Relaxed),
            style: LayerStyle::default(),
            args: true,
            locations: false,
            adds_parts: false,
            keeps_fields: false,
            keeps_spans: false,
            subscriber: Default::default(),
            name: None,
            category: None,
        }
    }

    /// How spans are shown. The default is [`LayerStyle::Auto`].
    pub fn style(mut self, style: LayerStyle) -> Self {
        self.style = style;
        self
    }

    /// Whether fields are recorded, as they are by default. With `false` none is formatted, and an event
    /// is named by its call site instead of its message.
    pub fn args(mut self, on: bool) -> Self {
        self.args = on;
        self
    }

    /// Whether to add the arguments `code.file` and `code.line`. Off by default.
    pub fn locations(mut self, on: bool) -> Self {
        self.locations = on;
        self.adds_parts = on || self.has_label_fn();
        self
    }

    /// Whether to keep the fields of spans that are made while nothing is recorded, so that a later stream shows
    /// them. It is for spans that are made once and entered often, as Bevy's are. Off by default: with it, every
    /// span's fields are formatted, always.
    pub fn keep_fields(mut self, on: bool) -> Self {
        self.keeps_fields = on;
        self.keeps_spans = on || self.has_label_fn();
        self
    }

    /// Chooses names. `name` is called once for each recorded event, and once for each span, when it is created:
    /// also while nothing is recorded, since the span may outlast that. `None`, an empty text or a panic keeps
    /// the usual name.
    pub fn name_with(
        mut self,
        name: impl Fn(&SpanOrEvent<'_>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.name = Some(Box::new(name));
        (self.keeps_spans, self.adds_parts) = (true, true);
        self
    }

    /// Chooses categories in place of targets, as [`name_with`](Self::name_with) chooses names.
    pub fn category_with(
        mut self,
        category: impl Fn(&SpanOrEvent<'_>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.category = Some(Box::new(category));
        (self.keeps_spans, self.adds_parts) = (true, true);
        self
    }

    #[inline]
    pub(super) fn has_label_fn(&self) -> bool {
        self.name.is_some() || self.category.is_some()
    }

    /// Adds the name and the category that the callbacks choose to `fields`.
    pub(super) fn choose_labels(&self, item: &SpanOrEvent<'_>, fields: &mut PartBuffer) {
        unless_too_deep(|| {
            for (tag, label_fn) in [(part::NAME, &self.name), (part::CAT, &self.category)] {
                if let Some(text) = label_fn
                    .as_ref()
                    .and_then(|label_fn| item.label_from(label_fn))
                {
                    fields.push_text("", tag, &text);
                }
            }
        });
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layer")
            .field("style", &self.style)
            .field("args", &self.args)
            .field("locations", &self.locations)
            .field("keep_fields", &self.keeps_fields)
            .finish_non_exhaustive()
    }
}

/// What [`Layer::name_with`] and [`Layer::category_with`] are asked about.
#[derive(Debug)]
pub struct SpanOrEvent<'a>(pub(super) Subject<'a>);

#[derive(Debug)]
pub(super) enum Subject<'a> {
    /// Without attributes if the span was made before the layer was added, or before a fork.
    Span(&'static Metadata<'static>, Option<&'a Attributes<'a>>),
    Event(&'a Event<'a>),
}

impl SpanOrEvent<'_> {
    /// Its name, target, level and location, and whether it is a span or an event.
    pub fn metadata(&self) -> &'static Metadata<'static> {
        match self.0 {
            Subject::Span(metadata, _) => metadata,
            Subject::Event(event) => event.metadata(),
        }
    }

    /// The text of the field called `name`, if that has a value. An event's message is `"message"`.
    pub fn field(&self, name: &str) -> Option<String> {
        struct Find<'a>(&'a str, Option<String>);
        impl Visit for Find<'_> {
            fn record_str(&mut self, field: &Field, value: &str) {
                self.record_debug(field, &format_args!("{value}"));
            }

            fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
                if key(field.name()) == self.0 {
                    self.1 = Some(format!("{value:?}"));
                }
            }
        }
        let mut find = Find(name, None);
        self.visit(&mut find);
        find.1
    }

    pub(super) fn visit(&self, visitor: &mut dyn Visit) {
        match self.0 {
            Subject::Span(_, Some(attributes)) => attributes.record(visitor),
            Subject::Span(_, None) => {}
            Subject::Event(event) => event.record(visitor),
        }
    }

    /// The callback runs only because tracing is on, and may format a field, so its panic stops here.
    fn label_from(&self, label_fn: &LabelFn) -> Option<String> {
        catch_unwind(AssertUnwindSafe(|| label_fn(self)))
            .ok()?
            .filter(|text| !text.is_empty())
    }
}
