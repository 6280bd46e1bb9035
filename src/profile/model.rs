//! A profile as plain data, and the builder that every profile comes from.

use std::collections::HashMap;
use std::iter::successors;
use std::time::Duration;

use ringtrace_core::tree::fold::{self, Place, Step};

/// Where the time went, at one moment. [`snapshot`](super::snapshot) takes one.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub(super) rows: Vec<Row>,
    /// A parent comes before its children.
    pub(super) paths: Vec<Path>,
    pub(super) columns: Vec<String>,
    /// What a share is a share of, in nanoseconds.
    pub(super) denominator: u64,
    pub(super) footer: Vec<String>,
}

impl Profile {
    /// One row for each function that was called, the largest self time first.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }
}

/// One function or span, over all threads and call paths. Times are wall-clock, and include the time
/// so far of calls that are still running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The name of the function or span.
    pub name: String,
    /// Its source file, as `file!()` gives it.
    pub file: String,
    /// Its line in that file.
    pub line: u32,
    /// How often it was called. Never zero.
    pub calls: u64,
    /// The time in it, without the instrumented functions that it called.
    pub self_time: Duration,
    /// The time in it and all that it called. Of recursive calls, only the outermost counts.
    pub total_time: Duration,
    pub(super) cells: Vec<String>,
    pub(super) remark: String,
}

impl Row {
    /// `file:line`, if there is one.
    pub(super) fn location(&self) -> Option<String> {
        (!self.file.is_empty()).then(|| format!("{}:{}", self.file, self.line))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Path {
    pub parent: Option<usize>,
    /// An index into the rows.
    pub row: usize,
    pub calls: u64,
    /// The nanoseconds in calls from here that have no path of their own.
    pub merged: u64,
    /// In nanoseconds. Until the builder finishes, without the children.
    pub total: u64,
    outermost: bool,
}

/// A function of a [`ProfileBuilder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(usize);

/// A call path of a [`ProfileBuilder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PathId(usize);

/// Makes a [`Profile`] from call paths. A total is the sum of the self times at and under a path.
#[derive(Debug, Default)]
pub struct ProfileBuilder {
    profile: Profile,
    edges: HashMap<(Option<PathId>, FunctionId), PathId>,
    /// For each function, whether it is on any path.
    placed: Vec<bool>,
    totals: HashMap<FunctionId, u64>,
}

impl ProfileBuilder {
    /// A new function, without a location. Each call makes another, whatever the name.
    pub fn function(&mut self, name: &str) -> FunctionId {
        self.function_at(name, "", 0)
    }

    pub(super) fn function_at(&mut self, name: &str, file: &str, line: u32) -> FunctionId {
        self.profile.rows.push(Row {
            name: name.to_owned(),
            file: file.to_owned(),
            line,
            ..Row::default()
        });
        self.placed.push(false);
        FunctionId(self.placed.len() - 1)
    }

    /// The path of a call of `function` from `caller`. Recursion leads back to an earlier path.
    pub fn path(&mut self, caller: Option<PathId>, function: FunctionId) -> PathId {
        let paths = &mut self.profile.paths;
        *self.edges.entry((caller, function)).or_insert_with(|| {
            let parent = caller.map(|caller| caller.0);
            let may_recur = std::mem::replace(&mut self.placed[function.0], true);
            let lineage = successors(parent.filter(|_| may_recur), |&path| paths[path].parent);
            let place = fold::place(lineage.map(|node| Step {
                node,
                is_callee: paths[node].row == function.0,
                outermost: paths[node].outermost,
            }));
            match place {
                Place::Ancestor(path) => PathId(path),
                Place::New { outermost } => {
                    paths.push(Path {
                        parent,
                        row: function.0,
                        calls: 0,
                        merged: 0,
                        total: 0,
                        outermost,
                    });
                    PathId(paths.len() - 1)
                }
            }
        })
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

    /// Adds calls that the table shows and the flame graph does not.
    pub fn add_pathless(&mut self, function: FunctionId, calls: u64, own: u64, total: u64) {
        let row = &mut self.profile.rows[function.0];
        row.calls = row.calls.saturating_add(calls);
        row.self_time = row.self_time.saturating_add(Duration::from_nanos(own));
        row.total_time = row.total_time.saturating_add(Duration::from_nanos(total));
    }

    /// Gives the table this total for a function, in place of the sum over its paths.
    pub fn set_total(&mut self, function: FunctionId, nanos: u64) {
        self.totals.insert(function, nanos);
    }

    /// Adds columns before `function`.
    pub fn set_columns(&mut self, headings: &[&str]) {
        self.profile.columns = headings.iter().map(|&text| text.to_owned()).collect();
    }

    /// Fills in a function's added columns.
    pub fn set_cells(&mut self, function: FunctionId, cells: Vec<String>) {
        self.profile.rows[function.0].cells = cells;
    }

    /// Shows `[remark]` after a function's name.
    pub fn set_remark(&mut self, function: FunctionId, remark: &str) {
        remark.clone_into(&mut self.profile.rows[function.0].remark);
    }

    /// The profile, without the functions that took no calls and no time. Shares are of
    /// `denominator_nanos`, or of the sum of the self times if that is larger.
    pub fn finish(self, denominator_nanos: u64, footer: Vec<String>) -> Profile {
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
        for (function, nanos) in self.totals {
            rows[function.0].total_time = Duration::from_nanos(nanos);
        }
        for row in rows.iter_mut() {
            // Only a call that began before profiling did has time and no count.
            row.calls = row.calls.max(u64::from(!row.total_time.is_zero()));
            row.total_time = row.total_time.max(row.self_time);
        }
        sort_rows(&mut profile);
        profile.denominator = denominator_nanos.max(profile.self_nanos());
        profile.footer = footer;
        profile
    }
}

/// Sorts the rows and drops those with no calls. A path that loses its row has no time, and its
/// `row` is then out of range.
fn sort_rows(profile: &mut Profile) {
    let mut moved_to = vec![usize::MAX; profile.rows.len()];
    let rows = std::mem::take(&mut profile.rows).into_iter().enumerate();
    let mut rows: Vec<_> = rows.filter(|(_, row)| row.calls > 0).collect();
    rows.sort_by(|(_, a), (_, b)| (b.self_time, &a.name).cmp(&(a.self_time, &b.name)));
    for (before, row) in rows {
        moved_to[before] = profile.rows.len();
        profile.rows.push(row);
    }
    for path in &mut profile.paths {
        path.row = moved_to[path.row];
    }
}

impl Profile {
    /// The sum of the self times.
    pub(super) fn self_nanos(&self) -> u64 {
        let times = self.rows.iter().map(|row| nanos(row.self_time));
        times.fold(0, u64::saturating_add)
    }
}

pub(super) fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
