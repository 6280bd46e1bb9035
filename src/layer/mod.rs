//! The `tracing` layer. `docs/tracing.md` says what it records.
//!
//! A span's fields and history wait in [`table`] between its entries. Each thread has a [`stack`] of
//! the entries that it has open. Nothing is formatted or waited for under a lock of the table.

mod arrows;
mod entry;
mod events;
mod fields;
mod latch;
pub(crate) mod limits;
pub(crate) mod open_spans;
mod options;
mod sites;
mod slice;
mod spans;
mod stack;
mod table;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

pub use options::{Layer, LayerStyle, SpanOrEvent};

use ringtrace_core::gate;
use table::Key;

/// A `tracing` layer that records spans as slices and events as instants, and feeds the profile.
///
/// The target is the category, and fields are arguments. Like every way of recording, it is idle until
/// a stream or [`set_enabled`](crate::set_enabled) turns the gate on. [`Layer`] has the options.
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
    fn key(&self, id: &Id) -> Key {
        Key {
            span: id.into_u64(),
            layer: self.serial,
        }
    }
}

#[inline]
fn anyone_listens() -> bool {
    !gate::load().is_closed()
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer {
    #[inline]
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        if anyone_listens() {
            spans::create(self, self.key(id), attributes.metadata(), Some(attributes));
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if gate::is_enabled() && self.args && self.knows(id, &context) {
            spans::record(self.key(id), values);
        }
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, context: Context<'_, S>) {
        if gate::is_enabled() && self.knows(id, &context) {
            let cause = self.knows(cause, &context).then(|| self.key(cause));
            arrows::draw(cause, self.key(id));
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
        if anyone_listens() && !stack::enter(self.key(id)) && self.knows(id, &context) {
            stack::enter(self.key(id));
        }
    }

    #[inline]
    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        stack::exit(self.key(id));
    }

    #[inline]
    fn on_close(&self, id: Id, _: Context<'_, S>) {
        spans::close(self.key(&id));
    }
}

impl Layer {
    /// Whether the table has the span. One from before the gate opened, or before a fork, is taken in
    /// now, without its fields.
    #[cold]
    fn knows<S: Subscriber + for<'a> LookupSpan<'a>>(
        &self,
        id: &Id,
        context: &Context<'_, S>,
    ) -> bool {
        let key = self.key(id);
        let adopt = |metadata| spans::create(self, key, metadata, None);
        table::with(key, |_| ()).is_some() || context.metadata(id).map(adopt).is_some()
    }
}

impl Drop for Layer {
    fn drop(&mut self) {
        // Leaked spans would be shown as open for ever.
        table::keys_of(self.serial)
            .into_iter()
            .for_each(spans::close);
    }
}
