//! The lines under the table, which put a profile's [`Origin`] into words.

use std::cmp::Reverse;

use super::model::{Origin, Profile, TimedRun, nanos};
use super::text::{counted, format_nanos, share};
use ringtrace_core::tree;

/// The timers' share of the run above which the footer says what to leave untimed.
const COSTLY: f64 = 0.2;

pub(super) fn lines(profile: &Profile) -> Vec<String> {
    let calls = profile.rows.iter().map(|row| row.calls).sum();
    let noun = match &profile.origin {
        Origin::Timers(run) => return timed_run(profile, run, calls),
        Origin::Samples => return Vec::new(),
        Origin::Spans => "span",
        Origin::AsyncSpans => "async span",
    };
    vec![format!(
        "{} of {}; self% is of the {} in them",
        counted(calls, noun),
        counted(profile.rows.len() as u64, "name"),
        format_nanos(profile.denominator),
    )]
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
    let summed = threads > 1 && instrumented > run.nanos;
    if threads > 1 {
        let whole = if summed {
            "the time in instrumented code"
        } else {
            "the total run time"
        };
        let denominator = format_nanos(profile.denominator);
        lines.push(format!(
            "times are summed over {threads} threads; self% is of {denominator}, {whole}"
        ));
    }

    let cost = (calls as f64 * call_cost) as u64;
    lines.push(format!(
        "the timers cost about {} ({call_cost:.0}ns a call), {} of {}",
        format_nanos(cost),
        share(cost.min(profile.denominator), profile.denominator),
        if summed { "that time" } else { "the run" },
    ));
    // Threads that only wait add to the denominator, so compare with the run time.
    if cost as f64 > COSTLY * run.nanos as f64 {
        lines.extend(advice(profile, calls, call_cost));
    }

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
