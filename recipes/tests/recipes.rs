//! Each recipe gives the answer that the manual promises, and the manual has this code.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

const HERE: &str = env!("CARGO_MANIFEST_DIR");

fn stdout_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

/// Runs a recipe in a new folder, whose `dumps` get its traces.
fn run(command: &mut Command) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("dumps/{pid}.json");
    stdout_of(command.current_dir(&folder).env("RINGTRACE_FILE", trace));
    folder
}

fn report(folder: &TempDir, options: &str) -> Value {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "run",
        "--quiet",
        "--bin",
        "ringtrace",
        "--",
        "report",
        "--json",
    ]);
    let dumps = fs::read_dir(folder.path().join("dumps")).unwrap();
    cargo
        .args(dumps.map(|entry| entry.unwrap().path()))
        .args(options.split_whitespace());
    serde_json::from_slice(&stdout_of(cargo.current_dir(Path::new(HERE).join("..")))).unwrap()
}

fn calls<'a>(report: &'a Value, name: &str) -> Vec<&'a Value> {
    let rows = report["functions"].as_array().unwrap().iter();
    rows.filter(|row| row["name"] == name)
        .map(|row| &row["calls"])
        .collect()
}

/// The slowest child, and that one's, and so on.
fn culprits(call: &Value) -> Vec<&Value> {
    let chain = std::iter::successors(call["children"].get(0), |child| child["children"].get(0));
    chain.map(|child| &child["name"]).collect()
}

#[test]
fn axum() {
    let folder = run(&mut Command::new(env!("CARGO_BIN_EXE_axum")));
    assert_eq!(calls(&report(&folder, ""), "request"), [20]);
    let report = report(&folder, "--slowest request --by route --top 20");
    let mut calls = report["slowest"].as_array().unwrap().iter();
    let slow = calls
        .find(|call| call["args"]["uri"] == "/items/20")
        .unwrap();
    assert_eq!(
        (&slow["mostly"], &slow["by"]),
        (&json!("awaiting"), &json!({ "route": "/items/{id}" }))
    );
    assert_eq!(culprits(slow), ["handler", "load_item"]);
    assert_eq!(slow["cause"]["span"], "load_item", "{slow:#}");
}

/// The handler and the client each time every request, and the span lies between the two.
#[test]
fn axum_with_tower_http_and_no_option_gives_the_latencies_that_it_measures() {
    use std::io::{Read, Write};
    use std::time::{Duration, Instant};

    use axum::extract::Path as Part;
    use tracing_subscriber::prelude::*;

    let folder = tempfile::tempdir().unwrap();
    tracing_subscriber::registry()
        .with(ringtrace::layer())
        .init();
    let path = folder.path().join("dumps/t.json");
    ringtrace::Stream::builder(path).start().unwrap();
    let handler = async |Part(millis): Part<u64>| {
        let start = Instant::now();
        tokio::time::sleep(Duration::from_millis(millis)).await;
        start.elapsed().as_nanos().to_string()
    };
    let app = axum::Router::new()
        .route("/{millis}", axum::routing::get(handler))
        .layer(tower_http::trace::TraceLayer::new_for_http());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = (runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))).unwrap();
    let server = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, app).into_future());
    let request = |millis: u64| {
        let (start, mut answer) = (Instant::now(), String::new());
        let mut socket = std::net::TcpStream::connect(server).unwrap();
        write!(socket, "GET /{millis} HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut answer).unwrap();
        let inside = answer.lines().last().unwrap().parse().unwrap();
        [inside, start.elapsed().as_nanos() as u64]
    };
    let truth: Vec<[u64; 2]> = std::thread::scope(|scope| {
        let client = |at: u64| scope.spawn(move || [10 + at, 100 + at, 1].map(request));
        let clients = Vec::from_iter((0..8).map(client));
        clients
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    ringtrace::stop_streaming().unwrap();

    let report = report(&folder, "");
    assert_eq!(calls(&report, "request"), [24]);
    let mut rows = report["functions"].as_array().unwrap().iter();
    let row = rows.find(|row| row["name"] == "request").unwrap();
    for (key, rank) in [("p50_ns", 11), ("p99_ns", 23)] {
        let [least, most] = [0, 1].map(|side| {
            *Vec::from_iter(truth.iter().map(|it| it[side]))
                .select_nth_unstable(rank)
                .1
        });
        let nanos = row[key].as_u64().unwrap();
        assert!(
            (least / 100 * 99..most / 100 * 101).contains(&nanos),
            "{row}"
        );
    }
}

#[test]
fn bevy() {
    let folder = run(&mut Command::new(env!("CARGO_BIN_EXE_bevy")));
    assert_eq!(calls(&report(&folder, ""), "update"), [29]);
    let report = report(&folder, "--slowest update");
    let mut calls = report["slowest"].as_array().unwrap().iter();
    let slow = calls.find(|call| {
        culprits(call)
            .last()
            .is_some_and(|name| *name == "bevy::load_zone")
    });
    let cause = &slow.unwrap_or_else(|| panic!("{report:#}"))["cause"];
    assert!(
        cause["kind"] == "blocked" && cause["function"] == "bevy::load_zone",
        "{cause:#}"
    );
}

#[test]
fn profiling() {
    let report = report(
        &run(&mut Command::new(env!("CARGO_BIN_EXE_profiling"))),
        "--by tag",
    );
    assert_eq!(
        [calls(&report, "simulate"), calls(&report, "physics")],
        [[3], [3]]
    );
}

#[test]
fn parallel_tests() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["test", "--test", "parallel", "--manifest-path"])
        .arg(Path::new(HERE).join("Cargo.toml"));
    let report = report(
        &run(cargo.args(["--", "--test-threads=2"])),
        "--slowest test",
    );
    let calls = report["slowest"].as_array().unwrap().iter();
    let mut names = Vec::from_iter(calls.map(|call| call["args"]["name"].as_str().unwrap()));
    names.sort_unstable();
    assert_eq!(names, ["parses", "sorts"]);
}

#[test]
fn the_manual_has_the_code_that_is_tested() {
    let read = |path| fs::read_to_string(Path::new(HERE).join(path)).unwrap();
    let squeeze = |text: &str| String::from_iter(text.split_whitespace());
    let sources = [
        "src/bin/axum.rs",
        "src/bin/bevy.rs",
        "src/bin/profiling.rs",
        "tests/parallel.rs",
    ];
    let (sources, manual) = (
        squeeze(&sources.map(read).concat()),
        read("../docs/recipes.md"),
    );
    let blocks = Vec::from_iter(manual.split("```rust\n").skip(1));
    assert_eq!(blocks.len(), 4);
    for paragraph in blocks
        .iter()
        .flat_map(|block| block.split_once("```").unwrap().0.split("\n\n"))
    {
        assert!(sources.contains(&squeeze(paragraph)), "{paragraph}");
    }
}
