//! The lines under the table, and the warning above it, which put a profile's [`Origin`] into words.

use std::cmp::Reverse;

use super::model::{Origin, Profile, TimedRun, nanos};
use super::text::{counted, format_nanos, share};
use ringtrace_core::tree;

/// The timers' share of the CPU time above which the report warns, and says what to leave untimed.
const COSTLY: f64 = 0.2;

pub(super) fn lines(profile: &Profile) -> Vec<String> {
    let calls = profile.calls();
    match &profile.origin {
        Origin::Timers(run) => timed_run(profile, run, calls),
        Origin::Samples | Origin::Heap => Vec::new(),
        Origin::Spans | Origin::AsyncSpans => vec![of_spans(profile, calls, profile.rows.len())],
    }
}

pub(super) fn of_spans(profile: &Profile, calls: u64, names: usize) -> String {
    let is_async = matches!(profile.origin, Origin::AsyncSpans);
    format!(
        "{} of {}; self% is of the {} in them",
        counted(calls, if is_async { "async span" } else { "span" }),
        counted(names as u64, "name"),
        format_nanos(profile.denominator),
    )
}

/// The warning that the times mostly show the timers, if they do.
pub(super) fn distortion(profile: &Profile) -> Option<String> {
    let Origin::Timers(run) = &profile.origin else {
        return None;
    };
    let overhead = Overhead::of(run, profile.entries());
    overhead.is_costly().then(|| {
        let advice = match cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            true => "for true times use `ringtrace profile`",
            false => "`ringtrace profile` gives true times, on Linux on x86-64",
        };
        format!(
            "the times are distorted, as the timers took about {}; {advice}",
            overhead.share()
        )
    })
}

/// What the timers cost, and the time to compare that with. That is CPU time where it is known, since waiting
/// and a busy machine add to the run time and not to the cost.
struct Overhead {
    nanos: u64,
    whole: u64,
    whole_name: &'static str,
}

impl Overhead {
    fn of(run: &TimedRun, entries: u64) -> Self {
        Self {
            nanos: (entries as f64 * run.call_cost) as u64,
            whole: run.cpu_nanos.unwrap_or(run.nanos),
            whole_name: run.cpu_nanos.map_or("the run", |_| "the CPU time"),
        }
    }

    fn is_costly(&self) -> bool {
        self.nanos as f64 > COSTLY * self.whole as f64
    }

    fn share(&self) -> String {
        format!(
            "{} of {}",
            share(self.nanos.min(self.whole), self.whole),
            self.whole_name
        )
    }
}

fn timed_run(profile: &Profile, run: &TimedRun, calls: u64) -> Vec<String> {
    let (threads, call_cost) = (run.threads, run.call_cost);
    let instrumented = profile.self_nanos();
    let mut lines = vec![format!(
        "{}, {}, {} in instrumented code, {} total run time",
        counted(profile.rows.len() as u64, "function"),
        counted(calls, "call"),
        format_nanos(instrumented),
        format_nanos(run.nanos),
    )];
    if threads > 1 {
        let whole = if instrumented > run.nanos {
            "the time in instrumented code"
        } else {
            "the total run time"
        };
        let denominator = format_nanos(profile.denominator);
        lines.push(format!(
            "times are summed over {threads} threads; self% is of {denominator}, {whole}"
        ));
    }

    let overhead = Overhead::of(run, profile.entries());
    lines.push(format!(
        "the timers cost about {} ({call_cost:.0}ns a call), {}",
        format_nanos(overhead.nanos),
        overhead.share(),
    ));
    if overhead.is_costly() {
        lines.extend(advice(profile, calls, call_cost));
    }
    lines.extend(limits(run));
    lines
}

/// A line for each limit that the run reached.
pub(super) fn limits(run: &TimedRun) -> Vec<String> {
    let mut lines = Vec::new();
    if run.merged_paths {
        lines.push(format!(
            "call paths were merged past the limit ({} deep, {} a thread, {} in all); the table is still exact",
            tree::MAX_DEPTH,
            tree::MAX_PATHS,
            tree::MAX_PATHS_IN_PROCESS,
        ));
    }
    if run.merged_names {
        let (limit, other) = (tree::MAX_NAMES, tree::OTHER_NAMES);
        lines.push(format!(
            "span names past the first {limit} of a thread were merged into {other}"
        ));
    }
    if run.too_deep {
        let limit = tree::MAX_OPEN_CALLS;
        lines.push(format!(
            "calls nested more than {limit} deep were counted, and their time merged into their caller's"
        ));
    }
    lines
}

/// Names the functions that take many of the calls and do little in each.
fn advice(profile: &Profile, calls: u64, call_cost: f64) -> Option<String> {
    let mut hot: Vec<_> = profile.rows.iter().collect();
    hot.retain(|row| (nanos(row.self_time) / row.calls) as f64 <= call_cost * 10.0);
    hot.sort_by_key(|row| Reverse(row.calls));
    let least = (calls / 50).min(hot.first()?.calls / 2);
    let mut names = Vec::new();
    for row in hot.iter().take_while(|row| row.calls >= least) {
        // The name alone would mean every closure of its function.
        let place = row.location().filter(|_| row.name.ends_with("{{closure}}"));
        let name = format!("'{}'", place.as_ref().unwrap_or(&row.name));
        if names.len() < 5 && !names.contains(&name) {
            names.push(name);
        }
    }
    let remedy = if cfg!(ringtrace_injected) {
        format!("try --exclude-fn {}", names.join(" --exclude-fn "))
    } else {
        let names = names.join(", ");
        format!("candidates for #[instrument(skip)] or --exclude-fn: {names}")
    };
    Some(format!(
        "that inflates small, hot functions and their callers; {remedy}"
    ))
}
