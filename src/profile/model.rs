//! A profile as plain data: functions, call paths, metrics, and facts about the run.

use std::time::Duration;

use super::text::{format_bytes, format_nanos};

/// Where the time went, at one moment. [`snapshot`](super::snapshot) takes one.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub(super) rows: Vec<Row>,
    /// A parent comes before its children.
    pub(super) paths: Vec<Path>,
    /// What is measured for each function besides its calls, self time and total time.
    pub(super) metrics: Vec<Metric>,
    /// The nanoseconds that count as 100%.
    pub(super) denominator: u64,
    pub(super) origin: Origin,
}

impl Profile {
    /// One row for each function that was called, the largest self time first.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    #[doc(hidden)]
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub(super) fn calls(&self) -> u64 {
        self.rows
            .iter()
            .map(|row| row.calls)
            .fold(0, u64::saturating_add)
    }

    pub(super) fn entries(&self) -> u64 {
        let entries = self.rows.iter().map(|row| row.entries);
        entries.fold(0, u64::saturating_add)
    }

    /// The sum of the self times.
    pub(super) fn self_nanos(&self) -> u64 {
        let times = self.rows.iter().map(|row| nanos(row.self_time));
        times.fold(0, u64::saturating_add)
    }
}

/// One function or span, over all threads and call paths. Times are wall-clock, and include the time
/// so far of calls that are still running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The name of the function or span.
    pub name: String,
    /// Its source file, as `file!()` gives it.
    pub file: String,
    /// Its line in that file.
    pub line: u32,
    /// How often it was called. Never zero.
    pub calls: u64,
    /// How often it was entered. That is more than `calls` for a future, which is entered at each poll, and for
    /// a `tracing` span that is used again.
    pub entries: u64,
    /// The time in it, without the instrumented functions that it called.
    pub self_time: Duration,
    /// The time in it and all that it called. Of recursive calls, only the outermost counts.
    pub total_time: Duration,
    /// Its values, in the order of the profile's metrics. Those past the end were not measured.
    #[doc(hidden)]
    pub values: Vec<u64>,
}

impl Row {
    /// `file:line`, if there is one.
    pub(super) fn location(&self) -> Option<String> {
        (!self.file.is_empty()).then(|| format!("{}:{}", self.file, self.line))
    }
}

/// A function, as called through one chain of callers.
#[derive(Clone, Debug, Default)]
pub struct Path {
    /// The index of its caller's path.
    pub parent: Option<usize>,
    /// An index into the rows. It is out of range if the function had no calls and no time.
    pub row: usize,
    /// How often it was called from there.
    pub calls: u64,
    /// The nanoseconds in calls from here that have no path of their own.
    pub merged: u64,
    /// The nanoseconds in this path and all that it called.
    pub total: u64,
    /// No ancestor is of the same function.
    pub outermost: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Metric {
    pub name: String,
    pub unit: Unit,
}

/// What a metric's values are in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    /// A time.
    Nanos,
    /// How many of the function's calls the metric's name applies to.
    Calls,
}

/// What a profile was made from.
#[derive(Clone, Debug, Default)]
pub enum Origin {
    /// The call trees of a running program.
    Timers(TimedRun),
    /// The spans of a trace's threads.
    #[default]
    Spans,
    /// The async spans of a trace.
    AsyncSpans,
    /// Samples of the stack, which do not tell how often a path was called.
    Samples,
    /// Samples of the heap. Each figure is bytes, in place of nanoseconds.
    Heap,
}

impl Origin {
    /// An amount with its unit.
    pub fn format(&self, amount: u64) -> String {
        match self {
            Self::Heap => format_bytes(amount),
            _ => format_nanos(amount),
        }
    }
}

/// Facts about a run whose calls were timed.
#[derive(Clone, Debug, Default)]
pub struct TimedRun {
    /// The program's file name, then its arguments.
    pub command: Vec<String>,
    /// How long the process had run.
    pub nanos: u64,
    /// The CPU time of all its threads, if that is known.
    pub cpu_nanos: Option<u64>,
    /// How many threads made calls.
    pub threads: usize,
    /// What timing one call costs, in nanoseconds.
    pub call_cost: f64,
    /// The limit on call paths was reached.
    pub merged_paths: bool,
    /// The limit on names was reached.
    pub merged_names: bool,
    /// The limit on open calls was reached.
    pub too_deep: bool,
}

/// The profile's call paths. A parent comes before its children.
pub fn call_paths(profile: &Profile) -> &[Path] {
    &profile.paths
}

/// A time in nanoseconds, or `u64::MAX` if it is longer.
pub fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
