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
    assert_eq!(culprits(slow), ["load_item"]);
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
    assert_eq!(
        slow.unwrap_or_else(|| panic!("{report:#}"))["mostly"],
        "blocked"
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
