//! Sums up spans into the rows and call paths of a profile, as the walk enters and leaves them.
//!
//! A task is one call that lasts as long as its life. Its self time and its place in the flame graph come from
//! its polls.

use foldhash::HashMap;
use ringtrace::__private::{FunctionId, Origin, PathId, ProfileBuilder};
use ringtrace::profile::Profile;

use super::links::{Group, Links, Role, TaskId};
use super::rows::{RowStats, Table};
use super::states::{Split, States};
use crate::spans::{Names, Span};

/// The most call paths in a flame graph. The time of any further one stays with its caller.
const MAX_PATHS: usize = 100_000;

/// What the profiler knows besides the spans.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub names: &'a Names,
    pub links: &'a Links,
    pub states: &'a States,
}

/// A span that the walk is in.
struct Level {
    row: usize,
    /// 0 for a task's later polls.
    calls: u64,
    task: Option<TaskId>,
    /// Its own path if `has_path`, and else that of the innermost span around it that has one.
    path: Option<PathId>,
    has_path: bool,
}

#[derive(Default)]
pub struct SpanProfiler {
    rows: Vec<RowStats>,
    /// The call paths and each row's function among them, if they are wanted.
    builder: ProfileBuilder<foldhash::fast::RandomState>,
    functions: Vec<FunctionId>,
    /// The rows of spans without a group, by the number of their name, and those of the others.
    by_name: Vec<Option<u32>>,
    by_group: HashMap<(u32, Group), u32>,
    /// The tasks whose call has been counted, and the path of the first poll of each.
    tasks: HashMap<TaskId, Option<PathId>>,
    /// When each task ended; and the row, that ancestor, the start and the end of each task that has one in its
    /// own row. Only what comes after the ancestor's end adds to the total.
    ends: HashMap<TaskId, i64>,
    nested: Vec<(usize, TaskId, i64, i64)>,
    stack: Vec<Level>,
    /// Only a flame graph needs call paths.
    pub wants_paths: bool,
    /// Whether [`MAX_PATHS`] was reached.
    pub merged_paths: bool,
    /// The time in outermost spans, and the states for it.
    pub coverage: (u64, Split),
}

impl SpanProfiler {
    #[inline]
    fn row(&mut self, name: u32, group: Group, context: Context<'_>) -> usize {
        if self.by_name.len() <= name as usize {
            self.by_name.resize(name as usize + 1, None);
        }
        let add = || {
            let row = RowStats {
                name,
                group,
                ..RowStats::default()
            };
            if self.wants_paths {
                let label = row.label(context.names, context.links);
                self.functions.push(self.builder.function(&label, "", 0));
            }
            self.rows.push(row);
            self.rows.len() as u32 - 1
        };
        (match group {
            0 => *self.by_name[name as usize].get_or_insert_with(add),
            _ => *self.by_group.entry((name, group)).or_insert_with(add),
        }) as usize
    }

    /// Takes a call or a poll.
    pub fn enter(&mut self, span: &Span, (role, group): (Role, Group), context: Context<'_>) {
        let row = self.row(span.name, group, context);
        let stats = &mut self.rows[row];
        if !context.states.is_empty() && !span.is_async() && stats.depth == 0 {
            let split = context.states.split(span.thread, span.start, span.end);
            stats.cpu_nanos = stats.cpu_nanos.saturating_add(split.running());
            stats.has_states |= split.known() > 0;
            if self.stack.is_empty() {
                self.coverage.0 = self.coverage.0.saturating_add(span.nanos());
                self.coverage.1.add(split);
            }
        }
        let (task, calls) = match role {
            Role::Poll(task) | Role::Life(task) => {
                (Some(task), u64::from(!self.tasks.contains_key(&task)))
            }
            Role::Call(task) => {
                stats.add_call(span, stats.depth == 0);
                self.ends.extend(task.map(|task| (task, span.end)));
                (task, 1)
            }
        };
        stats.depth += 1;
        let outer = self.stack.last();
        let (outer_path, may_have_path) = outer.map_or((None, true), |it| (it.path, it.has_path));
        let mut path = None;
        if self.wants_paths && may_have_path {
            let caller = task.and_then(|task| self.distant_parent(task, context));
            path = self.path(caller.or(outer_path), row);
        }
        if let Some(task) = task {
            self.tasks.entry(task).or_insert(path);
        }
        let (path, has_path) = (path.or(outer_path), path.is_some());
        self.stack.push(Level {
            row,
            calls,
            task,
            path,
            has_path,
        });
    }

    fn path(&mut self, caller: Option<PathId>, row: usize) -> Option<PathId> {
        let path = (self.builder).path_within(MAX_PATHS, caller, self.functions[row]);
        self.merged_paths |= path.is_none();
        path
    }

    /// The path of the task's parent, unless the walk is in that one's poll.
    fn distant_parent(&mut self, task: TaskId, context: Context<'_>) -> Option<PathId> {
        let parent = context.links.ancestors(task).next()?;
        if self.stack.iter().any(|level| level.task == Some(parent)) {
            return None;
        }
        let (mut path, mut unmet) = (None, Vec::new());
        for ancestor in context.links.ancestors(task) {
            path = self.tasks.get(&ancestor).copied().flatten();
            if path.is_some() {
                break;
            }
            unmet.push(context.links.task(ancestor));
        }
        for ancestor in unmet.into_iter().rev() {
            let row = self.row(ancestor.name, ancestor.group, context);
            path = Some(self.path(path, row)?);
        }
        path
    }

    pub fn leave(&mut self, self_nanos: u64) {
        let level = self
            .stack
            .pop()
            .expect("the walk enters a span before it leaves it");
        let stats = &mut self.rows[level.row];
        stats.depth -= 1;
        (stats.calls, stats.resumes) = (stats.calls + level.calls, stats.resumes + 1 - level.calls);
        stats.self_nanos = stats.self_nanos.saturating_add(self_nanos);
        let Some(&function) = self.functions.get(level.row) else {
            return;
        };
        if let (Some(path), true) = (level.path, level.has_path) {
            return self.builder.add(path, level.calls, self_nanos);
        }
        (self.builder).add_pathless(function, level.calls, self_nanos, 0);
        if let Some(caller) = level.path {
            self.builder.add_merged(caller, self_nanos);
        }
    }

    /// Takes a task's life, after all polls. It counts if one of those did, or if it `is_chosen` itself.
    pub fn add_life(&mut self, span: &Span, task: TaskId, is_chosen: bool, context: Context<'_>) {
        let (links, was_polled) = (context.links, self.tasks.contains_key(&task));
        if was_polled || is_chosen {
            let row = self.row(span.name, links.task(task).group, context);
            let stats = &mut self.rows[row];
            let row_of = |task: TaskId| (links.task(task).name, links.task(task).group);
            let outer = links.ancestors(task).find(|it| row_of(*it) == row_of(task));
            stats.add_call(span, outer.is_none());
            self.nested
                .extend(outer.map(|outer| (row, outer, span.start, span.end)));
            self.ends.insert(task, span.end);
            (stats.has_tasks, stats.calls) = (true, stats.calls + u64::from(!was_polled));
            if let Some(&function) = self.functions.get(row) {
                (self.builder).add_pathless(function, u64::from(!was_polled), 0, 0);
            }
        }
    }

    /// The table, and the call paths if they are wanted.
    pub fn finish(mut self, origin: Origin, context: Context<'_>) -> (Table, Profile) {
        for (row, outer, start, end) in self.nested {
            let from = self
                .ends
                .get(&outer)
                .map_or(start, |outer_end| (*outer_end).clamp(start, end));
            let total = &mut self.rows[row].total_nanos;
            *total = total.saturating_add(end.abs_diff(from));
        }
        for (row, function) in self.rows.iter().zip(self.functions) {
            self.builder.set_total(function, row.total_nanos);
            self.builder.add_resumes(function, row.resumes);
        }
        let has_cpu = self.coverage.1.known() > 0;
        let table = Table::new(
            self.rows,
            origin.clone(),
            has_cpu,
            context.names,
            context.links,
        );
        (table, self.builder.finish(origin))
    }
}
