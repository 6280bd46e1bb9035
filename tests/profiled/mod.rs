//! A harness for tests that run a profiled program and read its report.
//!
//! The test binary is the program too. It has no libtest around it, so a program has the main thread
//! and the standard streams to itself.

#![allow(dead_code, reason = "each test file uses a part")]

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};

const PROGRAM: &str = "RINGTRACE_TEST_PROGRAM";

pub type Named = (&'static str, fn());

/// Pairs functions with their names.
macro_rules! named {
    ($($(#[$only:meta])? $function:ident),* $(,)?) => {
        &[$($(#[$only])? (stringify!($function), $function as fn())),*]
    };
}
pub(crate) use named;

/// Runs the program that the environment names, or else the tests.
pub fn main(programs: &[Named], tests: &[Named], ignored: &[Named]) {
    if let Ok(wanted) = std::env::var(PROGRAM) {
        return programs.iter().find(|(name, _)| *name == wanted).unwrap().1();
    }
    let trial = |&(name, test): &Named| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    let ignored = ignored
        .iter()
        .map(|test| trial(test).with_ignored_flag(true));
    let trials = tests.iter().map(trial).chain(ignored).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// The command for one of the programs, with its output captured.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    for setting in ["PROFILE", "PROFILE_FILE", "FLAME_GRAPH", "RINGTRACE_TOP"] {
        command.env_remove(setting);
    }
    command.env_remove("RINGTRACE").env_remove("RINGTRACE_FILE");
    command.env(PROGRAM, name).stdin(Stdio::piped());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// In a program: its argument.
pub fn argument() -> String {
    std::env::args().nth(1).unwrap_or_default()
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Outcome {
    finish(command.spawn().unwrap())
}

/// Waits until the program prints its next line, which must be `ready`.
pub fn await_ready(child: &mut Child) {
    let mut line = String::new();
    let mut unbuffered = BufReader::with_capacity(1, child.stdout.as_mut().unwrap());
    unbuffered.read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n");
}

/// Waits for the program's end. One that hangs is killed, and fails the test.
pub fn finish(mut child: Child) -> Outcome {
    fn text(pipe: Option<impl Read + Send + 'static>) -> mpsc::Receiver<String> {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let text = pipe.map(|pipe| std::io::read_to_string(pipe).unwrap());
            sender.send(text.unwrap_or_default())
        });
        receiver
    }
    let (stdout, stderr) = (text(child.stdout.take()), text(child.stderr.take()));
    let limit = Duration::from_secs(60);
    let (Ok(stdout), Ok(stderr)) = (stdout.recv_timeout(limit), stderr.recv_timeout(limit)) else {
        child.kill().unwrap();
        panic!("the program hangs");
    };
    Outcome {
        status: child.wait().unwrap(),
        stdout,
        stderr,
    }
}

/// A row of a table. Times are in milliseconds.
#[derive(Debug)]
pub struct Row {
    pub share: f64,
    pub own: f64,
    pub total: f64,
    pub calls: u64,
    pub function: String,
}

pub fn milliseconds(time: &str) -> f64 {
    let units = [("ns", 1e-6), ("µs", 1e-3), ("ms", 1.0), ("s", 1e3)];
    let scaled = |(unit, scale)| Some(time.strip_suffix(unit)?.parse::<f64>().ok()? * scale);
    units.into_iter().find_map(scaled).expect(time)
}

/// The rows of every table in the text.
pub fn rows(text: &str) -> Vec<Row> {
    let row = |line: &str| {
        let cells: Vec<_> = line.split_whitespace().collect();
        Some(Row {
            share: cells.first()?.strip_suffix('%')?.parse().ok()?,
            own: milliseconds(cells[1]),
            total: milliseconds(cells[2]),
            calls: cells[3].parse().unwrap(),
            function: cells[5..].join(" "),
        })
    };
    text.lines().filter_map(row).collect()
}

/// The one row of a function.
#[track_caller]
pub fn row(text: &str, name: &str) -> Row {
    let mut found = rows(text);
    found.retain(|row| row.function.starts_with(&format!("{name} (")));
    assert_eq!(found.len(), 1, "rows for {name} in:\n{text}");
    found.remove(0)
}
