//! One of the two files, as figures by function path.

use std::collections::BTreeMap;

use ringtrace::__private::{command_line, nanos};
use ringtrace::profile::Profile;

use crate::profile::fold::{Folded, Frames};
use crate::profile::{Recording, Sampler, flame, footer};
use crate::report::Summary;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Metric {
    /// Self time, in nanoseconds.
    Time,
    Calls,
    Allocations,
    Bytes,
}

/// A value for each [`Metric`] that was measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures([Option<u64>; 4]);

impl Figures {
    pub fn get(&self, metric: Metric) -> Option<u64> {
        self.0[metric as usize]
    }

    fn add(&mut self, other: Self) {
        for (sum, value) in self.0.iter_mut().zip(other.0) {
            if let Some(value) = value {
                *sum = Some(sum.unwrap_or(0).saturating_add(value));
            }
        }
    }
}

#[derive(Default)]
pub struct Side {
    /// The file, as messages call it.
    pub name: String,
    /// The program and its arguments. Empty for a trace.
    pub command: String,
    /// Rows of one path are summed, so that a function matches after its line has moved.
    pub functions: BTreeMap<String, Figures>,
    /// The whole run. It has a value for exactly those metrics that the file has.
    pub total: Figures,
    /// The time between two samples. `None` for a trace.
    pub period_nanos: Option<u64>,
    /// Events that a trace lost.
    pub dropped: u64,
    pub warnings: Vec<String>,
    pub call_tree: Profile,
}

impl Side {
    pub fn of_profile(name: String, recording: &Recording, frames: Frames) -> Self {
        let (run, profile) = (&recording.run, Folded::new(recording, frames));
        let is_sampled = run.sampler != Sampler::None;
        let has = [
            is_sampled,
            run.counts_calls,
            run.counts_allocations,
            run.counts_allocations,
        ];
        let mut side = Self {
            name,
            command: command_line(&run.command),
            total: Figures(has.map(|has| has.then_some(0))),
            period_nanos: Some(run.period_nanos),
            warnings: footer::warnings(&profile),
            call_tree: flame::call_tree(&profile),
            ..Self::default()
        };
        for row in &profile.rows {
            let figures = Figures([
                is_sampled.then_some(row.self_nanos),
                row.calls,
                row.allocations.map(|it| it.count),
                row.allocations.map(|it| it.bytes),
            ]);
            side.add(row.name.to_owned(), figures);
            side.total.add(figures);
        }
        side
    }

    pub fn of_trace(report: Summary) -> Self {
        let mut side = Self {
            dropped: report.dropped(),
            warnings: report.warnings(),
            total: Figures([Some(0), Some(0), None, None]),
            ..Self::default()
        };
        for (row, is_async) in report.rows() {
            let figures = |time| Figures([time, Some(row.calls), None, None]);
            let time = Some(nanos(row.self_time));
            let suffix = if is_async { " [async]" } else { "" };
            side.add(format!("{}{suffix}", row.name), figures(time));
            // Async spans overlap the others, so their time is no part of the whole.
            side.total.add(figures(time.filter(|_| !is_async)));
        }
        (side.name, side.call_tree) = (report.name, report.paths);
        side
    }

    fn add(&mut self, path: String, figures: Figures) {
        self.functions.entry(path).or_default().add(figures);
    }
}
