//! The sink that puts a client's share of the events into its queue. Nothing that it does reaches the program's
//! own sinks: it reports no error, and has thread states of its own.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ringtrace_core::clock;
use ringtrace_core::record::categories::Filter;
use ringtrace_writer::{
    Event, EventLog, Kind, Link, MinDuration, NamedThread, Object, QueueSink, Reason, Role, Sink,
    Source, Value, chrome, link,
};

use super::protocol::{Action, OPEN_SPANS, Request};
use crate::os;
use crate::profile::model::nanos;
use crate::states::ThreadStates;
use crate::stream::ring_source::RingSource;

/// How often a watching client hears of the open spans, in nanoseconds, and of how many.
const WATCH_PERIOD: u64 = 250_000_000;
const WATCHED_SPANS: usize = 20;
/// It is not told their larger arguments.
const WATCHED_ARG_BYTES: usize = 4096;
/// How often it hears of the heap's owners.
const HEAP_PERIOD: u64 = 1_000_000_000;

pub(super) struct Tap {
    queue: QueueSink,
    filter: Filter,
    min_duration: MinDuration,
    states: Option<ThreadStates>,
    /// When it joined the stream. What ended before is none of the client's.
    began: u64,
    /// For a client that watches: when it is next told of the open spans.
    next_watch: Option<u64>,
    /// The same for the heap.
    next_heap: u64,
    /// The client has asked for the end. The queue then takes all that comes.
    leaving: Arc<AtomicBool>,
    is_last_pass: bool,
    /// The program has a stream of its own, and so knows the spans that began before the client came.
    recorded_before: bool,
}

impl Tap {
    pub fn new(
        queue: QueueSink,
        request: &Request,
        filter: Filter,
        leaving: Arc<AtomicBool>,
        complain: &mut dyn FnMut(String),
    ) -> Self {
        let stacks =
            request.stacks || request.action == Action::Watch && ThreadStates::CAN_HAVE_STACKS;
        Self {
            queue,
            filter,
            min_duration: MinDuration::new(nanos(request.min_duration)),
            states: (request.thread_states || stacks)
                .then(|| ThreadStates::new(stacks, complain))
                .flatten()
                .map(|it| {
                    if request.stacks {
                        it.watching_wakes()
                    } else {
                        it
                    }
                }),
            began: 0,
            next_watch: (request.action == Action::Watch).then_some(0),
            next_heap: 0,
            leaving,
            is_last_pass: false,
            recorded_before: false,
        }
    }

    fn open_spans(&mut self, source: &mut dyn Source) -> EventLog {
        let mut open = EventLog::default();
        source.open_spans(true, &mut |event| {
            if !event.is_about_states() && self.filter.keeps(&event.cat) {
                self.min_duration
                    .show_open(event, &mut |event| open.push(event));
            }
        });
        open
    }

    fn tell_oldest(&mut self, open: &EventLog, now: u64) {
        let (threads, spans): (Vec<_>, Vec<_>) =
            (open.iter()).partition(|event| matches!(event.kind, Kind::ThreadName(_)));
        let is_life = |span: &Event<'_>| matches!(span.kind, Kind::AsyncOpen { .. });
        let mut spans = link::unfinished(spans, |span| (Link::of(span.args), is_life(span)));
        spans.sort_by_key(|span| span.ts);
        let describe = |span: &Event<'_>| {
            let thread = threads.iter().find(|thread| thread.tid == span.tid);
            let args = span
                .args
                .iter()
                .filter(|arg| arg.size() <= WATCHED_ARG_BYTES);
            Value::List(vec![
                span.name.as_str().into(),
                Value::Int(span.tid.into()),
                thread.map_or("", |thread| thread.name.as_str()).into(),
                Value::count(span.ts),
                chrome::arguments(&Vec::from_iter(args.cloned())),
                Value::Bool(is_life(span)),
            ])
        };
        let mut args = Object::default();
        args.push("count", Value::count(spans.len() as u64));
        args.push(
            "oldest",
            Value::List(spans.iter().take(WATCHED_SPANS).map(describe).collect()),
        );
        args.push("recorded_before", Value::Bool(self.recorded_before));
        let mut event = chrome::object(
            OPEN_SPANS,
            "",
            "M",
            [os::pid(); 2],
            Value::Time(now.cast_signed()),
        );
        event.push("args", Value::Map(args));
        self.queue.event(&Event {
            raw: &[event],
            ..Event::new(Kind::Raw, 0, 0)
        });
    }
}

impl Sink for Tap {
    fn event(&mut self, event: &Event<'_>) {
        let is_new = match event.kind {
            Kind::Dropped(_) => true,
            _ => event.ts + event.duration().unwrap_or(0) >= self.began,
        };
        if is_new && !event.is_about_states() && !matches!(event.kind, Kind::Gap | Kind::Heap) {
            self.min_duration.apply(event, &mut |event| {
                if self.filter.keeps(&event.cat) {
                    self.queue.event(event);
                }
            });
        }
    }

    fn is_full(&self) -> bool {
        self.queue.is_full()
    }

    fn is_done(&self) -> bool {
        self.is_last_pass
    }

    fn thread(&mut self, thread: NamedThread<'_>, is_new: bool) {
        if let Role::Thread(_) = thread.role {
            self.queue.thread(thread, is_new);
        }
    }

    fn begin_pass(&mut self, source: &mut dyn Source, reason: Reason) {
        let rings = (source as &mut dyn Any).downcast_mut::<RingSource>();
        let is_over =
            reason == Reason::Stop || rings.as_ref().is_some_and(|rings| rings.is_ousted());
        // Relaxed: the flag publishes nothing.
        self.is_last_pass = self.leaving.fetch_or(is_over, Ordering::Relaxed) || is_over;
        if let (Some(states), Some(rings)) = (&mut self.states, rings) {
            rings.collector.meet_new_tracks();
            states.note_delay(rings.delay);
            states.look(rings.collector.readers(), self.is_last_pass);
            while !states.pull(&mut self.queue) {
                self.queue.hand_over(None, clock::clock_nanos());
            }
        }
    }

    fn commit(&mut self, source: &mut dyn Source, reason: Reason) -> io::Result<()> {
        let (now, mut open) = (source.now(), None);
        if reason == Reason::Start {
            let rings = (source as &mut dyn Any).downcast_ref::<RingSource>();
            (self.began, self.recorded_before) = (now, rings.is_some_and(|it| !it.is_for_clients));
            self.queue.event(&Event::gap(now));
        }
        if reason != Reason::Full && self.is_last_pass {
            source.heap(&mut |event| self.queue.event(event));
            chrome::moment(chrome::DUMP, os::pid(), now, |event| {
                self.queue.event(event)
            });
            let open = open.insert(self.open_spans(source));
            self.states
                .iter()
                .for_each(|it| it.open_stacks(true, &mut |event| open.push(event)));
        } else if reason != Reason::Full && self.next_watch.is_some_and(|due| now >= due) {
            self.next_watch = Some(now + WATCH_PERIOD);
            let open = self.open_spans(source);
            self.states
                .iter()
                .for_each(|it| it.open_stacks(true, &mut |event| self.queue.event(event)));
            self.tell_oldest(&open, now);
            if now >= self.next_heap {
                self.next_heap = now + HEAP_PERIOD;
                source.heap(&mut |event| self.queue.event(event));
            }
        }
        self.queue.hand_over(open, now);
        Ok(())
    }
}
