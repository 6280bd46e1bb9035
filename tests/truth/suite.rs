//! Answer keys. Each test runs a program that measures what it does with its own clocks and counts, and holds the
//! command's answer to that. A time is checked against readings taken on both sides of it, so no load can break a test.
#![cfg(all(target_os = "linux", not(ringtrace_off)))]

mod books;
#[cfg(target_arch = "x86_64")]
mod causes;
#[path = "../common/mod.rs"]
mod common;
mod dumps;
mod files;
#[cfg(target_arch = "x86_64")]
mod heap;
mod hints;
mod host;
mod live;
// A program of its own, which `sampled` builds. Here it is only checked.
#[cfg(clippy)]
#[allow(dead_code, clashing_extern_declarations)]
mod planted;
mod privacy;
mod readme;
mod requests;
mod reused;
#[cfg(target_arch = "x86_64")]
mod sampled;
#[cfg(target_arch = "x86_64")]
mod stacks;

use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use common::{Program, Trace, confine, eventually, finish, listing, program, text};
use ringtrace::Stream;
use serde_json::{Value, json};
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

const MS: Duration = Duration::from_millis(1);
/// How far the recorder's clock may be from the program's, in nanoseconds.
const CLOCK_ERROR: u64 = 500_000;

/// How a user's machine may be.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Machine {
    Plain,
    /// No capabilities, and no perf events.
    Container,
    Busy,
}

const MACHINES: [Machine; 3] = [Machine::Plain, Machine::Container, Machine::Busy];

impl Machine {
    /// Runs a case of the program, which must succeed, and returns what it gave to [`tell`].
    #[track_caller]
    fn run(self, program: &Program, case: &str) -> Value {
        self.run_command(program, program.command(case))
    }

    #[track_caller]
    fn run_command(self, program: &Program, mut command: Command) -> Value {
        if self == Self::Container {
            confine::unprivileged(confine::deny(&mut command, &[libc::SYS_perf_event_open]));
        }
        let child = command.spawn().unwrap();
        let load = Load::new(if self == Self::Busy { 4 } else { 0 });
        let output = finish(child);
        drop(load);
        let errors = text(&output.stderr);
        assert!(output.status.success(), "{}: {errors}", output.status);
        told(program)
    }
}

/// Threads that are busy until this is dropped.
struct Load(Arc<AtomicBool>);

impl Load {
    fn new(threads: usize) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        for is_over in vec![Arc::clone(&is_over); threads] {
            thread::spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    spin(MS)
                }
            });
        }
        Self(is_over)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// In the program: leaves its own measurements for the test.
fn tell(truth: Value) {
    fs::write("truth", truth.to_string()).unwrap();
}

fn told(program: &Program) -> Value {
    fs::read(program.path("truth")).map_or(Value::Null, |it| serde_json::from_slice(&it).unwrap())
}

fn nanos_since(start: Instant) -> u64 {
    start.elapsed().as_nanos() as u64
}

fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

/// The layer with no options.
fn install_layer() {
    tracing_subscriber::registry()
        .with(ringtrace::layer())
        .init();
}

fn runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).enable_time().build().unwrap()
}

/// The command, in the program's folder. An argument that ends in `*` stands for the files that begin so.
fn command(program: &Program, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringtrace"));
    for word in arguments.split(' ') {
        match word.strip_suffix('*') {
            Some(start) => command.args(files_like(program, start)),
            None => command.arg(word),
        };
    }
    command.current_dir(program.path(""));
    command.env("XDG_RUNTIME_DIR", program.path(""));
    (command.stdin(Stdio::null()).stdout(Stdio::piped())).stderr(Stdio::piped());
    command
}

fn files_like(program: &Program, start: &str) -> Vec<String> {
    let mut names = listing(program.path(""));
    names.retain(|name| name.starts_with(start));
    names
}

/// What the command prints. It must succeed.
#[track_caller]
fn ringtrace(program: &Program, arguments: &str) -> String {
    let output = finish(command(program, arguments).spawn().unwrap());
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout)
}

#[track_caller]
fn report(program: &Program, arguments: &str) -> Value {
    serde_json::from_str(&ringtrace(program, &format!("report {arguments} --json"))).unwrap()
}

fn rows<'a>(report: &'a Value, name: &str) -> Vec<&'a Value> {
    let all = report["functions"].as_array().unwrap().iter();
    all.filter(|row| row["name"] == name).collect()
}

#[track_caller]
fn only_row<'a>(report: &'a Value, name: &str) -> &'a Value {
    let [row] = rows(report, name)[..] else {
        panic!("not one row of {name}: {report:#}");
    };
    row
}

/// The rows of the program's Parquet file that have this name, each as an object.
fn parquet_rows(program: &Program, file: &str, name: &str) -> Vec<Value> {
    use parquet::file::reader::SerializedFileReader;
    use parquet::record::Field;

    let file = SerializedFileReader::new(fs::File::open(program.path(file)).unwrap()).unwrap();
    let cell = |(key, field): (String, Field)| match field {
        Field::Long(number) => (key, json!(number)),
        Field::Str(text) => (key, json!(text)),
        _ => (key, Value::Null),
    };
    let object =
        |row: parquet::record::Row| Value::from_iter(row.into_columns().into_iter().map(cell));
    let rows = file.into_iter().map(|row| object(row.unwrap()));
    rows.filter(|row| row["name"] == name).collect()
}

/// `bounds` are the program's readings from inside the span and from around it.
#[track_caller]
fn assert_within(nanos: &Value, bounds: &Value) {
    let [nanos, least, most] = [nanos, &bounds[0], &bounds[1]].map(|it| it.as_u64().unwrap());
    let error = CLOCK_ERROR + most / 200;
    assert!(
        (least.saturating_sub(error)..=most + error).contains(&nanos),
        "{nanos} is not within {bounds}"
    );
}

/// The bounds of a percentile, from those of each call.
fn percentile(calls: &Value, percent: usize) -> Value {
    let side = |side: usize| {
        let calls = calls.as_array().unwrap().iter();
        let mut times = Vec::from_iter(calls.map(|bounds| bounds[side].as_u64().unwrap()));
        times.sort_unstable();
        times[(times.len() * percent).div_ceil(100) - 1]
    };
    json!([side(0), side(1)])
}

/// Runs `work` in a span of its own, and returns the bounds of that span's life.
async fn measured(span: impl FnOnce() -> tracing::Span, work: impl Future) -> [u64; 2] {
    let around = Instant::now();
    let timed = async {
        let inside = Instant::now();
        work.await;
        nanos_since(inside)
    };
    [timed.instrument(span()).await, nanos_since(around)]
}

/// One of the library's examples, built for release.
#[cfg(target_arch = "x86_64")]
fn release_example(name: &str) -> std::path::PathBuf {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("release_examples");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "build",
        "--quiet",
        "--release",
        "--package=ringtrace",
        "--example",
        name,
        "--target-dir",
    ]);
    cargo.arg(&folder).current_dir(env!("CARGO_MANIFEST_DIR"));
    assert!(cargo.status().unwrap().success());
    folder.join("release/examples").join(name)
}

/// For a check that needs a thread's samples. Those are taken at the scheduler's ticks, and on a busy machine the turns of a thread now and
/// then fall between them for a whole run.
#[cfg(target_arch = "x86_64")]
fn with_samples(check: impl Fn()) {
    let passes = |_| std::panic::catch_unwind(std::panic::AssertUnwindSafe(&check)).is_ok();
    assert!((0..3).any(passes), "it failed three times");
}

fn signal(child: &Child, signal: i32) {
    // SAFETY: the process is our child, and has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id().cast_signed(), signal) }, 0);
}
