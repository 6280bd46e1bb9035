//! The command on large traces, beside DuckDB and Perfetto's trace processor; and the two encoders alone.
//!
//! `reader [SPANS]` measures at SPANS (2 million) and at ten times that. It needs 4 GB in the
//! temporary folder, and `tools/engines/setup.sh` and `tools/viewers/setup.sh` for the comparisons.

use std::path::Path;
use std::process::{Command, Stdio};

use ringtrace_benches::command::{Cost, ROOT, build_command, cpu_seconds, measure};
use ringtrace_writer::{Access, Event, Filters, Kind, Process, Sink, Text, TraceFile};

/// Spans on one thread before the next takes over, as in a stream's pass.
const TURN: u64 = 10_000;

fn own_cpu_seconds() -> f64 {
    // SAFETY: `rusage` is plain data, and the call only fills it in.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    cpu_seconds(&usage)
}

/// Writes `count` spans with 50 names on 4 threads: a parent after every four children. Returns
/// the processor time that it took.
fn write_trace(path: &Path, pid: u32, count: u64) -> f64 {
    let names: Vec<&'static str> = (0..50).map(|n| &*format!("function_{n}").leak()).collect();
    let process = Process {
        pid,
        name: "bench".into(),
        host: "bench".into(),
        unix_origin: 1 << 60,
    };
    let start = own_cpu_seconds();
    let mut trace =
        TraceFile::create(path, &process, &Filters::default(), Access::default()).unwrap();
    for n in 0..count {
        let group = 1_000_000_000 + n / 5 * 1000;
        let (ts, dur, depth) = match n % 5 {
            4 => (group, 900, 0),
            child => (group + 50 + child * 200, 60 + n % 97, 1),
        };
        let event = Event::new(Kind::Span { dur, depth }, (n / TURN % 4) as u32 + 1, ts);
        trace.event(&Event {
            name: Text::Static(names[(n % 50) as usize]),
            ..event
        });
    }
    assert_eq!(trace.finish().unwrap() as u64, count);
    own_cpu_seconds() - start
}

/// How long Perfetto takes to load a trace, without its own start: wall and processor seconds.
fn perfetto_load(path: &Path, spans: u64) -> Option<(f64, f64)> {
    let mut node = Command::new("node");
    node.arg(Path::new(ROOT).join("tools/viewers/tp.mjs"))
        .arg("--time")
        .arg(path);
    let output = node.arg("select count(*) from slice").output().ok()?;
    let rows = String::from_utf8(output.stdout).ok()?;
    assert_eq!(rows.lines().last()?, spans.to_string());
    let times = String::from_utf8(output.stderr).ok()?;
    let after = |label| {
        times
            .split_once(label)?
            .1
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    Some((after("load ")? / 1000.0, after("cpu ")? / 1000.0))
}

/// The wall seconds in which DuckDB reads a JSON trace and sums it up by name, without its own start: the best of
/// five.
fn duckdb_query(path: &Path, spans: u64) -> Option<f64> {
    const SCRIPT: &str = "import duckdb, sys, time
def once():
    start = time.perf_counter()
    rows = duckdb.sql(f\"select name, count(*), sum(dur) from read_json('{sys.argv[1]}') where ph = 'X' group by name\").fetchall()
    assert sum(row[1] for row in rows) == int(sys.argv[2])
    return time.perf_counter() - start
print(min(once() for _ in range(5)))";
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", Path::new(ROOT).join("tools/engines/py"));
    let output = python
        .args(["-c", SCRIPT])
        .arg(path)
        .arg(spans.to_string())
        .output()
        .ok()?;
    String::from_utf8(output.stdout)
        .ok()?
        .lines()
        .last()?
        .parse()
        .ok()
}

fn main() {
    let base = std::env::args()
        .nth(1)
        .map_or(2_000_000, |n| n.parse().expect("a number of spans"));
    let (program, folder) = (build_command(), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name);
    for spans in [base, base * 10] {
        println!("\n{spans} spans");
        for name in ["trace.json", "trace.pftrace"] {
            let runs = [(); 3].map(|()| {
                let _ = std::fs::remove_file(path(name));
                write_trace(&path(name), 12_345, spans)
            });
            let nanos = runs.into_iter().fold(f64::MAX, f64::min) * 1e9 / spans as f64;
            let bytes = path(name).metadata().unwrap().len() as f64 / spans as f64;
            println!("encode and write {name:13} {nanos:5.1} ns CPU and {bytes:.1} bytes a span");
        }
        write_trace(&path("small.json"), 12_345, 1000);
        println!(
            "{:44} wall s   CPU s  ns/span  peak MiB  bytes/span",
            "ringtrace"
        );
        let costs = [
            "report trace.json",
            "report trace.pftrace",
            "check trace.json",
            "repair trace.json -o out.json",
            "merge trace.json small.json -o out.json",
            "convert trace.json -o out.pftrace",
        ]
        .map(|arguments| {
            let mut command = Command::new(&program);
            command.args(arguments.split(' ')).current_dir(&folder);
            command.stderr(Stdio::null());
            let runs = (0..if spans == base { 5 } else { 1 }).map(|_| {
                let cost = measure(&mut command).expect(arguments);
                _ = ["out.json", "out.pftrace"].map(|name| std::fs::remove_file(path(name)));
                cost
            });
            let cost @ Cost { wall, cpu, memory } =
                runs.min_by(|a, b| a.wall.total_cmp(&b.wall)).unwrap();
            let (nanos, mib) = (cpu * 1e9 / spans as f64, memory as f64 / f64::from(1 << 20));
            let per_span = memory as f64 / spans as f64;
            println!("{arguments:44}{wall:7.2} {cpu:7.2} {nanos:8.0} {mib:9.1} {per_span:11.1}");
            cost
        });
        if spans == base {
            match duckdb_query(&path("trace.json"), spans) {
                Some(wall) => println!(
                    "{:44}{wall:7.2}  report takes {:.2} of that, and convert {:.2}",
                    "DuckDB groups trace.json by name",
                    costs[0].wall / wall,
                    costs[5].wall / wall
                ),
                None => println!("DuckDB is not set up: run tools/engines/setup.sh"),
            }
            match perfetto_load(&path("trace.json"), spans) {
                Some((wall, cpu)) => println!(
                    "{:44}{wall:7.2} {cpu:7.2}  report is {:.1} times as fast, {:.1} by CPU",
                    "Perfetto loads trace.json",
                    wall / costs[0].wall,
                    cpu / costs[0].cpu
                ),
                None => println!("Perfetto is not set up: run tools/viewers/setup.sh"),
            }
        }
    }
}
