//! The `tracing` layer. `docs/tracing.md` says what it records.
//!
//! This file takes `tracing`'s calls and passes them on. Each module imports only those in later rows.
//!
//! | Module | Job |
//! |---|---|
//! | [`held`] | Spans that only their children keep open |
//! | [`spans`], [`events`] | A span's creation, later values and close; an event |
//! | [`stack`] | The entries that a thread has open, and exits in any order |
//! | [`entry`] | The begin and the end of one entry, in the ring and in the call tree |
//! | [`arrows`], [`open_spans`], [`life`] | `follows_from`; the open spans that a reader shows; a whole life |
//! | [`table`], [`options`] | The open spans; the settings |
//! | [`sites`], [`usage`] | Call sites, and whether the spans of each are tasks |
//! | [`state`], [`fields`], [`limits`] | What those are built from |

mod arrows;
mod entry;
mod events;
mod fields;
pub(crate) mod held;
mod life;
pub(crate) mod limits;
pub(crate) mod open_spans;
mod options;
mod sites;
mod spans;
mod stack;
mod state;
mod table;
mod usage;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

pub use options::{Layer, LayerStyle, SpanOrEvent};

use ringtrace_core::gate;
use state::SpanKey;

/// A `tracing` layer that records spans as slices and events as instants, and feeds the profile.
///
/// An instrumented future is one call, however often it is polled: see [`LayerStyle::Auto`].
/// The target is the category, and fields are arguments. [`Layer`] has the options.
///
/// It records no events until a stream or [`set_enabled`](crate::set_enabled) turns on the *gate*, the
/// switch for all recording in the process. A stream's writer appends them to the file in *passes*. After
/// each pass the file also shows the spans that are open but not entered, such as a task at an `.await`.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("trace.json");
/// tracing_subscriber::registry().with(ringtrace::layer()).init();
/// let stream = ringtrace::Stream::builder(path).start()?;
///
/// tracing::info_span!("request", user = 7).in_scope(|| tracing::info!("served"));
///
/// ringtrace::stop_streaming()?;
/// assert_eq!(stream.written(), 2);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn layer() -> Layer {
    Layer::new()
}

impl Layer {
    #[inline]
    fn key(&self, id: &Id) -> SpanKey {
        SpanKey {
            span: id.into_u64(),
            layer: self.serial,
        }
    }
}

#[inline]
fn gate_is_open() -> bool {
    !gate::load().is_closed()
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer {
    fn on_register_dispatch(&self, subscriber: &Dispatch) {
        if self.subscriber.set(subscriber.downgrade()).is_ok() {
            held::add_subscriber(self.serial, subscriber);
        }
    }

    #[inline]
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if gate_is_open() || (gate::AVAILABLE && self.keeps_spans) {
            let parent = || self.parent(id, &context);
            spans::create(
                self,
                self.key(id),
                attributes.metadata(),
                Some(attributes),
                parent,
            );
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let is_wanted = gate::is_enabled() || (gate::AVAILABLE && self.keeps_fields);
        if is_wanted && self.args && self.find_or_add(id, &context) {
            spans::record(self, self.key(id), values);
        }
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, context: Context<'_, S>) {
        if gate::is_enabled() && self.find_or_add(id, &context) {
            let cause = self.find_or_add(cause, &context).then(|| self.key(cause));
            arrows::draw(cause, self.key(id), stack::innermost_slice());
        }
    }

    #[inline]
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if gate::is_enabled() {
            events::record(self, event);
        }
    }

    #[inline]
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if gate_is_open() && !stack::enter(self.key(id)) && self.find_or_add(id, &context) {
            stack::enter(self.key(id));
        }
    }

    #[inline]
    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        if stack::exit(self.key(id))
            && let Some(subscriber) = self.subscriber.get()
        {
            held::count_references_at_exit(subscriber, self.key(id));
        }
    }

    #[inline]
    fn on_close(&self, id: Id, _: Context<'_, S>) {
        spans::close(self.key(&id));
    }
}

impl Layer {
    /// The number of the nearest span above this one that is or may be a task, or 0.
    fn parent<S: Subscriber + for<'a> LookupSpan<'a>>(
        &self,
        id: &Id,
        context: &Context<'_, S>,
    ) -> u64 {
        let mut above = context.span_scope(id).into_iter().flatten().skip(1);
        let number = above.find_map(|span| spans::number_as_parent(self.key(&span.id())));
        number.unwrap_or(0)
    }

    /// Whether the table has the span. One from before the gate opened, or before a fork, is added
    /// now, without its fields, unless it has closed.
    #[cold]
    fn find_or_add<S: Subscriber + for<'a> LookupSpan<'a>>(
        &self,
        id: &Id,
        context: &Context<'_, S>,
    ) -> bool {
        let key = self.key(id);
        let add = |metadata| spans::create(self, key, metadata, None, || self.parent(id, context));
        table::with(key, |_| ()).is_some() || context.metadata(id).map(add).is_some()
    }
}

impl Drop for Layer {
    fn drop(&mut self) {
        held::remove_subscriber(self.serial);
        // The spans would be shown as open for ever, and no exit will come for those that are entered.
        let is_entered = |span: &table::SpanData| span.state.open_entries > 0;
        let mut spans = table::list(is_entered);
        spans.retain(|(key, _)| key.layer == self.serial);
        spans.iter().for_each(|(key, _)| spans::close(*key));
        if spans.iter().any(|(_, is_entered)| *is_entered) {
            stack::end_closed_entries();
        }
    }
}
