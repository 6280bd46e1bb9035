//! One of the two files, as figures by function path.

use std::collections::BTreeMap;

use ringtrace::__private::{UNKNOWN, command_line};
use ringtrace::profile::Profile;
use ringtrace_core::heap::Estimate;

use crate::profile::fold::Folded;
use crate::profile::{Amounts, Measure, Run, Sampler, flame, footer};
use crate::report::Summary;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Metric {
    /// Self time, in nanoseconds.
    Time,
    Calls,
    Allocations,
    Bytes,
    #[value(name = "peak_bytes", alias = "peak")]
    Peak,
    #[value(name = "live_bytes", alias = "live")]
    Live,
}

impl Metric {
    /// Those that have noise.
    pub const MEASURED: [Self; 3] = [Self::Time, Self::Peak, Self::Live];

    pub fn is_of_heap(self) -> bool {
        matches!(self, Self::Peak | Self::Live)
    }
}

/// A value for each [`Metric`] that was measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    values: [Option<Estimate>; 6],
    /// The variance of its time from run to run, less what sampling explains. 0 for one run.
    pub variance: f64,
}

impl Figures {
    /// Takes the metrics that are not of the heap.
    fn new(values: [Option<u64>; 4]) -> Self {
        Self {
            values: std::array::from_fn(|at| values.get(at)?.map(Estimate::exact)),
            variance: 0.0,
        }
    }

    fn of_heap(amounts: Amounts, run: &Run) -> Self {
        let mut figures = Self::default();
        for (metric, measure) in [(Metric::Peak, Measure::Peak), (Metric::Live, Measure::Live)] {
            figures.values[metric as usize] =
                run.measures().contains(&measure).then(|| amounts[measure]);
        }
        figures
    }

    pub fn estimate(&self, metric: Metric) -> Option<Estimate> {
        self.values[metric as usize]
    }

    pub fn get(&self, metric: Metric) -> Option<u64> {
        Some(self.estimate(metric)?.value)
    }

    fn add(&mut self, other: Self) {
        for (sum, value) in self.values.iter_mut().zip(other.values) {
            if let Some(value) = value {
                *sum.get_or_insert_default() += value;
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
    /// For a heap, the most bytes between two samples.
    pub period_bytes: Option<u64>,
    /// How many runs the times are the mean of.
    pub runs: u64,
    /// Events that a trace lost.
    pub dropped: u64,
    pub warnings: Vec<String>,
    pub call_tree: Profile,
    /// For a heap, the variance of each of its paths.
    pub path_variances: Vec<f64>,
    /// What the paths have.
    pub drawn: &'static str,
}

impl Side {
    pub fn of_profile(name: String, profile: &Folded) -> Self {
        let run = profile.run;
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
            total: Figures::new(has.map(|has| has.then_some(0))),
            period_nanos: Some(run.period_nanos),
            period_bytes: run.heap.as_ref().map(|it| it.period),
            runs: run.runs(),
            warnings: footer::warnings(profile),
            call_tree: flame::call_tree(profile),
            path_variances: (run.heap.iter())
                .flat_map(|_| flame::path_variances(profile))
                .collect(),
            drawn: if run.heap.is_some() {
                profile.measure.noun()
            } else {
                "times"
            },
            ..Self::default()
        };
        side.total.add(Figures::of_heap(Amounts::default(), run));
        for row in &profile.rows {
            let mut figures = Figures::new([
                is_sampled.then_some(row.own[Measure::Cpu].value),
                row.calls,
                row.allocations.map(|it| it.count),
                row.allocations.map(|it| it.bytes),
            ]);
            figures.add(Figures::of_heap(row.own, run));
            side.add(row.name.to_owned(), figures);
            side.total.add(figures);
        }
        if run.repeats > 0 {
            side.add_variances(profile);
        }
        side
    }

    fn add_variances(&mut self, profile: &Folded) {
        let (runs, period) = (self.runs as f64, profile.run.period_nanos as f64);
        let mut whole = vec![0.0; self.runs as usize];
        let mut functions = BTreeMap::new();
        for stack in &profile.stacks {
            let name = profile.rows[stack.frames[stack.frames.len() - 1] as usize].name;
            let own = functions
                .entry(name)
                .or_insert_with(|| vec![0.0; whole.len()]);
            for times in [own, &mut whole] {
                times[stack.run as usize] += stack.cpu_nanos as f64 * runs;
            }
        }
        let variance = |times: &[f64], period: f64| {
            let mean = times.iter().sum::<f64>() / runs;
            let squares: f64 = times.iter().map(|time| (time - mean).powi(2)).sum();
            (squares / (runs - 1.0) - mean * period).max(0.0)
        };
        // The whole is the kernel's figure, and has no sampling error.
        self.total.variance = variance(&whole, 0.0);
        for (name, figures) in &mut self.functions {
            figures.variance = functions
                .get(&**name)
                .map_or(0.0, |it| variance(it, period));
        }
    }

    pub fn of_trace(report: Summary) -> Self {
        let mut side = Self {
            runs: 1,
            drawn: "times",
            dropped: report.totals.index.threads.dropped(),
            warnings: report.warnings(),
            total: Figures::new([Some(0), Some(0), None, None]),
            ..Self::default()
        };
        for (row, is_async) in report.rows() {
            let figures = |time| Figures::new([time, Some(row.calls), None, None]);
            let time = Some(row.self_nanos);
            let suffix = if is_async { " [async]" } else { "" };
            side.add(
                row.label(&report.totals.index.names, &report.tasks) + suffix,
                figures(time),
            );
            // Async spans overlap the others, so their time is no part of the whole.
            side.total.add(figures(time.filter(|_| !is_async)));
        }
        if let missing @ 1.. = report.totals.tables[0].time.missing {
            let figures = Figures::new([Some(missing), None, None, None]);
            side.add(UNKNOWN.into(), figures);
            side.total.add(figures);
        }
        (side.name, side.call_tree) = (report.name, report.totals.paths);
        side
    }

    fn add(&mut self, path: String, figures: Figures) {
        self.functions.entry(path).or_default().add(figures);
    }
}
