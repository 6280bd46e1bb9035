//! Sums up spans into the rows and call paths of a profile, as the walk enters and leaves them.
//!
//! A task is one call that lasts as long as its life. Its self time and its place in the flame graph come from
//! its polls.

use anyhow::Result;
use foldhash::HashMap;
use ringtrace::__private::{FunctionId, Origin, PathId, ProfileBuilder, UNKNOWN};
use ringtrace::profile::Profile;

use super::durations::Overflow;
use super::rows::{Context, RowStats, Table};
use super::states::{Split, States};
use super::tasks::{Group, Role, TaskId, Tasks};
use crate::Flaws;
use crate::spans::{Index, Span, Spans, Step, Time};

/// The most call paths in a flame graph. The time of any further one stays with its caller.
const MAX_PATHS: usize = 100_000;

/// A trace's spans, summed up.
pub struct Totals {
    /// For the threads' spans and tasks, and for other async spans.
    pub tables: [Table; 2],
    /// Of the threads' spans, if they were asked for; and whether there were too many.
    pub paths: Profile,
    pub merged_paths: bool,
    /// The time in the threads' outermost spans, and the states for it.
    pub outermost: (u64, Split),
    pub index: Index,
    pub flaws: Flaws,
}

impl Totals {
    /// `chosen` says for each thread whether it counts. Only a flame graph `wants_paths`.
    pub fn new(
        spans: Spans,
        tasks: &Tasks,
        states: &States,
        chosen: &[bool],
        wants_paths: bool,
    ) -> Result<Self> {
        let (mut on_threads, mut of_async) = (Profiler::default(), Profiler::default());
        on_threads.wants_paths = wants_paths;
        // For each span that the walk is in, whether a profiler has entered it.
        let mut entered = Vec::new();
        let (index, flaws) = spans.walk(|step, index| {
            let context = Context {
                names: &index.names,
                tasks,
                states,
            };
            match step {
                Step::Enter(span, _) => {
                    let span = &tasks.corrected(span);
                    let ((role, group), is_chosen) = (tasks.of(span), chosen[span.thread as usize]);
                    entered.push(is_chosen && !matches!(role, Role::Life(_) | Role::ReusedLife));
                    match role {
                        Role::Life(task) => on_threads.add_life(span, task, is_chosen, context),
                        _ if entered.last() == Some(&false) => {}
                        _ if span.is_async() => of_async.enter(span, role, group, context),
                        _ => on_threads.enter(span, role, group, context),
                    }
                    for profiler in [&mut on_threads, &mut of_async] {
                        profiler.overflow.step(&mut profiler.rows)?;
                    }
                }
                Step::Leave(span, mut time, _) if entered.pop() == Some(true) => {
                    match span.is_async() {
                        true => {
                            time.own = time.own.min(tasks.corrected(span).nanos());
                            of_async.leave(time)
                        }
                        false => on_threads.leave(time),
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        let (merged_paths, outermost) = (on_threads.merged_paths, on_threads.outermost);
        let context = Context {
            names: &index.names,
            tasks,
            states,
        };
        let (on_threads, paths) = on_threads.finish(Origin::Spans, context)?;
        let tables = [on_threads, of_async.finish(Origin::AsyncSpans, context)?.0];
        Ok(Self {
            tables,
            paths,
            merged_paths,
            outermost,
            index,
            flaws,
        })
    }
}

/// A span that the walk is in.
struct Level {
    row: usize,
    /// 1, or 0 for a task's later polls.
    calls: u64,
    task: Option<TaskId>,
    /// Its call path. If it got none, `has_path` is false and this is its nearest caller's.
    path: Option<PathId>,
    has_path: bool,
}

#[derive(Default)]
struct Profiler {
    rows: Vec<RowStats>,
    overflow: Overflow,
    time: Time,
    /// The call paths, the function in them for each row, and the one that stands for unknown time.
    builder: ProfileBuilder<foldhash::fast::RandomState>,
    functions: Vec<FunctionId>,
    unknown: Option<FunctionId>,
    /// Row indices: by name for spans without a group, and by name and group for the others.
    by_name: Vec<Option<u32>>,
    by_group: HashMap<(u32, Group), u32>,
    /// The tasks that have been counted as a call, each with the path of its first poll.
    tasks: HashMap<TaskId, Option<PathId>>,
    /// When each task ended.
    ends: HashMap<TaskId, i64>,
    /// The tasks that an ancestor with the same name started: their row, that ancestor, their start and their end. As
    /// with recursion, the total must not have the time twice, so it gets only the part after the ancestor's end.
    nested: Vec<(usize, TaskId, i64, i64)>,
    stack: Vec<Level>,
    wants_paths: bool,
    merged_paths: bool,
    outermost: (u64, Split),
}

impl Profiler {
    #[inline]
    fn row(&mut self, name: u32, group: Group, context: Context<'_>) -> usize {
        if self.by_name.len() <= name as usize {
            self.by_name.resize(name as usize + 1, None);
        }
        let add = || {
            let mut row = RowStats::default();
            (row.name, row.group) = (name, group);
            if self.wants_paths {
                let label = row.label(context.names, context.tasks);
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
    #[inline(always)]
    fn enter(&mut self, span: &Span, role: Role, group: Group, context: Context<'_>) {
        let row = self.row(span.name, group, context);
        let stats = &mut self.rows[row];
        if !context.states.is_empty() && !span.is_async() && stats.depth == 0 {
            let split = context.states.split(span.thread, span.start, span.end);
            stats.cpu_nanos = stats.cpu_nanos.saturating_add(split.running());
            stats.has_states |= split.known() > 0;
            if self.stack.is_empty() {
                self.outermost.0 = self.outermost.0.saturating_add(span.nanos());
                self.outermost.1.add(split);
            }
        }
        let (task, calls) = match role {
            Role::Poll(task) | Role::Life(task) => {
                (Some(task), u64::from(!self.tasks.contains_key(&task)))
            }
            Role::UnsureLife(_) | Role::ReusedLife => {
                stats.add_call(span, true);
                stats.is_unsure = true;
                (None, 1)
            }
            Role::Call(task) => {
                stats.add_call(span, stats.depth == 0);
                task.inspect(|task| _ = self.ends.insert(*task, span.end));
                (task, 1)
            }
        };
        stats.depth += 1;
        let outer = self.stack.last();
        let (outer_path, may_have_path) = outer.map_or((None, true), |it| (it.path, it.has_path));
        let mut path = None;
        if self.wants_paths && may_have_path {
            let caller = task.and_then(|task| self.path_of_parent_task(task, context));
            path = self.path(caller.or(outer_path), row);
        }
        task.inspect(|task| _ = self.tasks.entry(*task).or_insert(path));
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

    /// A spawned task is drawn on its parent, wherever it is polled. `None` if the walk is inside the parent's poll,
    /// where the stack gives the path.
    fn path_of_parent_task(&mut self, task: TaskId, context: Context<'_>) -> Option<PathId> {
        let parent = context.tasks.ancestors(task).next()?;
        if self.stack.iter().any(|level| level.task == Some(parent)) {
            return None;
        }
        // Ancestors that ran on a thread which the walk has yet to reach get their paths here.
        let (mut path, mut pathless) = (None, Vec::new());
        for ancestor in context.tasks.ancestors(task) {
            path = self.tasks.get(&ancestor).copied().flatten();
            if path.is_some() {
                break;
            }
            pathless.push(context.tasks.task(ancestor));
        }
        for ancestor in pathless.into_iter().rev() {
            let row = self.row(ancestor.name, ancestor.group, context);
            path = Some(self.path(path, row)?);
        }
        path
    }

    #[inline(always)]
    fn leave(&mut self, time: Time) {
        let level = self.stack.pop().expect("the walk entered it");
        let stats = &mut self.rows[level.row];
        stats.depth -= 1;
        (stats.calls, stats.resumes) = (stats.calls + level.calls, stats.resumes + 1 - level.calls);
        stats.self_nanos = stats.self_nanos.saturating_add(time.own);
        stats.unknown_nanos = stats.unknown_nanos.saturating_add(time.unknown());
        self.time.add(time);
        let Some(&function) = self.functions.get(level.row) else {
            return;
        };
        if time.missing > 0 {
            let unknown =
                *(self.unknown).get_or_insert_with(|| self.builder.function(UNKNOWN, "", 0));
            let path = self.builder.path(level.path, unknown);
            self.builder.add(path, 0, time.missing);
        }
        if let (Some(path), true) = (level.path, level.has_path) {
            return self.builder.add(path, level.calls, time.own);
        }
        (self.builder).add_pathless(function, level.calls, time.own, 0);
        level
            .path
            .inspect(|it| self.builder.add_merged(*it, time.own));
    }

    /// Takes a task's life, after all polls. It counts if one of those did, or if it `is_chosen` itself.
    fn add_life(&mut self, span: &Span, task: TaskId, is_chosen: bool, context: Context<'_>) {
        let (tasks, was_polled) = (context.tasks, self.tasks.contains_key(&task));
        if was_polled || is_chosen {
            let row = self.row(span.name, tasks.task(task).group, context);
            let stats = &mut self.rows[row];
            let row_of = |task: TaskId| (tasks.task(task).name, tasks.task(task).group);
            let outer = tasks.ancestors(task).find(|it| row_of(*it) == row_of(task));
            stats.add_call(span, outer.is_none());
            stats.began_earlier += u64::from(tasks.task(task).began_earlier);
            (self.nested).extend(outer.map(|outer| (row, outer, span.start, span.end)));
            self.ends.insert(task, span.end);
            (stats.has_tasks, stats.calls) = (true, stats.calls + u64::from(!was_polled));
            if let Some(&function) = self.functions.get(row) {
                (self.builder).add_pathless(function, u64::from(!was_polled), 0, 0);
            }
        }
    }

    /// The table, and the call paths if they are wanted.
    fn finish(mut self, origin: Origin, context: Context<'_>) -> Result<(Table, Profile)> {
        self.overflow.finish(&mut self.rows)?;
        for (row, outer, start, end) in self.nested {
            let from = self
                .ends
                .get(&outer)
                .map_or(start, |it| (*it).clamp(start, end));
            let total = &mut self.rows[row].total_nanos;
            *total = total.saturating_add(end.abs_diff(from));
        }
        for (row, function) in self.rows.iter().zip(self.functions) {
            self.builder.set_total(function, row.total_nanos);
            self.builder.add_resumes(function, row.resumes);
        }
        let has_cpu = self.outermost.1.known() > 0;
        let table = Table::new(self.rows, self.time, origin.clone(), has_cpu, context);
        Ok((table, self.builder.finish(origin)))
    }
}
