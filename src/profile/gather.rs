//! From the live call trees to a [`Profile`].

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::Ordering;

use super::model::{FunctionId, PathId, Profile, ProfileBuilder, nanos};
use super::text::{counted, format_nanos, share};
use super::uptime;
use ringtrace_core::clock;
use ringtrace_core::tree::{self, Label, Pool, Tree};

/// The share of the run above which the footer says what to leave untimed.
const COSTLY: f64 = 0.2;

/// The profile so far, over all threads. It waits for none of them, and resets nothing.
///
/// Calls that are still running are credited with their time so far.
///
/// ```
/// ringtrace::profile::start();
/// for _ in 0..3 {
///     let _span = ringtrace::span("step");
/// }
/// let profile = ringtrace::profile::snapshot();
/// assert_eq!((&*profile.rows()[0].name, profile.rows()[0].calls), ("step", 3));
/// print!("{}", profile.table());
/// ```
pub fn snapshot() -> Profile {
    tree::pool().map_or_else(Profile::default, |pool| {
        profile_of(pool, clock::nanos_per_tick())
    })
}

pub(super) fn profile_of(pool: &Pool, nanos_per_tick: f64) -> Profile {
    let mut gathering = Gathering {
        builder: ProfileBuilder::default(),
        functions: HashMap::new(),
        nanos_per_tick,
    };
    // All is read before any of it is worked on, so that running calls are seen at nearly one moment.
    let trees: Vec<_> = pool.trees().map(read).collect();
    let run = uptime::nanos(nanos_per_tick);
    trees.iter().for_each(|tree| gathering.add(tree));
    let mut profile = gathering.builder.finish(run, Vec::new());
    let call_cost = tree::ticks_per_call() * nanos_per_tick;
    profile.footer = footer(&profile, pool, run, call_cost);
    profile
}

/// One node, as it was read.
struct Reading {
    label: &'static Label<'static>,
    parent: Option<usize>,
    calls: u64,
    own: u64,
    merged: u64,
}

/// The nodes, newest first.
fn read(tree: &Tree) -> Vec<Reading> {
    let nodes = tree.nodes().map(|node| Reading {
        label: node.label,
        parent: node.parent.map(|parent| parent.index as usize),
        calls: node.calls(),
        own: node.own_ticks(),
        merged: node.merged_ticks(),
    });
    nodes.collect()
}

struct Gathering {
    builder: ProfileBuilder,
    /// By name, file and line: each expansion of a macro has a site of its own.
    functions: HashMap<(&'static str, &'static str, u32), FunctionId>,
    nanos_per_tick: f64,
}

impl Gathering {
    fn add(&mut self, tree: &[Reading]) {
        let nanos = |ticks: u64| (ticks as f64 * self.nanos_per_tick) as u64;
        let builder = &mut self.builder;
        // Comparing addresses spares hashing a function's name for each of its paths.
        let mut known: HashMap<*const Label, FunctionId> = HashMap::new();
        // By node index. The root, which is the oldest, has none.
        let mut paths: Vec<Option<PathId>> = vec![None];
        for node in tree.iter().rev().skip(1) {
            let label = node.label;
            let function = *known.entry(label).or_insert_with(|| {
                let new = || builder.function_at(label.name, label.file, label.line);
                let key = (label.name, label.file, label.line);
                *self.functions.entry(key).or_insert_with(new)
            });
            let path = (node.parent).map(|parent| builder.path(paths[parent], function));
            if let Some(path) = path {
                builder.add(path, node.calls, nanos(node.own));
                builder.add_merged(path, nanos(node.merged));
            } else {
                builder.add_pathless(function, node.calls, nanos(node.own), nanos(node.merged));
            }
            paths.push(path);
        }
    }
}

fn footer(profile: &Profile, pool: &Pool, run: u64, call_cost: f64) -> Vec<String> {
    let calls = profile.rows.iter().map(|row| row.calls).sum();
    let instrumented = profile.self_nanos();
    let mut lines = vec![format!(
        "{}, {}, {} in instrumented code, {} total run time",
        counted(profile.rows.len() as u64, "function"),
        counted(calls, "call"),
        format_nanos(instrumented),
        format_nanos(run),
    )];
    let threads = pool.threads.load(Ordering::Relaxed);
    let summed = threads > 1 && instrumented > run;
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
    // Threads that only wait swell the denominator, so the bar is the run itself.
    if cost as f64 > COSTLY * run as f64 {
        lines.extend(advice(profile, calls, call_cost));
    }

    if pool.merged_paths.load(Ordering::Relaxed) {
        lines.push(format!(
            "call paths were merged past the limit ({} deep, {} a thread, {} in all); the table is still exact",
            tree::MAX_DEPTH,
            tree::MAX_PATHS,
            tree::MAX_PATHS_IN_PROCESS,
        ));
    }
    if pool.merged_names.load(Ordering::Relaxed) {
        let (limit, other) = (tree::MAX_NAMES, tree::OTHER_NAMES);
        lines.push(format!(
            "span names past the first {limit} of a thread were merged into {other}"
        ));
    }
    if pool.too_deep.load(Ordering::Relaxed) {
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
        // `closure` alone would mean every closure.
        let place = row.location().filter(|_| row.name == "closure");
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
