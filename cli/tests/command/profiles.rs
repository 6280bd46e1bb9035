//! `report` on a saved profile, and other tools on the same file. The files in `stored/` are never regenerated.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use serde_json::json;

use crate::support::*;

const STORED: &[u8] = include_bytes!("stored/v1.pprof");

/// A folder with the stored profile as `in.pprof`, and a trace as `in.json`.
pub fn folder() -> Folder {
    let folder = Folder::with(&[span("a", 0.0, 1.0)]);
    folder.write("in.pprof", STORED);
    folder
}

fn unpacked() -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(STORED)
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}

#[test]
fn a_profile_of_version_1_reads_as_it_did() {
    let mut report = folder().report("in.pprof --frames workspace");
    let keys = [
        "name",
        "line",
        "calls",
        "self_ns",
        "total_ns",
        "wait_ns",
        "allocations",
        "allocated_bytes",
    ];
    let ms = 1_000_000;
    let expected = json!([
        ["app::parse", 9, 70, 750 * ms, 750 * ms, 0, 12, 4096],
        [
            "<serde::Text as serde::Parse>::parse",
            30,
            5,
            150 * ms,
            150 * ms,
            0,
            0,
            0
        ],
        [
            "[dependencies and system]",
            null,
            null,
            60 * ms,
            60 * ms,
            20 * ms,
            null,
            null
        ],
        ["[truncated]", null, null, 40 * ms, 40 * ms, 0, null, null],
        ["app::main", 3, 1, 0, 900 * ms, 300 * ms, 0, 0],
        ["app::tiny", 20, 9000, 0, 0, 0, 0, 0],
    ]);
    assert_eq!(rows(&report, &keys), expected);
    assert_eq!(report["functions"].take()[0]["file"], "src/main.rs");
    assert!((3.0..3.2).contains(&report["margin_of_error"].take().as_f64().unwrap()));
    let facts = json!({
        "functions": null, "margin_of_error": null, "command": ["app", "--input", "a b.txt"],
        "wall_ns": 1500 * ms, "cpu_ns": 1050 * ms, "counter_ns": 50 * ms, "wait_ns": 320 * ms,
        "runs": 1, "sampler_ns": 0, "handover": null, "sampler": "perf_events", "samples": 1000, "period_ns": ms,
        "counts_calls": true, "counts_allocations": true, "warnings": ["3 stacks were cut"],
    });
    assert_eq!(report, facts);
}

/// Two runs with counts from a third, of a program whose `parse` loops in a macro from another file.
const STORED_2: &[u8] = include_bytes!("stored/v2.pprof");

#[test]
fn a_profile_of_version_2_reads_as_it_did() {
    let folder = Folder::new();
    folder.write("in.pprof", STORED_2);
    let report = folder.report("in.pprof --lines parse");
    let keys = ["name", "calls", "self_ns", "allocated_bytes"];
    assert_eq!(
        rows(&report, &keys)[0],
        json!(["app::parse", 7, 253_761_275, 700])
    );
    let line = json!({ "function": "app::parse", "file": "src/spin.rs", "line": 2, "self_ns": 253_761_275, "total_ns": 253_761_275 });
    assert_eq!(
        json!([report["lines"], report["runs"], report["wait_ns"]]),
        json!([[line], 2, 94_580_955])
    );
}

#[test]
fn a_profile_is_known_by_its_content() {
    let folder = folder();
    let expected = folder.succeed("report in.pprof").stdout;
    for bytes in [STORED, &unpacked()] {
        folder.write("misnamed.json", bytes);
        assert_eq!(folder.succeed("report misnamed.json").stdout, expected);
        let input = File::open(folder.path("misnamed.json")).unwrap();
        let piped = folder.command("report -").stdin(input).output().unwrap();
        assert_eq!(String::from_utf8(piped.stdout).unwrap(), expected);
    }
    folder.write("trace.pprof", folder.text("in.json"));
    assert_eq!(folder.report("trace.pprof")["spans"], 1);
}

#[test]
fn options_choose_the_view_or_are_refused() {
    let folder = folder();
    let shown = |options| folder.succeed(&format!("report in.pprof {options}")).stdout;
    assert_has(&shown("--top 2 --flame"), "... and 5 more rows");
    assert_has(&folder.text("flame.svg"), "app --input");
    assert_has(
        &shown("--frames all --callers fold"),
        "core::iter::fold (library/core/src/iter.rs:40)",
    );
    for (arguments, cause) in [
        ("in.pprof --thread 1", "--thread applies to a trace"),
        ("in.pprof --json --callers main", "no JSON form"),
        ("in.pprof --callers mian", "close names: app::main"),
        ("in.json in.pprof", "reported alone"),
        ("in.json --frames all", "apply to a saved profile"),
        ("in.json --callers a", "apply to a saved profile"),
        ("in.json --focus a", "apply to a saved profile"),
        ("in.json --sort wait", "only a profile has that column"),
        ("in.pprof --lines parse", "the profile has no lines"),
    ] {
        assert_has(&folder.fail(&format!("report {arguments}")), cause);
    }
}

#[test]
fn a_trace_is_sorted_and_inverted_too() {
    let folder = Folder::with(&[
        span("outer", 0.0, 10.0),
        span("inner", 1.0, 4.0),
        span("inner", 5.0, 4.0),
    ]);
    let first =
        |column| folder.report(&format!("in.json --sort {column}"))["functions"][0]["name"].take();
    assert_eq!(
        ["self", "total", "calls", "p99"].map(first),
        ["inner", "outer", "inner", "outer"]
    );
    folder.succeed("report in.json --inverted");
    assert_has(
        &folder.text("flame.svg"),
        r#"data-depth="1" data-start="0" data-nanos="8000"><title>inner"#,
    );
}

#[test]
fn a_bad_file_gets_its_cause() {
    let folder = folder();
    let mut flipped = STORED.to_vec();
    flipped[STORED.len() - 6] ^= 1;
    let mut newer = unpacked();
    let version = newer.windows(8).position(|it| it == b"format 1").unwrap();
    newer[version + 7] = b'3';
    // As Go's runtime starts one: a time, then a sample type and the strings.
    let foreign = b"\x48\x01\x0a\x04\x08\x01\x10\x02\x32\x00\x32\x03cpu\x32\x02ns";
    for (bytes, cause) in [
        (&STORED[..STORED.len() - 20], "damaged or cut short"),
        (&STORED[..12], "damaged or cut short"),
        (&unpacked()[..101], "cut short"),
        (&flipped, "damaged"),
        (&newer, "it has format 3"),
        (foreign, "it is no CPU profile"),
        (b"", "it is empty"),
    ] {
        folder.write("bad.pprof", bytes);
        let message = folder.fail("report bad.pprof");
        assert_has(&message, "cannot read bad.pprof");
        assert_has(&message, cause);
        let outcome = folder.run("diff in.pprof bad.pprof");
        assert_eq!((outcome.code, outcome.stderr), (2, message));
    }
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs go"]
fn go_tool_pprof_shows_every_metric() {
    let folder = folder();
    // The flat and the cumulative value in a function's row.
    let values = |option: &str, function: &str| {
        let mut go = Command::new("go");
        go.args(["tool", "pprof", "-top", "-nodefraction=0", option]);
        let table = output_of(go.arg(folder.path("in.pprof")));
        let row = table
            .lines()
            .find(|line| line.ends_with(&format!("  {function}")));
        let cells: Vec<_> = row.expect(&table).split_whitespace().collect();
        format!("{} {}", cells[0], cells[3])
    };
    assert_eq!(values("-unit=ms", "app::parse"), "400ms 750ms");
    assert_eq!(
        values("-unit=ms", "<serde::Text as serde::Parse>::parse"),
        "150ms 150ms"
    );
    assert_eq!(
        values("-sample_index=samples", "serde::de::visit"),
        "250 400"
    );
    assert_eq!(values("-sample_index=wait", "read"), "320ms 320ms");
    assert_eq!(values("-sample_index=calls", "app::tiny"), "9000 9000");
    assert_eq!(values("-sample_index=alloc_objects", "app::parse"), "12 12");
    assert_eq!(values("-sample_index=alloc_space", "app::parse"), "4kB 4kB");

    folder.write("in.pprof", STORED_2);
    let mut go = Command::new("go");
    let lines = output_of(
        go.args(["tool", "pprof", "-top", "-lines", "-unit=ms"])
            .arg(folder.path("in.pprof")),
    );
    let row = lines
        .lines()
        .find(|it| it.contains("app::parse src/spin.rs:2"));
    assert_has(row.expect(&lines), "253.76ms");
}

#[test]
#[ignore = "needs Chromium: sh tools/viewers/setup.sh --browser"]
fn speedscope_shows_the_cpu_time() {
    let folder = folder();
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tools/viewers/dump-browser.mjs"
    );
    let calls = output_of(
        Command::new("node")
            .args([script, "speedscope"])
            .arg(folder.path("in.pprof")),
    );
    // The script prints `name@start+length`, in thousandths of the file's unit.
    assert_has(&calls, "app::main@0+900000000000,");
    assert_has(&calls, "app::parse@0+750000000000 d1");
    assert_has(&calls, "[truncated]@960000000000+40000000000");
}

/// It spins in two functions for known CPU times, under Go's own profiler.
const GO_PROGRAM: &str = r#"package main
import ("os"; "runtime/pprof"; "strconv"; "syscall")
func cpu() int64 { var it syscall.Rusage; syscall.Getrusage(0, &it); return it.Utime.Nano() + it.Stime.Nano() }
var sum int64
func spin(ms int64) { for end := cpu() + ms*1e6; cpu() < end; { for n := int64(0); n < 1e6; n++ { sum += n } } }
//go:noinline
func parse(ms int64) { spin(ms) }
//go:noinline
func draw() { spin(500) }
func main() {
    file, _ := os.Create(os.Args[1])
    ms, _ := strconv.ParseInt(os.Args[2], 10, 64)
    pprof.StartCPUProfile(file); parse(ms); draw(); pprof.StopCPUProfile()
}"#;

#[test]
#[cfg(unix)]
#[ignore = "needs go"]
fn a_profile_of_go_has_the_times_that_gos_own_tool_reads() {
    let folder = Folder::new();
    folder.write("main.go", GO_PROGRAM);
    for (file, parse) in [("old.prof", 500), ("new.prof", 4000)] {
        let mut go = Command::new("go");
        output_of(
            go.args(["run", "main.go", file, &parse.to_string()])
                .current_dir(folder.path("")),
        );
        let totals = rows(&folder.report(file), &["name", "total_ns"]);
        // Go misses samples on a busy machine, so the truth is what its own tool reads.
        let mut go = Command::new("go");
        let table = output_of(
            go.args(["tool", "pprof", "-top", "-unit=ns", "-nodefraction=0"])
                .arg(folder.path(file)),
        );
        for name in ["main.parse", "main.draw", "main.main"] {
            let row = table
                .lines()
                .find(|line| line.ends_with(name))
                .expect(&table);
            let nanos: u64 = row
                .split_whitespace()
                .nth(3)
                .unwrap()
                .trim_end_matches("ns")
                .parse()
                .unwrap();
            assert!(
                totals.as_array().unwrap().contains(&json!([name, nanos])),
                "{row} in {totals}"
            );
        }
    }
    let outcome = folder.run("diff old.prof new.prof --fail-above time=30%");
    assert_eq!(outcome.code, 1, "{outcome:?}");
    assert_has(&outcome.stderr, "main.spin");
}
