//! Ends the spans that stay open only because their children do.
//!
//! The registry closes a span when the last reference to it goes, and each child has one. A child that is made
//! once and used for good, or a task that a request spawns, so keeps its parent open long after the program
//! has let go of it. Such a parent is taken to have ended at its last exit.
//!
//! It looks just like a request that is stuck at an `.await`, except for its count of references. The registry
//! shows that count only in its `Debug` text. Where that cannot be read, the span stays open.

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

use super::life;
use super::open_spans::read_parts;
use super::spin_lock::SpinLock;
use super::table::{self, Key, LOCK_TIMEOUT, SpanData};
use crate::collect::frame::Frame;
use crate::collect::pairs::{Pairs, UnpairedEvent};
use crate::os::{OnceBox, PerProcess, lock};
use ringtrace_core::record::slot::head;
use ringtrace_core::record::tickets::Ticket;
use ringtrace_core::{clock, gate};

/// After a sweep, there is none for this many times as long as it took.
const REST: u32 = 50;

/// The subscriber of each layer, by its serial number. A forked child has them too, so nobody waits for this
/// lock without a deadline.
static SUBSCRIBERS: OnceBox<SpinLock<Vec<(u64, WeakDispatch)>>> = OnceBox::new();

fn with_subscribers<T>(work: impl FnOnce(&mut Vec<(u64, WeakDispatch)>) -> T) -> Option<T> {
    let all = SUBSCRIBERS.get_or_init(SpinLock::default);
    // A target that records nothing may have no clock.
    let deadline = gate::AVAILABLE.then(|| Instant::now() + LOCK_TIMEOUT)?;
    Some(work(&mut *all.lock_before(deadline)?))
}

pub(super) fn add_subscriber(layer: u64, subscriber: WeakDispatch) {
    with_subscribers(|all| all.push((layer, subscriber)));
}

pub(super) fn remove_subscriber(layer: u64) {
    with_subscribers(|all| all.retain(|(serial, _)| *serial != layer));
}

/// How many references the registry has to a span.
///
/// The caller holds the lock of the span's shard, which keeps it from closing meanwhile. Otherwise the
/// registry might leave the rest of that close to this thread.
fn references(registry: &Registry, key: Key) -> Option<usize> {
    /// Reads the number after the field's name, and then stops the formatter.
    #[derive(Default)]
    struct Finder {
        is_next: bool,
        count: Option<usize>,
    }
    impl Write for Finder {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            if self.is_next && piece != ": " {
                self.count = piece.parse().ok();
                return Err(fmt::Error);
            }
            self.is_next |= piece == "ref_count";
            Ok(())
        }
    }
    let mut finder = Finder::default();
    let _ = write!(finder, "{:?}", registry.span_data(&Id::from_u64(key.span))?);
    finder.count
}

fn is_idle(SpanData { state, .. }: &SpanData) -> bool {
    state.traced && state.open_entries == 0 && !state.finished
}

/// A child of `parent` is closing. If nothing else holds the parent, that closes next, and must know why.
pub(super) fn note_closing_child(subscriber: &WeakDispatch, parent: Key) {
    if table::with(parent, |span| is_idle(span)) == Some(true)
        && let Some(subscriber) = subscriber.upgrade()
        && let Some(registry) = subscriber.downcast_ref::<Registry>()
    {
        table::with(parent, |span| {
            span.state.only_held |= references(registry, parent) == Some(1)
        });
    }
}

/// The end of a span, on its way to the sinks.
#[derive(Clone)]
enum End {
    /// In the async style, where the reader has or will have the begin.
    OfTicket(Ticket, UnpairedEvent),
    Whole(Frame, Kind, u32),
}

/// Those that a `save_trace` found before it failed.
static UNWRITTEN: PerProcess<Mutex<VecDeque<End>>> = PerProcess::new(Mutex::default);

/// Looks for such spans on the writer thread.
#[derive(Clone, Default)]
pub(crate) struct Sweeper {
    ends: VecDeque<End>,
    rests_until: Option<Instant>,
}

impl Sweeper {
    /// Unless it `is_needed` now, it takes at most a fiftieth of the time.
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
            for (layer, subscriber) in (0..).map_while(nth) {
                let own = spans.iter().filter(|(key, _)| key.layer == layer);
                if own.clone().any(|(_, is_idle)| *is_idle)
                    && let Some(subscriber) = subscriber.upgrade()
                {
                    self.sweep_layer(&subscriber, own.map(|(key, _)| *key), deadline);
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
        spans: impl Iterator<Item = Key>,
        deadline: Instant,
    ) {
        let Some(registry) = subscriber.downcast_ref::<Registry>() else {
            return;
        };
        let mut children = HashMap::<Key, Vec<Key>>::new();
        for key in spans {
            let parent = |_: &mut _| {
                Some(
                    registry
                        .span_data(&Id::from_u64(key.span))?
                        .parent()?
                        .into_u64(),
                )
            };
            if let Some(span) = table::with_before(deadline, key, parent).flatten() {
                children.entry(Key { span, ..key }).or_default().push(key);
            }
        }
        for (parent, children) in children {
            let count =
                |span: &mut SpanData| is_idle(span).then(|| references(registry, parent))?;
            let is_open = |child: &Key| table::with_before(deadline, *child, |_| ()).is_some();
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

/// Moves out what the span's end needs, and leaves its close nothing to record. It does not allocate (rule 8).
fn take_over(span: &mut SpanData) -> Option<SpanData> {
    is_idle(span).then(|| {
        (span.state.only_held, span.state.finished) = (true, true);
        SpanData {
            fields: std::mem::take(&mut span.fields),
            async_span: span.async_span.take(),
            arrows: Vec::new(),
            ..*span
        }
    })
}

fn end_of(mut span: SpanData) -> Option<End> {
    let nanos = |ticks| clock::segment_at(ticks).nanos_at(ticks);
    let (start, end) = (span.state.start, life::end_of(&span.state));
    let mut frame = Frame::new(span.site.name, span.site.cat, nanos(end.ticks), None);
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
    if !life::is_recorded(&span, end.ticks) {
        let instant = End::Whole(frame, Kind::Instant, end.tid);
        return span.state.unwritten_values.then_some(instant);
    }
    let dur = frame.ts.saturating_sub(nanos(start.ticks)).max(1);
    (frame.ts, frame.pinned) = (nanos(start.ticks), !life::may_be_filtered(&span.state));
    let detail = frame.detail.get_or_insert_default();
    read_parts(detail, life::awaiting(&span.state, end.ticks).into_iter());
    let awaiting = detail.awaiting;
    frame.note_awaiting(awaiting, dur);
    let (id, end_tid) = (span.state.async_id(), end.tid);
    Some(End::Whole(
        frame,
        Kind::Async { id, dur, end_tid },
        start.tid,
    ))
}
