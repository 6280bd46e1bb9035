//! ringtrace beside its peers, with the physical floor as a row.
//!
//! `cargo run --release --manifest-path benches/Cargo.toml [ROUNDS [TRACER...]]`
//!
//! Each figure comes from a process of its own. The tracers take turns, and a figure is the median of
//! the rounds. After every run the spans in the file are counted.

mod count;
mod measure;
mod own;
mod tracers;

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use measure::MEASURES;
use ringtrace_benches::quantile;
use tracers::{ENTRANTS, Entrant};

type Figures = HashMap<String, Vec<f64>>;

/// A heading, the figure under it, and its decimals.
const COLUMNS: [(&str, &str, usize); 15] = [
    ("ns a span", "empty", 1),
    ("sustained", "sustained", 1),
    ("loaded", "loaded", 1),
    ("2 args", "args", 1),
    ("50 names", "mixed", 1),
    ("2 threads", "threads", 1),
    ("off", "off", 2),
    ("p99.9", "tail", 0),
    ("CPU s", "cpu", 3),
    ("M spans/s", "rate", 1),
    ("peak MiB", "memory", 1),
    ("at 1M/s", "paced", 1),
    ("200 thr.", "crowd", 1),
    ("B a span", "bytes-disk", 1),
    ("in file %", "kept", 1),
];

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--run", "own", measure, path] => own::run(measure, Path::new(path)),
        ["--run", name, measure, path] => (ENTRANTS
            .iter()
            .find(|entrant| entrant.name == *name)
            .expect("a tracer")
            .run)(measure, Path::new(path)),
        [] => compare(5, &[]),
        [rounds, names @ ..] => compare(rounds.parse().expect("a number of rounds"), names),
    }
}

/// Runs one measure in a child, which prints a name and a number on each line.
fn in_child(name: &str, measure: &str, path: &Path) -> HashMap<String, f64> {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--run", name, measure])
        .arg(path)
        .env("HOTPATH_METRICS_SERVER_OFF", "1")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{name} {measure}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let figure = |line: &str| {
        line.split_once(' ')
            .map(|(name, value)| (name.to_owned(), value.parse().unwrap()))
    };
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .filter_map(figure)
        .collect()
}

fn run_once(entrant: &Entrant, measure: &str, figures: &mut Figures) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(entrant.file);
    let mut found = in_child(entrant.name, measure, &path);
    if let (Some(spans), Ok(bytes)) = (found.remove("spans"), std::fs::read(&path)) {
        found.insert(
            "kept".into(),
            100.0 * (entrant.count)(&bytes) as f64 / spans,
        );
        found.insert(format!("bytes-{measure}"), bytes.len() as f64 / spans);
    }
    found
        .into_iter()
        .for_each(|(name, value)| figures.entry(name).or_default().push(value));
}

fn summary(figures: &Figures, name: &str) -> Option<f64> {
    // One run that lost spans is enough to show.
    figures
        .get(name)
        .map(|values| quantile(values.clone(), if name == "kept" { 0.0 } else { 0.5 }))
}

fn compare(rounds: usize, names: &[&str]) {
    let chosen = |name: &str| names.is_empty() || names.contains(&name);
    let entrants: Vec<_> = ENTRANTS
        .iter()
        .filter(|entrant| entrant.name == "floor" || chosen(entrant.name))
        .collect();
    let mut figures: HashMap<&str, Figures> = HashMap::new();
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for measure in MEASURES {
            entrants.iter().for_each(|entrant| {
                run_once(entrant, measure, figures.entry(entrant.name).or_default())
            });
        }
        for measure in own::measures(round).filter(|_| chosen("own")) {
            let folder = tempfile::tempdir().unwrap();
            for (name, value) in in_child("own", measure, &folder.path().join("trace.json")) {
                figures
                    .entry("own")
                    .or_default()
                    .entry(name)
                    .or_default()
                    .push(value);
            }
        }
    }

    println!(
        "| {:<21} |{}",
        "",
        COLUMNS.map(|column| format!(" {:>9} |", column.0)).concat()
    );
    println!("|{:-<23}|{}", "", "----------:|".repeat(COLUMNS.len()));
    for entrant in entrants {
        let cell = |(_, name, decimals)| {
            summary(&figures[entrant.name], name)
                .map_or(String::new(), |value| format!("{value:.decimals$}"))
        };
        println!(
            "| {:<21} |{}",
            entrant.name,
            COLUMNS
                .map(|column| format!(" {:>9} |", cell(column)))
                .concat()
        );
    }

    let of = |tracer: &str, name: &str| summary(figures.get(tracer)?, name);
    let ratio = |a: (&str, &str), b: (&str, &str)| Some(of(a.0, a.1)? / of(b.0, b.1)?);
    let span = ("ringtrace", "empty");
    let ratios = [
        ("two threads / one", ratio(("ringtrace", "threads"), span)),
        (
            "tracing-chrome's span / the layer's",
            ratio(("tracing-chrome", "empty"), ("ringtrace-layer", "empty")),
        ),
        (
            "tracing-chrome's CPU / the layer's",
            ratio(("tracing-chrome", "cpu"), ("ringtrace-layer", "cpu")),
        ),
        (
            "compressed bytes a span, 50 names",
            of("ringtrace-compressed", "bytes-mixed"),
        ),
        (
            "  with two integers",
            of("ringtrace-compressed", "bytes-args"),
        ),
        (
            "tracing-chrome's CPU / ours, JSON",
            ratio(("tracing-chrome", "cpu"), ("ringtrace", "cpu")),
        ),
        (
            "our CPU / measureme's, JSON",
            ratio(("ringtrace", "cpu"), ("measureme", "cpu")),
        ),
        (
            "  .pftrace",
            ratio(("ringtrace-pftrace", "cpu"), ("measureme", "cpu")),
        ),
    ];
    println!();
    for (label, value) in ratios
        .into_iter()
        .chain(own::LABELS.map(|(label, name)| (label, of("own", name))))
    {
        value
            .into_iter()
            .for_each(|value| println!("{label:<46} {value:>8.2}"));
    }
}
