//! What it costs to know the heap: `ringtrace::Heap` and `ringtrace profile --heap`, beside dhat and, if it is installed, heaptrack.
//! It needs Linux on x86-64. `docs/performance.md` has the method.
//!
//! `heap [PART OF A ROW'S NAME]`, or `heap long` for the memory over a long run.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use ringtrace_benches::command::{ROOT, build_command, stdout_of};
use ringtrace_benches::quantile;

/// Each with the rounds of a burst, of about 10 ms.
const WORK: [(&str, usize); 3] = [("small", 600_000), ("mixed", 500_000), ("documents", 200)];
/// A cell has this many pairs of processes, each with so many bursts.
const STARTS: usize = 5;
const BURSTS: usize = 50;
const SUBJECT: [&str; 4] = ["--quiet", "--no-default-features", "--bin", "heap_subject"];

/// The tools that others are compared with, by their index. Declaring any global allocator changes what the compiler inlines.
const ALONE: usize = 0;
const DECLARED: usize = 1;
const RECORDING: usize = 2;

struct Tool {
    name: &'static str,
    /// What comes before the subject's arguments.
    command: Box<dyn Fn() -> Command>,
    /// It gets this many times fewer rounds.
    slowness: usize,
    baseline: usize,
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
    let tool = |name,
                (baseline, slowness),
                program: &Path,
                words: &[&str],
                variables: &'static [(&str, &str)]| {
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
            baseline,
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
    let declared = subject("system", folder)?;
    let mut tools = vec![
        tool("Alone", (ALONE, 1), &plain, &[], &[]),
        tool("`System`, declared", (ALONE, 1), &declared, &[], &[]),
        tool(
            "`System` in a flight recorder",
            (DECLARED, 1),
            &declared,
            &[],
            recorder,
        ),
        tool("`Heap`", (DECLARED, 1), &subject("heap", folder)?, &[], &[]),
        tool("`Heap` with stacks", (DECLARED, 1), &with_stacks, &[], &[]),
        tool(
            "`Heap` with stacks in a flight recorder",
            (RECORDING, 1),
            &with_stacks,
            &[],
            recorder,
        ),
        tool(
            "`profile --heap`",
            (ALONE, 1),
            &build_command(),
            &profile,
            &[],
        ),
        tool("dhat", (ALONE, 100), &subject("dhat", folder)?, &[], &[]),
    ];
    if stdout_of(Command::new("heaptrack").arg("--version")).is_ok() {
        tools.push(tool(
            "heaptrack",
            (ALONE, 20),
            "heaptrack".as_ref(),
            &["-o", &tracked, &plain.to_string_lossy()],
            &[],
        ));
    }
    Ok(tools)
}

/// The subject under a tool.
struct Running {
    child: Child,
    output: BufReader<ChildStdout>,
    slowness: usize,
}

impl Running {
    fn start(tool: &Tool, work: &str) -> io::Result<Self> {
        let mut command = (tool.command)();
        command
            .arg(work)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command.spawn()?;
        Ok(Self {
            output: BufReader::new(child.stdout.take().expect("a pipe")),
            child,
            slowness: tool.slowness,
        })
    }

    /// The CPU time of a round, and the resident MiB.
    fn burst(&mut self, rounds: usize) -> io::Result<(f64, f64)> {
        writeln!(
            self.child.stdin.as_mut().expect("a pipe"),
            "{}",
            rounds.div_ceil(self.slowness)
        )?;
        let figures = |line: String| {
            let (nanos, mib) = line.split_once(' ')?;
            nanos.parse().ok().zip(mib.parse().ok())
        };
        let mut lines = (&mut self.output).lines().map_while(Result::ok);
        lines
            .find_map(figures)
            .ok_or(io::Error::other("the subject has ended"))
    }

    /// The resident MiB of the process that was started, and the CPU time that it has had in ns.
    fn own_cost(&self) -> io::Result<(f64, f64)> {
        let figure = |file, at| {
            let text = std::fs::read_to_string(format!("/proc/{}/{file}", self.child.id()))?;
            text.split(' ')
                .nth(at)
                .and_then(|it| it.parse::<f64>().ok())
                .ok_or(io::Error::other(text))
        };
        Ok((figure("statm", 1)? / 256.0, figure("schedstat", 0)?))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

fn long_run(tools: &[Tool]) -> io::Result<()> {
    let start = |at: usize| Running::start(&tools[at], "documents");
    let (mut all, mut done) = ([start(0)?, start(4)?, start(6)?], 0);
    println!(
        "| Documents | MiB alone | `Heap` with stacks | `--heap` | Its command | The command's CPU time ÷ the program's |"
    );
    for rounds in [100_000, 900_000] {
        done += rounds;
        let [alone, heap, profiled] = all.each_mut().map(|it| {
            it.burst(1).and_then(|_| {
                let before = it.own_cost()?.1;
                let ((nanos, mib), (own_mib, after)) = (it.burst(rounds)?, it.own_cost()?);
                Ok((mib, own_mib, (after - before) / (nanos * rounds as f64)))
            })
        });
        let (mib, command, share) = profiled?;
        println!(
            "| {done} | {:.1} | {:.1} | {mib:.1} | {command:.1} | {share:.3} |",
            alone?.0, heap?.0
        );
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let (folder, argument) = (
        tempfile::tempdir()?,
        std::env::args().nth(1).unwrap_or_default(),
    );
    let tools = tools(folder.path())?;
    if argument == "long" {
        return long_run(&tools);
    }
    println!("| | Small: ns more a pair | Mixed | Documents |");
    for tool in tools.iter().filter(|it| it.name.contains(&argument)) {
        let baseline = &tools[tool.baseline];
        print!("| {} |", tool.name);
        for (work, rounds) in WORK {
            let mut figures = Vec::new();
            for _ in 0..STARTS {
                let mut pair = [Running::start(baseline, work)?, Running::start(tool, work)?];
                for burst in 0..BURSTS + 10 {
                    let [alone, under] = pair.each_mut().map(|it| it.burst(rounds));
                    let (alone, under) = (alone?.0, under?.0);
                    figures.extend((burst >= 10).then_some(if work == "documents" {
                        under / alone
                    } else {
                        under - alone
                    }));
                }
            }
            let [low, median, high] =
                [0.25, 0.5, 0.75].map(|share| quantile(figures.clone(), share));
            match work {
                "documents" => println!(" {median:.3}× ({low:.2} to {high:.2}) |"),
                _ => print!(" {median:.1} ({low:.1} to {high:.1}) |"),
            }
        }
    }
    Ok(())
}
