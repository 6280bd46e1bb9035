//! What `top` keeps of the events: a bounded amount, however many come.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};
use hdrhistogram::Histogram;
use ringtrace::__private::nanos;
use ringtrace::__private::socket::OPEN_SPANS;
use ringtrace_writer::Link;

use super::open::{OpenSpan, OpenSpans, short};
use super::places::Places;
use super::view::{RateRow, View};
use crate::report::heap;
use ringtrace_trace::calls::{HeapSnapshot, Tasks};
use ringtrace_trace::spans::{Filters, Names, Unended, async_track};
use ringtrace_trace::{Phase, TraceEvent};

/// The figures are of this many refreshes.
const PERIODS: usize = 5;
/// The most names of spans, of counters and of threads.
const MAX_NAMES: usize = 1000;
/// A stream writes a begin next to its end, so only raw events can reach this limit.
const MAX_UNENDED: usize = 10_000;
const OTHER_NAMES: &str = "(other names)";

/// What a span is, as far as its own arguments say.
#[derive(Clone, Copy)]
enum Sort {
    Slice,
    /// A slice with the number of a task, or of a span that may be one.
    Entry,
    Task,
    UnsureLife,
    ReusedLife,
    Async,
}

const SORTS: [Sort; 6] = [
    Sort::Slice,
    Sort::Entry,
    Sort::Task,
    Sort::UnsureLife,
    Sort::ReusedLife,
    Sort::Async,
];

impl Sort {
    fn of(link: Link, is_async: bool) -> Self {
        match (link.number(), is_async) {
            (None, false) => Self::Slice,
            (None, true) => Self::Async,
            (_, false) => Self::Entry,
            _ if link.reused => Self::ReusedLife,
            _ if link.maybe_reused => Self::UnsureLife,
            _ => Self::Task,
        }
    }
}

/// The spans of one name that ended in one period.
struct Calls {
    /// Of two significant digits.
    durations: Histogram<u32>,
    max: u64,
    /// Their sum. One that is longer than a period counts for a period.
    nanos: u64,
}

impl Default for Calls {
    fn default() -> Self {
        let durations = Histogram::new(2).expect("a valid precision");
        Self {
            durations,
            max: 0,
            nanos: 0,
        }
    }
}

#[derive(Default)]
struct Period {
    calls: [HashMap<Box<str>, Calls>; SORTS.len()],
    dropped: u64,
    length: Duration,
}

#[derive(Default)]
pub struct Stats {
    present: Period,
    earlier: VecDeque<Period>,
    counters: BTreeMap<String, String>,
    threads: HashMap<i64, String>,
    pub open: OpenSpans,
    /// In the present period.
    places: Places,
    /// The latest.
    heap: Option<HeapSnapshot>,
    /// The names of which a task has ended.
    task_names: HashSet<Box<str>>,
    /// The program's time as it last told it, and else the Unix time of its `ts` 0.
    now: Option<i64>,
    anchor: i64,
    /// By track: the `ts` and the link of each begin that has not ended; and how many those are.
    unended: HashMap<u64, Unended<(i64, Link)>>,
    unended_count: usize,
    names: Names,
    /// The program's id, and what its stream leaves out.
    pub pid: Option<u32>,
    filters: Filters,
    dropped: u64,
}

impl Stats {
    #[inline]
    pub fn add(&mut self, event: &TraceEvent<'_>) {
        match event.phase {
            _ if event.is_stack() => self.places.add(event),
            _ if event.is_state() => {}
            Phase::Complete => self.add_call(event, event.link(), event.dur.unwrap_or(0)),
            Phase::Begin | Phase::End => self.pair(event, event.tid.id()),
            Phase::AsyncBegin | Phase::AsyncEnd => {
                self.pair(event, async_track(event).unwrap_or(0))
            }
            Phase::Counter => event.args.members(|series, value| {
                let name = match series.unquoted() {
                    b"value" => short(event.name).into_owned(),
                    _ => format!("{} {}", short(event.name), short(series)),
                };
                if self.counters.len() < MAX_NAMES || self.counters.contains_key(&name) {
                    self.counters.insert(name, short(value).into_owned());
                }
            }),
            Phase::Instant => {
                let count = event.dropped().unwrap_or(0);
                self.present.dropped = self.present.dropped.saturating_add(count);
                self.dropped = self.dropped.saturating_add(count);
            }
            Phase::Metadata => self.add_metadata(event),
            _ => {}
        }
    }

    fn pair(&mut self, event: &TraceEvent<'_>, track: u64) {
        if self.unended_count >= MAX_UNENDED {
            (self.unended, self.unended_count) = Default::default();
        }
        let (ts, name) = (event.ts.unwrap_or(0), self.names.number(event));
        let mut unended = self.unended.remove(&track).unwrap_or_default();
        if event.phase.is_begin() {
            unended.begin(name, (ts, event.link()));
            self.unended_count += 1;
        } else if let Some((began, link)) = unended.end(name) {
            self.unended_count -= 1;
            self.add_call(event, link, ts.saturating_sub(began));
        }
        (self.unended).extend((!unended.is_empty()).then_some((track, unended)));
    }

    #[inline]
    fn add_call(&mut self, event: &TraceEvent<'_>, link: Link, dur: i64) {
        let (sort, name) = (
            Sort::of(link, event.phase == Phase::AsyncEnd),
            short(event.name),
        );
        if let Sort::Task = sort {
            self.note_task(&name, link);
        }
        let all = &mut self.present.calls[sort as usize];
        let is_full = all.len() >= MAX_NAMES;
        let calls = match all.get_mut(&*name) {
            Some(calls) => calls,
            None => all
                .entry(if is_full { OTHER_NAMES } else { &name }.into())
                .or_default(),
        };
        let dur = dur.max(0).cast_unsigned();
        // It grows to take any value that is not within a factor of two of `u64::MAX`.
        let _ = calls.durations.record(dur);
        calls.max = calls.max.max(dur);
        calls.nanos = calls.nanos.saturating_add(dur.min(nanos(super::REFRESH)));
    }

    fn note_task(&mut self, name: &str, link: Link) {
        if self.task_names.contains(name) || self.task_names.len() >= MAX_NAMES {
            return;
        }
        self.task_names.insert(name.into());
        // Until the layer knew that these are tasks, it recorded their first polls as plain slices.
        if link.first_entry.is_some() {
            for period in self.earlier.iter_mut().chain([&mut self.present]) {
                period.calls[Sort::Slice as usize].remove(name);
            }
        }
    }

    /// What follows the name in the row that such spans count in. `None` if they are no calls.
    fn label(&self, name: &str, sort: Sort) -> Option<&'static str> {
        match (sort, self.task_names.contains(name)) {
            (Sort::Async, _) => Some("[async]"),
            (Sort::Entry, true) | (Sort::ReusedLife, false) => None,
            (Sort::UnsureLife, false) => Some(Tasks::WHOLE_LIFE),
            (Sort::Slice | Sort::Entry, false) if self.open.has_life_of(name) => Some("[entries]"),
            _ => Some(""),
        }
    }

    fn add_metadata(&mut self, event: &TraceEvent<'_>) {
        if let Some(anchor) = event.anchor() {
            (self.anchor, self.pid) = (anchor, event.pid.count().map(|pid| pid as u32));
            self.filters = Filters::default();
        }
        self.filters.note(event);
        self.now = event.end_time().or(self.now);
        if let Some(tid) = event
            .tid
            .scaled(0)
            .filter(|_| event.is_named("thread_name"))
        {
            // The oldest is the likeliest to have ended.
            if self.threads.len() >= 4 * MAX_NAMES
                && let Some(oldest) = self.threads.keys().copied().min()
            {
                self.threads.remove(&oldest);
            }
            self.threads
                .insert(tid, short(event.args.get("name")).into_owned());
        } else if event.is_named(OPEN_SPANS) {
            (self.open, self.now) = (OpenSpans::of_message(event), event.ts);
        } else if let Some(heap) = HeapSnapshot::of(event) {
            self.heap = Some(heap);
        }
    }

    /// Takes an event of a file's trailer.
    pub fn open_span(&mut self, event: &TraceEvent<'_>) -> Option<OpenSpan> {
        if event.phase == Phase::Metadata {
            self.add_metadata(event);
        } else if event.is_stack() {
            self.places.add(event);
        }
        OpenSpan::of_event(event)
    }

    pub fn forget_calls(&mut self) {
        (self.present, self.places) = Default::default();
    }

    /// Ends the present period, which has had this `length`.
    pub fn view(&mut self, title: &str, length: Duration) -> View {
        self.present.length = length;
        let mut places = Vec::from_iter(std::mem::take(&mut self.places).0);
        places.sort_by_key(|(_, it)| (it.is_idle, it.since.is_none()));
        self.earlier.push_front(std::mem::take(&mut self.present));
        self.earlier.truncate(PERIODS);
        let length: Duration = self.earlier.iter().map(|period| period.length).sum();
        let mut sums = BTreeMap::<(&str, &str), Calls>::new();
        let all = self.earlier.iter();
        for (sort, calls) in all.flat_map(|period| SORTS.into_iter().zip(&period.calls)) {
            for (name, calls) in calls {
                let Some(label) = self.label(name, sort) else {
                    continue;
                };
                let sum = sums.entry((name, label)).or_default();
                let _ = sum.durations.add(&calls.durations);
                (sum.max, sum.nanos) = (
                    sum.max.max(calls.max),
                    sum.nanos.saturating_add(calls.nanos),
                );
            }
        }
        let row = |((name, label), calls): ((&str, &str), Calls)| {
            let at = |share| calls.durations.value_at_quantile(share).min(calls.max);
            RateRow {
                name: format!("{name}{}{label}", if label.is_empty() { "" } else { " " }),
                rate: calls.durations.len() as f64 / length.as_secs_f64(),
                share: calls.nanos as f64 / nanos(length) as f64,
                times: [at(0.5), at(0.99), calls.max],
            }
        };
        let unix_now = || nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).cast_signed();
        let now = self
            .now
            .unwrap_or_else(|| unix_now().saturating_sub(self.anchor));
        let open = self.open.oldest.iter().map(|span| {
            let thread = Some(&span.thread).filter(|name| !name.is_empty());
            let thread = thread.or(self.threads.get(&span.tid)).cloned();
            let thread = thread.unwrap_or_else(|| format!("thread {}", span.tid));
            let age = now.saturating_sub(span.ts).max(0).cast_unsigned();
            (
                span.label(self.task_names.contains(&*span.name)),
                thread,
                age,
            )
        });
        let places = places.into_iter().map(|(tid, place)| {
            let row = self.threads.get(&tid).map_or("", |it| it);
            let age = place
                .since
                .map(|since| now.saturating_sub(since).max(0).cast_unsigned());
            (
                format!(
                    "{}: {}",
                    row.strip_suffix(": stacks").unwrap_or(row),
                    place.doing
                ),
                age,
            )
        });
        View {
            places: places.collect(),
            owners: self.heap.iter().flat_map(heap::owners).collect(),
            owners_age: self
                .heap
                .as_ref()
                .map_or(0, |it| now.saturating_sub(it.ts).max(0).cast_unsigned()),
            title: title.to_owned(),
            length,
            rows: sums.into_iter().map(row).collect(),
            counters: self.counters.clone().into_iter().collect(),
            is_filtered: !self.filters.is_empty(),
            open_count: self.open.count,
            knows_earlier_spans: self.open.recorded_before,
            open: open.collect(),
            dropped: [
                self.earlier.iter().map(|period| period.dropped).sum(),
                self.dropped,
            ],
        }
    }
}
