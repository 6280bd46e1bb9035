//! One refresh of `top`, as tables of text.

use std::time::Duration;

use ringtrace::__private::{columns, format_nanos};
use ringtrace_core::heap::Estimate;

use crate::profile::Measure;
use crate::terminal::harmless;

const SHOWN_OWNERS: usize = 20;
const EARLIER_UNKNOWN: &str =
    "what began before top connected is unknown: the program was not recording";

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Sort {
    #[default]
    Time,
    Calls,
    P50,
    P99,
    Max,
    Name,
}

/// Which rows are shown, and in what order.
pub struct Order {
    pub sort: Sort,
    pub filter: String,
}

pub struct RateRow {
    pub name: String,
    /// Calls a second.
    pub rate: f64,
    /// Of one thread's time.
    pub share: f64,
    /// p50, p99 and the maximum, in nanoseconds.
    pub times: [u64; 3],
}

#[derive(Default)]
pub struct View {
    pub title: String,
    /// The time that the rows are of.
    pub length: Duration,
    pub rows: Vec<RateRow>,
    pub counters: Vec<(String, String)>,
    /// The program leaves out short spans, or some categories.
    pub is_filtered: bool,
    pub open_count: u64,
    /// The program was recording before `top` came.
    pub knows_earlier_spans: bool,
    /// The oldest: each with its thread and its age.
    pub open: Vec<(String, String, u64)>,
    /// Each thread with where it is, and how long it has been seen blocked there.
    pub places: Vec<(String, Option<u64>)>,
    /// Those of the live heap, the largest first, and how old that list is.
    pub owners: Vec<(String, Estimate)>,
    pub owners_age: u64,
    /// In that time, and in all.
    pub dropped: [u64; 2],
}

fn format_rate(rate: f64) -> String {
    format!("{rate:.*}", usize::from(rate < 100.0))
}

impl View {
    pub fn heading(&self) -> String {
        let (seconds, [lately, in_all]) = (self.length.as_secs_f64(), self.dropped);
        let rate = format_rate(self.rows.iter().fold(0.0, |sum, row| sum + row.rate));
        let drops = match (lately, in_all) {
            (_, 0) => "none dropped".to_owned(),
            (0, _) => format!("{in_all} dropped earlier"),
            _ => format!("{lately} dropped, so the figures are too low; {in_all} in all"),
        };
        let filtered = if self.is_filtered {
            "; filtered, so calls are missing"
        } else {
            ""
        };
        let open = match (self.open_count, self.knows_earlier_spans) {
            (count, true) => format!("{count} open"),
            (0, false) => "open spans unknown".to_owned(),
            (count, false) => format!("{count} or more open"),
        };
        let heading = harmless(&format!(
            "{}: {rate} spans/s in the last {seconds:.0} s, {open}, {drops}{filtered}",
            self.title
        ));
        match self.knows_earlier_spans {
            true => heading,
            false => heading + "\n" + EARLIER_UNKNOWN,
        }
    }

    /// The tables of spans, of open spans, of counters, of threads and of the heap. One without rows is empty.
    pub fn tables(&self, order: &Order) -> [String; 5] {
        let filter = order.filter.to_lowercase();
        let is_wanted = |name: &str| name.to_lowercase().contains(&filter);
        let mut rows = Vec::from_iter(self.rows.iter().filter(|row| is_wanted(&row.name)));
        let key = |row: &RateRow| match order.sort {
            Sort::Time => row.share,
            Sort::Calls => row.rate,
            Sort::P50 => row.times[0] as f64,
            Sort::P99 => row.times[1] as f64,
            Sort::Max => row.times[2] as f64,
            // They come in that order.
            Sort::Name => 0.0,
        };
        rows.sort_by(|a, b| key(b).total_cmp(&key(a)));
        let spans = rows.into_iter().map(|row| {
            let figures = [format_rate(row.rate), format!("{:.1}%", row.share * 100.0)];
            Vec::from_iter(
                figures
                    .into_iter()
                    .chain(row.times.map(format_nanos))
                    .chain([row.name.clone()]),
            )
        });
        let open = self.open.iter().filter(|(name, ..)| is_wanted(name));
        let open = open
            .map(|(name, thread, age)| vec![format_nanos(*age), format!("{name}, on {thread}")]);
        let counters = self.counters.iter().filter(|(name, _)| is_wanted(name));
        let counters = counters.map(|(name, value)| vec![harmless(value), name.clone()]);
        let places = self.places.iter().filter(|(text, _)| is_wanted(text));
        let places =
            places.map(|(text, age)| vec![age.map_or("-".into(), format_nanos), text.clone()]);
        let owners = self
            .owners
            .iter()
            .filter(|(name, _)| is_wanted(name))
            .take(SHOWN_OWNERS);
        let owners = owners.map(|(name, bytes)| vec![Measure::Live.cell(*bytes), name.clone()]);
        let owner = match self.owners_age {
            ..3_000_000_000 => "owner".into(),
            age => format!("owner, {} ago", format_nanos(age)),
        };
        let table = |headings: &[&str], rows: Vec<_>| match rows.is_empty() {
            true => String::new(),
            false => columns(headings, &mut rows.into_iter(), None),
        };
        [
            table(
                &["calls/s", "time", "p50", "p99", "max", "span"],
                spans.collect(),
            ),
            table(&["open for", "span"], open.collect()),
            table(&["value", "counter"], counters.collect()),
            table(&["seen for", "thread"], places.collect()),
            table(&["live heap", &owner], owners.collect()),
        ]
    }

    pub fn text(&self, order: &Order) -> String {
        let tables = self
            .tables(order)
            .into_iter()
            .filter(|table| !table.is_empty());
        tables.fold(self.heading() + "\n", |text, table| text + "\n" + &table)
    }
}
