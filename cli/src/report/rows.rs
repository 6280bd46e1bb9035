//! The rows of a trace's table. They are small, since a trace can have a million names.

use std::cmp::Reverse;
use std::time::Duration;

use ringtrace::__private::{Origin, ProfileBuilder, Unit};
use ringtrace::profile::{Profile, Row};

use super::links::{Group, Links};
use crate::spans::{Names, Span};

/// A row's values are these percentiles of its durations, then how many of its spans never ended, and then its
/// time on a CPU if the trace has states for any of it.
const PERCENTILES: [(&str, usize); 4] = [("p50", 50), ("p95", 95), ("p99", 99), ("max", 100)];

#[derive(Default)]
pub struct RowStats {
    pub name: u32,
    pub group: Group,
    pub calls: u64,
    /// The later polls of its tasks.
    pub resumes: u64,
    pub self_nanos: u64,
    pub total_nanos: u64,
    pub never_ended: u64,
    /// It counts only if the row `has_states`.
    pub cpu_nanos: u64,
    /// Of every call; in a [`Table`], their [`PERCENTILES`].
    pub durations: Vec<u64>,
    /// How many of its spans the walk is in. Only the outermost adds to the total and the CPU time.
    pub depth: u32,
    pub has_states: bool,
    pub has_tasks: bool,
}

impl RowStats {
    #[inline]
    pub fn add_call(&mut self, span: &Span, is_outermost: bool) {
        if is_outermost {
            self.total_nanos = self.total_nanos.saturating_add(span.nanos());
        }
        self.never_ended += u64::from(span.is_open());
        self.durations.push(span.nanos());
    }

    /// Its name in a table.
    pub fn label(&self, names: &Names, links: &Links) -> String {
        label(names.text(self.name), links.argument(self.group))
    }

    pub fn to_row(&self, names: &Names, links: &Links) -> Row {
        let mut row = Row::default();
        (row.name, row.calls, row.entries) = (
            self.label(names, links),
            self.calls,
            self.calls + self.resumes,
        );
        row.self_time = Duration::from_nanos(self.self_nanos);
        row.total_time = Duration::from_nanos(self.total_nanos);
        let cpu = self.has_states.then_some(self.cpu_nanos);
        row.values = self
            .durations
            .iter()
            .copied()
            .chain([self.never_ended])
            .chain(cpu)
            .collect();
        row
    }
}

/// A name, with the argument of `--by` and its value.
pub fn label(name: &str, by: Option<(&str, &str)>) -> String {
    by.map_or_else(
        || name.to_owned(),
        |(key, value)| format!("{name} [{key}={value}]"),
    )
}

/// The rows that have calls, the largest self time first.
pub struct Table {
    pub rows: Vec<RowStats>,
    /// It has the table's metrics and origin, and no rows.
    pub empty: Profile,
}

impl Table {
    pub fn new(
        mut rows: Vec<RowStats>,
        origin: Origin,
        has_cpu: bool,
        names: &Names,
        links: &Links,
    ) -> Self {
        rows.retain(|row| row.calls > 0);
        for row in &mut rows {
            row.durations = percentiles(&mut row.durations).into();
            row.total_nanos = row.total_nanos.max(row.self_nanos);
        }
        rows.sort_unstable_by_key(|row| {
            (
                Reverse(row.self_nanos),
                names.text(row.name),
                links.argument(row.group),
            )
        });
        let mut builder: ProfileBuilder = ProfileBuilder::default();
        for (name, _) in PERCENTILES {
            builder.add_metric(name, Unit::Nanos);
        }
        builder.add_metric("never ended", Unit::Calls);
        if has_cpu {
            builder.add_metric("cpu", Unit::Nanos);
        }
        Self {
            rows,
            empty: builder.finish(origin),
        }
    }
}

/// The [`PERCENTILES`] by nearest rank.
fn percentiles(durations: &mut [u64]) -> [u64; 4] {
    let mut done = 0;
    PERCENTILES.map(|(_, percent)| {
        let Some(rank) = (durations.len() * percent).div_ceil(100).checked_sub(1) else {
            return 0;
        };
        let value = *durations[done..].select_nth_unstable(rank - done).1;
        done = rank;
        value
    })
}
