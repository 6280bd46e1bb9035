//! What the test files share: child processes, reading a trace back, and real Perfetto.
#![allow(dead_code, reason = "each test file uses its own part")]

#[cfg(target_os = "linux")]
pub mod confine;
pub mod streams;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;

const CASE: &str = "TEST_CHILD_CASE";
/// A program that runs the test binary, such as an emulator.
const RUNNER: &str = "TEST_CHILD_RUNNER";
/// After this, a test has hung. Wine is several times slower.
const DEADLINE: Duration = Duration::from_secs(if cfg!(windows) { 540 } else { 180 });

/// A part of a test that runs as a process of its own, in an empty folder.
pub struct Program {
    folder: tempfile::TempDir,
    test: String,
}

/// In the test, returns the means to start `body`. In the process so started, runs `body` with the name
/// of its case, and exits. A test has one such program, and makes it first.
pub fn program(body: impl FnOnce(&str)) -> Program {
    if let Ok(case) = env::var(CASE) {
        body(&case);
        std::process::exit(0);
    }
    Program::new()
}

/// Runs `body` in a process of its own, in an empty folder: the gate, the rings and the stream are its alone.
pub fn isolated(body: impl FnOnce()) {
    if env::var_os(CASE).is_some() {
        return body();
    }
    let output = Program::new().run("");
    let printed = text(&output.stdout);
    assert!(
        output.status.success() && printed.contains("1 passed"),
        "{}\n{printed}{}",
        output.status,
        text(&output.stderr)
    );
}

impl Program {
    fn new() -> Self {
        let test = thread::current()
            .name()
            .expect("a test's thread")
            .to_owned();
        Self {
            folder: tempfile::tempdir().unwrap(),
            test,
        }
    }

    pub fn command(&self, case: &str) -> Command {
        let mut words = env::var_os(RUNNER)
            .into_iter()
            .chain([env::current_exe().unwrap().into()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args([
            &self.test,
            "--exact",
            "--include-ignored",
            "--nocapture",
            "--quiet",
        ]);
        for (name, _) in env::vars_os() {
            let ours = |name: &str| {
                ["RINGTRACE", "PROFILE", "FLAME_GRAPH"]
                    .iter()
                    .any(|start| name.starts_with(start))
            };
            if name != "RINGTRACE_CLOCK" && name.to_str().is_some_and(ours) {
                command.env_remove(name);
            }
        }
        command
            .env(CASE, case)
            .env("RUST_BACKTRACE", "0")
            .current_dir(&self.folder);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn run(&self, case: &str) -> Output {
        finish(self.command(case).spawn().unwrap())
    }

    pub fn start(&self, case: &str) -> std::process::Child {
        start(&mut self.command(case))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn trace(&self, name: &str) -> Trace {
        Trace::read(self.path(name))
    }
}

/// Starts a program, and waits until it has called [`ready`].
pub fn start(command: &mut Command) -> std::process::Child {
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    if !lines.any(|line| line.unwrap().ends_with("ready")) {
        panic!(
            "it ended before it was ready: {}",
            text(&finish(child).stderr)
        );
    }
    child
}

/// Waits for a child, and kills it if it hangs.
pub fn finish(mut child: std::process::Child) -> Output {
    fn collect(pipe: Option<impl std::io::Read + Send + 'static>) -> thread::JoinHandle<Vec<u8>> {
        thread::spawn(|| {
            pipe.map(|pipe| std::io::read_to_string(pipe).unwrap_or_default().into())
                .unwrap_or_default()
        })
    }
    let (stdout, stderr) = (collect(child.stdout.take()), collect(child.stderr.take()));
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() {
        if start.elapsed() > DEADLINE {
            child.kill().unwrap();
            panic!("the child hung");
        }
        thread::sleep(Duration::from_millis(2));
    }
    Output {
        status: child.wait().unwrap(),
        stdout: stdout.join().unwrap(),
        stderr: stderr.join().unwrap(),
    }
}

/// The `file` that the example `name` is built into.
pub fn built_example(name: &str, file: &str) -> PathBuf {
    // `cargo test` has built the examples beside the tests, unless it was asked for one test alone.
    let test = env::current_exe().unwrap();
    let built = test.ancestors().nth(2).unwrap().join("examples").join(file);
    if !built.exists() {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--example", name]);
        assert!(
            cargo
                .current_dir(env!("CARGO_MANIFEST_DIR"))
                .status()
                .unwrap()
                .success()
        );
    }
    built
}

/// Tells [`start`] to go on.
pub fn ready() {
    println!("ready");
}

/// Never returns, and outlives no test.
pub fn linger() -> ! {
    thread::sleep(DEADLINE);
    std::process::exit(99)
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < DEADLINE / 3, "never happened: {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// The names of a folder's files, sorted.
pub fn listing(folder: impl AsRef<Path>) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// A time of the file, in nanoseconds.
pub fn nanos(micros: &Value) -> u64 {
    (micros.as_f64().expect("a time") * 1000.0).round() as u64
}

/// A trace that is strict JSON.
#[derive(Debug)]
pub struct Trace(pub Vec<Value>);

impl Trace {
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let bytes = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        if path.extension().is_some_and(|extension| extension == "gz") {
            let text = std::io::read_to_string(flate2::read::GzDecoder::new(&*bytes));
            return Self::parse(text.unwrap().as_bytes());
        }
        Self::parse(&bytes)
    }

    pub fn parse(bytes: &[u8]) -> Self {
        let end = || text(&bytes[bytes.len().saturating_sub(400)..]);
        let events: Vec<Value> =
            serde_json::from_slice(bytes).unwrap_or_else(|error| panic!("{error}: ...{}", end()));
        assert_eq!(events[0]["name"], "process_name");
        for event in &events {
            assert!(
                ["name", "cat", "ph", "pid", "tid", "ts"]
                    .iter()
                    .all(|key| event.get(key).is_some()),
                "{event}"
            );
        }
        Self(events)
    }

    /// Everything but metadata, drop markers and thread states, in the file's order.
    pub fn events(&self) -> Vec<&Value> {
        self.0
            .iter()
            .filter(|event| event["ph"] != "M" && event["name"] != "ringtrace.dropped")
            .filter(|event| event["cat"] != "ringtrace.state")
            .collect()
    }

    /// `"X outer"` and the like, for each of [`Trace::events`].
    pub fn outline(&self) -> Vec<String> {
        self.events()
            .iter()
            .map(|event| {
                format!(
                    "{} {}",
                    event["ph"].as_str().unwrap(),
                    event["name"].as_str().unwrap()
                )
            })
            .collect()
    }

    pub fn named(&self, name: &str) -> Vec<&Value> {
        self.0
            .iter()
            .filter(|event| event["name"] == name)
            .collect()
    }

    pub fn only(&self, name: &str) -> &Value {
        let found = self.named(name);
        assert_eq!(found.len(), 1, "{name} in {:?}", self.outline());
        found[0]
    }

    /// The events that a stream counts as written: all but the begins that nothing ends.
    pub fn count(&self) -> u64 {
        let events = self.events();
        let with = |phases: [&str; 2]| {
            events
                .iter()
                .filter(|event| phases.iter().any(|ph| event["ph"] == *ph))
                .count()
        };
        (events.len() + with(["E", "e"]) - with(["B", "b"])) as u64
    }

    /// The sum of the drop markers.
    pub fn dropped(&self) -> u64 {
        self.named("ringtrace.dropped")
            .iter()
            .map(|marker| marker["args"]["count"].as_u64().unwrap())
            .sum()
    }

    pub fn thread_names(&self) -> BTreeMap<u64, &str> {
        self.named("thread_name")
            .iter()
            .map(|event| {
                (
                    event["tid"].as_u64().unwrap(),
                    event["args"]["name"].as_str().unwrap(),
                )
            })
            .collect()
    }

    /// Each thread's slices lie strictly inside or strictly beside one another, and every thread has a name.
    pub fn assert_well_formed(&self) {
        let mut slices = Vec::new();
        let (events, names) = (self.events(), self.thread_names());
        for (index, event) in events.iter().enumerate() {
            let (tid, ts) = (event["tid"].as_u64().unwrap(), nanos(&event["ts"]));
            let end = events
                .get(index + 1)
                .filter(|next| next["ph"] == "E")
                .map(|end| nanos(&end["ts"]));
            match event["ph"].as_str().unwrap() {
                "X" => slices.push((tid, ts, Some(ts + nanos(&event["dur"])))),
                "B" => slices.push((tid, ts, end)),
                _ => continue,
            }
            assert!(names.contains_key(&tid), "no name for {event}");
        }
        slices.sort_unstable();
        let mut open: Vec<(u64, u64, Option<u64>)> = Vec::new();
        for slice @ (tid, ts, end) in slices {
            while open
                .pop_if(|outer| outer.0 != tid || outer.2.is_some_and(|end| end < ts))
                .is_some()
            {}
            let inside = |outer: &(u64, u64, Option<u64>)| {
                outer.1 < ts
                    && outer
                        .2
                        .is_none_or(|outer| end.is_some_and(|end| end < outer))
            };
            assert!(
                end.is_none_or(|end| ts < end) && open.last().is_none_or(inside),
                "{slice:?} in {:?}",
                open.last()
            );
            open.push(slice);
        }
    }
}

/// Runs one of the scripts in `tools/viewers`, which must succeed, and returns what it printed.
pub fn viewer(script: &str, args: &[&str]) -> String {
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let mut scripts = folders.map(|folder| folder.join("tools/viewers").join(script));
    let script = scripts.find(|script| script.exists()).expect("the script");
    let output = Command::new("node")
        .arg(script)
        .args(args)
        .output()
        .expect("node");
    assert!(
        output.status.success(),
        "{}{}",
        text(&output.stdout),
        text(&output.stderr)
    );
    text(&output.stdout)
}

/// The rows of each query, from real Perfetto. The trace must load without any import error.
pub fn perfetto<const N: usize>(trace: impl AsRef<Path>, queries: [&str; N]) -> [Value; N] {
    let args = [
        &["--json", "--strict", trace.as_ref().to_str().unwrap()],
        &queries[..],
    ]
    .concat();
    let answer: Value = serde_json::from_str(&viewer("tp.mjs", &args)).unwrap();
    std::array::from_fn(|index| answer["results"][index]["rows"].clone())
}

/// Where a test streams to.
pub const FILE: &str = "trace.json";

/// Flushes the stream, and reads its file.
pub fn flush() -> Trace {
    ringtrace::flush_trace().unwrap();
    Trace::read(FILE)
}

/// Stops the stream, and reads its file, which must be well formed.
pub fn stop() -> Trace {
    ringtrace::stop_streaming().unwrap();
    let trace = Trace::read(FILE);
    trace.assert_well_formed();
    trace
}
