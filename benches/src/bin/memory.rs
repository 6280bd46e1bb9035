//! The memory that many threads leave behind, and the limit on it, with default settings.
//!
//! Each case runs in a process of its own, with tracing and without, and the figures are the differences.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, mpsc};
use std::thread::{self, sleep};
use std::time::Duration;

use ringtrace::{Stream, span};
use ringtrace_benches::command::build_command;
use ringtrace_benches::{memory_mib, os_clock, paced};

/// A name, the threads, and what they do.
const CASES: [(&str, usize, &str); 6] = [
    ("steady", 1, "It records 1M spans a second for two seconds"),
    (
        "long",
        1000,
        "Each records 40,000 spans, with at most 1,000 waiting",
    ),
    ("burst", 1000, "All record 1,000 spans at once"),
    (
        "top",
        1000,
        "All record 1,000 spans a second while `top` looks",
    ),
    ("crowd", 10_000, "All record 100 spans at once"),
    (
        "flood",
        100,
        "Each records 2M spans while the writer is held up",
    ),
];

fn spans(count: usize) {
    (0..count).for_each(|_| drop(span("work")));
}

/// Starts threads that run `work`, `together` or one after another, and then stay. Returns when all have run it.
fn crowd(threads: usize, together: bool, work: impl Fn() + Copy + Send + 'static) {
    let (start, (done, finished)) = (Arc::new(Barrier::new(threads)), mpsc::channel());
    for _ in 0..threads {
        let (start, done) = (Arc::clone(&start), done.clone());
        let live = move || {
            together.then(|| start.wait());
            work();
            done.send(()).unwrap();
            sleep(Duration::MAX);
        };
        thread::Builder::new()
            .stack_size(128 << 10)
            .spawn(live)
            .unwrap();
        (!together).then(|| finished.recv());
    }
    (0..if together { threads } else { 0 }).for_each(|_| finished.recv().unwrap());
}

/// Prints the peak and the final memory in MiB, the share of a core at rest, and the drops.
fn run(case: &str, threads: usize, program: Option<&str>) {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let folder = tempfile::tempdir().unwrap();
    let stream = program.filter(|_| case != "top").map(|_| {
        let file = Stream::builder(folder.path().join("trace.json"));
        match case {
            "long" => Stream::to_writer(std::io::sink()),
            "flood" => file.flush_interval(Duration::MAX),
            _ => file,
        }
        .start()
        .unwrap()
    });
    let mut dropped = 0;
    match case {
        "long" => crowd(threads, false, || {
            (0..40).for_each(|_| (spans(1000), ringtrace::flush_trace()).1.map(drop).unwrap())
        }),
        "steady" => paced(1000, Duration::from_secs(2), || spans(1000)),
        "burst" => crowd(threads, true, || spans(1000)),
        "crowd" => crowd(threads, true, || spans(100)),
        "flood" => {
            crowd(threads, false, || spans(2_000_000));
            // Only those of a quiet thread that comes after them count.
            dropped = stream.as_ref().map_or(0, Stream::dropped);
            spans(500);
        }
        _ => thread::scope(|scope| {
            let work = || {
                while !IS_OVER.load(Ordering::Relaxed) {
                    spans(100);
                    sleep(Duration::from_millis(100));
                }
            };
            scope.spawn(move || crowd(threads, true, work));
            if let Some(program) = program {
                ringtrace::listen().unwrap();
                let mut top = Command::new(program);
                top.args(["top", &std::process::id().to_string(), "-n", "5"]);
                assert!(top.stdout(Stdio::null()).status().unwrap().success());
            }
            IS_OVER.store(true, Ordering::Relaxed);
        }),
    }
    sleep(Duration::from_secs(3));
    let before = os_clock(libc::CLOCK_PROCESS_CPUTIME_ID);
    sleep(Duration::from_secs(2));
    let cpu = (os_clock(libc::CLOCK_PROCESS_CPUTIME_ID) - before).as_secs_f64() / 2.0;
    let dropped = stream.map_or(0, |stream| stream.dropped() - dropped);
    println!(
        "{} {} {cpu} {dropped}",
        memory_mib("VmHWM"),
        memory_mib("VmRSS")
    );
}

fn main() {
    let args = Vec::from_iter(std::env::args().skip(1));
    if let [case, threads, program @ ..] = &args[..] {
        return run(
            case,
            threads.parse().unwrap(),
            program.first().map(String::as_str),
        );
    }
    let program = build_command();
    println!(
        "| Threads | | Peak MiB | MiB 5 s later | KiB a thread | Of a core, at rest | Dropped |"
    );
    println!("|--:|---|--:|--:|--:|--:|--:|");
    for (case, threads, what) in CASES {
        let [without, with] = [None, Some(&program)].map(|program| {
            let mut child = Command::new(std::env::current_exe().unwrap());
            let output = child
                .args([case, &threads.to_string()])
                .args(program)
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            let figures = String::from_utf8(output.stdout).unwrap();
            Vec::from_iter(
                figures
                    .split_whitespace()
                    .map(|it| it.parse::<f64>().unwrap()),
            )
        });
        let [peak, later, cpu, dropped] = [0, 1, 2, 3].map(|at| with[at] - without[at]);
        let (each, percent) = (later * 1024.0 / threads as f64, 100.0 * cpu);
        println!(
            "| {threads} | {what} | {peak:.1} | {later:.1} | {each:.1} | {percent:.1}% | {dropped} |"
        );
    }
}
