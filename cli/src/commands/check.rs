//! `ringtrace check`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use ringtrace::__private::format_nanos;
use ringtrace_trace::spans::{Index, Span, Spans, Step};
use ringtrace_trace::{Field, Input, Lint, Severity, TraceEvent};

use crate::terminal::{self, counted, harmless, say};

/// The most open spans that are named for one thread.
const NAMED_SPANS: usize = 100;

/// Tell whether a trace is whole, well nested and free of what breaks viewers
#[derive(clap::Args)]
#[command(after_help = "\
Exits with 1 if any file is malformed. Warnings, drops and spans that never ended are exit 0.

Examples:
  ringtrace check trace.0*.json
  ringtrace check --strict trace.json.gz && echo 'every viewer will open it'")]
pub struct Args {
    /// The traces; - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Exit with 1 on a warning too
    #[arg(long)]
    strict: bool,
}

/// By thread: the first open spans, and how many there are in all.
type OpenSpans = BTreeMap<u32, (Vec<Span>, u64)>;

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut failed = 0;
    for file in &args.files {
        let passed = passes(&Input::once(file), args.strict);
        failed += u64::from(!passed.unwrap_or_else(|error| {
            say(&format!("{error:#}"));
            false
        }));
        terminal::check_interrupt()?;
    }
    if args.files.len() > 1 {
        terminal::print(&format!("{failed} of {} files failed\n", args.files.len()))?;
    }
    Ok(ExitCode::from(u8::from(failed > 0)))
}

fn passes(input: &Input, strict: bool) -> Result<bool> {
    let (mut spans, mut lint, mut events) = (Spans::default(), Lint::default(), 0);
    let mut position = 0;
    let findings = input.read("checking", &mut |event: &TraceEvent<'_>| {
        events += 1;
        lint.event(event, spans.index.threads.number(event.thread()));
        if event.is_state() {
            spans.window.note(event);
            return Ok(());
        }
        // The events of a deflated packet share its offset.
        position = event.offset.max(position + 1);
        spans.add(event, position)?;
        let arrow = event.ts.filter(|_| event.phase.is_flow());
        arrow.map_or(Ok(()), |ts| spans.add_point(event, ts, position))
    })?;
    let length = spans.window.length();
    let (mut count, mut open) = (0, OpenSpans::new());
    let (index, nesting) = spans.walk(|step, _| {
        lint.step(&step);
        if let Step::Enter(span, _) = step {
            count += 1;
            if span.is_open() {
                let (named, all) = open.entry(span.thread).or_default();
                named.extend((named.len() < NAMED_SPANS).then_some(*span));
                *all += 1;
            }
        }
        Ok(())
    })?;

    let mut flaws: Vec<_> = findings.flaws.lines().collect();
    // The viewers' rules are about JSON.
    let applies = |(severity, _): &(Severity, _)| {
        *severity != Severity::Warning || !findings.encoding.protobuf
    };
    flaws.extend(nesting.lines().chain(lint.flaws.lines()).filter(applies));
    flaws.sort_by_key(|(severity, _)| *severity as u8);
    let count_of = |wanted| flaws.iter().filter(|it| it.0 == wanted).count() as u64;
    let (errors, warnings) = (count_of(Severity::Error), count_of(Severity::Warning));

    let (events, spans) = (counted(events, "event"), counted(count, "span"));
    let length = format_nanos(length);
    let mut lines = vec![format!("{}: {events}, {spans}, {length} long", input.name)];
    lines.extend(flaws.iter().map(|(severity, line)| match severity {
        Severity::Error => format!("error: {line}"),
        Severity::Note => format!("note: {line}"),
        Severity::Warning => format!("warning: {line}"),
    }));
    if !flaws.is_empty() && (findings.encoding.gzip || findings.encoding.text.is_some()) {
        lines.push(match findings.encoding.protobuf {
            true => "note: byte offsets count the decompressed packets".into(),
            false => "note: byte offsets count the decoded UTF-8 text".into(),
        });
    }
    lines.extend(by_thread(&index, &open));
    lines.push(match (errors, warnings) {
        (0, 0) => "ok".to_owned(),
        (0, _) => format!("well formed, with {}", counted(warnings, "warning")),
        _ => format!("malformed: {}", counted(errors, "error")),
    });
    terminal::print(&String::from_iter(
        lines.iter().map(|it| harmless(it) + "\n"),
    ))?;
    Ok(errors == 0 && !(strict && warnings > 0))
}

fn by_thread(index: &Index, open: &OpenSpans) -> Vec<String> {
    let mut lines = Vec::new();
    for (number, thread) in (0..).zip(&index.threads.all) {
        if thread.dropped > 0 {
            let dropped = counted(thread.dropped, "event");
            lines.push(format!("thread {thread}: {dropped} dropped"));
        }
        let Some((named, all)) = open.get(&number) else {
            continue;
        };
        let spans = counted(*all, "span");
        lines.push(format!("thread {thread}: {spans} never ended"));
        lines.extend(named.iter().map(|span| {
            let (name, since) = (index.names.text(span.name), Field::Time(span.start).text());
            let kind = if span.is_async() { " (async)" } else { "" };
            let length = format_nanos(span.nanos());
            format!("  {name}{kind}, since ts {since}, for {length}")
        }));
        if *all > named.len() as u64 {
            lines.push(format!("  ... and {} more", all - named.len() as u64));
        }
    }
    lines
}
