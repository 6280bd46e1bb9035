//! What it costs to know the heap: `ringtrace::Heap` and `ringtrace profile --heap`, beside dhat and, if it is installed, heaptrack.
//! It needs Linux on x86-64. `docs/performance.md` has the method.
//!
//! `heap [TURNS]`, or `heap long` for the memory over a long run.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringtrace_benches::command::{ROOT, build_command, measure, stdout_of};
use ringtrace_benches::quantile;

/// Each with its rounds, for about a quarter of a second.
const WORK: [(&str, usize); 3] = [
    ("small", 20_000_000),
    ("mixed", 15_000_000),
    ("documents", 15_000),
];
const SUBJECT: [&str; 4] = ["--quiet", "--no-default-features", "--bin", "heap_subject"];

struct Tool {
    name: &'static str,
    /// What comes before the subject's arguments.
    command: Box<dyn Fn() -> Command>,
    /// It gets this many times fewer rounds.
    slowness: usize,
}

/// Builds the subject with a feature, and copies it into `folder`.
fn subject(feature: &str, folder: &Path) -> io::Result<PathBuf> {
    let (mut cargo, benches) = (Command::new(env!("CARGO")), Path::new(ROOT).join("benches"));
    cargo.args([
        "build",
        "--release",
        "--features",
        feature,
        "--target-dir",
        "target",
    ]);
    stdout_of(cargo.args(SUBJECT).current_dir(&benches))?;
    let copy = folder.join(format!("subject-{feature}"));
    std::fs::copy(benches.join("target/release/heap_subject"), &copy).map(|_| copy)
}

fn tools(folder: &Path) -> io::Result<Vec<Tool>> {
    let tool =
        |name, slowness, program: &Path, words: &[&str], variables: &'static [(&str, &str)]| {
            let (program, words) = (
                program.to_owned(),
                Vec::from_iter(words.iter().map(|it| it.to_string())),
            );
            let command = move || {
                let mut command = Command::new(&program);
                command
                    .args(&words)
                    .envs(variables.iter().copied())
                    .current_dir(Path::new(ROOT).join("benches"));
                command
            };
            Tool {
                name,
                command: Box::new(command),
                slowness,
            }
        };
    let (plain, with_stacks) = (subject("", folder)?, subject("heap_with_stacks", folder)?);
    let [saved, tracked] = ["out.pprof", "tracked"].map(|it| folder.join(it).display().to_string());
    let profile = [
        &["profile", "--heap", "--save", &saved],
        &SUBJECT[..],
        &["--"],
    ]
    .concat();
    let recorder = &[("RINGTRACE_FLIGHT_RECORDER", "1s")];
    let mut tools = vec![
        tool("Alone", 1, &plain, &[], &[]),
        tool("Alone, again", 1, &plain, &[], &[]),
        tool("`Heap`", 1, &subject("heap", folder)?, &[], &[]),
        tool("`Heap` with stacks", 1, &with_stacks, &[], &[]),
        tool(
            "The same in a flight recorder",
            1,
            &with_stacks,
            &[],
            recorder,
        ),
        tool("`profile --heap`", 1, &build_command(), &profile, &[]),
        tool("dhat", 200, &subject("dhat", folder)?, &[], &[]),
    ];
    if stdout_of(Command::new("heaptrack").arg("--version")).is_ok() {
        tools.push(tool(
            "heaptrack",
            50,
            "heaptrack".as_ref(),
            &["-o", &tracked, &plain.to_string_lossy()],
            &[],
        ));
    }
    Ok(tools)
}

/// The three figures that the subject prints.
fn run(tool: &Tool, work: &str, rounds: usize) -> io::Result<[f64; 3]> {
    let printed = stdout_of((tool.command)().args([work, &(rounds / tool.slowness).to_string()]))?;
    let figures = |line: &str| {
        line.split(' ')
            .map(|it| it.parse().ok())
            .collect::<Option<Vec<_>>>()?
            .try_into()
            .ok()
    };
    printed
        .lines()
        .find_map(figures)
        .ok_or(io::Error::other(printed.clone()))
}

fn main() -> io::Result<()> {
    let (folder, argument) = (tempfile::tempdir()?, std::env::args().nth(1));
    let tools = tools(folder.path())?;
    let (work, rounds) = WORK[2];
    if argument.as_deref() == Some("long") {
        println!(
            "| Rounds | MiB alone | With `Heap` and stacks | Under `--heap` | The most of any process there |"
        );
        run(&tools[5], work, 1)?;
        for rounds in [rounds * 20, rounds * 200] {
            let [alone, heap, profiled] =
                [0, 3, 5].map(|at| run(&tools[at], work, rounds).map(|it| it[2]));
            let mut profile = (tools[5].command)();
            let most = measure(
                profile
                    .args([work, &rounds.to_string()])
                    .stderr(std::process::Stdio::null()),
            )?
            .memory
                >> 20;
            println!(
                "| {rounds} | {:.1} | {:.1} | {:.1} | {most} |",
                alone?, heap?, profiled?
            );
        }
        return Ok(());
    }

    let turns = argument.map_or(21, |it| it.parse().expect("a number of turns"));
    let mut rows = Vec::from_iter(tools.iter().map(|it| format!("| {} |", it.name)));
    for (work, rounds) in WORK {
        let mut times = vec![Vec::new(); tools.len()];
        for turn in 0..turns {
            for (tool, times) in tools
                .iter()
                .zip(&mut times)
                .filter(|it| it.0.slowness == 1 || turn % 5 == 0)
            {
                times.push((turn, run(tool, work, rounds)?[0]));
            }
        }
        let best = |times: &[(usize, f64)]| quantile(times.iter().map(|it| it.1).collect(), 0.0);
        for (row, own) in rows.iter_mut().zip(&times) {
            let compare = |own: f64, alone: f64| {
                if work == "documents" {
                    own / alone
                } else {
                    own - alone
                }
            };
            let median = quantile(
                own.iter()
                    .map(|(turn, it)| compare(*it, times[0][*turn].1))
                    .collect(),
                0.5,
            );
            let best = compare(best(own), best(&times[0]));
            *row += &match work {
                "documents" => format!(" {best:.3}×; {median:.3}× |"),
                _ => format!(" {best:+.1}; {median:+.1} |"),
            };
        }
        println!("{work}: a round takes {:.1} ns alone", best(&times[0]));
    }
    println!(
        "Each cell is of the best turn, and the median of all.\n| | Small: ns a pair | Mixed | Documents |\n{}",
        rows.join("\n")
    );
    Ok(())
}
