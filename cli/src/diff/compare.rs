//! Pairs the functions of two sides, and tells a change from noise.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ringtrace::__private::{format_bytes, format_nanos};
use ringtrace_core::heap::Estimate;

use super::per_call::PerCall;
use super::side::{Figures, Metric, Side};
use crate::terminal::{grouped, many};

/// For profiles: the chance that sampling alone makes any function of an unchanged program stand out.
const FALSE_ALARMS: f64 = 0.05;
/// For profiles of one run each: how much slower one run of a program can be than the next, on a machine that is shared.
const ASSUMED_SPREAD: f64 = 0.25;
/// For traces: a difference is noise up to these shares of the function's own time, or of all the time.
const TRACE_NOISE_OF_OWN: f64 = 0.05;
const TRACE_NOISE_OF_ALL: f64 = 0.01;
/// For heaps: so much differs between runs of one program, as in the buffers of `std`.
pub const LEAST_BYTES: u64 = 20_000;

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

    fn estimates(&self, metric: Metric) -> [Estimate; 2] {
        [self.old, self.new].map(|side| side.and_then(|it| it.estimate(metric)).unwrap_or_default())
    }

    /// The old and the new value, if both were measured.
    pub fn both(&self, metric: Metric) -> Option<(u64, u64)> {
        let (old, new) = self.values(metric);
        old.zip(new)
    }
}

pub struct Comparison<'a> {
    pub old: &'a Side,
    pub new: &'a Side,
    /// Differences beyond the noise come first, then those in counts, each from the largest down.
    pub functions: Vec<Pair<'a>>,
    pub total: Pair<'a>,
    /// How many standard deviations of sampling error count as noise.
    deviations: f64,
    /// With `--per`: figures are shown for one call.
    per_call: Option<PerCall>,
}

impl<'a> Comparison<'a> {
    pub fn new(old: &'a Side, new: &'a Side, per_call: Option<PerCall>) -> Self {
        let names: BTreeSet<_> = old.functions.keys().chain(new.functions.keys()).collect();
        let pair = |name: &'a String| Pair {
            name,
            old: old.functions.get(name).copied(),
            new: new.functions.get(name).copied(),
        };
        let mut functions: Vec<_> = names.into_iter().map(pair).collect();
        let is_measured = |pair: &&Pair| {
            Metric::MEASURED
                .into_iter()
                .any(|it| pair.both(it).is_some_and(|it| it != (0, 0)))
        };
        let tests = functions.iter().filter(is_measured).count() + 1;
        let mut comparison = Self {
            old,
            new,
            functions: Vec::new(),
            total: Pair {
                name: if per_call.is_some() {
                    "[whole call]"
                } else {
                    "[whole run]"
                },
                old: Some(old.total),
                new: Some(new.total),
            },
            // The Bonferroni correction gives each test an equal part of the chance. A normal variable is
            // more than z deviations from its mean with a chance below exp(-z²/2).
            deviations: (2.0 * (tests as f64 / FALSE_ALARMS).ln()).sqrt(),
            per_call,
        };
        functions.sort_by_cached_key(|pair| {
            let change = |metric| pair.both(metric).map_or(0, |(old, new)| old.abs_diff(new));
            let real = |metric| {
                if comparison.is_noise(pair, metric) {
                    0
                } else {
                    change(metric)
                }
            };
            Reverse((
                Metric::MEASURED.map(real).into_iter().max(),
                [Metric::Calls, Metric::Allocations, Metric::Bytes].map(change),
                Metric::MEASURED.map(change),
            ))
        });
        comparison.functions = functions;
        comparison
    }

    /// Whether both files have the metric.
    pub fn has(&self, metric: Metric) -> bool {
        self.total.both(metric).is_some()
    }

    /// A value or a change, as the user reads it.
    pub fn spell(&self, metric: Metric, value: u64) -> String {
        let calls = self.per_call.as_ref().map_or(1, |it| it.calls);
        let (exact, whole) = (value as f64 / calls as f64, value / calls);
        let has_decimals = whole < 100 && !value.is_multiple_of(calls);
        match metric {
            Metric::Time if has_decimals => format!("{exact:.2}ns"),
            Metric::Time => format_nanos(whole),
            Metric::Peak | Metric::Live => format_bytes(whole),
            _ if has_decimals => format!("{exact:.2}"),
            _ => grouped(whole),
        }
    }

    /// Whether one program could well give both of a pair's values.
    pub fn is_noise(&self, pair: &Pair, metric: Metric) -> bool {
        let sides = [pair.old, pair.new].map(Option::unwrap_or_default);
        match (pair.both(metric), metric) {
            (None, _) => true,
            (Some((old, new)), Metric::Time) => {
                self.times_are_noise(old, new, sides.map(|it| it.variance))
            }
            (_, Metric::Peak | Metric::Live) => self.bytes_are_noise(pair.estimates(metric)),
            _ => false,
        }
    }

    /// The same for the totals of a call path.
    pub fn path_is_noise(&self, totals @ [old, new]: [Estimate; 2]) -> bool {
        match self.old.period_bytes {
            Some(_) => self.bytes_are_noise(totals),
            None => self.times_are_noise(old.value, new.value, [0.0; 2]),
        }
    }

    /// How far off the difference of two estimates may be, with 95% confidence.
    fn margin_of(&self, [old, new]: [Estimate; 2]) -> f64 {
        let margin =
            |bytes: Estimate, side: &Side| bytes.margin(side.period_bytes.unwrap_or(0)) as f64;
        margin(old, self.old).hypot(margin(new, self.new))
    }

    /// The same for a metric of the heap.
    pub fn margin(&self, pair: &Pair, metric: Metric) -> u64 {
        self.margin_of(pair.estimates(metric)) as u64
    }

    fn bytes_are_noise(&self, both @ [old, new]: [Estimate; 2]) -> bool {
        // A margin is 1.96 standard deviations.
        let noise = self.deviations / 1.96 * self.margin_of(both);
        old.value.abs_diff(new.value) <= LEAST_BYTES.max(noise as u64)
    }

    /// The degrees of freedom of the spread between runs.
    fn repeats(&self) -> f64 {
        (self.old.runs + self.new.runs - 2) as f64
    }

    /// One variance from those of the two sides.
    fn pooled(&self, [old, new]: [f64; 2]) -> f64 {
        (old * (self.old.runs - 1) as f64 + new * (self.new.runs - 1) as f64) / self.repeats()
    }

    /// How many standard deviations between runs count as noise.
    fn spreads(&self) -> f64 {
        // Student's t for 95%, to within 7%.
        let x = 1.0 / self.repeats();
        let t = 1.96 + x * (2.4 + x * (3.0 + x * 5.3));
        // Runs in a row share the machine's state, which more of them do not average out. That is the 1.
        t * (1.0 + 1.0 / self.old.runs as f64 + 1.0 / self.new.runs as f64).sqrt()
    }

    /// The share by which the whole time of two such profiles of one program can differ.
    fn noise_of_whole(&self) -> f64 {
        let relative = |it: &Side| {
            it.total.variance / (it.total.get(Metric::Time).unwrap_or(0).max(1) as f64).powi(2)
        };
        match self.repeats() {
            0.0 => ASSUMED_SPREAD,
            _ => self.spreads() * self.pooled([self.old, self.new].map(relative)).sqrt(),
        }
    }

    /// `variances` are those between the program's runs, where known.
    fn times_are_noise(&self, old: u64, new: u64, variances: [f64; 2]) -> bool {
        let (old, new) = (old as f64, new as f64);
        let noise = match self.old.period_nanos.zip(self.new.period_nanos) {
            Some((old_period, new_period)) => {
                // Numbers of samples are Poisson variables. This is the variance of the difference, if both
                // estimate the same time.
                let sampling = old * new_period as f64 / self.new.runs as f64
                    + new * old_period as f64 / self.old.runs as f64;
                let own = match self.repeats() {
                    0.0 => 0.0,
                    _ => self.spreads() * self.pooled(variances).sqrt(),
                };
                self.deviations * sampling.sqrt() + own.max(self.noise_of_whole() * old.min(new))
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
        if self.old.period_bytes.is_some() {
            format!(
                "within the sampling error, or of up to {}; ± has 95% confidence",
                format_bytes(LEAST_BYTES)
            )
        } else if self.old.period_nanos.is_some() {
            let percent = 100.0 * self.noise_of_whole();
            match self.repeats() {
                0.0 => format!(
                    "within the sampling error and {percent:.0}%, since there is only one run of each; `profile --runs 5` measures the spread"
                ),
                _ => format!(
                    "within the sampling error and the spread between runs, which for the whole is {percent:.1}%"
                ),
            }
        } else {
            let [own, all] = [TRACE_NOISE_OF_OWN, TRACE_NOISE_OF_ALL].map(|it| 100.0 * it);
            format!("within {own:.0}% of the span's time, or {all:.0}% of the time in all spans")
        }
    }

    /// A line for each side that says what it is.
    pub fn sides(&self) -> Vec<String> {
        let line = |(which, side): (&str, &Side)| {
            let runs = if side.runs > 1 {
                many(side.runs, "run")
            } else {
                "only one run".into()
            };
            match side.command.as_str() {
                "" => format!("{which}: {}", side.name),
                command => format!("{which}: {}, {runs} of {command}", side.name),
            }
        };
        let sides = [("old", self.old), ("new", self.new)].map(line);
        sides
            .into_iter()
            .chain(self.per_call.as_ref().map(|it| it.note.clone()))
            .collect()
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
