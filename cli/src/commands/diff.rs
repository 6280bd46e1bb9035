//! `ringtrace diff`: reads two files of one kind, prints their comparison, and applies the limits.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use ringtrace::__private::TERMINAL_ROWS;

use crate::diff::{self, Comparison, Limit, Side};
use crate::profile::fold::Frames;
use crate::profile::{flame, pprof};
use crate::report::{Query, Summary};
use crate::terminal::{self, say};
use crate::write;

/// Compare two profiles, or two traces: what grew and what shrank
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ringtrace diff old.pprof new.pprof --flame diff.svg
  ringtrace diff old.pprof new.pprof --fail-above calls=1%,allocations=5%,time=10%
  ringtrace diff old.json new.json --top 10

The exit status is 1 if a limit is passed, and 2 if the files cannot be compared.")]
pub struct Args {
    /// The earlier profile or trace; - for standard input
    old: PathBuf,
    /// The later one
    new: PathBuf,
    /// Which functions of a profile keep their own time [default: crates]
    #[arg(long, value_enum, value_name = "WHICH")]
    frames: Option<Frames>,
    /// Show the first N functions [default: 30 on a terminal, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Also write a flame graph, red for what grew and blue for what shrank [default: flame.svg]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "flame.svg")]
    #[arg(value_parser = PathBufValueParser::new().try_map(write::flame_path))]
    flame: Option<PathBuf>,
    /// Fail if a function or the whole run grew by more: time, calls, allocations or bytes
    #[arg(long, value_name = "METRIC=N%", value_delimiter = ',')]
    fail_above: Vec<Limit>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    ensure!(
        args.old != *"-" || args.new != *"-",
        "only one of the two can be standard input"
    );
    if let Some(path) = &args.flame {
        write::check_path(path, &[args.old.clone(), args.new.clone()])?;
    }
    let (old, new) = (read(&args.old, args)?, read(&args.new, args)?);
    let kind = |side: &Side| side.period_nanos.map_or("trace", |_| "profile");
    if kind(&old) != kind(&new) {
        bail!(
            "{} is a {} and {} is a {}; compare two profiles or two traces",
            old.name,
            kind(&old),
            new.name,
            kind(&new),
        );
    }
    ensure!(
        args.frames.is_none() || old.period_nanos.is_some(),
        "--frames applies to profiles, and these are traces"
    );
    let comparison = Comparison::new(&old, &new);
    let mut failures = Vec::new();
    for limit in &args.fail_above {
        failures.extend(limit.check(&comparison)?);
    }

    let top = args
        .top
        .or(io::stdout().is_terminal().then_some(TERMINAL_ROWS));
    terminal::print(&diff::table::text(&comparison, top))?;
    if let Some(path) = &args.flame {
        flame::write(path, &new.call_tree, &diff::flame::annotations(&comparison))?;
    }
    failures.iter().for_each(|line| say(line));
    Ok(ExitCode::from(u8::from(!failures.is_empty())))
}

fn read(path: &Path, args: &Args) -> Result<Side> {
    if pprof::is_profile(path) {
        let frames = args.frames.unwrap_or_default();
        return Ok(Side::of_profile(
            pprof::name(path),
            &pprof::load(path)?,
            frames,
        ));
    }
    let report = Summary::read(Query::all(&[path.to_owned()]), args.flame.is_some())?;
    Ok(Side::of_trace(report))
}
