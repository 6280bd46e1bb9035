//! The reading end of a queue, and what the two ends share.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::{Arc, Condvar, Mutex};

use ringtrace_core::os::lock;

use crate::event_log::Cursor;
use crate::sinks::names::Names;
use crate::{Event, EventLog, Kind, NamedThread, Notice, Reason, Sink, Source};

/// Past this many thread names, all are forgotten. They come again with their threads' events.
const MAX_NAMES: usize = 4096;

#[derive(Default)]
pub(super) struct Shared {
    pub state: Mutex<State>,
    pub emptied: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    pub logs: VecDeque<EventLog>,
    /// The size of the logs that count against the queue's limit.
    pub bytes: usize,
    /// The size of the others. Once it reaches that limit too, further flushes are like any pass.
    pub exempt_bytes: usize,
    /// The spans that were open at the time `now`, until the reader takes them.
    pub open: Option<EventLog>,
    pub now: u64,
    /// The reader has been woken, and has not looked yet.
    pub woken: bool,
    /// The reader has closed a segment that shows spans as open. The next commit pins those spans, so that
    /// their ends are written even if they are shorter than the minimum duration.
    pub wants_pin: bool,
    pub reader_gone: bool,
}

/// The end that gives events. It does for its one sink what the collector does for a file that it feeds itself.
#[derive(Default)]
pub struct QueueSource {
    pub(super) shared: Arc<Shared>,
    pub(super) logs: VecDeque<EventLog>,
    cursor: Cursor,
    open: OpenSpans,
    /// In their place, from a [`Notice::SegmentEnds`] until the next pull: those that are open at the cursor.
    open_at_edge: Option<OpenSpans>,
    now: u64,
    names: Names,
    /// The thread and the start of each span that the previous file showed as open. When such a span ends,
    /// it is written even if it is shorter than the minimum duration.
    shown: HashSet<(u32, u64)>,
    /// The latest time among the events so far, and among those of earlier files.
    latest: u64,
    file_began: u64,
}

impl QueueSource {
    /// The events that have yet to be given.
    fn pending(&self) -> impl Iterator<Item = Event<'_>> {
        let (mut cursor, mut logs) = (self.cursor.clone(), self.logs.iter());
        let first = logs.next();
        std::iter::from_fn(move || first?.next(&mut cursor)).chain(logs.flat_map(EventLog::iter))
    }

    fn current_open(&self) -> impl Iterator<Item = Event<'_>> {
        self.open_at_edge.as_ref().unwrap_or(&self.open).iter()
    }

    /// The spans that are open at the cursor are among those that end later in the queue, and those that were open
    /// after it. They are the ones that began before their thread's next event ends.
    fn prepare_edge(&mut self) {
        if self.logs.is_empty() {
            return;
        }
        let (mut next_ends, mut spans, mut names) =
            (HashMap::new(), BTreeMap::new(), HashMap::new());
        for event in self.pending() {
            if !matches!(
                event.kind,
                Kind::ThreadName(_) | Kind::Async { .. } | Kind::Arrow { .. } | Kind::Raw
            ) {
                (next_ends.entry(event.tid)).or_insert(event.ts + event.duration().unwrap_or(0));
            }
        }
        for event in self.open.iter().chain(self.pending().filter_map(as_open)) {
            let key = SpanKey::of(&event);
            let is_before_next = matches!(key, SpanKey::Async { .. })
                || next_ends.get(&event.tid).is_none_or(|end| event.ts < *end);
            if let Kind::ThreadName(role) = event.kind {
                names.insert(event.tid, (event.name.as_str(), role));
            } else if event.ts <= self.latest && is_before_next {
                spans.insert(key, event);
            }
        }
        let (mut log, mut named) = (EventLog::default(), HashSet::new());
        for span in spans.values() {
            let known = self
                .names
                .0
                .get(&span.tid)
                .map(|(name, role, _)| (&**name, *role));
            if let Some((name, role)) = names.get(&span.tid).copied().or(known)
                && named.insert(span.tid)
            {
                let (tid, name) = (span.tid, Some(name));
                NamedThread { tid, name, role }.announce(|name| log.push(name));
            }
            log.push(span);
        }
        self.open_at_edge = Some(OpenSpans::new(log));
    }

    fn forget_names(&mut self) {
        self.names
            .0
            .values_mut()
            .for_each(|(.., given)| *given = false);
    }

    fn next_file(&mut self) {
        self.forget_names();
        self.shown = (self.current_open().map(|event| (event.tid, event.ts))).collect();
        self.file_began = self.latest;
        lock(&self.shared.state).wants_pin |= self.latest > 0;
    }
}

impl Source for QueueSource {
    fn begin_pass(&mut self, _: Reason) {
        let mut state = lock(&self.shared.state);
        self.logs.append(&mut state.logs);
        let open = state.open.take();
        (self.now, state.woken) = (state.now, false);
        (state.bytes, state.exempt_bytes) = (0, 0);
        drop(state);
        self.shared.emptied.notify_all();
        if let Some(open) = open {
            self.open = OpenSpans::new(open);
        }
    }

    fn pull(&mut self, sink: &mut impl Sink) -> bool {
        self.open_at_edge = None;
        while let Some(log) = self.logs.front() {
            if sink.is_full() {
                return false;
            }
            let Some(mut event) = log.next(&mut self.cursor) else {
                self.logs.pop_front();
                self.cursor = Cursor::default();
                if self.names.0.len() > MAX_NAMES {
                    self.names.0.clear();
                }
                continue;
            };
            event.pinned |= !self.shown.is_empty() && self.shown.contains(&(event.tid, event.ts));
            self.open.note(&event);
            self.latest = self.latest.max(event.ts + event.duration().unwrap_or(0));
            match event.kind {
                // The slice at its start may be in an earlier file.
                Kind::Arrow { .. } if event.ts <= self.file_began => sink.filter(event.weight()),
                _ => self.names.forward(&event, |event| sink.event(event)),
            }
        }
        true
    }

    fn open_spans(&mut self, all_names: bool, visit: &mut dyn FnMut(&Event<'_>)) {
        let is_given = |event: &Event<'_>| {
            let known = self.names.0.get(&event.tid);
            matches!(event.kind, Kind::ThreadName(_)) && known.is_some_and(|(.., given)| *given)
        };
        let events = (self.current_open()).filter(|event| all_names || !is_given(event));
        events.for_each(|event| visit(&event));
    }

    fn notify(&mut self, notice: Notice) {
        match notice {
            Notice::SegmentEnds => self.prepare_edge(),
            Notice::NamesLost => self.forget_names(),
            Notice::NextFile => self.next_file(),
            Notice::OpenSpansShown | Notice::Checkpoint(_) | Notice::Delay(_) => {}
        }
    }

    fn now(&self) -> u64 {
        self.now
    }
}

impl Drop for QueueSource {
    fn drop(&mut self) {
        lock(&self.shared.state).reader_gone = true;
        self.shared.emptied.notify_all();
    }
}

/// A span as it was before it ended, or a thread's name.
fn as_open(event: Event<'_>) -> Option<Event<'_>> {
    let kind = match event.kind {
        Kind::Span { depth, .. } => Kind::Open { depth },
        Kind::Async { id, .. } => Kind::AsyncOpen { id },
        Kind::State(_) => Kind::State(None),
        Kind::Block { .. } => Kind::Raw,
        Kind::ThreadName(_) => event.kind,
        _ => return None,
    };
    // Of a block's two events, the begin.
    let raw = &event.raw[..event.raw.len().min(1)];
    Some(Event { kind, raw, ..event })
}

/// The spans that were open after one of the stream's passes, without those whose ends have been given since.
#[derive(Default)]
struct OpenSpans {
    /// The spans, and their threads' names.
    log: EventLog,
    unended: BTreeSet<SpanKey>,
}

impl OpenSpans {
    fn new(log: EventLog) -> Self {
        let unended = log.iter().map(|event| SpanKey::of(&event)).collect();
        Self { log, unended }
    }

    /// Takes out the span that `event` ends, if there is one.
    fn note(&mut self, event: &Event<'_>) {
        if event.duration().is_some() {
            self.unended.remove(&SpanKey::of(event));
        }
    }

    fn iter(&self) -> impl Iterator<Item = Event<'_>> {
        self.log.iter().filter(|event| {
            matches!(event.kind, Kind::ThreadName(_)) || self.unended.contains(&SpanKey::of(event))
        })
    }
}

/// What a span has in common when it is open and when it has ended.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SpanKey {
    OnThread { tid: u32, ts: u64 },
    Async { id: u64 },
}

impl SpanKey {
    fn of(&Event { kind, tid, ts, .. }: &Event<'_>) -> Self {
        match kind {
            Kind::Async { id, .. } | Kind::AsyncOpen { id } => Self::Async { id },
            _ => Self::OnThread { tid, ts },
        }
    }
}
