//! A trace as two tables, one of threads' spans and tasks and one of other async spans, and then its heap, in text or JSON.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use ringtrace::__private::{format_nanos, share};
use ringtrace_trace::Flaw;
use ringtrace_trace::calls::{Heaps, Keep, RowStats, Tasks, Totals};
use ringtrace_trace::spans::{Filters, ThreadInfo};
use serde_json::{Value, json};

use super::heap;
use super::query::{Query, drop_warning};
use super::stack_flame::Flame;
use crate::column::Column;
use crate::profile::fold::{Folded, Frames};
use crate::profile::{json, table};
use crate::terminal::{counted, harmless};

pub const MERGED_PATHS: &str =
    "too many call paths: in the flame graph, some are merged into their callers";

pub struct Summary {
    /// What messages call the files.
    pub name: String,
    pub totals: Totals,
    pub tasks: Tasks,
    /// If paths are wanted and it has stacks.
    pub stacks: Option<Flame>,
    pub heaps: Heaps,
    /// From the first event to the last, and the time for which the process was paused, in nanoseconds.
    length: u64,
    paused: u64,
    stalls: u64,
}

impl Summary {
    pub fn read(query: Query<'_>, wants_paths: bool) -> Result<Self> {
        let (trace, chosen) = query.read(Keep::None)?;
        let (length, paused) = (
            trace.spans.window.length(),
            trace.states.paused(None, i64::MIN, i64::MAX),
        );
        let stacks = (wants_paths && !trace.stacks.is_empty())
            .then(|| Flame::of_trace(&trace.stacks, &trace.spans.index.threads, &chosen));
        let (name, tasks) = (trace.name, trace.tasks);
        let mut totals = Totals::new(trace.spans, &tasks, &trace.states, &chosen, wants_paths)?;
        totals.flaws.say(&name);
        let mut chosen = chosen.into_iter();
        (totals.index.threads.all).retain(|it| chosen.next() == Some(true) && it.has_events);
        Ok(Self {
            name,
            totals,
            tasks,
            stacks,
            heaps: trace.heaps,
            length,
            paused,
            stalls: trace.stacks.stalls.len() as u64,
        })
    }

    /// Orders the rows by a column, the largest first. Ties stay in the order of their self times.
    pub fn sort(&mut self, column: Column) -> Result<()> {
        let (tables, names) = (&mut self.totals.tables, &self.totals.index.names);
        let figure: fn(&RowStats) -> u64 = match column {
            Column::Own => return Ok(()),
            Column::Function => {
                tables
                    .iter_mut()
                    .for_each(|it| it.rows.sort_by_key(|row| names.text(row.name)));
                return Ok(());
            }
            Column::Total => |row| row.total_nanos,
            Column::Calls => |row| row.calls,
            Column::AvgSelf => |row| row.self_nanos / row.calls,
            Column::Unknown => |row| row.unknown_nanos,
            Column::P50 => |row| row.durations[0],
            Column::P95 => |row| row.durations[1],
            Column::P99 => |row| row.durations[2],
            Column::Max => |row| row.durations[3],
            Column::Cpu if self.totals.outermost.1.known() > 0 => |row| row.cpu_nanos,
            Column::Cpu => bail!("cannot sort by cpu: the trace has no thread states"),
            Column::Peak | Column::Live => bail!("cannot sort by {column}: add --heap"),
            Column::Wait | Column::Allocs | Column::Bytes => {
                bail!("cannot sort by {column}: only a profile has that column")
            }
        };
        tables
            .iter_mut()
            .for_each(|it| it.rows.sort_by_key(|row| Reverse(figure(row))));
        Ok(())
    }

    /// Each with whether it is in the table of async spans.
    pub fn rows(&self) -> impl Iterator<Item = (&RowStats, bool)> {
        let tables = self.totals.tables.iter().zip([false, true]);
        tables.flat_map(|(table, is_async)| table.rows.iter().map(move |row| (row, is_async)))
    }

    fn sum(&self, of: impl Fn(&RowStats) -> u64) -> u64 {
        let calls = self.rows().filter(|(row, _)| !row.is_unsure);
        calls.map(|(row, _)| of(row)).sum()
    }

    fn is_partial(&self, (row, is_async): (&RowStats, bool)) -> bool {
        is_async && self.tasks.partial.contains(&row.name)
    }

    /// What the threads' unknown time is.
    fn unknown_notes(&self) -> impl Iterator<Item = String> {
        let time = self.totals.tables[0].time;
        let [missing, uncovered] = [time.missing, time.uncovered].map(format_nanos);
        let part = share(time.missing, time.own.saturating_add(time.missing));
        [
            (time.missing > 0).then(|| format!("{missing} ({part}) is unknown: it may be in spans that were dropped or filtered out")),
            (time.uncovered > 0).then(|| format!("{uncovered} is unknown, and in no share: the files do not cover it")),
        ].into_iter().flatten()
    }

    /// What the columns mean in this trace, where that is not plain.
    fn notes(&self) -> impl Iterator<Item = String> {
        let (early, open) = (
            self.sum(|row| row.began_earlier),
            self.sum(|row| row.never_ended),
        );
        let overlaps = self.totals.flaws.count(Flaw::Overlap);
        let ((whole, split), paused) = (self.totals.outermost, format_nanos(self.paused));
        let mut cpu = format!(
            "cpu is the part of total spent running; thread states cover {} of the spans' time",
            share(split.known(), whole)
        );
        if split.resolution > 0 {
            let resolution = format_nanos(split.resolution);
            cpu += &format!(", and some are estimates from readings up to {resolution} apart");
        }
        let about =
            |count, noun, text| (count > 0).then(|| format!("{} {text}", counted(count, noun)));
        let tasks = "a task is one call: its total and percentiles are of its life, and its self of its polls";
        let notes = [
            self.rows().any(|it| it.0.has_tasks).then(|| tasks.into()),
            (self.rows().any(|it| self.is_partial(it))).then(|| Tasks::PARTIAL.into()),
            (self.rows().any(|it| it.0.is_unsure)).then(|| Tasks::UNSURE.into()),
            (!self.tasks.ended.is_empty()).then(|| Tasks::HELD.into()),
            about(
                early,
                "call",
                "began before the recording: counted from the first poll in it",
            ),
            about(
                overlaps,
                "span",
                "overlapped another on one thread: each counts with its whole duration",
            ),
            (split.known() > 0).then_some(cpu),
            (self.paused > 0).then(|| format!("the whole process was paused for {paused}")),
            about(
                self.stalls,
                "stall",
                "of a worker held up its other tasks: --slowest lists the longest",
            ),
            about(open, "span", "never ended: counted to the file's last time"),
        ];
        notes.into_iter().flatten().chain(self.unknown_notes())
    }

    pub fn write_text(&self, top: Option<usize>, out: &mut dyn FnMut(&str)) {
        let ([on_threads, of_async], index) = (&self.totals.tables, &self.totals.index);
        if !on_threads.rows.is_empty() {
            on_threads.write(&index.names, &self.tasks, top, out);
        }
        if !of_async.rows.is_empty() {
            out(if on_threads.rows.is_empty() { "" } else { "\n" });
            out("Async spans, which overlap one another and the threads' spans:\n");
            of_async.write(&index.names, &self.tasks, top, out);
        }
        let mut lines = Vec::from_iter(self.rows().next().is_none().then(|| "No spans.".into()));
        let threads = counted(index.threads.all.len() as u64, "thread");
        let length = format_nanos(self.length);
        lines.push(format!(
            "{threads}, {length} from the first event to the last"
        ));
        lines.extend(self.notes());
        lines.extend(drop_warning(index.threads.dropped()).map(|it| it + ":"));
        let with_drops = index.threads.all.iter().filter(|it| it.dropped > 0);
        lines.extend(with_drops.map(|thread| format!("  {} on thread {thread}", thread.dropped)));
        lines.iter().for_each(|line| out(&(harmless(line) + "\n")));
        out(&index.filters.to_string());
        if let Some(heap) = &heap::by_owner(&self.heaps) {
            out("\nThe live heap by owner. --heap shows its call paths, lines and flame graph.\n");
            out(&table::of_owners(&Folded::new(heap, Frames::All), top));
        }
    }

    /// What limits the result, for a flame graph's heading and for `diff`.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = [
            self.totals.merged_paths.then(|| MERGED_PATHS.into()),
            drop_warning(self.totals.index.threads.dropped()),
            (!self.totals.index.filters.is_empty()).then(|| Filters::WARNING.into()),
        ];
        warnings
            .into_iter()
            .flatten()
            .chain(self.unknown_notes())
            .collect()
    }

    fn row_as_json(&self, (row, is_async): (&RowStats, bool)) -> Value {
        let [p50, p95, p99, max] = std::array::from_fn(|index| row.durations[index]);
        let mut object = json!({
            "name": self.totals.index.names.text(row.name), "calls": row.calls,
            "self_ns": row.self_nanos, "total_ns": row.total_nanos,
            "p50_ns": p50, "p95_ns": p95, "p99_ns": p99, "max_ns": max,
            "open": row.never_ended, "async": is_async || row.has_tasks,
        });
        let mut add = |key, applies: bool, value: Value| _ = applies.then(|| object[key] = value);
        let has_unknown = self.totals.tables.iter().any(|it| it.time.unknown() > 0);
        let (cpu, by) = (
            row.has_states.then_some(row.cpu_nanos),
            self.tasks.argument(row.group),
        );
        add("unknown_ns", has_unknown, json!(row.unknown_nanos));
        add("entries", row.resumes > 0, json!(row.calls + row.resumes));
        add("cpu_ns", self.totals.outermost.1.known() > 0, json!(cpu));
        add("partial", self.is_partial((row, is_async)), json!(true));
        add("whole_life", row.is_unsure, json!(true));
        add(
            "began_earlier",
            row.began_earlier > 0,
            json!(row.began_earlier),
        );
        add("by", by.is_some(), Value::from_iter(by));
        object
    }

    pub fn write_json(&self, out: &mut dyn FnMut(&str)) {
        let mut write_list = |start: &str, items: &mut dyn Iterator<Item = Value>| {
            out(start);
            for (at, item) in items.enumerate() {
                out(if at == 0 { "" } else { "," });
                out(&harmless(&item.to_string()));
            }
        };
        let (index, time) = (&self.totals.index, self.totals.tables[0].time);
        write_list(
            r#"{"functions":["#,
            &mut self.rows().map(|it| self.row_as_json(it)),
        );
        let thread = |it: &ThreadInfo| json!({ "pid": it.pid, "tid": it.tid, "name": it.name, "dropped": it.dropped });
        write_list(
            r#"],"threads":["#,
            &mut index.threads.all.iter().map(thread),
        );
        let mut report = json!({
            "spans": self.sum(|row| row.calls), "open": self.sum(|row| row.never_ended),
            "dropped": index.threads.dropped(), "duration_ns": self.length,
        });
        if time.unknown() > 0 {
            (report["unknown_ns"], report["uncovered_ns"]) =
                (json!(time.unknown()), json!(time.uncovered));
        }
        if !index.filters.is_empty() {
            report["filters"] = json!(index.filters);
        }
        if let Some(heap) = &heap::by_owner(&self.heaps) {
            let heap = Folded::new(heap, Frames::All);
            report["heap"] = json::report(&heap, heap.ranked());
        }
        out(&format!("],{}\n", harmless(&report.to_string()[1..])));
    }
}
