//! `ringtrace profile` on programs from crates.io, beside perf, samply and piano: what each costs, and how
//! well it agrees with perf's profile of the ordinary build.
//!
//! `programs [--ringtrace PATH] [--rounds N] [PROGRAM...]`
//!
//! It needs 64-bit Linux, `perf` and `llvm-symbolizer`. The programs are downloaded and built in
//! `target/programs/`. samply and piano are optional: `cargo install --root target/programs/tools samply piano`.
//!
//! In each round a program runs alone, under perf for the reference, and under each profiler. A CPU figure is
//! the median, over the rounds, of the ratio to the run alone in the same round. "CPU" is the program's own
//! time, and "command" adds the profiler's and cargo's. Profiles are pooled over the rounds. The overlap in
//! perf's column is that of a second set of perf runs, and so the most that can be expected of any sampler.

mod cpu_time;
mod inputs;
mod overlap;
// A library of its own, which `cpu_time` builds. Here it is only checked.
#[cfg(clippy)]
mod preload;
mod profilers;
mod stacks;
mod subjects;
mod table;

use std::io;
use std::iter::zip;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringtrace_benches::command::{ROOT, build_command, stdout_of};
use ringtrace_benches::quantile;

use cpu_time::{CpuTime, Preload};
use overlap::SelfTimes;
use profilers::{Bench, Kind, Profiler};
use subjects::SUBJECTS;
use table::{Column, Unit};

/// What is known of one profiler on one program.
#[derive(Default)]
struct Runs {
    /// For each round, as a multiple of the run alone.
    ratios: Vec<CpuTime>,
    times: SelfTimes,
}

/// One profiler's figures, in the order of [`FIGURES`].
type Figures = [f64; 3];

const FIGURES: [(&str, Unit); 3] = [
    ("CPU", Unit::Ratio),
    ("command", Unit::Ratio),
    ("overlap", Unit::Overlap),
];

fn main() -> io::Result<()> {
    let (mut ringtrace, mut rounds, mut subjects) = (None, 5, Vec::new());
    let mut args = std::env::args().skip(1);
    while let Some(arg) = args.next() {
        match &*arg {
            "--ringtrace" => ringtrace = Some(std::fs::canonicalize(args.next().expect("a path"))?),
            "--rounds" => {
                rounds = (args.next().and_then(|n| n.parse().ok()).filter(|n| *n > 0))
                    .expect("a number of rounds")
            }
            name => subjects.push(SUBJECTS.iter().find(|it| it.name == name).unwrap_or_else(
                || panic!("{name} is not one of {:?}", SUBJECTS.map(|it| it.name)),
            )),
        }
    }
    if subjects.is_empty() {
        subjects.extend(&SUBJECTS);
    }
    for tool in ["perf", "llvm-symbolizer"] {
        assert!(
            works(tool.as_ref(), &["--version"]),
            "{tool} is not installed"
        );
    }
    let work = Path::new(ROOT).canonicalize()?.join("target/programs");
    std::fs::create_dir_all(&work)?;
    let profilers = available(ringtrace.unwrap_or_else(build_command), &work);
    let preload = Preload::build(&work)?;

    let mut results = Vec::new();
    for subject in &subjects {
        eprintln!("{}", subject.name);
        let bench = Bench {
            subject,
            folder: subject.prepare(&work)?,
            preload: &preload,
        };
        let (alone, figures) = compare(&bench, &profilers, rounds)?;
        eprintln!("{alone:.2} s alone; {figures:.2?}");
        results.push((alone, figures));
    }

    let mut columns = vec![Column {
        heading: "Alone".into(),
        unit: Unit::Seconds,
        figures: results.iter().map(|(alone, _)| Some(*alone)).collect(),
    }];
    for (at, (figure, unit)) in FIGURES.into_iter().enumerate() {
        columns.extend(profilers.iter().enumerate().map(|(index, profiler)| {
            Column {
                heading: format!("{figure}: {}", profiler.label),
                unit,
                figures: results
                    .iter()
                    .map(|(_, all)| Some(all[index]?[at]))
                    .collect(),
            }
        }));
    }
    table::print(&Vec::from_iter(subjects.iter().map(|it| it.name)), &columns);
    Ok(())
}

fn works(program: &Path, args: &[&str]) -> bool {
    stdout_of(Command::new(program).args(args)).is_ok()
}

/// The profilers that can be run. It says which cannot.
fn available(ringtrace: PathBuf, work: &Path) -> Vec<Profiler> {
    let peer = |name: &str| {
        let installed = work.join("tools/bin").join(name);
        if installed.exists() {
            installed
        } else {
            name.into()
        }
    };
    let all = [
        (Kind::Ringtrace, "ringtrace", ringtrace.clone(), "profile"),
        (Kind::Timers, "timers", ringtrace.clone(), "profile"),
        (Kind::Counts, "counts", ringtrace.clone(), "profile"),
        (Kind::Allocations, "allocations", ringtrace, "profile"),
        (Kind::Perf, "perf", "perf".into(), "version"),
        (Kind::Samply, "samply", peer("samply"), "record"),
        (Kind::Piano, "piano", peer("piano"), "build"),
    ];
    let check = |(kind, label, command, subcommand): (_, _, PathBuf, _)| {
        if kind != Kind::Perf && !works(&command, &[subcommand, "--help"]) {
            eprintln!(
                "{label} is left out: there is no `{} {subcommand}`",
                command.display()
            );
            return None;
        }
        Some(Profiler {
            kind,
            label,
            command,
        })
    };
    all.into_iter().filter_map(check).collect()
}

/// The program's CPU seconds alone, and the figures of each profiler that did not fail.
fn compare(
    bench: &Bench,
    profilers: &[Profiler],
    rounds: usize,
) -> io::Result<(f64, Vec<Option<Figures>>)> {
    let failed =
        |profiler: &Profiler, error: &io::Error| eprintln!("{} failed: {error}", profiler.label);
    let warm_up = |profiler| {
        bench
            .warm_up(profiler)
            .inspect_err(|error| failed(profiler, error))
            .ok()
    };
    let mut all = Vec::from_iter(
        profilers
            .iter()
            .map(|it| warm_up(it).map(|()| Runs::default())),
    );
    let (mut seconds, mut reference) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        reference.extend(bench.run_perf()?.1);
        let alone = bench.run_alone()?;
        seconds.push(alone.program);
        for (profiler, slot) in zip(profilers, &mut all) {
            // Under piano a run can take minutes.
            let is_due = round == 0 || profiler.kind != Kind::Piano;
            let Some(runs) = slot.as_mut().filter(|_| is_due) else {
                continue;
            };
            match bench.run(profiler, &mut runs.times) {
                Ok(time) => runs.ratios.push(CpuTime {
                    program: time.program / alone.program,
                    command: time.command / alone.command,
                }),
                Err(error) => {
                    failed(profiler, &error);
                    *slot = None;
                }
            }
        }
    }
    let outside = reference
        .iter()
        .filter(|it| it.functions.is_empty())
        .count();
    eprintln!(
        "{} reference samples, {outside} with no function of the workspace",
        reference.len()
    );
    let figures = |runs: Runs| {
        let median = |of: fn(&CpuTime) -> f64| quantile(runs.ratios.iter().map(of).collect(), 0.5);
        [
            median(|it| it.program),
            median(|it| it.command),
            runs.times.overlap(&reference),
        ]
    };
    let all = all.into_iter().map(|runs| runs.map(figures));
    Ok((quantile(seconds, 0.5), all.collect()))
}
