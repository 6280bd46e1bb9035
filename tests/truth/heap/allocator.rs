//! `ringtrace::Heap`, in a release build without debug information.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::sync::LazyLock;

use super::*;
use crate::live::{Listening, refresh};

static WITH_HEAP: LazyLock<PathBuf> = LazyLock::new(|| release_example("with_heap"));

/// The cases allocate as fast as they can, which is when the estimates are worst.
const LOOSEST: f64 = 1.2;
const LIVE: &[&str] = &["live_bytes"];

fn with_heap(folder: &Program, cases: &str, variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(&*WITH_HEAP);
    command
        .args(cases.split(' '))
        .envs(variables.iter().copied())
        .current_dir(folder.path(""));
    command.env("XDG_RUNTIME_DIR", folder.path(""));
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// What it prints.
fn run(machine: Machine, mut command: Command) -> String {
    if machine == Machine::Container {
        confine::unprivileged(confine::deny(&mut command, &[libc::SYS_perf_event_open]));
    }
    let _load = Load::new(if machine == Machine::Busy { 4 } else { 0 });
    let output = finish(command.spawn().unwrap());
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout)
}

/// Lets it go on from the case `wait` to the next such.
fn go_on(running: &mut Listening) {
    running.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    let mut lines = BufReader::new(running.0.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "ready"));
}

fn counter(trace: &Trace) -> Vec<u64> {
    let samples = trace.named("live heap bytes").into_iter();
    samples
        .map(|it| it["args"]["value"].as_u64().unwrap())
        .collect()
}

#[test]
fn a_file_has_each_cases_bytes_under_its_function_and_its_span() {
    let folder = program(|_| {});
    for (case, machine) in [
        "leak",
        "grows",
        "threads",
        "short_peak",
        "forks_under_a_lock",
    ]
    .into_iter()
    .zip(MACHINES.into_iter().cycle())
    {
        let file = if case == "grows" {
            "trace.pftrace"
        } else {
            "trace.json"
        };
        let printed = run(
            machine,
            with_heap(&folder, case, &[("RINGTRACE_FILE", file)]),
        );
        assert_as_printed(
            &report(&folder, &format!("{file} --heap")),
            &printed,
            LIVE,
            LOOSEST,
        );
        let summary = report(&folder, file);
        assert_as_printed(&summary["heap"], &printed, LIVE, LOOSEST);
        let owner = summary["heap"]["functions"][0]["name"].as_str().unwrap();
        // The threads that allocate there have no span.
        assert_eq!(
            owner.ends_with(&format!(", in the span {case}")),
            case != "threads",
            "{owner}"
        );
        assert_eq!([&summary["spans"], &summary["dropped"]], [1, 0]);
        ringtrace(&folder, &format!("check --strict {file}"));
    }
}

#[test]
fn the_counter_has_a_peak_that_falls_between_two_passes() {
    let folder = program(|_| {});
    let variables = [
        ("RINGTRACE_FILE", "trace.json"),
        ("RINGTRACE_FLUSH_INTERVAL", "1h"),
    ];
    run(Machine::Plain, with_heap(&folder, "grows", &variables));
    let counter = counter(&folder.trace("trace.json"));
    assert_eq!(
        [counter[0], counter[counter.len() - 1]].map(|it| it / 5_000_000),
        [13, 8],
        "{counter:?}"
    );
}

#[test]
fn a_forked_child_has_what_it_inherited_and_the_parent_keeps_its_own() {
    let folder = program(|_| {});
    let printed = run(
        Machine::Plain,
        with_heap(&folder, "forks", &[("RINGTRACE_FILE", "trace.json")]),
    );
    let [parent, child] =
        ["trace.json", "child.json"].map(|it| report(&folder, &format!("{it} --heap")));
    assert_as_printed(&parent, &printed, LIVE, LOOSEST);
    assert_holds(&parent, "live_bytes", "in_child", 0, LOOSEST);
    assert_holds(&child, "live_bytes", "in_child", 80_000_000, LOOSEST);
    assert_holds(&child, "live_bytes", "in_parent", 50_000_000, LOOSEST);
}

#[test]
fn captures_and_top_have_what_came_before_them_and_diff_names_what_grew() {
    let folder = program(|_| {});
    let command = &mut with_heap(
        &folder,
        "grows wait threads threads threads threads threads wait",
        &[("RINGTRACE_LISTEN", "1")],
    );
    let mut running = Listening(common::start(command));
    let pid = running.0.id().to_string();
    ringtrace(&folder, &format!("capture {pid} --for 50ms -o old.json"));
    go_on(&mut running);
    ringtrace(&folder, &format!("capture {pid} --for 50ms -o new.pftrace"));

    let [old, new] = ["old.json", "new.pftrace"].map(|it| report(&folder, it)["heap"].clone());
    for (heap, produced) in [(&old, 0), (&new, 300_000_000)] {
        assert_holds(heap, "live_bytes", "grows", 40_000_000, LOOSEST);
        assert_holds(heap, "live_bytes", "produces", produced, LOOSEST);
    }
    // It was in a span, but nothing was recording.
    assert_eq!(row(&old, "grows")["name"], "with_heap::holders::grows");
    assert!(!rows(&report(&folder, "old.json --heap"), "[unknown span]").is_empty());
    refresh(&folder, &pid, |tables| {
        tables
            .lines()
            .any(|it| it.contains("40.0MB") && it.ends_with("holders::grows"))
    });

    let table = ringtrace(&folder, "diff old.json new.pftrace");
    let first = table
        .split("The live heap by owner")
        .nth(1)
        .unwrap()
        .lines()
        .nth(3)
        .unwrap();
    assert!(
        first.ends_with("holders::produces [new]") && !first.contains('~'),
        "{table}"
    );
    let gate = |files| {
        finish(
            crate::command(
                &folder,
                &format!("diff {files} --fail-above live_bytes=20%"),
            )
            .spawn()
            .unwrap(),
        )
    };
    assert!(
        text(&gate("old.json new.pftrace").stderr)
            .contains("most of all in with_heap::holders::produces")
    );
    assert!(gate("new.pftrace old.json").status.success());
}

#[test]
fn a_size_triggers_a_dump_and_the_recorders_own_memory_does_not() {
    let folder = program(|_| {});
    let variables = [
        ("RINGTRACE_FLIGHT_RECORDER", "1h,200MB"),
        ("RINGTRACE_DUMP", "dump.json"),
        ("RINGTRACE_DUMP_WHEN_HEAP_ABOVE", "20MB"),
        ("RINGTRACE_LISTEN", "1"),
    ];
    let mut running = Listening(common::start(&mut with_heap(
        &folder,
        "spans spans wait threads threads wait",
        &variables,
    )));
    ringtrace(
        &folder,
        &format!("capture {} --recent -o recent.json", running.0.id()),
    );
    // The spans are too many to parse.
    let whole = fs::read_to_string(folder.path("recent.json")).unwrap();
    let of_heap = whole
        .lines()
        .filter(|it| it.contains("heap"))
        .map(|it| it.trim_end_matches(','));
    let recent = Trace(
        of_heap
            .map(|it| serde_json::from_str(it).unwrap())
            .collect(),
    );
    let own = recent.only("ringtrace.heap")["args"]["ringtrace_bytes"]
        .as_u64()
        .unwrap();
    assert!(
        own > 20_000_000 && counter(&recent).iter().all(|it| *it < 10_000_000),
        "{own}"
    );
    assert_eq!(files_like(&folder, "dump"), [""; 0]);

    go_on(&mut running);
    eventually("two dumps", || files_like(&folder, "dump").len() > 1);
    let heap = &report(&folder, "dump.000002.json")["heap"];
    assert!(
        row(heap, "produces")["live_bytes"].as_u64() > Some(15_000_000),
        "{heap:#}"
    );
    // Each is a quarter larger than the last.
    assert!(files_like(&folder, "dump").len() <= 12);
}
