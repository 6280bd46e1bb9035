//! Sums up spans into the rows and call paths of a profile, as the walk enters and leaves them.
//!
//! A task is one call that lasts as long as its life. Its self time and its place in the flame graph come from
//! its polls.

use foldhash::HashMap;
use ringtrace::__private::{FunctionId, Origin, PathId, ProfileBuilder, Unit};
use ringtrace::profile::Profile;

use super::links::{Group, Links, Role, TaskId};
use super::states::{Split, States};
use crate::spans::{Names, Span};

/// The most call paths in a flame graph. The time of any further one stays with its caller.
const MAX_PATHS: usize = 100_000;

/// A row's values are these percentiles of its durations, and then those below.
const PERCENTILES: [(&str, usize); 4] = [("p50", 50), ("p95", 95), ("p99", 99), ("max", 100)];
/// How many of its spans never ended.
pub const NEVER_ENDED: usize = PERCENTILES.len();
/// Its time on a CPU, if the trace has states for any of it.
pub const CPU: usize = NEVER_ENDED + 1;

/// What the profiler knows besides the spans.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub names: &'a Names,
    pub links: &'a Links,
    pub states: &'a States,
}

/// What a row's label was made of, and what the profile has no place for.
pub struct RowFacts {
    /// The name, and the argument of `--by` with its value.
    pub name: String,
    pub by: Option<(String, String)>,
    pub has_tasks: bool,
    /// Its async spans are those of only some calls.
    pub is_partial: bool,
}

/// What the builder does not work out for a row.
struct RowStats {
    facts: RowFacts,
    function: FunctionId,
    /// How many spans of this row the walk is in. Only the outermost adds to `total_nanos` and `split`.
    depth: u64,
    total_nanos: u64,
    split: Split,
    never_ended: u64,
    durations: Vec<u64>,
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
    builder: ProfileBuilder<foldhash::fast::RandomState>,
    rows: Vec<RowStats>,
    /// The rows of spans without a group, by the number of their name, and those of the others.
    by_name: Vec<Option<usize>>,
    by_group: HashMap<(u32, Group), usize>,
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
            let (text, by) = (context.names.text(name), context.links.argument(group));
            let label = label(text, by);
            self.rows.push(RowStats {
                facts: RowFacts {
                    name: text.to_owned(),
                    by: by.map(|(key, value)| (key.to_owned(), value.to_owned())),
                    has_tasks: false,
                    is_partial: context.links.partial.contains(&name),
                },
                function: self.builder.function(&label, "", 0),
                depth: 0,
                total_nanos: 0,
                split: Split::default(),
                never_ended: 0,
                durations: Vec::new(),
            });
            self.rows.len() - 1
        };
        match group {
            0 => *self.by_name[name as usize].get_or_insert_with(add),
            _ => *self.by_group.entry((name, group)).or_insert_with(add),
        }
    }

    /// Takes a call or a poll.
    pub fn enter(&mut self, span: &Span, (role, group): (Role, Group), context: Context<'_>) {
        let row = self.row(span.name, group, context);
        let stats = &mut self.rows[row];
        if !context.states.is_empty() && !span.is_async() && stats.depth == 0 {
            let split = context.states.split(span.thread, span.start, span.end);
            stats.split.add(split);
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
        let path = (self.builder).path_within(MAX_PATHS, caller, self.rows[row].function);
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
        self.builder.add_resumes(stats.function, 1 - level.calls);
        if let (Some(path), true) = (level.path, level.has_path) {
            return self.builder.add(path, level.calls, self_nanos);
        }
        (self.builder).add_pathless(stats.function, level.calls, self_nanos, 0);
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
            stats.facts.has_tasks = true;
            (self.builder).add_pathless(stats.function, u64::from(!was_polled), 0, 0);
        }
    }

    /// The profile, and the facts of its rows by their names.
    pub fn finish(mut self, origin: Origin) -> (Profile, HashMap<String, RowFacts>) {
        for (name, _) in PERCENTILES {
            self.builder.add_metric(name, Unit::Nanos);
        }
        self.builder.add_metric("never ended", Unit::Calls);
        if self.coverage.1.known() > 0 {
            self.builder.add_metric("cpu", Unit::Nanos);
        }
        for (row, outer, start, end) in self.nested {
            let from = self
                .ends
                .get(&outer)
                .map_or(start, |outer_end| (*outer_end).clamp(start, end));
            let total = &mut self.rows[row].total_nanos;
            *total = total.saturating_add(end.abs_diff(from));
        }
        let mut facts = HashMap::default();
        for mut stats in self.rows {
            let cpu = (stats.split.known() > 0).then(|| stats.split.running());
            let values = percentiles(&mut stats.durations).into_iter();
            let values = values.chain([stats.never_ended]).chain(cpu).collect();
            self.builder.set_values(stats.function, values);
            self.builder.set_total(stats.function, stats.total_nanos);
            let by = stats
                .facts
                .by
                .as_ref()
                .map(|(key, value)| (&**key, &**value));
            facts.insert(label(&stats.facts.name, by), stats.facts);
        }
        (self.builder.finish(origin), facts)
    }
}

/// A row's name in a table.
pub fn label(name: &str, by: Option<(&str, &str)>) -> String {
    by.map_or_else(
        || name.to_owned(),
        |(key, value)| format!("{name} [{key}={value}]"),
    )
}

impl RowStats {
    #[inline]
    fn add_call(&mut self, span: &Span, is_outermost: bool) {
        if is_outermost {
            self.total_nanos = self.total_nanos.saturating_add(span.nanos());
        }
        self.never_ended += u64::from(span.is_open());
        self.durations.push(span.nanos());
    }
}

/// The [`PERCENTILES`] by nearest rank. A row that only stands in a flame graph's path has no durations.
fn percentiles(durations: &mut [u64]) -> [u64; 4] {
    let mut done = 0;
    PERCENTILES.map(|(_, percent)| {
        let Some(rank) = (durations.len() * percent).div_ceil(100).checked_sub(1) else {
            return 0;
        };
        let value = *durations[done..].select_nth_unstable(rank - done).1;
        done = rank;
        value
    })
}
