//! `ringtrace convert`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use ringtrace::__private::{format_nanos, parse_duration};
use ringtrace_writer::chrome::{DROPPED, FILTER};
use ringtrace_writer::{Object, Value};

use crate::export;
use crate::read::{Event, Input};
use crate::spans::{Span, Spans, Step};
use crate::terminal::{counted, say};
use crate::write::{self, Members, Output};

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

impl Args {
    /// The keys of the metadata event that states these filters.
    fn filter_keys(&self) -> Value {
        let filters = [
            ("min_duration_ns", self.min_duration),
            ("from_ns", self.from),
            ("to_ns", self.to),
        ];
        let args = filters.into_iter();
        let args = args.filter_map(|(key, nanos)| Some((key.into(), Value::count(nanos?))));
        let args = Value::Map(Object(args.collect()));
        Value::Map(Object(vec![("args".into(), args)]))
    }
}

fn nanos(text: &str) -> Result<u64, String> {
    parse_duration(text).map(|time| time.as_nanos() as u64)
}

/// A set of events, by their number in the file.
#[derive(Default)]
struct EventSet(Vec<u64>);

impl EventSet {
    fn insert(&mut self, position: u64) {
        let word = (position / 64) as usize;
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= 1 << (position % 64);
    }

    fn contains(&self, position: u64) -> bool {
        self.0
            .get((position / 64) as usize)
            .is_some_and(|word| word >> (position % 64) & 1 == 1)
    }
}

/// Which events stay. A span's begin and end stay or go together; any other event goes by its own time.
struct Selection {
    window: (i64, i64),
    min_duration: u64,
    of_spans: EventSet,
    of_kept_spans: EventSet,
}

impl Selection {
    fn in_window(&self, (start, end): (i64, i64)) -> bool {
        end >= self.window.0 && start <= self.window.1
    }

    fn add_span(&mut self, span: &Span, pinned: bool) {
        let long_enough = pinned || span.is_open() || span.nanos() >= self.min_duration;
        let keep = long_enough && self.in_window((span.start, span.end));
        for position in [Some(span.first), span.closing()].into_iter().flatten() {
            self.of_spans.insert(position);
            if keep {
                self.of_kept_spans.insert(position);
            }
        }
    }

    fn keeps(&self, event: &Event<'_>, position: u64) -> bool {
        if self.of_spans.contains(position) {
            return self.of_kept_spans.contains(position);
        }
        event.extent().is_none_or(|(start, end)| {
            let too_short = event.phase == b'X' && end.abs_diff(start) < self.min_duration;
            self.in_window((start, end)) && !too_short
        })
    }
}

pub fn run(args: &Args) -> Result<()> {
    if let (Some(from), Some(to)) = (args.from, args.to)
        && from > to
    {
        bail!(
            "--from {} is after --to {}",
            format_nanos(from),
            format_nanos(to)
        );
    }
    let is_filtered = args.from.or(args.to).or(args.min_duration).is_some();
    if export::is_wanted(&args.output, args.files.len()) {
        ensure!(
            !is_filtered,
            "Parquet gets every span, so that self times are true; filter in the query instead"
        );
        return export::run(&args.files, &args.output);
    }
    ensure!(
        args.files.len() == 1,
        "only Parquet takes several inputs; to join traces use `ringtrace merge`"
    );
    write::check_path(&args.output, &args.files)?;
    let input = Input::repeatable(&args.files[0])?;
    let mut members = Members::default();
    let selection = if is_filtered {
        Some(select(args, &input, &mut members)?)
    } else {
        if input.is_object()? {
            input.read("surveying", &mut members.beside(|_| Ok(())))?;
        }
        None
    };

    let mut output = Output::create(&args.output, members)?;
    let (mut position, mut left_out, mut markers) = (0, 0, 0);
    let findings = input.read("converting", &mut |event: &Event<'_>| {
        position += 1;
        if selection
            .as_ref()
            .is_none_or(|selection| selection.keeps(event, position))
        {
            return output.push(event);
        }
        // The filters are stated in place of the first event that they leave out.
        if left_out == 0 {
            let keys = args.filter_keys();
            output.push(&Event::metadata(FILTER, event.thread(), &keys))?;
        }
        left_out += 1;
        markers += u64::from(event.is_named(DROPPED));
        Ok(())
    })?;
    findings.flaws.say(&input.name);
    if selection.is_some() {
        let among = format!(", {} among them", counted(markers, "drop marker"));
        say(&format!(
            "left out {}{}",
            counted(left_out, "event"),
            if markers > 0 { &among } else { "" }
        ));
    }
    output.finish()
}

fn select(args: &Args, input: &Input, members: &mut Members) -> Result<Selection> {
    let (mut spans, mut position) = (Spans::default(), 0);
    let mut gather = members.beside(|event| {
        position += 1;
        spans.add(event, position)?;
        match event.extent() {
            Some((ts, _)) if event.is_arrow() => spans.add_point(event, ts, position),
            _ => Ok(()),
        }
    });
    input.read("surveying", &mut gather)?;
    drop(gather);

    let (first, last) = spans.range.unwrap_or_default();
    let at = |offset| first.saturating_add_unsigned(offset);
    if let Some(from) = args.from.filter(|from| at(*from) > last) {
        let (from, length) = (format_nanos(from), format_nanos(spans.length()));
        bail!(
            "--from {from} is past the end: {} is {length} long",
            input.name
        );
    }
    let mut selection = Selection {
        window: (args.from.map_or(i64::MIN, at), args.to.map_or(i64::MAX, at)),
        min_duration: args.min_duration.unwrap_or(0),
        of_spans: EventSet::default(),
        of_kept_spans: EventSet::default(),
    };
    spans.walk(|step, _| {
        match step {
            Step::Enter(span) => selection.add_span(span, false),
            Step::Point(_, Some(anchor)) => selection.add_span(anchor, true),
            _ => {}
        }
        Ok(())
    })?;
    Ok(selection)
}
