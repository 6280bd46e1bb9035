//! `ringtrace convert`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use ringtrace::__private::{format_nanos, parse_duration};
use ringtrace_trace::spans::{Limits, Selection};
use ringtrace_trace::{Input, TraceEvent};

use crate::terminal::{counted, say};
use crate::{export, output};

/// Change a trace's format, cut a huge one down to one that opens, or export traces as Parquet
#[derive(clap::Args)]
#[command(after_help = "\
Times take a unit (ns, us, ms, s, min, h) and count from the trace's first event.
A span that reaches into the window is kept whole.

Examples:
  ringtrace convert trace.json -o trace.pftrace
  ringtrace convert huge.json --from 12s --to 12.5s -o slice.json
  ringtrace convert huge.json --min-duration 100us -o coarse.json.gz
  ringtrace convert trace.0*.json.gz -o spans.parquet
  ringtrace convert trace.0* -o warehouse/")]
pub struct Args {
    /// The trace, or - for standard input. Parquet takes any number
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The new file: .json or .pftrace, with .gz to compress; - for standard output; .parquet, or a folder for Parquet
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Leave out what ends before this time
    #[arg(long, value_name = "TIME", value_parser = nanos)]
    from: Option<u64>,
    /// Leave out what begins after this time
    #[arg(long, value_name = "TIME", value_parser = nanos)]
    to: Option<u64>,
    /// Leave out shorter spans, unless they never ended or anchor an arrow
    #[arg(long, value_name = "TIME", value_parser = nanos)]
    min_duration: Option<u64>,
}

fn nanos(text: &str) -> Result<u64, String> {
    parse_duration(text).map(|time| time.as_nanos() as u64)
}

pub fn run(args: &Args) -> Result<()> {
    let (from, to, min_duration) = (args.from, args.to, args.min_duration);
    if let Some((from, to)) = from.zip(to).filter(|(from, to)| from > to) {
        let [from, to] = [from, to].map(format_nanos);
        bail!("--from {from} is after --to {to}");
    }
    let limits = Limits {
        from,
        to,
        min_duration,
    };
    if export::is_wanted(&args.output, args.files.len()) {
        ensure!(
            limits == Limits::default(),
            "Parquet gets every span, so that self times are true; filter in the query instead"
        );
        return export::run(&args.files, &args.output);
    }
    match &args.files[..] {
        [file] => rewrite(file, &args.output, limits),
        _ => bail!("only Parquet takes several inputs; to join traces use `ringtrace merge`"),
    }
}

/// Writes the events of `file` that are within the `limits` to a new trace.
pub fn rewrite(file: &Path, path: &Path, limits: Limits) -> Result<()> {
    let files = &[file.to_owned()];
    output::check_path(path, files)?;
    let input = &Input::repeatable(files)?[0];
    let selection = (limits != Limits::default()).then(|| Selection::new(input, limits));
    let mut selection = selection.transpose()?;
    let mut trace = output::create(path, output::access_of(files), input.members()?)?;
    let findings = input.read(
        "converting",
        &mut |event: &TraceEvent<'_>| match &mut selection {
            Some(selection) => selection.apply(event, |event| trace.push(event)),
            None => trace.push(event),
        },
    )?;
    findings.flaws.say(&input.name);
    if let Some(selection) = selection {
        let among = match selection.drop_markers_left_out {
            0 => String::new(),
            markers => format!(", {} among them", counted(markers, "drop marker")),
        };
        say(&format!(
            "left out {}{among}",
            counted(selection.left_out, "event")
        ));
    }
    output::commit(trace).map(|events| output::announce(path, events, "event"))
}
