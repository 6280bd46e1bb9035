//! The builder that every [`Profile`] comes from. It folds recursion, sums totals and sorts the rows.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::iter::successors;
use std::mem::{replace, take};
use std::time::Duration;

use super::model::{Metric, Origin, Path, Profile, Row, Unit};
use ringtrace_core::tree::fold::{self, Target};

/// A function of a [`ProfileBuilder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(usize);

/// A call path of a [`ProfileBuilder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PathId(usize);

/// Makes a [`Profile`] from calls. A total is the sum of the self times at and under a path.
///
/// A caller that looks up a path for every call can choose a faster hasher `S`.
#[derive(Debug, Default)]
pub struct ProfileBuilder<S = RandomState> {
    /// Until `finish`, the rows are unsorted, their `entries` leave out the calls, and a path's total leaves
    /// out its children.
    profile: Profile,
    edges: HashMap<(Option<PathId>, FunctionId), PathId, S>,
    /// For each function, whether it is on any path.
    has_path: Vec<bool>,
    exact_totals: Vec<(FunctionId, u64)>,
}

impl<S: BuildHasher> ProfileBuilder<S> {
    /// A new function, whatever the name. An empty `file` means that it has no location.
    pub fn function(&mut self, name: &str, file: &str, line: u32) -> FunctionId {
        self.profile.rows.push(Row {
            name: name.to_owned(),
            file: file.to_owned(),
            line,
            ..Row::default()
        });
        self.has_path.push(false);
        FunctionId(self.has_path.len() - 1)
    }

    /// The path of a call of `function` from `caller`. Recursion leads back to an earlier path.
    pub fn path(&mut self, caller: Option<PathId>, function: FunctionId) -> PathId {
        let paths = &mut self.profile.paths;
        *self.edges.entry((caller, function)).or_insert_with(|| {
            let (parent, row) = (caller.map(|caller| caller.0), function.0);
            let may_recur = replace(&mut self.has_path[row], true);
            let ancestors = successors(parent.filter(|_| may_recur), |&path| paths[path].parent);
            let is_callee = |path: usize| paths[path].row == row;
            match fold::target(ancestors, is_callee, |path| paths[path].outermost) {
                Target::Ancestor(path) => PathId(path),
                Target::New { outermost } => {
                    paths.push(Path {
                        parent,
                        row,
                        outermost,
                        ..Path::default()
                    });
                    PathId(paths.len() - 1)
                }
            }
        })
    }

    /// Like [`Self::path`], but once there are `limit` paths, only an outermost call gets a new one.
    pub fn path_within(
        &mut self,
        limit: usize,
        caller: Option<PathId>,
        function: FunctionId,
    ) -> Option<PathId> {
        let known = self.edges.get(&(caller, function)).copied();
        let may_add = caller.is_none() || self.edges.len() < limit;
        known.or_else(|| may_add.then(|| self.path(caller, function)))
    }

    /// Adds calls and self time to a path, and so to its function.
    pub fn add(&mut self, path: PathId, calls: u64, self_nanos: u64) {
        let path = &mut self.profile.paths[path.0];
        path.calls = path.calls.saturating_add(calls);
        path.total = path.total.saturating_add(self_nanos);
        let function = FunctionId(path.row);
        self.add_pathless(function, calls, self_nanos, 0);
    }

    /// Adds the time of calls from `path` that have no path. They go to [`Self::add_pathless`] too.
    pub fn add_merged(&mut self, path: PathId, nanos: u64) {
        let path = &mut self.profile.paths[path.0];
        path.merged = path.merged.saturating_add(nanos);
        path.total = path.total.saturating_add(nanos);
    }

    /// Adds calls that the table shows and the flame graph does not. Times are nanoseconds.
    pub fn add_pathless(&mut self, function: FunctionId, calls: u64, own: u64, total: u64) {
        let row = &mut self.profile.rows[function.0];
        row.calls = row.calls.saturating_add(calls);
        row.self_time = row.self_time.saturating_add(Duration::from_nanos(own));
        row.total_time = row.total_time.saturating_add(Duration::from_nanos(total));
    }

    /// Adds entries of a function that went on with a call, and began none.
    pub fn add_resumes(&mut self, function: FunctionId, resumes: u64) {
        let row = &mut self.profile.rows[function.0];
        row.entries = row.entries.saturating_add(resumes);
    }

    /// Gives a function this total, in place of the sum over its paths.
    pub fn set_total(&mut self, function: FunctionId, nanos: u64) {
        self.exact_totals.push((function, nanos));
    }

    /// Adds a metric to the end of the list.
    pub fn add_metric(&mut self, name: &str, unit: Unit) {
        let name = name.to_owned();
        self.profile.metrics.push(Metric { name, unit });
    }

    /// Gives a function its values, in the order of the metrics.
    pub fn set_values(&mut self, function: FunctionId, values: Vec<u64>) {
        self.profile.rows[function.0].values = values;
    }

    /// The profile, without the functions that took no calls and no time. Shares are of the run time, if
    /// `origin` has one, or of the sum of the self times if that is larger.
    pub fn finish(self, origin: Origin) -> Profile {
        let mut profile = self.profile;
        let Profile { rows, paths, .. } = &mut profile;
        for index in (0..paths.len()).rev() {
            let Path { row, total, .. } = paths[index];
            if let Some(parent) = paths[index].parent {
                paths[parent].total = paths[parent].total.saturating_add(total);
            }
            if paths[index].outermost {
                rows[row].total_time += Duration::from_nanos(total);
            }
        }
        for (function, nanos) in self.exact_totals {
            rows[function.0].total_time = Duration::from_nanos(nanos);
        }
        for row in rows.iter_mut() {
            row.entries = row.entries.saturating_add(row.calls);
            // Only a call that began before profiling did has time and no count.
            row.calls = row.calls.max(u64::from(!row.total_time.is_zero()));
            row.entries = row.entries.max(row.calls);
            row.total_time = row.total_time.max(row.self_time);
        }
        sort_rows(&mut profile);
        profile.denominator = match &origin {
            Origin::Timers(run) => profile.self_nanos().max(run.nanos),
            _ => profile.self_nanos(),
        };
        profile.origin = origin;
        profile
    }
}

/// Sorts the rows, drops those with no calls, and points the paths to the new indices.
fn sort_rows(Profile { rows, paths, .. }: &mut Profile) {
    let mut order: Vec<_> = (0..rows.len()).filter(|&row| rows[row].calls > 0).collect();
    order.sort_by_key(|&row| (Reverse(rows[row].self_time), &rows[row].name));
    let mut moved_to = vec![usize::MAX; rows.len()];
    for (after, &before) in order.iter().enumerate() {
        moved_to[before] = after;
    }
    *rows = order.iter().map(|&row| take(&mut rows[row])).collect();
    for path in paths {
        path.row = moved_to[path.row];
    }
}
