//! Ends the spans that stay open only because their children do.
//!
//! `tracing`'s registry closes a span when its last reference is dropped, and every child holds a reference to its
//! parent. So if a request spawns a task, the request's span stays open until that task ends. We want the request to
//! end at its last exit instead.
//!
//! Such a span looks just like a request that is stuck at an `.await`: it is open, and not entered. The difference is
//! that a stuck request's future still holds a reference. So we read the span's reference count, which the registry
//! shows only in its `Debug` text. If that cannot be read, the span stays open.
//!
//! - If the count equals the number of open children, only they hold the span, and it is ended.
//! - A per-layer filter can hide children from this layer, so that they cannot be counted. We then take a weaker
//!   sign: the span's last entry looked like the drop of a future, and its count has fallen since. That also happens
//!   when another task drops a clone of a stuck span. So the span stays open, and its event gets the time at which it
//!   probably ended.

use std::collections::{HashMap, VecDeque};
use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Instant;

use ringtrace_writer::{Kind, RecordKind, Sink};
use tracing_core::Dispatch;
use tracing_core::dispatcher::WeakDispatch;
use tracing_core::span::Id;
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanData as _};

use super::life::{self, nanos};
use super::open_spans::read_parts;
use super::state::SpanKey;
use super::table::{self, LOCK_TIMEOUT, SpanData};
use crate::collect::frame::Frame;
use crate::collect::pairs::{Pairs, UnpairedEvent};
use crate::os::spin_lock::SpinLock;
use crate::os::{OnceBox, PerProcess, lock};
use ringtrace_core::record::slot::head;
use ringtrace_core::record::tickets::Ticket;
use ringtrace_core::{clock, gate};

/// The pause after a sweep, as a multiple of the time that the sweep took.
const REST: u32 = 50;

/// A layer's subscriber.
#[derive(Clone)]
struct Owner {
    /// The layer's serial number.
    layer: u64,
    subscriber: WeakDispatch,
    /// It has a per-layer filter, so the registry may have spans that the layer does not see.
    may_hide_spans: bool,
}

/// A fork may leave this lock held in the child, so every wait for it has a deadline.
static SUBSCRIBERS: OnceBox<SpinLock<Vec<Owner>>> = OnceBox::new();

fn with_subscribers<T>(work: impl FnOnce(&mut Vec<Owner>) -> T) -> Option<T> {
    let all = SUBSCRIBERS.get_or_init(SpinLock::default);
    // A target that records nothing may have no clock.
    let deadline = gate::AVAILABLE.then(|| Instant::now() + LOCK_TIMEOUT)?;
    Some(work(&mut *all.lock_before(deadline)?))
}

/// Registers a layer's subscriber, which must have no spans yet.
pub(super) fn add_subscriber(layer: u64, subscriber: &Dispatch) {
    let registry = subscriber.downcast_ref::<Registry>();
    let owner = Owner {
        layer,
        subscriber: subscriber.downgrade(),
        may_hide_spans: registry.and_then(|it| debug_field(it, "next_filter_id")) != Some(0),
    };
    with_subscribers(|all| all.push(owner));
}

pub(super) fn remove_subscriber(layer: u64) {
    with_subscribers(|all| all.retain(|owner| owner.layer != layer));
}

/// How many references the registry has to a span.
///
/// The caller holds the lock of the span's shard, which keeps it from closing meanwhile. Otherwise the
/// registry might leave the rest of that close to this thread.
fn references(registry: &Registry, key: SpanKey) -> Option<usize> {
    debug_field(&registry.span_data(&Id::from_u64(key.span))?, "ref_count")
}

/// The number that the `Debug` text of `value` has for a field.
fn debug_field(value: &impl fmt::Debug, name: &'static str) -> Option<usize> {
    /// Reads the number after the field's name, and then stops the formatter.
    #[derive(Default)]
    struct Finder {
        name: &'static str,
        is_next: bool,
        number: Option<usize>,
    }
    impl Write for Finder {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            if self.is_next && piece != ": " {
                self.number = piece.parse().ok();
                return Err(fmt::Error);
            }
            self.is_next |= piece == self.name;
            Ok(())
        }
    }
    let mut finder = Finder {
        name,
        ..Finder::default()
    };
    let _ = write!(finder, "{value:?}");
    finder.number
}

fn is_idle(SpanData { state, .. }: &SpanData) -> bool {
    state.traced && state.open_entries == 0 && !state.finished
}

/// Notes the count of references to a span whose last entry looked like a future's drop.
#[cold]
pub(super) fn count_references_at_exit(subscriber: &WeakDispatch, key: SpanKey) {
    if let Some(subscriber) = subscriber.upgrade()
        && let Some(registry) = subscriber.downcast_ref::<Registry>()
    {
        table::with(key, |span| {
            let count = references(registry, key).unwrap_or(0);
            span.state.references_at_exit = count.try_into().unwrap_or(u32::MAX);
            span.call_site.usage.note_children(count > 1);
            span.state.counted_at = clock::ticks();
        });
    }
}

/// The end of a span, on its way to the sinks.
#[derive(Clone)]
enum End {
    /// In the async style: the begin went through a ring, and the ticket pairs this end with it.
    OfTicket(Ticket, UnpairedEvent),
    Whole(Frame, Kind, u32),
}

/// The ends that a `save_trace` found, but failed to write.
static UNWRITTEN: PerProcess<Mutex<VecDeque<End>>> = PerProcess::new(Mutex::default);

/// Finds the spans that only their children hold. It runs on the writer thread.
#[derive(Clone, Default)]
pub(crate) struct Sweeper {
    ends: VecDeque<End>,
    rests_until: Option<Instant>,
}

impl Sweeper {
    /// Looks at every idle span. Unless that `is_needed` now, it is skipped during the pause after the last sweep.
    pub fn sweep(&mut self, is_needed: bool) {
        if table::shards().is_empty() {
            return;
        }
        self.ends.append(&mut lock(UNWRITTEN.get()));
        let began = Instant::now();
        if is_needed || self.rests_until.is_none_or(|until| began >= until) {
            let deadline = began + LOCK_TIMEOUT;
            let spans = table::list(is_idle);
            let nth = |index| with_subscribers(|all| all.get(index).cloned())?;
            for owner in (0..).map_while(nth) {
                let own = spans.iter().filter(|(key, _)| key.layer == owner.layer);
                if own.clone().any(|(_, is_idle)| *is_idle)
                    && let Some(subscriber) = owner.subscriber.upgrade()
                {
                    let keys = own.map(|(key, _)| *key);
                    self.sweep_layer(&subscriber, owner.may_hide_spans, keys, deadline);
                    // If the program has just dropped its own, this runs the destructors of its layers.
                    let _ = catch_unwind(AssertUnwindSafe(|| drop(subscriber)));
                }
            }
            self.rests_until = Some(began + began.elapsed() * REST);
        }
    }

    fn sweep_layer(
        &mut self,
        subscriber: &Dispatch,
        may_hide_spans: bool,
        spans: impl Iterator<Item = SpanKey>,
        deadline: Instant,
    ) {
        let Some(registry) = subscriber.downcast_ref::<Registry>() else {
            return;
        };
        let mut children = HashMap::<SpanKey, Vec<SpanKey>>::new();
        for key in spans {
            let parent = |span: &mut SpanData| {
                if may_hide_spans
                    && is_idle(span)
                    && span.state.was_held()
                    && !span.state.seems_let_go
                {
                    let before = span.state.references_at_exit as usize;
                    span.state.seems_let_go =
                        references(registry, key).is_some_and(|it| it < before);
                }
                Some(
                    registry
                        .span_data(&Id::from_u64(key.span))?
                        .parent()?
                        .into_u64(),
                )
            };
            if let Some(span) = table::with_before(deadline, key, parent).flatten() {
                children
                    .entry(SpanKey { span, ..key })
                    .or_default()
                    .push(key);
            }
        }
        for (parent, children) in children {
            let count =
                |span: &mut SpanData| is_idle(span).then(|| references(registry, parent))?;
            let is_open = |child: &SpanKey| table::with_before(deadline, *child, |_| ()).is_some();
            // Children that were open before and after the count was read are surely in it.
            if table::with_before(deadline, parent, count) == Some(Some(children.len()))
                && children.iter().all(is_open)
                && let Some(Some(span)) = table::with_before(deadline, parent, take_over)
            {
                self.ends.extend(end_of(span));
            }
        }
    }

    /// Leaves the ends that were found to the next sweep.
    pub fn put_back(mut self) {
        lock(UNWRITTEN.get()).append(&mut self.ends);
    }

    /// Gives `sink` the ends that were found. False if it filled up first.
    pub fn pull(&mut self, pairs: &mut Pairs, sink: &mut impl Sink) -> bool {
        while !sink.is_full()
            && let Some(end) = self.ends.pop_front()
        {
            match end {
                End::Whole(frame, kind, tid) => sink.event(&frame.event(kind, tid)),
                End::OfTicket(ticket, end) => {
                    if !pairs.is_cleared(ticket) {
                        sink.record(
                            end.tid,
                            RecordKind::AsyncEnd,
                            end.frame.name(),
                            0,
                            end.frame.ts,
                        );
                    }
                    pairs.add(ticket, end, sink);
                }
            }
        }
        self.ends.is_empty()
    }
}

/// Takes the data for the span's end, and marks it finished so that its real close records nothing. It does not allocate (rule 8).
fn take_over(span: &mut SpanData) -> Option<SpanData> {
    is_idle(span).then(|| {
        span.state.finished = true;
        SpanData {
            fields: std::mem::take(&mut span.fields),
            async_span: span.async_span.take(),
            arrows: Vec::new(),
            ..*span
        }
    })
}

fn end_of(mut span: SpanData) -> Option<End> {
    let (site, now) = (&span.call_site.site, clock::ticks());
    let (start, end) = (span.state.start, life::end_of(&span.state, now));
    let mut frame = Frame::new(site.name, site.cat, nanos(end.ticks), None);
    read_parts(
        frame.detail.get_or_insert_default(),
        span.fields.range(0..span.fields.len()),
    );
    if let Some(async_span) = span.async_span.take() {
        let (tag, tid, anchored) = (head::ASYNC_END, start.tid, false);
        let end = UnpairedEvent {
            tag,
            tid,
            frame,
            anchored,
        };
        return Some(End::OfTicket(async_span.into_ticket()?, end));
    }
    span.call_site.usage.note_end(span.key, &span.state, now);
    if !life::is_recorded(&span, end.ticks) {
        let instant = End::Whole(frame, Kind::Instant, end.tid);
        return span.state.unwritten_values.then_some(instant);
    }
    let dur = frame.ts.saturating_sub(nanos(start.ticks)).max(1);
    (frame.ts, frame.pinned) = (nanos(start.ticks), !life::may_be_filtered(&span.state));
    let (id, end_tid) = (span.state.identify(), end.tid);
    let detail = frame.detail.get_or_insert_default();
    life::describe(&span.state, span.call_site, Some(end.ticks), |part| {
        read_parts(detail, [part])
    });
    let awaiting = detail.awaiting;
    frame.note_awaiting(awaiting, dur);
    Some(End::Whole(
        frame,
        Kind::Async { id, dur, end_tid },
        start.tid,
    ))
}
