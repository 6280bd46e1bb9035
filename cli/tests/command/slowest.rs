//! `report --slowest`, on traces whose right values are known.

use serde_json::{Value, json};

use crate::support::*;
use crate::tasks::service;

const DIVISION: [&str; 6] = [
    "dur_ns",
    "running_ns",
    "blocked_ns",
    "preempted_ns",
    "awaiting_ns",
    "unknown_ns",
];

fn calls(report: &Value, keys: &[&str]) -> Value {
    columns(report["slowest"].as_array().unwrap(), keys)
}

/// Each child's name, its time, that in the median call, and its own children.
fn tree(parent: &Value) -> Value {
    let children = parent["children"].as_array().unwrap().iter();
    children
        .map(|it| json!([it["name"], it["dur_ns"], it["median_ns"], tree(it)]))
        .collect()
}

#[test]
fn a_request_is_divided_by_state_and_its_children_are_found_across_tasks() {
    let folder = Folder::with(&service());
    let report = folder.report("in.json --slowest request");
    assert_eq!(
        calls(&report, &DIVISION),
        json!([
            [305_000, 24_000, 12_000, 4000, 265_000, 0],
            [10_000, 10_000, 0, 0, 0, 0]
        ])
    );
    assert_eq!(
        calls(&report, &["name", "file", "ts_ns", "args", "mostly"])[0],
        json!(["request", "in.json", 95_000, { "route": "/b" }, "awaiting"])
    );
    assert_eq!(
        tree(&report["slowest"][0]),
        json!([
            ["query", 232_000, 0, [["decode", 15_000, 0, []]]],
            ["parse", 24_000, 4000, []]
        ])
    );
    let text = folder
        .succeed("report in.json --slowest request --top 1")
        .stdout;
    assert_has(
        &text,
        "1. request: 305µs, mostly awaiting; the median is 10.0µs",
    );
    assert_has(&text, "+20.0µs  parse: 24.0µs, against 4.00µs");
    assert!(!text.contains("2. request"));
}

#[test]
fn a_slow_frame_is_compared_with_a_normal_one_and_what_is_unknown_is_null() {
    let frame = |ts: f64, ai: f64| {
        [
            span("frame", ts, 10.0 + ai),
            span("update", ts + 1.0, 2.0 + ai),
            span("ai", ts + 2.0, ai),
            span("draw", ts + 4.0 + ai, 5.0),
        ]
    };
    let events = [frame(0.0, 1.0), frame(100.0, 2.0), frame(200.0, 60.0)].concat();
    let folder = Folder::with(&[&events[..], &[task("b", 1.0), task("e", 2.0)]].concat());
    let report = folder.report("in.json --slowest frame --top 1");
    assert_eq!(
        calls(&report, &DIVISION),
        json!([[70_000, null, null, null, 0, 70_000]])
    );
    assert_eq!(
        tree(&report["slowest"][0]),
        json!([["update", 62_000, 4000, [["ai", 60_000, 2000, []]]]])
    );
    assert_has(&report["warnings"].to_string(), "no thread states");
    assert_eq!(
        calls(&folder.report("in.json --slowest task"), &DIVISION),
        json!([[1000, null, null, null, null, 1000]])
    );
    assert_has(
        &folder.fail("report in.json --slowest Fram"),
        "no call of `Fram`; the names are: frame, ",
    );
}

#[test]
fn each_call_has_its_own_file_and_that_files_time() {
    let folder = Folder::new();
    let hostile = json!({ "args": { "user": "\u{1b}[2J" } });
    folder.save(
        "a.json",
        &[
            anchor(1 << 60),
            span("job", 7.0, 1.0),
            span("job", 9.0, 1.0),
        ],
    );
    folder.save(
        "b.json",
        &[
            anchor((1 << 60) + 5000),
            with(event("B", "job", 3.0), hostile),
            dump(9.0),
        ],
    );
    let report = folder.report("a.json b.json --slowest job --top 2");
    assert_eq!(
        calls(&report, &["file", "ts_ns", "dur_ns", "open", "median_ns"]),
        json!([
            ["b.json", 3000, 6000, true, 1000],
            ["a.json", 7000, 1000, false, 1000]
        ])
    );
    assert!(
        !folder
            .succeed("report b.json --slowest job")
            .stdout
            .contains('\u{1b}')
    );
}

#[test]
fn polls_that_a_filter_took_are_unknown_time_and_a_circle_of_parents_ends() {
    let stated = json!({ "ringtrace.awaiting_ns": 60_000 });
    let mut events = life("a", [1, 2], 0.0, 100.0, stated).to_vec();
    events.extend(life("b", [2, 1], 0.0, 50.0, json!({})));
    events.extend([
        of_task(1, 2, span("a", 90.0, 10.0)),
        filter(json!({ "min_duration_ns": 50_000 })),
    ]);
    events.extend(states(1, &[(0.0, "running")]));
    let folder = Folder::with(&events);
    let report = folder.report("in.json --slowest a");
    assert_eq!(
        calls(&report, &DIVISION),
        json!([[100_000, 10_000, 0, 0, 60_000, 30_000]])
    );
    assert_eq!(tree(&report["slowest"][0]), json!([["b", 50_000, 0, []]]));
    assert_has(&report["warnings"].to_string(), "filtered");
    folder.succeed("report in.json --flame");
}

#[test]
fn a_task_that_outlasts_its_frame_counts_for_each_frame_that_polls_it() {
    let poll = |ts, dur| {
        [
            of_task(1, 0, span("job", ts, dur)),
            span("db", ts + 1.0, dur - 2.0),
        ]
    };
    let frames = [
        span("frame", 0.0, 50.0),
        span("frame", 100.0, 1.0),
        span("frame", 110.0, 1.0),
        span("frame", 200.0, 40.0),
    ];
    let job = [
        life("job", [1, 0], 10.0, 9000.0, json!({})),
        poll(11.0, 10.0),
        poll(201.0, 30.0),
        poll(1000.0, 5000.0),
    ];
    let report = Folder::with(&[&frames[..], &job.concat()].concat())
        .report("in.json --slowest frame --top 2");
    assert_eq!(
        tree(&report["slowest"][0]),
        json!([["job", 10_000, 0, [["db", 8000, 0, []]]]])
    );
    assert_eq!(
        tree(&report["slowest"][1]),
        json!([["job", 30_000, 0, [["db", 28_000, 0, []]]]])
    );
}

#[test]
fn the_time_of_an_open_task_before_its_first_poll_in_a_dump_is_unknown_unless_it_is_stated() {
    let [stated, _] = life(
        "job",
        [1, 0],
        0.0,
        0.0,
        json!({ "ringtrace.polled_ns": 2000 }),
    );
    let report = Folder::with(&[stated, dump(100.0)]).report("in.json --slowest job");
    assert_eq!(
        calls(&report, &["awaiting_ns", "mostly"]),
        json!([[98_000, "awaiting"]])
    );

    let [begin, _] = life("job", [1, 0], 0.0, 0.0, json!({}));
    let folder = Folder::with(&[begin, of_task(1, 0, span("job", 80.0, 5.0)), dump(100.0)]);
    let report = folder.report("in.json --slowest job");
    assert_eq!(
        calls(&report, &DIVISION),
        json!([[100_000, null, null, null, 15_000, 85_000]])
    );
}

#[test]
fn of_tasks_side_by_side_only_the_one_that_was_waited_for_counts() {
    let task = |name, number, start, end| life(name, [number, 1], start, end, json!({}));
    let events = [
        life("request", [1, 0], 0.0, 1000.0, json!({})),
        task("login", 2, 10.0, 100.0),
        task("shard", 3, 110.0, 200.0),
        task("shard", 4, 111.0, 400.0),
        task("shard", 5, 112.0, 390.0),
        task("audit", 6, 120.0, 5000.0),
        // It ends while the request is busy with something else.
        task("prefetch", 7, 510.0, 690.0),
        [
            of_task(1, 0, span("request", 500.0, 210.0)),
            span("render", 505.0, 200.0),
        ],
    ];
    let folder = Folder::with(&events.concat());
    let call = &folder.report("in.json --slowest request")["slowest"][0];
    assert_eq!(
        tree(call),
        json!([
            ["shard", 289_000, 0, []],
            ["render", 200_000, 0, []],
            ["login", 90_000, 0, []]
        ])
    );
    assert_eq!(call["own_ns"], 421_000);
    assert_eq!(
        columns(
            call["beside"].as_array().unwrap(),
            &["name", "calls", "longest_ns"]
        ),
        json!([
            ["audit", 1, 880_000],
            ["shard", 2, 278_000],
            ["prefetch", 1, 180_000]
        ])
    );
    let text = folder.succeed("report in.json --slowest request").stdout;
    assert_has(
        &text,
        "+421µs  [own time]: 421µs, against none\n     +289µs  shard: 289µs",
    );
    assert_has(&text, "beside these, shard: 2 calls of up to 278µs");
}
