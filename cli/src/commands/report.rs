//! `ringtrace report`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::{PathBufValueParser, TypedValueParser};
use ringtrace::__private::{ProfileBuilder, TERMINAL_ROWS, format_nanos, table_top};
use ringtrace_writer::WholeFile;
use serde_json::json;

use super::tally::{Paths, Row, Tally};
use crate::join::Joined;
use crate::read::{Event, Input};
use crate::spans::{Names, Spans, Step, Thread, Threads};
use crate::terminal::{self, counted, harmless, say};
use crate::write;

/// Print where the time went: self and total time, calls and percentiles by name
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ringtrace report trace.json
  ringtrace report trace.0*.json.gz --thread worker --top 10
  ringtrace report trace.pftrace --flame flame.svg
  ringtrace report trace.json --json | jq '.functions[0]'")]
pub struct Args {
    /// The traces; - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also write a flame graph
    #[arg(long, value_name = "OUT.svg")]
    #[arg(value_parser = PathBufValueParser::new().try_map(crate::write::flame_path))]
    flame: Option<PathBuf>,
    /// Count only this thread: a name, a TID or PID:TID. May be repeated
    #[arg(long)]
    thread: Vec<String>,
    /// Show the first N rows [default: 30 on a terminal, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

/// What is reported.
struct Report<'a> {
    names: &'a Names,
    /// The rows of threads' spans, then those of async spans.
    rows: [Vec<Row>; 2],
    threads: Vec<&'a Thread>,
    /// From the first event to the last, in nanoseconds.
    length: u64,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(flame) = &args.flame {
        write::check_path(flame, &args.files)?;
    }
    let (spans, name) = gather(&args.files)?;
    let chosen = choose(&spans.index.threads, &args.thread)?;
    let length = spans
        .range()
        .map_or(0, |(first, last)| last.abs_diff(first));
    let mut tallies: [Tally; 2] = Default::default();
    let mut paths = args.flame.as_ref().map(|_| Paths::default());
    let (index, flaws) = spans.walk(|step, index| {
        let (Step::Enter(span) | Step::Leave(span, _)) = step else {
            return Ok(());
        };
        if chosen[span.thread as usize] {
            let tally = &mut tallies[usize::from(span.is_async())];
            let paths = paths.as_mut().filter(|_| !span.is_async());
            if let Step::Leave(_, own) = step {
                tally.leave(span, own);
                paths.into_iter().for_each(|paths| paths.leave(own));
            } else {
                tally.enter(span);
                paths
                    .into_iter()
                    .for_each(|paths| paths.enter(span, &index.names));
            }
        }
        Ok(())
    })?;
    flaws.say(&name);

    let threads = index
        .threads
        .all
        .iter()
        .zip(chosen)
        .filter(|(_, chosen)| *chosen);
    let mut report = Report {
        names: &index.names,
        rows: tallies.map(|tally| tally.into_rows(&index.names)),
        threads: threads.map(|(thread, _)| thread).collect(),
        length,
    };
    let top = args
        .top
        .or(io::stdout().is_terminal().then_some(TERMINAL_ROWS));
    terminal::print(&if args.json {
        report.json()
    } else {
        report.text(top)
    })?;
    match (&args.flame, paths) {
        (Some(path), Some(paths)) => write_flame(path, paths),
        _ => Ok(()),
    }
}

/// The spans of all files, and what messages call those.
fn gather(files: &[PathBuf]) -> Result<(Spans, String)> {
    let (mut spans, mut place) = (Spans::default(), 0);
    spans.index.names.keep_all = true;
    let mut add = |event: Option<&Event<'_>>| {
        place += 1;
        match event {
            Some(event) => _ = spans.add(event, place)?,
            None => spans.end_file(),
        }
        Ok(())
    };
    let name = if let [file] = files {
        let input = Input::once(file);
        let findings = input.read("reading", &mut |event: &Event<'_>| add(Some(event)))?;
        findings.flaws.say(&input.name);
        input.name
    } else {
        Joined::plan(files)?.replay(add)?;
        counted(files.len() as u64, "file")
    };
    Ok((spans, name))
}

/// For each thread, whether it counts.
fn choose(threads: &Threads, wanted: &[String]) -> Result<Vec<bool>> {
    let is = |thread: &Thread, wanted: &String| {
        thread.name.as_ref() == Some(wanted)
            || thread.tid.to_string() == *wanted
            || format!("{}:{}", thread.pid, thread.tid) == *wanted
    };
    if let Some(missing) = wanted
        .iter()
        .find(|it| !threads.all.iter().any(|one| is(one, it)))
    {
        let busy = threads.all.iter().filter(|thread| thread.is_busy);
        let mut known: Vec<_> = busy.take(21).map(Thread::to_string).collect();
        known
            .get_mut(20)
            .into_iter()
            .for_each(|last| *last = "...".to_owned());
        bail!(
            "no thread is called `{missing}`; there are: {}",
            known.join(", ")
        );
    }
    let counts = |thread| wanted.is_empty() || wanted.iter().any(|wanted| is(thread, wanted));
    Ok(threads.all.iter().map(counts).collect())
}

impl Report<'_> {
    fn sum(&self, of: impl Fn(&Row) -> u64) -> u64 {
        self.rows
            .iter()
            .flatten()
            .map(of)
            .fold(0, u64::saturating_add)
    }

    fn dropped(&self) -> u64 {
        self.threads
            .iter()
            .map(|thread| thread.dropped)
            .fold(0, u64::saturating_add)
    }

    fn text(&mut self, top: Option<usize>) -> String {
        let [on_threads, of_async] = &mut self.rows;
        let mut text = table(on_threads, self.names, "span", top);
        if !of_async.is_empty() {
            text += if text.is_empty() { "" } else { "\n" };
            text += "Async spans, which overlap one another and the threads' spans:\n";
            text += &table(of_async, self.names, "async span", top);
        }
        if text.is_empty() {
            text += "No spans.\n";
        }
        let threads = self.threads.iter().filter(|thread| thread.is_busy).count() as u64;
        let (threads, length) = (counted(threads, "thread"), format_nanos(self.length));
        text += &format!("{threads}, {length} from the first event to the last\n");
        if let open @ 1.. = self.sum(|row| row.open) {
            text += &format!(
                "{} never ended: counted to the file's last time\n",
                counted(open, "span")
            );
        }
        if let dropped @ 1.. = self.dropped() {
            text += &format!(
                "{} dropped, so counts and times are too low:\n",
                counted(dropped, "event")
            );
            for thread in self.threads.iter().filter(|thread| thread.dropped > 0) {
                text += &harmless(&format!("  {} on thread {thread}", thread.dropped));
                text.push('\n');
            }
        }
        text
    }

    fn json(&mut self) -> String {
        let mut functions = Vec::new();
        for (rows, is_async) in self.rows.iter_mut().zip([false, true]) {
            functions.extend(rows.iter_mut().map(|row| {
                let [p50, p95, p99, max] = row.percentiles();
                json!({
                    "name": self.names.text(row.name), "calls": row.calls(),
                    "self_ns": row.own, "total_ns": row.total,
                    "p50_ns": p50, "p95_ns": p95, "p99_ns": p99, "max_ns": max,
                    "open": row.open, "async": is_async,
                })
            }));
        }
        let threads = self
            .threads
            .iter()
            .filter(|thread| thread.is_busy)
            .map(|thread| {
                let (pid, tid) = (thread.pid.to_json(), thread.tid.to_json());
                json!({ "pid": pid, "tid": tid, "name": thread.name, "dropped": thread.dropped })
            });
        let report = json!({
            "functions": functions,
            "threads": Vec::from_iter(threads),
            "spans": self.sum(Row::calls),
            "open": self.sum(|row| row.open),
            "dropped": self.dropped(),
            "duration_ns": self.length,
        });
        harmless(&report.to_string()) + "\n"
    }
}

fn table(rows: &mut [Row], names: &Names, noun: &str, top: Option<usize>) -> String {
    let mut builder = ProfileBuilder::default();
    builder.set_columns(&["p50", "p95", "p99", "max"]);
    let (mut calls, mut time) = (0, 0u64);
    for row in rows.iter_mut() {
        let function = builder.function(names.text(row.name));
        builder.add_pathless(function, row.calls(), row.own, row.total);
        builder.set_cells(function, row.percentiles().map(format_nanos).into());
        if row.open > 0 {
            builder.set_remark(function, &format!("{} never ended", row.open));
        }
        (calls, time) = (calls + row.calls(), time.saturating_add(row.own));
    }
    let (calls, names) = (counted(calls, noun), counted(rows.len() as u64, "name"));
    let footer = format!(
        "{calls} of {names}; self% is of the {} in them",
        format_nanos(time)
    );
    table_top(&builder.finish(time, vec![footer]), top)
}

fn write_flame(path: &Path, paths: Paths) -> Result<()> {
    if paths.merged {
        say("too many call paths: in the flame graph, some are merged into their callers");
    }
    let svg = paths.builder.finish(0, Vec::new()).flame_graph();
    let mut file = WholeFile::create(path)?;
    file.write_all(svg.as_bytes())?;
    file.commit()?;
    say(&format!("wrote the flame graph to {}", path.display()));
    Ok(())
}
