//! `ringtrace diff`: reads two files of one kind, prints their comparison, and applies the limits.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::builder::{NonEmptyStringValueParser, PathBufValueParser, TypedValueParser};
use ringtrace::__private::TERMINAL_ROWS;
use ringtrace_trace::Input;

use crate::column::Column;
use crate::diff::{self, Comparison, Limit, Side};
use crate::output;
use crate::profile::fold::{Folded, Frames};
use crate::profile::{Recording, flame, pprof};
use crate::report::{Query, Summary, heap};
use crate::terminal::{self, say};

/// Compare two profiles, or two traces: what grew and what shrank
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ringtrace diff old.pprof new.pprof --flame diff.svg
  ringtrace diff old.pprof new.pprof --fail-above calls=1%,allocations=5%,time=10%
  ringtrace diff old.pprof new.pprof --per parse
  ringtrace diff old.pprof new.pprof --fail-above peak_bytes=10%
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
    /// Compare the cost of one call of this function. The profiles need counts
    #[arg(long, value_name = "FUNCTION", value_parser = NonEmptyStringValueParser::new())]
    per: Option<String>,
    /// Compare only the live heaps: of traces, by span and function. The flame graph then shows live_bytes
    #[arg(long, conflicts_with = "per")]
    heap: bool,
    /// Show the first N functions [default: 30 on a terminal, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Also write a flame graph, red for what grew and blue for what shrank [default: flame.svg]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "flame.svg")]
    #[arg(value_parser = PathBufValueParser::new().try_map(output::flame_path))]
    flame: Option<PathBuf>,
    /// Fail if a function or the whole run grew by more: time, calls, allocations, bytes, peak_bytes or live_bytes
    #[arg(long, value_name = "METRIC=N%", value_delimiter = ',')]
    fail_above: Vec<Limit>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    ensure!(
        args.old != *"-" || args.new != *"-",
        "only one of the two can be standard input"
    );
    if let Some(path) = &args.flame {
        output::check_path(path, &[args.old.clone(), args.new.clone()])?;
    }
    let (mut per_call, mut heaps) = (None, None);
    let mut files = (read(&args.old, args)?, read(&args.new, args)?);
    if let (File::Trace(old), File::Trace(new)) = &mut files {
        old.heaps.cancel_shared(&mut new.heaps);
        if args.heap {
            let [old, new] = [old, new].map(|it| heap::paths(&it.heaps, &it.name));
            files = (File::Profile(old?.into()), File::Profile(new?.into()));
        }
    }
    let [old, new] = match files {
        (File::Profile(mut old), File::Profile(mut new)) => {
            let [old_name, new_name] = [&args.old, &args.new].map(|it| Input::name_of(it));
            ensure!(
                old.run.heap.is_some() == new.run.heap.is_some(),
                "only one of {old_name} and {new_name} is a profile of the heap"
            );
            ensure!(
                !args.heap || old.run.heap.is_some(),
                "{old_name} has no heap; make it with `ringtrace profile --heap`"
            );
            if let Some(name) = &args.per {
                per_call = Some(diff::per_call::restrict(
                    [(&old_name, &mut old), (&new_name, &mut new)],
                    name,
                )?);
            }
            let (frames, drawn) = (
                args.frames.unwrap_or_default(),
                args.heap.then_some(Column::Live),
            );
            [(old_name, old), (new_name, new)].map(|(name, it)| {
                Side::of_profile(name, &Folded::new(&it, frames).measured_by(drawn))
            })
        }
        (File::Trace(old), File::Trace(new)) => {
            ensure!(
                args.frames.is_none(),
                "--frames applies to profiles, and these are traces"
            );
            ensure!(
                args.per.is_none(),
                "--per applies to profiles, and these are traces"
            );
            let heap = |it: &Summary| {
                Some(Side::of_profile(
                    it.name.clone(),
                    &Folded::new(&heap::by_owner(&it.heaps)?, Frames::All),
                ))
            };
            heaps = heap(&old).zip(heap(&new));
            [*old, *new].map(Side::of_trace)
        }
        (old, new) => bail!(
            "{} is a {} and {} is a {}; compare two profiles or two traces",
            Input::name_of(&args.old),
            old.kind(),
            Input::name_of(&args.new),
            new.kind(),
        ),
    };
    let comparison = Comparison::new(&old, &new, per_call);
    let of_heaps = heaps
        .as_ref()
        .map(|(old, new)| Comparison::new(old, new, None));
    let (mut failures, mut doubts) = (Vec::new(), Vec::new());
    for limit in &args.fail_above {
        let own = of_heaps
            .as_ref()
            .filter(|_| limit.is_of_heap())
            .unwrap_or(&comparison);
        failures.extend(limit.check(own)?);
        doubts.extend(limit.doubt(own));
    }

    let top = args
        .top
        .or(io::stdout().is_terminal().then_some(TERMINAL_ROWS));
    let has_rows = of_heaps.is_none() || !comparison.functions.is_empty();
    let mut tables = Vec::from_iter(has_rows.then(|| diff::table::text(&comparison, top)));
    tables.extend(
        of_heaps.map(|it| format!("The live heap by owner:\n{}", diff::table::text(&it, top))),
    );
    terminal::print(&tables.join("\n"))?;
    if let Some(path) = &args.flame {
        flame::write(
            path,
            &[args.old.clone(), args.new.clone()],
            &new.call_tree,
            &diff::flame::annotations(&comparison),
        )?;
    }
    doubts.iter().chain(&failures).for_each(|line| say(line));
    Ok(ExitCode::from(u8::from(!failures.is_empty())))
}

enum File {
    Profile(Box<Recording>),
    Trace(Box<Summary>),
}

impl File {
    fn kind(&self) -> &str {
        match self {
            Self::Profile(_) => "profile",
            Self::Trace(_) => "trace",
        }
    }
}

fn read(path: &Path, args: &Args) -> Result<File> {
    Ok(match pprof::is_profile(path) {
        true => File::Profile(pprof::load(path)?.into()),
        false => {
            File::Trace(Summary::read(Query::all(&[path.to_owned()]), args.flame.is_some())?.into())
        }
    })
}
