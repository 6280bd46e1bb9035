//! The rows of a trace's table. They are small, since a trace can have a million names.

use std::cmp::Reverse;
use std::time::Duration;

use ringtrace::__private::{Origin, ProfileBuilder, Unit, write_table};
use ringtrace::profile::Row;

use super::durations::PERCENTILES;
use super::states::States;
use super::tasks::{Group, Tasks};
use crate::spans::{Names, Span, Time};

/// What spans are looked up in.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub names: &'a Names,
    pub tasks: &'a Tasks,
    pub states: &'a States,
}

#[derive(Default)]
pub struct RowStats {
    pub name: u32,
    pub group: Group,
    pub calls: u64,
    /// The later polls of its tasks.
    pub resumes: u64,
    pub self_nanos: u64,
    /// The time in it that may be its own, or that of children which the trace lacks.
    pub unknown_nanos: u64,
    pub total_nanos: u64,
    pub never_ended: u64,
    /// Its calls that are older than the recording.
    pub began_earlier: u64,
    /// It counts only if the row `has_states`.
    pub cpu_nanos: u64,
    /// Of its latest calls; in a [`Table`], their percentiles.
    pub durations: Vec<u64>,
    /// How many of its spans the walk is in. Only the outermost adds to the total and the CPU time.
    pub depth: u32,
    pub has_states: bool,
    pub has_tasks: bool,
    /// It has the lives of spans that may not be calls.
    pub is_unsure: bool,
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
    pub fn label(&self, names: &Names, tasks: &Tasks) -> String {
        label(
            names.text(self.name),
            tasks.argument(self.group),
            self.is_unsure,
        )
    }
}

/// A name, with the argument of `--by` and its value, and with a mark if it `is_unsure` that this is a call.
pub fn label(name: &str, by: Option<(&str, &str)>, is_unsure: bool) -> String {
    let by = by.map(|(key, value)| format!("[{key}={value}]"));
    let words = [
        Some(name),
        by.as_deref(),
        is_unsure.then_some(Tasks::WHOLE_LIFE),
    ];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}

/// The rows that have calls, the largest self time first.
pub struct Table {
    pub rows: Vec<RowStats>,
    /// The sums of all rows' times.
    pub time: Time,
    origin: Origin,
    has_cpu: bool,
}

impl Table {
    pub(super) fn new(
        mut rows: Vec<RowStats>,
        time: Time,
        origin: Origin,
        has_cpu: bool,
        context: Context<'_>,
    ) -> Self {
        rows.retain(|row| row.calls > 0);
        for row in &mut rows {
            row.total_nanos = row.total_nanos.max(row.self_nanos);
        }
        rows.sort_unstable_by_key(|row| {
            let label = (
                context.names.text(row.name),
                context.tasks.argument(row.group),
            );
            (Reverse((row.self_nanos, row.unknown_nanos)), label)
        });
        Self {
            rows,
            time,
            origin,
            has_cpu,
        }
    }

    /// Gives `out` the first `top` rows as text.
    pub fn write(
        &self,
        names: &Names,
        tasks: &Tasks,
        top: Option<usize>,
        out: &mut dyn FnMut(&str),
    ) {
        let has_unknown = self.time.unknown() > 0;
        let mut builder: ProfileBuilder = ProfileBuilder::default();
        has_unknown.then(|| builder.add_metric("unknown", Unit::Nanos));
        (PERCENTILES.iter()).for_each(|(name, _)| builder.add_metric(name, Unit::Nanos));
        builder.add_metric("never ended", Unit::Calls);
        self.has_cpu.then(|| builder.add_metric("cpu", Unit::Nanos));
        let row = |at: usize| {
            let (stats, mut row) = (&self.rows[at], Row::default());
            (row.name, row.calls) = (stats.label(names, tasks), stats.calls);
            row.entries = stats.calls + stats.resumes;
            [row.self_time, row.total_time] =
                [stats.self_nanos, stats.total_nanos].map(Duration::from_nanos);
            row.values
                .extend(has_unknown.then_some(stats.unknown_nanos));
            row.values
                .extend(stats.durations.iter().chain([&stats.never_ended]));
            row.values
                .extend(stats.has_states.then_some(stats.cpu_nanos));
            row
        };
        let (empty, whole) = (
            builder.finish(self.origin.clone()),
            self.time.own.saturating_add(self.time.missing),
        );
        write_table(&empty, whole, self.rows.len(), &row, top, out);
    }
}
