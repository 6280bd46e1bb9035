//! A trace as two tables, one of threads' spans and tasks and one of other async spans, in text or JSON.

use anyhow::Result;
use ringtrace::__private::{Origin, format_nanos, share, write_table};
use ringtrace::profile::{Profile, Row};
use serde_json::json;

use super::links::{Links, Role};
use super::profiler::{Context, SpanProfiler};
use super::rows::{RowStats, Table};
use super::states::Split;
use super::trace::{self, Query, Trace, drop_warning};
use crate::read::Flaw;
use crate::spans::{Filters, Names, Step, Thread};
use crate::terminal::{counted, harmless};

pub const MERGED_PATHS: &str =
    "too many call paths: in the flame graph, some are merged into their callers";

pub struct Summary {
    /// What messages call the files.
    pub name: String,
    /// Of the threads' spans, if they were asked for.
    pub paths: Profile,
    pub merged_paths: bool,
    /// For the threads' spans and tasks, and for other async spans.
    tables: [Table; 2],
    names: Names,
    links: Links,
    /// How many spans outlast one of their thread in which they begin.
    overlaps: u64,
    threads: Vec<Thread>,
    filters: Filters,
    /// From the first event to the last, in nanoseconds.
    length: u64,
    /// The time in the threads' outermost spans, and the states for it.
    coverage: (u64, Split),
    paused: u64,
}

impl Summary {
    pub fn read(query: Query<'_>, wants_paths: bool) -> Result<Self> {
        let Trace {
            name,
            spans,
            links,
            states,
            chosen,
        } = Trace::read(query, None)?;
        let length = spans.length();
        let (mut on_threads, mut of_async) = (SpanProfiler::default(), SpanProfiler::default());
        on_threads.wants_paths = wants_paths;
        // For each span that the walk is in, whether a profiler has entered it.
        let mut entered = Vec::new();
        let (index, flaws) = spans.walk(|step, index| {
            let context = Context {
                names: &index.names,
                links: &links,
                states: &states,
            };
            match step {
                Step::Enter(span) => {
                    let (link, is_chosen) = (links.of(span), chosen[span.thread as usize]);
                    entered.push(is_chosen && !matches!(link.0, Role::Life(_)));
                    match link.0 {
                        Role::Life(task) => on_threads.add_life(span, task, is_chosen, context),
                        _ if !is_chosen => {}
                        _ if span.is_async() => of_async.enter(span, link, context),
                        _ => on_threads.enter(span, link, context),
                    }
                }
                Step::Leave(span, self_nanos) if entered.pop() == Some(true) => {
                    match span.is_async() {
                        true => of_async.leave(self_nanos),
                        false => on_threads.leave(self_nanos),
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        flaws.say(&name);

        let threads = index
            .threads
            .all
            .into_iter()
            .zip(chosen)
            .filter(|(_, chosen)| *chosen);
        let (merged_paths, coverage) = (on_threads.merged_paths, on_threads.coverage);
        let context = Context {
            names: &index.names,
            links: &links,
            states: &states,
        };
        let (on_threads, paths) = on_threads.finish(Origin::Spans, context);
        let (of_async, _) = of_async.finish(Origin::AsyncSpans, context);
        Ok(Self {
            name,
            paths,
            merged_paths,
            tables: [on_threads, of_async],
            names: index.names,
            links,
            overlaps: flaws.count(Flaw::Overlap),
            threads: threads.map(|(thread, _)| thread).collect(),
            filters: index.filters,
            length,
            coverage,
            paused: states.paused(None, i64::MIN, i64::MAX),
        })
    }

    /// What the columns mean in this trace, where that is not plain.
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.tables[0].rows.iter().any(|row| row.has_tasks) {
            notes.push("a task is one call: its total and percentiles are of its life, and its self of its polls".into());
        }
        if self.tables[1]
            .rows
            .iter()
            .any(|row| self.links.partial.contains(&row.name))
        {
            notes.push(Links::PARTIAL.into());
        }
        if self.overlaps > 0 {
            let spans = counted(self.overlaps, "span");
            notes.push(format!(
                "{spans} overlapped another on one thread: each counts with its whole duration"
            ));
        }
        let (whole, split) = self.coverage;
        if split.known() > 0 {
            let covered = share(split.known(), whole);
            let mut note = format!(
                "cpu is the part of total spent running; thread states cover {covered} of the spans' time"
            );
            if split.resolution > 0 {
                note += &format!(
                    ", and some are estimates from readings up to {} apart",
                    format_nanos(split.resolution)
                );
            }
            notes.push(note);
        }
        if self.paused > 0 {
            notes.push(format!(
                "the whole process was paused for {}",
                format_nanos(self.paused)
            ));
        }
        notes
    }

    /// Each with whether it is in the table of async spans.
    fn all_rows(&self) -> impl Iterator<Item = (&RowStats, bool)> {
        let tables = self.tables.iter().zip([false, true]);
        tables.flat_map(|(table, is_async)| table.rows.iter().map(move |row| (row, is_async)))
    }

    pub fn rows(&self) -> impl Iterator<Item = (Row, bool)> {
        (self.all_rows()).map(|(row, is_async)| (row.to_row(&self.names, &self.links), is_async))
    }

    fn sum(&self, of: impl Fn(&RowStats) -> u64) -> u64 {
        self.all_rows().map(|(row, _)| of(row)).sum()
    }

    pub fn dropped(&self) -> u64 {
        trace::dropped(&self.threads)
    }

    pub fn write_text(&self, top: Option<usize>, out: &mut dyn FnMut(&str)) {
        let [on_threads, of_async] = &self.tables;
        let write = |Table { rows, empty }: &Table, out: &mut dyn FnMut(&str)| {
            write_table(
                empty,
                rows.len(),
                &|at| rows[at].to_row(&self.names, &self.links),
                top,
                out,
            );
        };
        if !on_threads.rows.is_empty() {
            write(on_threads, out);
        }
        if !of_async.rows.is_empty() {
            out(if on_threads.rows.is_empty() { "" } else { "\n" });
            out("Async spans, which overlap one another and the threads' spans:\n");
            write(of_async, out);
        }
        let mut text = String::from(self.all_rows().next().map_or("No spans.\n", |_| ""));
        let threads = self
            .threads
            .iter()
            .filter(|thread| thread.has_events)
            .count() as u64;
        let (threads, length) = (counted(threads, "thread"), format_nanos(self.length));
        text += &format!("{threads}, {length} from the first event to the last\n");
        text.extend(self.notes().into_iter().map(|note| note + "\n"));
        if let open @ 1.. = self.sum(|row| row.never_ended) {
            text += &format!(
                "{} never ended: counted to the file's last time\n",
                counted(open, "span")
            );
        }
        if let dropped @ 1.. = self.dropped() {
            text += &format!("{}:\n", drop_warning(dropped));
            for thread in self.threads.iter().filter(|thread| thread.dropped > 0) {
                text += &harmless(&format!("  {} on thread {thread}", thread.dropped));
                text.push('\n');
            }
        }
        out(&(text + &self.filters.to_string()));
    }

    /// What limits the result, for a flame graph's heading and for `diff`.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.merged_paths.then(|| MERGED_PATHS.to_owned()));
        if let dropped @ 1.. = self.dropped() {
            warnings.push(drop_warning(dropped));
        }
        if !self.filters.is_empty() {
            warnings.push(Filters::WARNING.to_owned());
        }
        warnings
    }

    fn row_as_json(&self, row: &RowStats, is_async: bool) -> serde_json::Value {
        let [p50, p95, p99, max] = std::array::from_fn(|index| row.durations[index]);
        let mut object = json!({
            "name": self.names.text(row.name), "calls": row.calls,
            "self_ns": row.self_nanos, "total_ns": row.total_nanos,
            "p50_ns": p50, "p95_ns": p95, "p99_ns": p99, "max_ns": max,
            "open": row.never_ended, "async": is_async || row.has_tasks,
        });
        if row.resumes > 0 {
            object["entries"] = json!(row.calls + row.resumes);
        }
        if self.coverage.1.known() > 0 {
            object["cpu_ns"] = json!(row.has_states.then_some(row.cpu_nanos));
        }
        if is_async && self.links.partial.contains(&row.name) {
            object["partial"] = json!(true);
        }
        if let Some((key, value)) = self.links.argument(row.group) {
            object["by"] = json!({ key: value });
        }
        object
    }

    pub fn write_json(&self, out: &mut dyn FnMut(&str)) {
        let mut write_list = |start: &str, items: &mut dyn Iterator<Item = serde_json::Value>| {
            out(start);
            for (at, item) in items.enumerate() {
                out(if at == 0 { "" } else { "," });
                out(&harmless(&item.to_string()));
            }
        };
        let mut rows = self
            .all_rows()
            .map(|(row, is_async)| self.row_as_json(row, is_async));
        write_list(r#"{"functions":["#, &mut rows);
        let threads = self
            .threads
            .iter()
            .filter(|thread| thread.has_events)
            .map(|thread| {
                let (pid, tid) = (&thread.pid, &thread.tid);
                json!({ "pid": pid, "tid": tid, "name": thread.name, "dropped": thread.dropped })
            });
        write_list(r#"],"threads":["#, &mut { threads });
        let mut report = json!({
            "spans": self.sum(|row| row.calls),
            "open": self.sum(|row| row.never_ended),
            "dropped": self.dropped(),
            "duration_ns": self.length,
        });
        if !self.filters.is_empty() {
            report["filters"] = json!(self.filters);
        }
        out(&format!("],{}\n", harmless(&report.to_string()[1..])));
    }
}
