//! `--slowest` names the culprit of each case of `incidents.rs`, in a release build without debug information.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard};

use super::*;

static INCIDENTS: LazyLock<PathBuf> = LazyLock::new(|| release_example("incidents"));

/// A folder. There is one at a time, so that a test's load is only what it sets up.
fn bench() -> (Program, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    (
        program(|_| {}),
        TURN.lock().unwrap_or_else(|it| it.into_inner()),
    )
}

/// Returns how long the slow request took by the program's own clock.
fn run(folder: &Program, machine: Machine, binary: &Path, arguments: &str) -> f64 {
    let mut command = Command::new(binary);
    command
        .args(arguments.split(' '))
        .current_dir(folder.path(""));
    command
        .stdout(fs::File::create(folder.path("truth")).unwrap())
        .stderr(Stdio::piped());
    machine.run_command(folder, command).as_f64().unwrap()
}

fn has(cause: &Value, function: &str) -> bool {
    cause["stack"]
        .as_array()
        .unwrap()
        .iter()
        .any(|it| it.as_str().unwrap().ends_with(function))
}

/// On every machine the cause has this kind and these other values, and a function or a span of the name `culprit`.
#[track_caller]
fn check(cases: &[&str], kind: &str, culprit: &str, others: Value) {
    let (folder, _turn) = bench();
    for (case, machine) in cases.iter().flat_map(|case| MACHINES.map(|it| (case, it))) {
        with_samples(|| {
            let truth = run(&folder, machine, &INCIDENTS, case);
            let cause = &report(&folder, "t.json --slowest request")["slowest"][0]["cause"];
            let text = ringtrace(&folder, "report t.json --slowest request --top 1");
            // Where the ticks have missed the thread that was waited for, only its name is known.
            let is_unsampled = machine == Machine::Busy
                && ["lock", "thread"].contains(&kind)
                && cause["samples"] == 0;
            let culprit = if is_unsampled { "" } else { culprit };
            let is_right = cause["kind"] == kind
                && (culprit.is_empty() || has(cause, culprit) || cause["span"] == culprit)
                && others
                    .as_object()
                    .unwrap()
                    .iter()
                    .all(|(key, value)| cause[key] == *value)
                && text.contains(culprit)
                && !text.contains("innocent");
            assert!(is_right, "{case} on {machine:?}: {cause:#}\n{text}");
            // Work has only its own share of a CPU that others want too.
            let least = if kind == "running" {
                0.29e9
            } else {
                truth / 3.0
            };
            assert!(
                (least * 0.8..truth * 1.05).contains(&cause["ns"].as_f64().unwrap()),
                "{case} on {machine:?} took {truth}: {text}"
            );
        });
    }
}

#[test]
fn work_without_a_span() {
    check(
        &["work"],
        "running",
        "render_report",
        json!({ "thread": "main" }),
    );
}

#[test]
fn the_holder_of_a_lock_also_behind_a_queue() {
    check(
        &["mutex", "queue", "rwlock", "parking_lot"],
        "lock",
        "rebuild_index",
        json!({ "thread": "compactor" }),
    );
}

#[test]
fn the_sender_on_a_channel_or_a_condition_variable() {
    check(
        &["channel", "crossbeam", "condvar"],
        "thread",
        "rebuild_index",
        json!({ "thread": "compactor" }),
    );
}

#[test]
fn the_holder_of_a_c_librarys_lock_is_unknown() {
    check(
        &["c_lock"],
        "unknown",
        "",
        json!({ "thread": null, "stack": [] }),
    );
}

#[test]
fn blocking_io_and_many_short_sleeps() {
    check(&["io"], "blocked", "read_config", json!({ "call": "recv" }));
    check(
        &["naps"],
        "blocked",
        "poll_device",
        json!({ "call": "sleep" }),
    );
}

#[test]
fn a_blocked_worker() {
    check(
        &["only_worker", "only_worker_traced"],
        "blocked_worker",
        "reload_settings",
        json!({}),
    );
}

#[test]
fn too_few_workers() {
    check(
        &["workers", "workers_traced"],
        "busy_workers",
        "resize_image",
        json!({}),
    );
}

#[test]
fn the_holder_of_an_exhausted_pool() {
    check(
        &["pool"],
        "task",
        "export",
        json!({ "task": "export", "span": "export" }),
    );
    check(&["pool_without_span"], "task", "finish_export", json!({}));
}

#[test]
fn too_few_cpus() {
    check(
        &["cpus"],
        "too_few_cpus",
        "mine_blocks",
        json!({ "thread": "miner" }),
    );
}

#[test]
fn one_slow_child_of_a_fan_out() {
    check(&["fan_out"], "awaiting", "pricing", json!({}));
}

#[test]
fn a_deadlock() {
    check(
        &["deadlock"],
        "deadlock",
        "audit_ledger",
        json!({ "thread": "auditor" }),
    );
}

#[test]
fn a_stall_between_requests_causes_a_dump_and_is_listed() {
    let (folder, _turn) = bench();
    for machine in MACHINES {
        let truth = run(&folder, machine, &INCIDENTS, "stall");
        let stall = &report(&folder, "dump.* --slowest request")["stalls"][0];
        assert!(
            has(&stall["cause"], "reload_settings") && stall["dur_ns"].as_f64() > Some(truth / 1.5),
            "{stall:#}"
        );
        assert!(
            ringtrace(&folder, "report dump.* --slowest request")
                .contains("sleeping in incidents::linux::reload_settings")
        );
        files_like(&folder, "dump.")
            .iter()
            .for_each(|it| fs::remove_file(folder.path(it)).unwrap());
    }
}

#[test]
fn every_format_and_the_flame_graphs_have_the_stacks() {
    let (folder, _turn) = bench();
    with_samples(|| {
        run(&folder, Machine::Plain, &INCIDENTS, "mutex t.pftrace");
        ringtrace(&folder, "convert t.pftrace -o t.json");
        ringtrace(&folder, "convert t.json -o t.parquet");
        for file in ["t.pftrace", "t.json"] {
            ringtrace(&folder, &format!("check --strict {file}"));
            let text = ringtrace(&folder, &format!("report {file} --slowest request"));
            assert!(
                text.contains(
                    "1 of 1: a lock held by compactor in incidents::linux::rebuild_index"
                ),
                "{text}"
            );
        }
        let rows = parquet_rows(&folder, "t.parquet", "incidents::linux::rebuild_index");
        assert!(
            rows.len() > 5
                && rows
                    .iter()
                    .all(|it| it["kind"] == "stack" && it["thread"] == "compactor"),
            "{rows:?}"
        );
        let flame = |options| {
            ringtrace(&folder, &format!("report t.json --flame f.svg{options}"));
            let graph = fs::read_to_string(folder.path("f.svg")).unwrap();
            ["rebuild_index", "innocent_work", "request"].map(|it| graph.contains(it))
        };
        assert_eq!(
            ["", " --slowest request", " --spans"].map(flame),
            [
                [true, true, false],
                [true, false, false],
                [false, false, true]
            ]
        );
    });
}

#[test]
fn a_stripped_programs_stacks_are_named_by_its_debug_file() {
    let (folder, _turn) = bench();
    let stripped = folder.path("stripped");
    assert!(
        Command::new("strip")
            .arg(&*INCIDENTS)
            .arg("-o")
            .arg(&stripped)
            .status()
            .unwrap()
            .success()
    );
    with_samples(|| {
        run(&folder, Machine::Container, &stripped, "queue");
        let text = ringtrace(&folder, "report t.json --slowest request");
        assert!(
            text.contains("--debug-file") && !text.contains("rebuild_index"),
            "{text}"
        );
        fs::copy(&*INCIDENTS, folder.path("symbols")).unwrap();
        let cause = &report(&folder, "t.json --slowest request --debug-file symbols")["slowest"][0]
            ["cause"];
        assert!(
            cause["kind"] == "lock" && has(cause, "rebuild_index"),
            "{cause:#}"
        );
    });
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn perfetto_shows_the_stacks() {
    let (folder, _turn) = bench();
    for file in ["t.json", "t.pftrace"] {
        with_samples(|| {
            run(
                &folder,
                Machine::Plain,
                &INCIDENTS,
                &format!("mutex {file}"),
            );
            let query = "select distinct thread.name from slice join thread_track t on t.id = track_id join thread using (utid) join args using (arg_set_id)
            where slice.name like '%rebuild_index' and key like '%.stack' and string_value like '%rebuild_index%'";
            assert_eq!(
                common::perfetto(folder.path(file), [query]),
                [json!([["compactor: stacks"]])]
            );
        });
    }
}
