//! `ringtrace report`, for traces and for a saved profile.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use ringtrace::__private::{Annotations, TERMINAL_ROWS};
use ringtrace_trace::Input;

use crate::output;
use crate::profile::{Recording, View, flame, pprof};
use crate::report::{Flame, MERGED_PATHS, Query, Slowest, Summary};
use crate::terminal::{self, say};

/// How many calls `--slowest` lists without `--top`.
const SLOWEST_CALLS: usize = 10;

/// Print where the time went, and what holds the memory
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ringtrace report trace.json
  ringtrace report trace.0*.json.gz --thread worker --top 10
  ringtrace report slow.*.json --slowest request --by route
  ringtrace report trace.pftrace --flame flame.svg
  ringtrace report trace.json --json | jq '.functions[0]'
  ringtrace report dump.json --heap --flame
  ringtrace report run.pprof --frames workspace --callers parse
  ringtrace report run.pprof --lines parse
  ringtrace report run.pprof --focus load --sort total --inverted")]
pub struct Args {
    /// The traces, or one saved profile; - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    view: View,
    /// Count only this thread of a trace: a name, a TID or PID:TID. May be repeated
    #[arg(long)]
    thread: Vec<String>,
    /// List the slowest calls of this span, 10 or --top N, and say what took the time. --flame draws the first
    #[arg(long, value_name = "NAME", conflicts_with_all = ["spans", "sort"], value_parser = NonEmptyStringValueParser::new())]
    slowest: Option<String>,
    /// Split a trace's rows by the value of this argument
    #[arg(long, value_name = "ARG", value_parser = NonEmptyStringValueParser::new())]
    by: Option<String>,
    /// Draw a trace's spans in the flame graph, also if it has stacks
    #[arg(long, requires = "flame")]
    spans: bool,
    /// Show a trace's heap as a profile: by span, function and line
    #[arg(long, conflicts_with_all = ["thread", "slowest", "by", "spans"])]
    heap: bool,
    /// The symbols of a stripped program whose stacks are in the trace. May be repeated
    #[arg(long, value_name = "FILE")]
    debug_file: Vec<PathBuf>,
    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let view = &args.view;
    if let Some(flame) = &view.flame {
        output::check_path(flame, &args.files)?;
    }
    if let Some(file) = args.files.iter().find(|file| pprof::is_profile(file)) {
        return report_profile(file, args);
    }
    let query = Query {
        files: &args.files,
        threads: &args.thread,
        by: args.by.as_deref(),
        debug_files: &args.debug_file,
    };
    if args.heap {
        return show(&query.heap()?, args);
    }
    if view.frames.is_some() || [&view.callers, &view.lines, &view.focus] != [&None; 3] {
        // A file that is no trace either gets its own error.
        Summary::read(Query::all(&args.files), false)?;
        bail!(
            "--frames, --callers, --lines and --focus apply to a saved profile, not to a trace, unless with --heap"
        );
    }
    if let Some(name) = &args.slowest {
        let slowest = Slowest::find(query, name, view.top.unwrap_or(SLOWEST_CALLS))?;
        ensure!(
            view.flame.is_none() || slowest.overview.has_stacks,
            "--flame draws the stacks of a slow call, and the trace has none"
        );
        terminal::print(&if args.json {
            slowest.json()
        } else {
            slowest.text()
        })?;
        return write_flame(args, slowest.overview.flame);
    }
    let mut report = Summary::read(query, view.flame.is_some())?;
    report.sort(view.sort.unwrap_or_default())?;
    let top = view
        .top
        .or(io::stdout().is_terminal().then_some(TERMINAL_ROWS));
    terminal::print_pieces(|out| match args.json {
        true => report.write_json(out),
        false => report.write_text(top, out),
    })?;
    let of_stacks = report.stacks.take().filter(|_| !args.spans);
    if view.flame.is_some() && of_stacks.is_none() && report.totals.merged_paths {
        say(MERGED_PATHS);
    }
    let annotations = Annotations {
        warnings: report.warnings(),
        notes: vec![report.name.clone()],
        marks: Vec::new(),
    };
    write_flame(
        args,
        of_stacks.unwrap_or(Flame {
            paths: report.totals.paths,
            annotations,
        }),
    )
}

fn write_flame(
    args: &Args,
    Flame {
        mut paths,
        mut annotations,
    }: Flame,
) -> Result<()> {
    let Some(path) = &args.view.flame else {
        return Ok(());
    };
    if args.view.inverted {
        flame::invert(&mut paths, &mut annotations);
    }
    flame::write(path, &args.files, &paths, &annotations)
}

fn report_profile(file: &Path, args: &Args) -> Result<()> {
    let name = Input::name_of(file);
    ensure!(
        args.files.len() == 1,
        "{name} is a profile, which is reported alone; `ringtrace diff` compares two"
    );
    ensure!(
        args.thread.is_empty(),
        "--thread applies to a trace, and {name} is a profile"
    );
    ensure!(
        args.slowest.is_none() && args.by.is_none() && !args.spans && args.debug_file.is_empty(),
        "--slowest, --by, --spans and --debug-file apply to a trace, and {name} is a profile"
    );
    let recording = pprof::load(file)?;
    ensure!(
        !args.heap || recording.run.heap.is_some(),
        "{name} has no heap; make it with `ringtrace profile --heap`"
    );
    show(&recording, args)
}

fn show(recording: &Recording, args: &Args) -> Result<()> {
    let view = &args.view;
    ensure!(
        !args.json || view.callers.is_none(),
        "--callers has no JSON form; leave out --json"
    );
    terminal::print(&if args.json {
        view.json(recording)?
    } else {
        view.text(recording, io::stdout().is_terminal())?
    })?;
    view.write_flame(recording, &args.files)
}
