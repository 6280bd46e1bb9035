//! The command on a fleet's worth of traces: Parquet, `report` on many files, and a million names or threads.
//!
//! `fleet [SEGMENTS]` measures with SEGMENTS (20) of 100,000 spans, and with ten times as many. It needs 5 GB in the
//! temporary folder.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use ringtrace_benches::command::{Cost, build_command, measure};
use ringtrace_writer::{Arg, Event, Filters, Kind, Process, Sink, Text, TraceFile, Value};

const SPANS: u64 = 100_000;
const PROCESSES: u64 = 4;

fn create(path: &Path, pid: u64) -> TraceFile {
    let process = Process {
        pid: 1000 + pid as u32,
        name: "service".into(),
        host: format!("web-{pid}"),
        unix_origin: (1 << 60) + pid,
    };
    TraceFile::create(path, &process, &Filters::default(), Default::default()).unwrap()
}

/// Requests with a route, each with four children of 50 names, on 4 threads in turns.
fn write_segment(path: &Path, pid: u64, number: u64, names: &[&'static str]) {
    let (mut trace, mut rng) = (create(path, pid), fastrand::Rng::with_seed(number));
    for n in number * SPANS..(number + 1) * SPANS {
        let route = [Arg {
            key: "route",
            value: Value::from(["/items", "/cart", "/"][rng.usize(..3)]),
        }];
        let (start, dur, depth, name, args) = match n % 5 {
            4 => (0, 9000 + rng.u64(..900), 0, "request", &route[..]),
            child => (
                500 + child * 2000 + rng.u64(..200),
                rng.u64(100..1500),
                1,
                names[rng.usize(..50)],
                &[][..],
            ),
        };
        let event = Event::new(
            Kind::Span { dur, depth },
            (n / 1000 % 4) as u32 + 1,
            n / 5 * 10_000 + start,
        );
        trace.event(&Event {
            name: Text::Static(name),
            args,
            ..event
        });
    }
    trace.finish().unwrap();
}

/// Prints the fastest of three runs.
fn run(program: &Path, folder: &Path, arguments: &str, files: &[String], spans: u64) {
    let runs = (0..3).map(|_| {
        let _ = fs::remove_dir_all(folder.join("out"));
        let mut command = Command::new(program);
        command
            .args(arguments.split(' '))
            .args(files)
            .current_dir(folder);
        measure(command.stderr(Stdio::null())).expect(arguments)
    });
    let Cost { wall, cpu, memory } = runs.min_by(|a, b| a.wall.total_cmp(&b.wall)).unwrap();
    let (rate, mib) = (
        spans as f64 / wall / 1e6,
        memory as f64 / f64::from(1 << 20),
    );
    println!(
        "| {arguments} | {} x {} | {rate:.2} | {:.2} | {mib:.0} |",
        files.len(),
        files[0],
        cpu / wall
    );
}

fn main() {
    let base = std::env::args()
        .nth(1)
        .map_or(20, |n| n.parse().expect("a number of segments"));
    let (program, folder) = (build_command(), tempfile::tempdir().unwrap());
    let folder = folder.path();
    let names = Vec::from_iter((0..50).map(|n| &*format!("function_{n}").leak()));
    println!("| Command | Input | M spans/s | Cores busy | Peak MiB |\n|---|---|--:|--:|--:|");
    for (count, extension) in [
        (base, "json"),
        (base * 10, "json"),
        (base, "json.gz"),
        (base, "pftrace"),
    ] {
        let file = |at: u64| {
            let name = format!("p{}.{:06}.{extension}", at % PROCESSES, at / PROCESSES + 1);
            write_segment(&folder.join(&name), at % PROCESSES, at / PROCESSES, &names);
            name
        };
        let files = Vec::from_iter((0..count).map(file));
        for arguments in ["report", "convert -o out/", "convert -o out/all.parquet"] {
            run(&program, folder, arguments, &files, count * SPANS);
        }
        let bytes = folder.join("out/all.parquet").metadata().unwrap().len();
        println!(
            "| {:.1} bytes a span as Parquet |",
            bytes as f64 / (count * SPANS) as f64
        );
    }

    const MILLION: u64 = 1_000_000;
    for file in ["names.json", "threads.json", "threads.pftrace"] {
        let mut trace = create(&folder.join(file), 0);
        for n in 0..MILLION {
            let (name, tid) = match file {
                "names.json" => (format!("module::function_number_{n}"), 1),
                _ => ("job".to_owned(), n as u32 + 1),
            };
            let event = Event::new(Kind::Span { dur: 50, depth: 0 }, tid, n * 100);
            trace.event(&Event {
                name: Text::Runtime(&name),
                ..event
            });
        }
        trace.finish().unwrap();
        for arguments in [
            "report",
            "report --json",
            "convert -o out/t.pftrace",
            "convert -o out/t.json",
            "convert -o out/t.parquet",
        ] {
            run(&program, folder, arguments, &[file.to_owned()], MILLION);
        }
    }
}
