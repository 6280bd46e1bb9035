//! A trace as two tables, one of threads' spans and tasks and one of other async spans, in text or JSON.

use anyhow::Result;
use foldhash::HashMap;
use ringtrace::__private::{Origin, format_nanos, nanos, share, table_top};
use ringtrace::profile::{Profile, Row};
use serde_json::json;

use super::links::{Links, Role};
use super::profiler::{CPU, Context, NEVER_ENDED, RowFacts, SpanProfiler};
use super::states::Split;
use super::trace::{self, Query, Trace, drop_warning};
use crate::spans::{Filters, Step, Thread};
use crate::terminal::{counted, harmless};

pub const MERGED_PATHS: &str =
    "too many call paths: in the flame graph, some are merged into their callers";

pub struct Summary {
    /// What messages call the files.
    pub name: String,
    pub on_threads: Profile,
    pub of_async: Profile,
    pub merged_paths: bool,
    /// For the rows of each of the two.
    facts: [HashMap<String, RowFacts>; 2],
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
        // The profiles have their own copies of the names.
        drop(index.names);

        let threads = index
            .threads
            .all
            .into_iter()
            .zip(chosen)
            .filter(|(_, chosen)| *chosen);
        let (merged_paths, coverage) = (on_threads.merged_paths, on_threads.coverage);
        let (on_threads, thread_facts) = on_threads.finish(Origin::Spans);
        let (of_async, async_facts) = of_async.finish(Origin::AsyncSpans);
        Ok(Self {
            name,
            on_threads,
            of_async,
            merged_paths,
            facts: [thread_facts, async_facts],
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
        if self.facts[0].values().any(|row| row.has_tasks) {
            notes.push("a task is one call: its total and percentiles are of its life, and its self of its polls".into());
        }
        if self.facts[1].values().any(|row| row.is_partial) {
            notes.push(Links::PARTIAL.into());
        }
        if let (whole, split) = self.coverage
            && split.known() > 0
        {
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

    fn sum(&self, of: impl Fn(&Row) -> u64) -> u64 {
        let rows = self.on_threads.rows().iter().chain(self.of_async.rows());
        rows.map(of).sum()
    }

    pub fn dropped(&self) -> u64 {
        trace::dropped(&self.threads)
    }

    pub fn text(&self, top: Option<usize>) -> String {
        let mut text = table_top(&self.on_threads, top);
        if !self.of_async.rows().is_empty() {
            text += if text.is_empty() { "" } else { "\n" };
            text += "Async spans, which overlap one another and the threads' spans:\n";
            text += &table_top(&self.of_async, top);
        }
        if text.is_empty() {
            text += "No spans.\n";
        }
        let threads = self
            .threads
            .iter()
            .filter(|thread| thread.has_events)
            .count() as u64;
        let (threads, length) = (counted(threads, "thread"), format_nanos(self.length));
        text += &format!("{threads}, {length} from the first event to the last\n");
        text.extend(self.notes().into_iter().map(|note| note + "\n"));
        if let open @ 1.. = self.sum(|row| row.values[NEVER_ENDED]) {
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
        text + &self.filters.to_string()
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

    pub fn json(&self) -> String {
        let mut functions = Vec::new();
        for (profile, is_async) in [(&self.on_threads, false), (&self.of_async, true)] {
            functions.extend(profile.rows().iter().map(|row| {
                let [p50, p95, p99, max] = std::array::from_fn(|index| row.values[index]);
                let facts = &self.facts[usize::from(is_async)][&row.name];
                let mut object = json!({
                    "name": facts.name, "calls": row.calls,
                    "self_ns": nanos(row.self_time), "total_ns": nanos(row.total_time),
                    "p50_ns": p50, "p95_ns": p95, "p99_ns": p99, "max_ns": max,
                    "open": row.values[NEVER_ENDED], "async": is_async || facts.has_tasks,
                });
                if row.entries > row.calls {
                    object["entries"] = json!(row.entries);
                }
                if self.coverage.1.known() > 0 {
                    object["cpu_ns"] = json!(row.values.get(CPU));
                }
                if is_async && facts.is_partial {
                    object["partial"] = json!(true);
                }
                if let Some((key, value)) = &facts.by {
                    object["by"] = json!({ key: value });
                }
                object
            }));
        }
        let threads = self
            .threads
            .iter()
            .filter(|thread| thread.has_events)
            .map(|thread| {
                let (pid, tid) = (&thread.pid, &thread.tid);
                json!({ "pid": pid, "tid": tid, "name": thread.name, "dropped": thread.dropped })
            });
        let mut report = json!({
            "functions": functions,
            "threads": Vec::from_iter(threads),
            "spans": self.sum(|row| row.calls),
            "open": self.sum(|row| row.values[NEVER_ENDED]),
            "dropped": self.dropped(),
            "duration_ns": self.length,
        });
        if !self.filters.is_empty() {
            report["filters"] = json!(self.filters);
        }
        harmless(&report.to_string()) + "\n"
    }
}
