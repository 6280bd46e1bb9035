//! `ringtrace report`: walks a trace's spans into two profiles, one of threads' spans and one of async spans,
//! and prints them as tables or JSON. A saved profile goes to [`View`] instead.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use ringtrace::__private::{
    Annotations, FunctionId, Origin, PathId, ProfileBuilder, TERMINAL_ROWS, Unit, format_nanos,
    nanos, table_top,
};
use ringtrace::profile::{Profile, Row};
use serde_json::json;

use crate::join::Joined;
use crate::profile::{View, flame, pprof};
use crate::read::{Event, Input};
use crate::spans::{Filters, Names, Span, Spans, Step, Thread, Threads};
use crate::terminal::{self, counted, harmless, say};
use crate::write;

/// The most call paths in a flame graph. The time of any further one stays with its caller.
const MAX_PATHS: usize = 100_000;
const MERGED_PATHS: &str =
    "too many call paths: in the flame graph, some are merged into their callers";

/// A row's values are these percentiles of its durations, and then how many of its spans never ended.
const PERCENTILES: [(&str, usize); 4] = [("p50", 50), ("p95", 95), ("p99", 99), ("max", 100)];
const NEVER_ENDED: usize = PERCENTILES.len();

/// Print where the time went: self and total time, calls and percentiles by name
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ringtrace report trace.json
  ringtrace report trace.0*.json.gz --thread worker --top 10
  ringtrace report trace.pftrace --flame flame.svg
  ringtrace report trace.json --json | jq '.functions[0]'
  ringtrace report run.pprof --frames workspace --callers parse")]
pub struct Args {
    /// The traces, or one saved profile; - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    view: View,
    /// Count only this thread of a trace: a name, a TID or PID:TID. May be repeated
    #[arg(long)]
    thread: Vec<String>,
    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

/// What is reported.
pub struct Report {
    /// What messages call the files.
    pub name: String,
    pub on_threads: Profile,
    pub of_async: Profile,
    threads: Vec<Thread>,
    merged_paths: bool,
    filters: Filters,
    /// From the first event to the last, in nanoseconds.
    length: u64,
}

pub fn run(args: &Args) -> Result<()> {
    let view = &args.view;
    if let Some(flame) = &view.flame {
        write::check_path(flame, &args.files)?;
    }
    if let Some(file) = args.files.iter().find(|file| pprof::is_profile(file)) {
        return report_profile(file, args);
    }
    let report = read_traces(&args.files, &args.thread, view.flame.is_some())?;
    ensure!(
        view.frames.is_none() && view.callers.is_none(),
        "--frames and --callers apply to a saved profile, not to a trace"
    );
    let top = view
        .top
        .or(io::stdout().is_terminal().then_some(TERMINAL_ROWS));
    terminal::print(&if args.json {
        report.json()
    } else {
        report.text(top)
    })?;
    if let Some(path) = &view.flame {
        if report.merged_paths {
            say(MERGED_PATHS);
        }
        let annotations = Annotations {
            warnings: report.warnings(),
            notes: vec![report.name],
            marks: Vec::new(),
        };
        flame::write(path, &report.on_threads, &annotations)?;
    }
    Ok(())
}

fn report_profile(file: &Path, args: &Args) -> Result<()> {
    let (view, name) = (&args.view, pprof::name(file));
    ensure!(
        args.files.len() == 1,
        "{name} is a profile, which is reported alone; `ringtrace diff` compares two"
    );
    ensure!(
        args.thread.is_empty(),
        "--thread applies to a trace, and {name} is a profile"
    );
    ensure!(
        !args.json || view.callers.is_none(),
        "--callers has no JSON form; leave out --json"
    );
    let recording = pprof::load(file)?;
    terminal::print(&if args.json {
        view.json(&recording)
    } else {
        view.text(&recording, io::stdout().is_terminal())?
    })?;
    view.write_flame(&recording)
}

/// Walks the traces' spans on the `wanted` threads, or on all if none is named.
pub fn read_traces(files: &[PathBuf], wanted: &[String], wants_paths: bool) -> Result<Report> {
    let (spans, name) = read_spans(files)?;
    let chosen = choose(&spans.index.threads, wanted)?;
    let length = spans.length();
    let (mut on_threads, mut of_async) = (SpanProfiler::default(), SpanProfiler::default());
    on_threads.wants_paths = wants_paths;
    let (index, flaws) = spans.walk(|step, index| {
        if let Step::Enter(span) | Step::Leave(span, _) = step
            && chosen[span.thread as usize]
        {
            let profiler = if span.is_async() {
                &mut of_async
            } else {
                &mut on_threads
            };
            match step {
                Step::Leave(_, self_nanos) => profiler.leave(span, self_nanos),
                _ => profiler.enter(span, &index.names),
            }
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
    let merged_paths = on_threads.merged_paths;
    Ok(Report {
        name,
        merged_paths,
        on_threads: on_threads.finish(Origin::Spans),
        of_async: of_async.finish(Origin::AsyncSpans),
        threads: threads.map(|(thread, _)| thread).collect(),
        filters: index.filters,
        length,
    })
}

/// Feeds spans to a [`ProfileBuilder`], as the walk enters and leaves them.
#[derive(Default)]
struct SpanProfiler {
    builder: ProfileBuilder<foldhash::fast::RandomState>,
    /// By the number of the name.
    names: Vec<Option<NameStats>>,
    /// Only a flame graph needs call paths.
    wants_paths: bool,
    /// The paths of the spans that the walk is in, and how many more spans inside those have none.
    paths: Vec<PathId>,
    pathless: usize,
    /// Whether [`MAX_PATHS`] was reached.
    merged_paths: bool,
}

/// What the builder does not work out for a name.
struct NameStats {
    function: FunctionId,
    /// How many spans of this name the walk is in. Only the outermost adds to `total_nanos`.
    depth: u64,
    total_nanos: u64,
    never_ended: u64,
    durations: Vec<u64>,
}

impl SpanProfiler {
    fn enter(&mut self, span: &Span, names: &Names) {
        if self.names.len() <= span.name as usize {
            self.names.resize_with(span.name as usize + 1, || None);
        }
        let stats = self.names[span.name as usize].get_or_insert_with(|| NameStats {
            function: self.builder.function(names.text(span.name), "", 0),
            depth: 0,
            total_nanos: 0,
            never_ended: 0,
            durations: Vec::new(),
        });
        if stats.depth == 0 {
            stats.total_nanos = stats.total_nanos.saturating_add(span.nanos());
        }
        stats.depth += 1;
        stats.never_ended += u64::from(span.is_open());
        stats.durations.push(span.nanos());

        if self.wants_paths && self.pathless == 0 {
            let caller = self.paths.last().copied();
            if let Some(path) = self.builder.path_within(MAX_PATHS, caller, stats.function) {
                return self.paths.push(path);
            }
            self.merged_paths = true;
        }
        self.pathless += 1;
    }

    fn leave(&mut self, span: &Span, self_nanos: u64) {
        let stats = self.names[span.name as usize].as_mut();
        let stats = stats.expect("the walk enters a span before it leaves it");
        stats.depth -= 1;
        if self.pathless > 0 {
            self.pathless -= 1;
            self.builder.add_pathless(stats.function, 1, self_nanos, 0);
            if let Some(&caller) = self.paths.last() {
                self.builder.add_merged(caller, self_nanos);
            }
        } else if let Some(path) = self.paths.pop() {
            self.builder.add(path, 1, self_nanos);
        }
    }

    fn finish(mut self, origin: Origin) -> Profile {
        for (name, _) in PERCENTILES {
            self.builder.add_metric(name, Unit::Nanos);
        }
        self.builder.add_metric("never ended", Unit::Calls);
        for mut stats in self.names.into_iter().flatten() {
            let values = percentiles(&mut stats.durations).into_iter();
            let values = values.chain([stats.never_ended]).collect();
            self.builder.set_values(stats.function, values);
            self.builder.set_total(stats.function, stats.total_nanos);
        }
        self.builder.finish(origin)
    }
}

/// The [`PERCENTILES`] by nearest rank.
fn percentiles(durations: &mut [u64]) -> [u64; 4] {
    let mut done = 0;
    PERCENTILES.map(|(_, percent)| {
        let rank = (durations.len() * percent).div_ceil(100) - 1;
        let value = *durations[done..].select_nth_unstable(rank - done).1;
        done = rank;
        value
    })
}

/// The spans of all files, and a name for those files in messages.
fn read_spans(files: &[PathBuf]) -> Result<(Spans, String)> {
    let (mut spans, mut position) = (Spans::default(), 0);
    spans.index.names.keep_all = true;
    let mut add = |event: Option<&Event<'_>>| {
        position += 1;
        match event {
            Some(event) => _ = spans.add(event, position)?,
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
        let busy = threads.all.iter().filter(|thread| thread.has_events);
        let mut known: Vec<_> = busy.take(21).map(Thread::to_string).collect();
        if let Some(last) = known.get_mut(20) {
            *last = "...".to_owned();
        }
        bail!(
            "no thread is called `{missing}`; there are: {}",
            known.join(", ")
        );
    }
    let counts = |thread| wanted.is_empty() || wanted.iter().any(|wanted| is(thread, wanted));
    Ok(threads.all.iter().map(counts).collect())
}

impl Report {
    fn sum(&self, of: impl Fn(&Row) -> u64) -> u64 {
        let rows = self.on_threads.rows().iter().chain(self.of_async.rows());
        rows.map(of).sum()
    }

    pub fn dropped(&self) -> u64 {
        self.threads
            .iter()
            .map(|thread| thread.dropped)
            .fold(0, u64::saturating_add)
    }

    fn text(&self, top: Option<usize>) -> String {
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
        if let open @ 1.. = self.sum(|row| row.values[NEVER_ENDED]) {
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
        text + &self.filters.to_string()
    }

    /// What limits the result, for a flame graph's heading and for `diff`.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.merged_paths.then(|| MERGED_PATHS.to_owned()));
        if let dropped @ 1.. = self.dropped() {
            warnings.push(format!(
                "{} dropped, so counts and times are too low",
                counted(dropped, "event")
            ));
        }
        if !self.filters.is_empty() {
            warnings.push(Filters::WARNING.to_owned());
        }
        warnings
    }

    fn json(&self) -> String {
        let mut functions = Vec::new();
        for (profile, is_async) in [(&self.on_threads, false), (&self.of_async, true)] {
            functions.extend(profile.rows().iter().map(|row| {
                let [p50, p95, p99, max] = std::array::from_fn(|index| row.values[index]);
                json!({
                    "name": row.name, "calls": row.calls,
                    "self_ns": nanos(row.self_time), "total_ns": nanos(row.total_time),
                    "p50_ns": p50, "p95_ns": p95, "p99_ns": p99, "max_ns": max,
                    "open": row.values[NEVER_ENDED], "async": is_async,
                })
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
