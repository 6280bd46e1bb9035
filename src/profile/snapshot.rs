//! Reads the live call trees into a [`Profile`].

use std::collections::HashMap;
use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::Ordering;

use super::builder::{FunctionId, PathId, ProfileBuilder};
use super::model::{Origin, Profile, TimedRun};
use super::uptime;
use crate::env;
use crate::os::PerProcess;
use ringtrace_core::clock;
use ringtrace_core::site::Site;
use ringtrace_core::tree::{self, Callee, Label, Node, Pool, PoolWriter, Tree};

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
    // Read every node first, so that running calls are seen at nearly one moment.
    let read = |node: &'static Node| (node, node.calls(), node.self_ticks(), node.pathless_ticks());
    let read_tree = |tree: &Tree| Vec::from_iter(tree.nodes().map(read));
    let trees: Vec<_> = pool.trees().map(read_tree).collect();
    // Relaxed: the pool's counters and flags are statistics.
    let run = TimedRun {
        command: command(),
        nanos: uptime::nanos(nanos_per_tick),
        cpu_nanos: uptime::cpu_nanos(),
        threads: pool.threads.load(Ordering::Relaxed),
        call_cost: ticks_per_call() * nanos_per_tick,
        merged_paths: pool.merged_paths.load(Ordering::Relaxed),
        merged_names: pool.merged_names.load(Ordering::Relaxed),
        too_deep: pool.too_deep.load(Ordering::Relaxed),
    };

    let nanos = |ticks: u64| (ticks as f64 * nanos_per_tick) as u64;
    let mut builder: ProfileBuilder = ProfileBuilder::default();
    // By name, file and line: each expansion of a macro has a site of its own.
    let mut by_location = HashMap::new();
    // Comparing addresses spares hashing a function's name for each of its paths.
    let mut by_address: HashMap<*const Label, FunctionId> = HashMap::new();
    for tree in &trees {
        // By node index. The root, which is the oldest, has none.
        let mut paths: Vec<Option<PathId>> = vec![None];
        for &(node, calls, self_ticks, pathless_ticks) in tree.iter().rev().skip(1) {
            let function = *by_address.entry(node.label).or_insert_with(|| {
                let (name, file, line) = (node.label.name, node.label.file, node.label.line);
                let new = || builder.function(name, file, line);
                *by_location.entry((name, file, line)).or_insert_with(new)
            });
            builder.add_resumes(function, node.resumes());
            let (own, pathless) = (nanos(self_ticks), nanos(pathless_ticks));
            let caller = node.parent.map(|parent| paths[parent.index as usize]);
            let path = caller.map(|caller| builder.path(caller, function));
            if let Some(path) = path {
                builder.add(path, calls, own);
                builder.add_merged(path, pathless);
            } else {
                builder.add_pathless(function, calls, own, pathless);
            }
            paths.push(path);
        }
    }
    builder.finish(Origin::Timers(run))
}

/// The program's file name. Its arguments may hold secrets, and follow only if the environment asks for them.
fn command() -> Vec<String> {
    let mut words = std::env::args_os();
    let program = words.next().unwrap_or_default();
    let program = Path::new(&program).file_name().unwrap_or(&program);
    let keeps_args = env::parsed("RINGTRACE_KEEP_ARGS", env::parse_flag) == Some(true);
    let words = [program.to_owned()]
        .into_iter()
        .chain(words.filter(|_| keeps_args));
    words.map(|word| word.to_string_lossy().into()).collect()
}

/// What timing one call costs: the best of a few runs on a tree that no report shows.
fn ticks_per_call() -> f64 {
    const CALLS: u32 = 200;
    static SCRATCH: PerProcess<Pool> = PerProcess::new(Pool::default);
    static SITE: Site = Site::new("", "", "", 0);

    let writer = PoolWriter::new(SCRATCH.get());
    let run = |_| {
        let start = clock::ticks();
        for _ in 0..CALLS {
            if black_box(&writer).enter(Callee::Site(&SITE), clock::ticks()) {
                writer.leave(clock::ticks());
            }
        }
        clock::ticks().saturating_sub(start)
    };
    let best = (0..5).map(run).min().unwrap_or(0);
    writer.finish(clock::ticks());
    best as f64 / f64::from(CALLS)
}
