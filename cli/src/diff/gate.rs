//! `--fail-above`: which functions, and whether the whole run, grew past a limit.

use std::cmp::Reverse;
use std::str::FromStr;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::compare::{Comparison, LEAST_BYTES, Pair, percentage};
use super::side::Metric;
use crate::report::heap::NO_HEAP;
use crate::terminal::counted;

/// How many functions a failure of the whole run names.
const CULPRITS: usize = 5;

/// How much a metric may grow, as in `calls=1%`.
#[derive(Clone, Debug)]
pub struct Limit {
    metric: Metric,
    /// The metric, as the user spelled it.
    name: String,
    percent: f64,
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, amount) = text
            .trim()
            .split_once('=')
            .ok_or("expected METRIC=PERCENT, as in calls=1%")?;
        let metric = Metric::from_str(name, false).or(Err(
            "the metrics are time, calls, allocations, bytes, peak_bytes and live_bytes",
        ))?;
        let percent = amount
            .strip_suffix('%')
            .and_then(|it| it.parse::<f64>().ok());
        let percent = percent.filter(|it| it.is_finite() && *it >= 0.0);
        let percent = percent.ok_or("expected a percentage of 0 or more, as in calls=1%")?;
        Ok(Self {
            metric,
            name: name.to_owned(),
            percent,
        })
    }
}

impl Limit {
    pub fn is_of_heap(&self) -> bool {
        self.metric.is_of_heap()
    }

    /// A line for each failure. It is an error if the files cannot tell.
    pub fn check(&self, comparison: &Comparison) -> Result<Vec<String>> {
        let (metric, name) = (self.metric, &self.name);
        for side in [comparison.old, comparison.new] {
            let cause = match (metric, side.period_nanos) {
                (Metric::Peak | Metric::Live, None) => NO_HEAP,
                (_, None) => "a trace has none",
                (Metric::Peak, _) if side.period_bytes.is_some() => {
                    "only its last snapshot is compared; try live_bytes"
                }
                (Metric::Peak | Metric::Live, _) => "it was made without --heap",
                _ if side.period_bytes.is_some() => {
                    "it is of the heap, which has peak_bytes and live_bytes"
                }
                (Metric::Time, _) => "it was not sampled",
                (Metric::Calls, _) => "it has no counts; make it with `ringtrace profile --counts`",
                _ => "it was made without --allocations, or by another profiler",
            };
            let file = &side.name;
            ensure!(
                side.total.get(metric).is_some(),
                "cannot check {name} in {file}: {cause}"
            );
            ensure!(
                side.dropped == 0,
                "cannot check {name} in {file}: it dropped {}",
                counted(side.dropped, "event")
            );
        }
        // A new function has nothing to grow from, and may only have been renamed. It counts in the whole run.
        let known = comparison
            .functions
            .iter()
            .filter(|pair| pair.old.is_some());
        let mut failures: Vec<_> = known
            .filter_map(|pair| self.failure(comparison, pair))
            .collect();
        if let Some(line) = self.failure(comparison, &comparison.total) {
            failures.push(format!(
                "{line}; most of all in {}",
                self.culprits(comparison)
            ));
        }
        Ok(failures)
    }

    /// What to say if an owner of the heap passed only because its growth may be noise.
    pub fn doubt(&self, comparison: &Comparison) -> Option<String> {
        let growth = |pair: &&Pair| {
            pair.both(self.metric)
                .map_or(0, |(old, new)| new.saturating_sub(old))
        };
        let known = comparison
            .functions
            .iter()
            .filter(|pair| pair.old.is_some() && self.is_of_heap());
        let is_in_doubt = |pair: &&Pair| {
            comparison.is_noise(pair, self.metric)
                && growth(pair) > comparison.margin(pair, self.metric).max(LEAST_BYTES)
        };
        let line = self.excess(comparison, known.filter(is_in_doubt).max_by_key(growth)?)?;
        Some(format!(
            "{line}, but that may be noise; `profile --heap --runs 5` has smaller margins"
        ))
    }

    fn failure(&self, comparison: &Comparison, pair: &Pair) -> Option<String> {
        self.excess(comparison, pair)
            .filter(|_| !comparison.is_noise(pair, self.metric))
    }

    fn excess(&self, comparison: &Comparison, pair: &Pair) -> Option<String> {
        let (old, new) = pair.both(self.metric)?;
        if 100.0 * new.saturating_sub(old) as f64 <= self.percent * old as f64 {
            return None;
        }
        let spell = |value| comparison.spell(self.metric, value);
        let change = percentage(old, new).map_or(String::new(), |it| format!(" ({it})"));
        Some(format!(
            "{}: {} grew from {} to {}{change}, above the limit of {}%",
            pair.name,
            self.name,
            spell(old),
            spell(new),
            self.percent,
        ))
    }

    /// The functions that added the most, without those whose growth is noise if there are others.
    fn culprits(&self, comparison: &Comparison) -> String {
        let growth = |pair: &Pair| {
            let (old, new) = pair.values(self.metric);
            new.unwrap_or(0).saturating_sub(old.unwrap_or(0))
        };
        let mut grown: Vec<_> = comparison
            .functions
            .iter()
            .filter(|it| growth(it) > 0)
            .collect();
        grown.sort_by_key(|pair| Reverse(growth(pair)));
        let is_real = |pair: &&Pair| {
            pair.old.is_none() && !self.is_of_heap() || !comparison.is_noise(pair, self.metric)
        };
        let real = Vec::from_iter(grown.iter().copied().filter(is_real));
        let grown = if real.is_empty() { grown } else { real };
        let name = |pair: &&Pair| format!("{}{}", pair.name, pair.old.map_or(" [new]", |_| ""));
        Vec::from_iter(grown.iter().take(CULPRITS).map(name)).join(", ")
    }
}
