//! The sink that puts a client's share of the events into its queue. Nothing that it does reaches the program's
//! own sinks: it reports no error, and has thread states of its own.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ringtrace_core::clock;
use ringtrace_core::record::categories::Filter;
use ringtrace_writer::{
    Event, EventLog, Kind, Object, QueueSink, Reason, Role, Sink, Source, Thread, Value, chrome,
};

use super::protocol::{Action, OPEN_SPANS, Request};
use crate::os;
use crate::profile::model::nanos;
use crate::states::ThreadStates;
use crate::stream::ring_source::RingSource;

/// How often a watching client hears of the open spans, in nanoseconds, and of how many.
const WATCH_PERIOD: u64 = 250_000_000;
const WATCHED_SPANS: usize = 20;

pub(super) struct Tap {
    queue: QueueSink,
    filter: Filter,
    min_duration: u64,
    states: Option<ThreadStates>,
    /// What ended before this is none of the client's.
    began: u64,
    /// For a client that watches: when it is next told of the open spans.
    next_watch: Option<u64>,
    /// The client has asked for the end. The queue then takes all that comes.
    leaving: Arc<AtomicBool>,
    is_last_pass: bool,
}

impl Tap {
    pub fn new(
        queue: QueueSink,
        request: &Request,
        filter: Filter,
        leaving: Arc<AtomicBool>,
    ) -> Self {
        Self {
            queue,
            filter,
            min_duration: nanos(request.min_duration),
            states: request
                .thread_states
                .then(ThreadStates::new)
                .and_then(Result::ok),
            began: clock::clock_nanos(),
            next_watch: (request.action == Action::Watch).then_some(0),
            leaving,
            is_last_pass: false,
        }
    }

    pub fn has_states(&self) -> bool {
        self.states.is_some()
    }

    fn open_spans(&self, source: &mut dyn Source) -> EventLog {
        let mut open = EventLog::default();
        source.open_spans(true, &mut |event| {
            if !event.is_about_states() && self.filter.keeps(&event.cat) {
                open.push(event);
            }
        });
        open
    }

    fn add_metadata(&mut self, event: Object) {
        let raw = &[event];
        self.queue.event(&Event {
            raw,
            ..Event::new(Kind::Raw, 0, 0)
        });
    }

    fn tell_oldest(&mut self, open: &EventLog, now: u64) {
        let (threads, mut spans): (Vec<_>, Vec<_>) =
            (open.iter()).partition(|event| matches!(event.kind, Kind::ThreadName(_)));
        spans.sort_by_key(|span| span.ts);
        let describe = |span: &Event<'_>| {
            let thread = threads.iter().find(|thread| thread.tid == span.tid);
            Value::List(vec![
                span.name.as_str().into(),
                Value::Int(span.tid.into()),
                thread.map_or("", |thread| thread.name.as_str()).into(),
                Value::count(span.ts),
            ])
        };
        let mut args = Object::default();
        args.push("count", Value::count(spans.len() as u64));
        args.push(
            "oldest",
            Value::List(spans.iter().take(WATCHED_SPANS).map(describe).collect()),
        );
        let mut event = chrome::object(
            OPEN_SPANS,
            "",
            "M",
            [os::pid(); 2],
            Value::Time(now.cast_signed()),
        );
        event.push("args", Value::Map(args));
        self.add_metadata(event);
    }
}

impl Sink for Tap {
    fn event(&mut self, event: &Event<'_>) {
        let is_new = match event.kind {
            Kind::Dropped(_) => true,
            _ => event.ts + event.duration().unwrap_or(0) >= self.began,
        };
        if is_new
            && !event.is_about_states()
            && event.passes(self.min_duration)
            && self.filter.keeps(&event.cat)
        {
            self.queue.event(event);
        }
    }

    fn is_full(&self) -> bool {
        self.queue.is_full()
    }

    fn is_done(&self) -> bool {
        self.is_last_pass
    }

    fn thread(&mut self, thread: Thread<'_>, is_new: bool) {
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
                self.queue.hand_over(None, 0);
            }
        }
    }

    fn commit(&mut self, source: &mut dyn Source, reason: Reason) -> io::Result<()> {
        let (now, mut open) = (source.now(), None);
        if reason != Reason::Full && self.is_last_pass {
            self.add_metadata(chrome::dump(os::pid(), now));
            open = Some(self.open_spans(source));
        } else if reason != Reason::Full && self.next_watch.is_some_and(|due| now >= due) {
            self.next_watch = Some(now + WATCH_PERIOD);
            self.tell_oldest(&self.open_spans(source), now);
        }
        self.queue.hand_over(open, now);
        Ok(())
    }
}
