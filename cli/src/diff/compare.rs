//! Pairs the functions of two sides, and tells a change in time from noise.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::side::{Figures, Metric, Side};

/// For profiles: the chance that sampling alone makes any function of an unchanged program stand out.
const FALSE_ALARMS: f64 = 0.05;
/// For traces: a difference is noise up to these shares of the function's own time, or of all the time.
const TRACE_NOISE_OF_OWN: f64 = 0.05;
const TRACE_NOISE_OF_ALL: f64 = 0.01;

/// One function in both files, or the whole of both.
pub struct Pair<'a> {
    pub name: &'a str,
    pub old: Option<Figures>,
    pub new: Option<Figures>,
}

impl Pair<'_> {
    /// The old and the new value. A function that is new or gone has 0 on its other side.
    pub fn values(&self, metric: Metric) -> (Option<u64>, Option<u64>) {
        let [old, new] = [self.old, self.new].map(|side| side.map(|it| it.get(metric)));
        let zero = old.or(new).flatten().map(|_| 0);
        (old.unwrap_or(zero), new.unwrap_or(zero))
    }

    /// The same, if both were measured.
    pub fn both(&self, metric: Metric) -> Option<(u64, u64)> {
        let (old, new) = self.values(metric);
        old.zip(new)
    }
}

pub struct Comparison<'a> {
    pub old: &'a Side,
    pub new: &'a Side,
    /// Differences in time beyond the noise come first, then those in counts, each from the largest down.
    pub functions: Vec<Pair<'a>>,
    pub total: Pair<'a>,
    /// How many standard deviations of sampling error count as noise.
    deviations: f64,
}

impl<'a> Comparison<'a> {
    pub fn new(old: &'a Side, new: &'a Side) -> Self {
        let names: BTreeSet<_> = old.functions.keys().chain(new.functions.keys()).collect();
        let pair = |name: &'a String| Pair {
            name,
            old: old.functions.get(name).copied(),
            new: new.functions.get(name).copied(),
        };
        let mut functions: Vec<_> = names.into_iter().map(pair).collect();
        let has_time = |pair: &&Pair| pair.both(Metric::Time).is_some_and(|it| it != (0, 0));
        let tests = functions.iter().filter(has_time).count() + 1;
        let mut comparison = Self {
            old,
            new,
            functions: Vec::new(),
            total: Pair {
                name: "[whole run]",
                old: Some(old.total),
                new: Some(new.total),
            },
            // The Bonferroni correction gives each test an equal part of the chance. A normal variable is
            // more than z deviations from its mean with a chance below exp(-z²/2).
            deviations: (2.0 * (tests as f64 / FALSE_ALARMS).ln()).sqrt(),
        };
        functions.sort_by_cached_key(|pair| {
            let change = |metric| pair.both(metric).map_or(0, |(old, new)| old.abs_diff(new));
            let time = change(Metric::Time);
            let real_time = if comparison.time_is_noise(pair) {
                0
            } else {
                time
            };
            Reverse((
                real_time,
                [Metric::Calls, Metric::Allocations, Metric::Bytes].map(change),
                time,
            ))
        });
        comparison.functions = functions;
        comparison
    }

    /// Whether both files have the metric.
    pub fn has(&self, metric: Metric) -> bool {
        self.total.both(metric).is_some()
    }

    pub fn time_is_noise(&self, pair: &Pair) -> bool {
        pair.both(Metric::Time)
            .is_none_or(|(old, new)| self.is_noise(old, new))
    }

    /// Whether two runs of one program could well give these two times.
    pub fn is_noise(&self, old: u64, new: u64) -> bool {
        let (old, new) = (old as f64, new as f64);
        let noise = match self.old.period_nanos.zip(self.new.period_nanos) {
            // Numbers of samples are Poisson variables. This is the variance of the difference, if both
            // estimate the same time.
            Some((old_period, new_period)) => {
                self.deviations * (old * new_period as f64 + new * old_period as f64).sqrt()
            }
            None => {
                let (old_all, new_all) = self.total.both(Metric::Time).unwrap_or_default();
                let of_all = TRACE_NOISE_OF_ALL * old_all.max(new_all) as f64;
                of_all.max(TRACE_NOISE_OF_OWN * old.max(new))
            }
        };
        (new - old).abs() <= noise
    }

    /// The rule of [`Self::is_noise`], for the user.
    pub fn noise_rule(&self) -> String {
        if self.old.period_nanos.is_some() {
            let confidence = 100.0 - 100.0 * FALSE_ALARMS;
            format!(
                "within the sampling error, at {confidence:.0}% confidence over all functions together"
            )
        } else {
            let [own, all] = [TRACE_NOISE_OF_OWN, TRACE_NOISE_OF_ALL].map(|it| 100.0 * it);
            format!("within {own:.0}% of the span's time, or {all:.0}% of the time in all spans")
        }
    }

    /// A line for each side that says what it is.
    pub fn sides(&self) -> Vec<String> {
        let line = |(which, side): (&str, &Side)| match side.command.as_str() {
            "" => format!("{which}: {}", side.name),
            command => format!("{which}: {}, of {command}", side.name),
        };
        [("old", self.old), ("new", self.new)].map(line).into()
    }

    pub fn warnings(&self) -> Vec<String> {
        let of = |side: &'a Side| {
            side.warnings
                .iter()
                .map(|it| format!("{}: {it}", side.name))
        };
        of(self.old).chain(of(self.new)).collect()
    }
}

/// The change from `old` to `new` with its sign, as `format` spells an amount.
pub fn difference(old: u64, new: u64, format: impl Fn(u64) -> String) -> String {
    let sign = if new < old { '-' } else { '+' };
    if old == new {
        "0".to_owned()
    } else {
        format!("{sign}{}", format(old.abs_diff(new)))
    }
}

/// The same as a share of `old`, if there is one.
pub fn percentage(old: u64, new: u64) -> Option<String> {
    let percent = |change| format!("{:.1}%", 100.0 * change as f64 / old as f64);
    (old > 0).then(|| difference(old, new, percent))
}
