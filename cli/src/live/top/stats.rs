//! What `top` keeps of the events: a bounded amount, however many come.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use hdrhistogram::Histogram;
use ringtrace::__private::nanos;
use ringtrace::__private::socket::OPEN_SPANS;

use super::view::{Row, View};
use crate::read::{Event, Field};
use crate::spans::{Filters, async_track};

/// The figures are of this many refreshes.
const PERIODS: usize = 5;
/// The most names of spans, of counters and of threads, and the most bytes of each.
const MAX_NAMES: usize = 1000;
const MAX_NAME_BYTES: usize = 200;
const OTHER_NAMES: &str = "(other names)";
const SHOWN_OPEN_SPANS: usize = 20;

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
    /// For spans on threads, and for async spans.
    calls: [HashMap<Box<str>, Calls>; 2],
    dropped: u64,
    length: Duration,
}

/// As [`OPEN_SPANS`] describes it.
pub type OpenSpan = (String, i64, String, i64);

#[derive(Default)]
pub struct Stats {
    present: Period,
    earlier: VecDeque<Period>,
    counters: BTreeMap<String, String>,
    threads: HashMap<i64, String>,
    /// How many spans are open, and the oldest.
    open: (u64, Vec<OpenSpan>),
    /// The program's time as it last told it, and else the Unix time of its `ts` 0.
    now: Option<i64>,
    anchor: i64,
    /// The [`track`] and the `ts` of the latest begins that have not ended.
    begun: VecDeque<(u64, i64)>,
    /// The program's id, and what its stream leaves out.
    pub pid: Option<u32>,
    filters: Filters,
    dropped: u64,
}

fn short(name: Field<'_>) -> std::borrow::Cow<'_, str> {
    match name.text() {
        name if name.len() > MAX_NAME_BYTES => name[..name.floor_char_boundary(MAX_NAME_BYTES)]
            .to_owned()
            .into(),
        name => name,
    }
}

/// What a begin and its end have in common.
fn track(event: &Event<'_>) -> u64 {
    match event.phase {
        b'B' | b'E' => event.tid.number().unwrap_or(0).cast_unsigned(),
        _ => async_track(event).unwrap_or(u64::MAX),
    }
}

impl Stats {
    #[inline]
    pub fn add(&mut self, event: &Event<'_>) {
        let ts = event.ts.unwrap_or(0);
        match event.phase {
            _ if event.is_state() => {}
            b'X' => self.add_call(event, false, event.dur.unwrap_or(0)),
            b'b' | b'B' => {
                if self.begun.len() == MAX_NAMES {
                    self.begun.pop_front();
                }
                self.begun.push_back((track(event), ts));
            }
            b'e' | b'E' => {
                let own = track(event);
                let at = self.begun.iter().rposition(|(track, _)| *track == own);
                if let Some((_, began)) = at.and_then(|at| self.begun.remove(at)) {
                    self.add_call(event, event.phase == b'e', ts.saturating_sub(began));
                }
            }
            b'C' => event.args.members(|series, value| {
                let name = match series.unquoted() {
                    b"value" => short(event.name).into_owned(),
                    _ => format!("{} {}", short(event.name), short(series)),
                };
                if self.counters.len() < MAX_NAMES || self.counters.contains_key(&name) {
                    self.counters.insert(name, short(value).into_owned());
                }
            }),
            b'i' => {
                let count = event.dropped().unwrap_or(0);
                self.present.dropped = self.present.dropped.saturating_add(count);
                self.dropped = self.dropped.saturating_add(count);
            }
            b'M' => self.add_metadata(event),
            _ => {}
        }
    }

    #[inline]
    fn add_call(&mut self, event: &Event<'_>, is_async: bool, dur: i64) {
        let (all, name) = (
            &mut self.present.calls[usize::from(is_async)],
            short(event.name),
        );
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

    fn add_metadata(&mut self, event: &Event<'_>) {
        if let Some(anchor) = event.anchor() {
            (self.anchor, self.pid) = (
                anchor,
                event.pid.number().and_then(|pid| pid.try_into().ok()),
            );
            self.filters = Filters::default();
        }
        self.filters.note(event);
        if let Some(tid) = event.tid.number().filter(|_| event.is_named("thread_name")) {
            // The oldest is the likeliest to have ended.
            if self.threads.len() >= 4 * MAX_NAMES
                && let Some(oldest) = self.threads.keys().copied().min()
            {
                self.threads.remove(&oldest);
            }
            self.threads
                .insert(tid, short(event.args.get("name")).into_owned());
        } else if event.is_named(OPEN_SPANS) {
            let count = event
                .args
                .get("count")
                .scaled(0)
                .unwrap_or(0)
                .unsigned_abs();
            let oldest = serde_json::from_str(&event.args.get("oldest").text());
            (self.open, self.now) = ((count, oldest.unwrap_or_default()), event.ts);
        }
    }

    /// Takes an event of a file's trailer.
    pub fn open_span(&mut self, event: &Event<'_>) -> Option<OpenSpan> {
        if event.phase == b'M' {
            self.add_metadata(event);
        }
        let is_span = matches!(event.phase, b'B' | b'b') && !event.is_state();
        Some((
            short(event.name).into_owned(),
            event.tid.number()?,
            String::new(),
            event.ts?,
        ))
        .filter(|_| is_span)
    }

    pub fn set_open_spans(&mut self, mut spans: Vec<OpenSpan>) {
        let count = spans.len() as u64;
        spans.sort_by_key(|(.., ts)| *ts);
        spans.truncate(SHOWN_OPEN_SPANS);
        self.open = (count, spans);
    }

    pub fn forget_calls(&mut self) {
        self.present = Period::default();
    }

    /// Ends the present period, which has had this `length`.
    pub fn view(&mut self, title: &str, length: Duration) -> View {
        self.present.length = length;
        self.earlier.push_front(std::mem::take(&mut self.present));
        self.earlier.truncate(PERIODS);
        let length: Duration = self.earlier.iter().map(|period| period.length).sum();
        let mut sums = BTreeMap::<(&str, usize), Calls>::new();
        for (kind, calls) in self
            .earlier
            .iter()
            .flat_map(|period| period.calls.iter().enumerate())
        {
            for (name, calls) in calls {
                let sum = sums.entry((name, kind)).or_default();
                let _ = sum.durations.add(&calls.durations);
                (sum.max, sum.nanos) = (
                    sum.max.max(calls.max),
                    sum.nanos.saturating_add(calls.nanos),
                );
            }
        }
        let row = |((name, kind), calls): ((&str, usize), Calls)| {
            let at = |share| calls.durations.value_at_quantile(share).min(calls.max);
            Row {
                name: format!("{name}{}", ["", " [async]"][kind]),
                rate: calls.durations.len() as f64 / length.as_secs_f64(),
                share: calls.nanos as f64 / nanos(length) as f64,
                times: [at(0.5), at(0.99), calls.max],
            }
        };
        let unix_now = || nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).cast_signed();
        let now = self
            .now
            .unwrap_or_else(|| unix_now().saturating_sub(self.anchor));
        let open = self.open.1.iter().map(|(name, tid, thread, ts)| {
            let thread = Some(thread).filter(|name| !name.is_empty());
            let thread = thread.or(self.threads.get(tid)).cloned();
            let thread = thread.unwrap_or_else(|| format!("thread {tid}"));
            (
                name.clone(),
                thread,
                now.saturating_sub(*ts).max(0).cast_unsigned(),
            )
        });
        View {
            title: title.to_owned(),
            length,
            rows: sums.into_iter().map(row).collect(),
            counters: self.counters.clone().into_iter().collect(),
            is_filtered: !self.filters.is_empty(),
            open_count: self.open.0,
            open: open.collect(),
            dropped: [
                self.earlier.iter().map(|period| period.dropped).sum(),
                self.dropped,
            ],
        }
    }
}
