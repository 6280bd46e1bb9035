//! The table of a trace that has tasks, thread states or overlapping dumps.

use serde_json::{Value, json};

use crate::support::*;

/// Two requests. The second has two polls, and awaits a task on another thread.
pub fn service() -> Vec<Value> {
    let route = |route| json!({ "route": route });
    let slow = json!({ "route": "/b", "ringtrace.awaiting_ns": 265_000 });
    let mut events = vec![
        of_task(
            1,
            0,
            with(span("request", 0.0, 10.0), json!({ "args": route("/a") })),
        ),
        span("parse", 1.0, 4.0),
        of_task(2, 0, span("request", 100.0, 30.0)),
        span("parse", 101.0, 24.0),
        on(2, of_task(3, 2, span("query", 140.0, 5.0))),
        on(2, of_task(3, 2, span("query", 340.0, 20.0))),
        on(2, span("decode", 341.0, 15.0)),
        on(2, of_task(2, 0, span("request", 390.0, 10.0))),
    ];
    events.extend(life("request", [2, 0], 95.0, 400.0, slow));
    events.extend(life("query", [3, 2], 128.0, 360.0, json!({})));
    events.extend(states(
        1,
        &[
            (0.0, "running"),
            (110.0, "blocked"),
            (122.0, "running"),
            (131.0, "blocked"),
        ],
    ));
    events.extend(states(
        2,
        &[(135.0, "running"), (392.0, "preempted"), (396.0, "running")],
    ));
    events
}

#[test]
fn a_task_is_one_call_as_long_as_its_life_and_states_are_only_a_column() {
    let folder = Folder::with(&service());
    folder.succeed("convert in.json -o in.pftrace");
    for file in ["in.json", "in.pftrace"] {
        let report = folder.report(file);
        let keys = [
            "name", "calls", "entries", "self_ns", "total_ns", "max_ns", "cpu_ns", "async",
        ];
        let expected = json!([
            ["parse", 2, null, 28_000, 28_000, 24_000, 16_000, false],
            ["request", 2, 3, 22_000, 315_000, 305_000, 34_000, true],
            ["decode", 1, null, 15_000, 15_000, 15_000, 15_000, false],
            ["query", 1, 2, 10_000, 232_000, 232_000, 25_000, true],
        ]);
        assert_eq!(rows(&report, &keys), expected);
        assert_eq!(
            (&report["open"], report["threads"].as_array().unwrap().len()),
            (&json!(0), 2)
        );
        assert!(
            !folder
                .succeed(&format!("check {file}"))
                .stdout
                .contains("never ended")
        );
    }
    let table = folder.succeed("report in.json --flame").stdout;
    assert_has(&table, "max     cpu  function");
    assert_has(&table, "request [3 entries]");
    // The request's box holds its own 50 µs, and the 25 of the task on the other thread.
    assert_has(&folder.text("flame.svg"), "75.0µs");
}

#[test]
fn rows_split_by_an_argument() {
    let folder = Folder::with(&service());
    let report = folder.report("in.json --by route");
    let requests = report["functions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["name"] == "request");
    assert_eq!(
        columns(
            &Vec::from_iter(requests.cloned()),
            &["by", "calls", "self_ns", "max_ns"]
        ),
        json!([[{ "route": "/b" }, 1, 16_000, 305_000], [{ "route": "/a" }, 1, 6000, 10_000]])
    );
    assert_has(
        &folder.succeed("report in.json --by route").stdout,
        "request [route=/a]",
    );
    assert_has(
        &folder.succeed("report in.json --by rout").stderr,
        "no span has an argument called `rout`",
    );
}

#[test]
fn async_spans_of_only_some_calls_are_said_to_be_so() {
    let id = json!({ "id2": { "local": "0x800000000001" } });
    let folder = Folder::with(&[with(event("b", "request", 1.0), id), task("b", 1.0)]);
    assert_has(
        &folder.succeed("report in.json").stdout,
        "cover only the calls that were slow",
    );
    assert_eq!(
        rows(&folder.report("in.json"), &["name", "partial"]),
        json!([["request", true], ["task", null]])
    );
}

#[test]
fn a_span_counts_once_across_dumps_that_overlap_and_an_open_one_lasts_to_its_own_dump() {
    let folder = Folder::new();
    let step = |ts| span("step", ts, 1.0);
    let shared = [
        step(20.0),
        task("b", 2.0),
        task("e", 22.0),
        dropped(23.0, 5),
    ];
    let dumps = [
        [
            &[step(10.0), event("B", "main", 1.0), dump(30.0)],
            &shared[..],
        ]
        .concat(),
        [
            &[
                step(40.0),
                span("main", 1.0, 50.0),
                event("B", "stuck", 55.0),
                dump(60.0),
            ],
            &shared[..],
        ]
        .concat(),
        vec![step(9000.0), dump(9001.0)],
    ];
    // The numbers of two series say nothing of their order.
    let names = ["slow.000002.json", "crash.000001.json", "last.json"];
    for (name, events) in names.into_iter().zip(dumps) {
        folder.save(name, &[&[anchor(1 << 60)], &events[..]].concat());
    }
    let expected = json!([
        ["main", 1, 50_000],
        ["stuck", 1, 5000],
        ["step", 4, 4000],
        ["task", 1, 20_000]
    ]);
    for order in [[0, 1, 2], [2, 1, 0]] {
        let files = order.map(|at| names[at]).join(" ");
        let report = folder.report(&files);
        assert_eq!(rows(&report, &["name", "calls", "total_ns"]), expected);
        assert_eq!(report["dropped"], 5);
        folder.succeed(&format!("merge {files} -o all.json"));
        assert_eq!(folder.report("all.json")["spans"], 7);
    }
}

#[test]
fn a_task_inside_one_of_its_name_adds_only_what_outlasts_that() {
    let lives = [([1, 0], 0.0, 10.0), ([2, 1], 2.0, 6.0), ([3, 1], 8.0, 30.0)];
    let lives = lives.map(|(link, from, to)| life("step", link, from, to, json!({})));
    let report = Folder::with(&lives.concat()).report("in.json");
    assert_eq!(rows(&report, &["calls", "total_ns"]), json!([[3, 30_000]]));
}
