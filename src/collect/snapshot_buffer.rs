//! The sink that keeps events for the application: what a drain takes, or a copy of what a stream writes.

use std::borrow::Cow;
use std::collections::btree_map::{BTreeMap, Entry};

use ringtrace_writer::{
    Event, EventLog, Kind, NamedThread, RecordKind, Role, Sink, Text, UNTRACKED,
};

use super::frame::NO_ARGS_LEFT;
use super::snapshot::{Record, Snapshot, ThreadTrace, ThreadTrack};

/// What a thread's events may take for each record of the capacity, and beyond that.
const BYTES_PER_RECORD: usize = 256;
const SPARE_BYTES: usize = 64 << 10;
/// The records and events of all threads together, unless one thread's events alone may take more.
const MAX_BYTES: usize = 64 << 20;
/// Roughly what a thread with any content takes besides that.
const THREAD_BYTES: usize = 2 << 10;
/// Beyond this many threads, empty ones are merged.
const MAX_THREADS: usize = 2048;

#[derive(Default)]
struct ThreadBuffer {
    name: Option<String>,
    os_tid: u64,
    records: Vec<Record>,
    events: EventLog,
    dropped: u64,
    /// Whether each open span was admitted, from where the buffer came in.
    open: Vec<bool>,
    /// The admitted ones among them, whose ends are reserved.
    reserved_ends: usize,
}

impl ThreadBuffer {
    fn is_empty(&self) -> bool {
        self.records.is_empty() && self.events.size() == 0
    }

    /// What the next record or event costs for being the first.
    fn cost_of_first(&self) -> usize {
        usize::from(self.is_empty()) * THREAD_BYTES
    }
}

pub(crate) struct SnapshotBuffer {
    keeps_records: bool,
    keeps_events: bool,
    /// Records for each thread. It admits and refuses as a ring does.
    capacity: usize,
    threads: BTreeMap<u32, ThreadBuffer>,
    current: u32,
    /// Whether the latest record was admitted, and so the event that it completes.
    admitted: Option<bool>,
    /// What the threads hold.
    bytes: usize,
    /// What ended before this is not in it, if that matters.
    pub gap: Option<u64>,
}

impl SnapshotBuffer {
    /// Takes any number of records.
    pub fn of_records() -> Self {
        Self {
            keeps_records: true,
            keeps_events: false,
            capacity: usize::MAX,
            threads: BTreeMap::new(),
            current: 0,
            admitted: None,
            bytes: 0,
            gap: None,
        }
    }

    /// Takes any number of events, and leaves the drops to be reported by someone who can.
    pub fn of_events() -> Self {
        Self {
            keeps_records: false,
            keeps_events: true,
            ..Self::of_records()
        }
    }

    /// Keeps both, since any call may come for them.
    pub fn copy(capacity: usize) -> Self {
        Self {
            keeps_records: true,
            capacity,
            ..Self::of_events()
        }
    }

    /// Removes everything, as records.
    pub fn take_snapshot(&mut self, refused_tracks: u64) -> Snapshot {
        let busy = self
            .threads
            .iter_mut()
            .filter(|(_, thread)| !thread.records.is_empty() || thread.dropped > 0);
        let threads = busy.map(|(&tid, thread)| ThreadTrace {
            track: ThreadTrack::new(tid),
            name: thread.name.clone(),
            records: std::mem::take(&mut thread.records),
            dropped: thread.dropped,
        });
        let snapshot = Snapshot {
            threads: threads.collect(),
            refused_tracks,
        };
        self.clear(true);
        snapshot
    }

    /// The events, thread by thread.
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        self.threads
            .values()
            .flat_map(|thread| thread.events.iter())
    }

    /// Gives everything to `sink`, with thread names, and drop markers at `now`.
    pub fn replay(&self, now: u64, sink: &mut impl Sink) {
        self.gap.inspect(|until| sink.event(&Event::gap(*until)));
        for (&tid, thread) in &self.threads {
            sink.thread(
                NamedThread {
                    tid,
                    name: thread.name.as_deref(),
                    role: Role::Thread(thread.os_tid),
                },
                true,
            );
            thread.events.iter().for_each(|event| sink.event(&event));
            if thread.dropped > 0 {
                sink.event(&Event::new(Kind::Dropped(thread.dropped), tid, now));
            }
        }
    }

    pub fn dropped(&self) -> u64 {
        self.threads.values().map(|thread| thread.dropped).sum()
    }

    /// Removes the events; with `drops`, their counts too.
    pub fn clear(&mut self, drops: bool) {
        self.bytes = 0;
        self.threads.retain(|_, thread| {
            (thread.records, thread.events) = Default::default();
            thread.dropped *= u64::from(!drops);
            thread.dropped > 0 || !thread.open.is_empty()
        });
    }

    /// What one thread's events may take.
    fn max_event_bytes(&self) -> usize {
        self.capacity
            .saturating_mul(BYTES_PER_RECORD)
            .saturating_add(SPARE_BYTES)
    }

    fn is_over_limit(&self) -> bool {
        self.bytes >= self.max_event_bytes().max(MAX_BYTES)
    }

    /// Whether the current thread may take `count` more records.
    fn fits(&self, count: usize) -> bool {
        !self.is_over_limit()
            && self.threads.get(&self.current).is_some_and(|thread| {
                thread.records.len() + thread.reserved_ends + count <= self.capacity
                    && thread.events.size() < self.max_event_bytes()
            })
    }

    /// Threads come and go while nobody asks for the copy. Once there are many threads, one that is nothing
    /// but a count of drops joins a common one.
    fn merge_if_empty(&mut self, tid: u32) {
        if self.threads.len() > MAX_THREADS
            && let Entry::Occupied(entry) = self.threads.entry(tid)
            && entry.get().is_empty()
            && entry.get().open.is_empty()
        {
            let dropped = entry.remove().dropped;
            let common = self.threads.entry(UNTRACKED).or_default();
            common.name.get_or_insert_with(|| "other threads".into());
            common.dropped += dropped;
        }
    }
}

impl Sink for SnapshotBuffer {
    fn reports_drops(&self) -> bool {
        self.keeps_records
    }

    fn thread(&mut self, NamedThread { tid, name, role }: NamedThread<'_>, _: bool) {
        let Role::Thread(os_tid) = role else { return };
        self.merge_if_empty(self.current);
        (self.current, self.admitted) = (tid, None);
        if tid != UNTRACKED {
            let thread = self.threads.entry(tid).or_default();
            thread.os_tid = thread.os_tid.max(os_tid);
            if name.is_some() && name != thread.name.as_deref() {
                thread.name = name.map(str::to_owned);
            }
        }
    }

    fn thread_ended(&mut self, tid: u32) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            // A refused span is counted at its end, which these will not have.
            let open = std::mem::take(&mut thread.open).len();
            thread.dropped += (open - std::mem::take(&mut thread.reserved_ends)) as u64;
            thread.records.shrink_to_fit();
            thread.events.shrink();
        }
        self.merge_if_empty(tid);
    }

    fn record(&mut self, tid: u32, kind: RecordKind, name: Text<'_>, depth: u32, nanos: u64) {
        // An async span's end may come outside its thread's turn.
        if tid != self.current {
            let (name, role) = (None, Role::Thread(0));
            self.thread(NamedThread { tid, name, role }, false);
        }
        if !self.keeps_records {
            return;
        }
        let mut admitted = self.fits(1 + usize::from(kind == RecordKind::SpanBegin));
        let Some(thread) = self.threads.get_mut(&self.current) else {
            return;
        };
        match kind {
            RecordKind::SpanBegin => {
                thread.open.push(admitted);
                thread.reserved_ends += usize::from(admitted);
            }
            RecordKind::SpanEnd => {
                let began_here = thread.open.pop();
                thread.reserved_ends -= usize::from(began_here == Some(true));
                admitted = began_here.unwrap_or(true);
            }
            _ => {}
        }
        self.admitted = Some(admitted);
        if admitted {
            let depth = depth.saturating_sub((thread.open.len() - thread.reserved_ends) as u32);
            self.bytes += thread.cost_of_first() + size_of::<Record>();
            let name = match name {
                Text::Static(name) => Cow::Borrowed(name),
                Text::Runtime(name) => {
                    self.bytes += name.len();
                    Cow::Owned(name.to_owned())
                }
            };
            thread.records.push(Record {
                name,
                kind,
                depth,
                nanos,
            });
        }
    }

    fn event(&mut self, event: &Event<'_>) {
        if event.is_about_states() || event.is_about_heap() || matches!(event.kind, Kind::Gap) {
            return;
        }
        // The `tracing` layer's async spans come without a record.
        let admitted = self.admitted.take().unwrap_or_else(|| self.fits(0));
        let over_limit = self.is_over_limit();
        let Some(thread) = self.threads.get_mut(&self.current) else {
            return;
        };
        match event.kind {
            // Those of threads without a track, which a snapshot tells of in its own way.
            Kind::Dropped(_) if self.current == UNTRACKED => {}
            Kind::Dropped(count) => thread.dropped += count,
            _ if !admitted => thread.dropped += event.weight(),
            _ if self.keeps_events && event.passes(0) => {
                // A span that was admitted has its end reserved, but not any amount of arguments.
                let cut = over_limit && !event.args.is_empty();
                let args = if cut { &NO_ARGS_LEFT } else { event.args };
                let (first, before) = (thread.cost_of_first(), thread.events.size());
                thread.events.push(&Event { args, ..*event });
                self.bytes += first + thread.events.size() - before;
            }
            _ => {}
        }
    }
}
