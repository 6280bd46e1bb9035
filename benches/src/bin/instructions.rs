//! Guards the hot paths against regressions by counting instructions under callgrind. Unlike times,
//! those do not depend on what else the machine is doing.
//!
//! `cargo run --release --manifest-path benches/Cargo.toml --no-default-features --bin instructions`

use std::hint::black_box;
use std::process::{Command, ExitCode};
use std::time::Duration;

use ringtrace::{Stream, WhenFull, instrument, span};
use tracing_subscriber::prelude::*;

const SPANS: u64 = 100_000;

/// A case, and the instructions a span that it may take on x86-64: at most about a tenth above what it does.
/// The layer's cases include the work of `tracing` and its registry.
const BUDGETS: [(&str, u64); 15] = [
    ("gate off", 6),
    ("category turned away", 21),
    ("empty span", 112),
    ("two integers", 155),
    ("an integer and text", 245),
    ("black box", 205),
    ("black box: two integers", 188),
    ("refused", 380),
    ("beyond MAX_TRACKS", 330),
    ("profiled call", 172),
    ("layer: empty span", 1520),
    ("layer: two fields", 2140),
    ("layer: event", 990),
    ("all the way to JSON", 360),
    ("all the way to pftrace", 425),
];

#[instrument]
#[inline(never)]
fn profiled(n: u64) -> u64 {
    black_box(n)
}

/// Callgrind counts only inside this function, on the thread that calls it.
#[inline(never)]
#[unsafe(no_mangle)]
fn counted(work: &dyn Fn()) {
    work();
    black_box(());
}

fn repeat(span: impl Fn(u64)) {
    // The first may register something.
    span(0);
    counted(&|| (0..SPANS).for_each(&span));
}

fn run(case: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(if case.ends_with("pftrace") {
        "trace.pftrace"
    } else {
        "trace.json"
    });
    let builder = Stream::builder(path)
        .flush_interval(Duration::MAX)
        .black_box(case.starts_with("black box"));
    let builder = match case {
        "refused" => builder.capacity(2),
        "beyond MAX_TRACKS" => builder.capacity(2).when_full(WhenFull::Wait),
        _ => builder.capacity(1 << 19),
    };
    if case.starts_with("layer") {
        tracing_subscriber::registry()
            .with(ringtrace::layer())
            .init();
    }
    match case {
        "gate off" => {}
        "profiled call" => ringtrace::profile::start(),
        "category turned away" => drop(builder.categories("io").start().unwrap()),
        _ => drop(builder.start().unwrap()),
    }
    match case {
        "category turned away" => repeat(|_| drop(span!("span", cat = "gfx"))),
        "two integers" | "black box: two integers" => {
            repeat(|n| drop(span!("span", a = n, b = n + 1)))
        }
        "an integer and text" => {
            repeat(|n| drop(span!("span", n, text = black_box("twenty bytes of text"))))
        }
        "profiled call" => repeat(|n| _ = profiled(n)),
        "beyond MAX_TRACKS" => {
            while ringtrace_core::record::local::registry().reserve_track() {}
            repeat(|_| ringtrace::instant("event"))
        }
        "layer: empty span" => repeat(|_| drop(tracing::info_span!("span").entered())),
        "layer: two fields" => {
            repeat(|n| drop(tracing::info_span!("span", n, route = "/users").entered()))
        }
        "layer: event" => repeat(|n| tracing::info!(n, "served")),
        _ => repeat(|_| drop(span("span"))),
    }
    ringtrace::stop_streaming().unwrap();
}

fn count(case: &str) -> u64 {
    let folder = tempfile::tempdir().unwrap();
    let counts = folder.path().join("counts");
    let mut callgrind = Command::new("valgrind");
    callgrind.args([
        "--tool=callgrind",
        &format!("--callgrind-out-file={}", counts.display()),
    ]);
    // The cases that go all the way to the file count the whole process.
    callgrind.args((!case.starts_with("all the way")).then_some("--toggle-collect=counted"));
    let output = callgrind
        .arg(std::env::current_exe().unwrap())
        .arg(case)
        .output()
        .expect("valgrind");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let counts = std::fs::read_to_string(counts).unwrap();
    counts
        .lines()
        .find_map(|line| line.strip_prefix("totals: ")?.parse::<u64>().ok())
        .expect("a total")
        / SPANS
}

fn main() -> ExitCode {
    if let Some(case) = std::env::args().nth(1) {
        run(&case);
        return ExitCode::SUCCESS;
    }
    let mut within = true;
    for (case, budget) in BUDGETS {
        let instructions = count(case);
        // Too few would mean that callgrind looked in the wrong place.
        let verdict = if (budget / 4..=budget).contains(&instructions) {
            "ok"
        } else {
            "OUT OF BOUNDS"
        };
        println!("{case:<24} {instructions:>4} instructions a span, of {budget:>4}: {verdict}");
        within &= verdict == "ok";
    }
    ExitCode::from(u8::from(!within))
}
