//! `ringtrace report`, for traces and for a saved profile.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use ringtrace::__private::{Annotations, TERMINAL_ROWS};

use crate::profile::{View, flame, pprof};
use crate::report::{MERGED_PATHS, Query, Slowest, Summary};
use crate::terminal::{self, say};
use crate::write;

/// How many calls `--slowest` lists without `--top`.
const SLOWEST_CALLS: usize = 10;

/// Print where the time went: self and total time, calls and percentiles by name
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ringtrace report trace.json
  ringtrace report trace.0*.json.gz --thread worker --top 10
  ringtrace report slow.*.json --slowest request --by route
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
    /// List the slowest calls of this span, 10 or --top N, and say what took the time
    #[arg(long, value_name = "NAME", conflicts_with = "flame", value_parser = NonEmptyStringValueParser::new())]
    slowest: Option<String>,
    /// Split a trace's rows by the value of this argument
    #[arg(long, value_name = "ARG", value_parser = NonEmptyStringValueParser::new())]
    by: Option<String>,
    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let view = &args.view;
    if let Some(flame) = &view.flame {
        write::check_path(flame, &args.files)?;
    }
    if let Some(file) = args.files.iter().find(|file| pprof::is_profile(file)) {
        return report_profile(file, args);
    }
    if view.frames.is_some() || view.callers.is_some() {
        // A file that is no trace either gets its own error.
        Summary::read(Query::all(&args.files), false)?;
        bail!("--frames and --callers apply to a saved profile, not to a trace");
    }
    let query = Query {
        files: &args.files,
        threads: &args.thread,
        by: args.by.as_deref(),
    };
    if let Some(name) = &args.slowest {
        let slowest = Slowest::find(query, name, view.top.unwrap_or(SLOWEST_CALLS))?;
        return terminal::print(&if args.json {
            slowest.json()
        } else {
            slowest.text()
        });
    }
    let report = Summary::read(query, view.flame.is_some())?;
    let top = view
        .top
        .or(io::stdout().is_terminal().then_some(TERMINAL_ROWS));
    terminal::print_pieces(|out| match args.json {
        true => report.write_json(out),
        false => report.write_text(top, out),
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
        flame::write(path, &report.paths, &annotations)?;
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
        args.slowest.is_none() && args.by.is_none(),
        "--slowest and --by apply to a trace, and {name} is a profile"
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
