//! `repair` and `convert`.

use serde_json::{Value, json};

use crate::support::*;

/// One of everything, with ties.
pub fn assorted() -> Vec<Value> {
    let args = json!({ "n": -7, "x": 2.5, "s": "é\"\n", "deep": { "list": [1, { "t": true }] } });
    vec![
        with(
            event("M", "process_name", 0.0),
            json!({ "args": { "name": "demo" } }),
        ),
        thread_name("main"),
        anchor(1_766_664_000_000_000_000),
        with(
            span("child", 10.0, 2.0),
            json!({ "args": args, "cat": "io" }),
        ),
        with(
            span("parent", 10.0, 20.0),
            json!({ "cname": "good", "unknown": [1] }),
        ),
        span("twin", 10.0, 20.0),
        arrow("s", 10.0, 7),
        on(2, span("job", 40.0, 5.0)),
        on(2, arrow("f", 40.0, 7)),
        with(
            event("C", "memory", 11.0),
            json!({ "args": { "heap": 1, "stack": 2.5 } }),
        ),
        with(event("C", "queue", 11.0), json!({ "args": { "value": 3 } })),
        with(
            event("i", "tick", 11.0),
            json!({ "s": "t", "args": { "none": null, "empty": [] } }),
        ),
        with(event("i", "vsync", 13.0), json!({ "s": "g" })),
        dropped(14.0, 2),
        with(task("b", 15.0), json!({ "args": { "k": 1 } })),
        on(2, task("e", 25.0)),
        with(event("O", "snapshot", 17.0), json!({ "id": "0x1" })),
        on(
            3,
            with(
                span("out", 1.0, 1.0),
                json!({ "bind_id": "0x9", "flow_out": true }),
            ),
        ),
        on(
            3,
            with(
                span("in", 3.0, 1.0),
                json!({ "bind_id": "0x9", "flow_in": true }),
            ),
        ),
        on(3, event("B", "block", 5.0)),
        on(
            3,
            with(event("E", "block", 6.0), json!({ "args": { "late": 1 } })),
        ),
        on(3, event("B", "open", 7.0)),
    ]
}

#[test]
fn repair_keeps_every_whole_event_at_every_cut() {
    let events = [
        json!({"ph": "M", "name": "é]"}),
        json!({"ph": "i", "ts": 1.5, "args": {"a": "\"}"}}),
    ];
    let text = format!("[\n{},\n{}\n]\n", events[0], events[1]);
    let ends = events
        .clone()
        .map(|event| event.to_string())
        .map(|it| text.find(&it).unwrap() + it.len());
    let folder = Folder::new();
    for cut in 1..=text.len() {
        folder.write("in.json", &text.as_bytes()[..cut]);
        let whole = ends.iter().filter(|end| **end <= cut).count();
        assert_eq!(
            folder.events("repair in.json"),
            events[..whole],
            "cut at {cut}"
        );
    }
}

#[test]
fn repair_makes_loose_json_strict() {
    let folder = Folder::new();
    folder.write(
        "in.json",
        b"[{\"ph\":\"i\",\"ts\":\"1\",\"name\":\"caf\xe9\t\\\\\",\"args\":{\"a\":[NaN,-Infinity,],},},",
    );
    folder.succeed("repair in.json -o out.json");
    let line = r#"{"ph":"i","ts":1.000,"name":"caf�\t\u005c","args":{"a":["NaN","-Infinity"]}}"#;
    assert_eq!(folder.text("out.json"), format!("[\n{line}\n]\n"));
}

#[test]
fn unknown_keys_and_phases_are_carried_through() {
    let trace = json!({
        "displayTimeUnit": "ns", "traceEvents": assorted(), "unit": { "a": [1], "b": {} }, "z": [[], 2],
    });
    let folder = Folder::new();
    folder.write("in.json", format!("{trace:#}"));
    for command in ["repair", "merge", "convert", "convert --to 1h"] {
        folder.succeed(&format!("{command} in.json -o out.json"));
        assert_eq!(
            serde_json::from_str::<Value>(&folder.text("out.json")).unwrap(),
            trace
        );
    }
}

#[test]
fn every_format_holds_every_event() {
    let mut events = assorted();
    events.extend([
        with(
            span("odd", 1.0, 1.0),
            json!({ "pid": "web", "tid": -1, "args": { "n": u64::MAX } }),
        ),
        span("negative", -5.0, 1.0),
        span("overlapping", 11.5, 9.0),
    ]);
    let sorted = |events: &[Value]| {
        let mut lines = Vec::from_iter(events.iter().map(Value::to_string));
        lines.sort();
        lines
    };
    let folder = Folder::with(&events);
    for (name, magic) in [
        ("a.json.gz", 0x1f),
        ("a.pftrace", 0x0a),
        ("a.pftrace.gz", 0x1f),
    ] {
        folder.succeed(&format!("convert in.json -o {name}"));
        assert_eq!(std::fs::read(folder.path(name)).unwrap()[0], magic);
        assert_eq!(
            sorted(&folder.events(&format!("convert {name}"))),
            sorted(&events)
        );
        assert_eq!(
            folder.report(name)["functions"],
            folder.report("in.json")["functions"]
        );
    }
}

#[test]
fn a_window_keeps_whole_spans_and_counts_from_the_first_event() {
    let events = [
        thread_name("main"),
        event("B", "across", 1000.0),
        span("before", 1001.0, 2.0),
        span("edge", 1008.0, 4.0),
        event("i", "inside", 1015.0),
        event("B", "after", 1021.0),
        event("E", "after", 1022.0),
        event("E", "across", 1030.0),
        on(2, event("B", "open", 1002.0)),
    ];
    let folder = Folder::with(&events);
    let mut kept = Vec::from([0, 1, 3, 4, 7, 8].map(|at| events[at].clone()));
    kept.insert(2, filter(json!({"from_ns": 10_000, "to_ns": 20_000})));
    let gap = |end| {
        with(
            event("M", "ringtrace.gap", end),
            json!({"args": {"dur_ns": 10_000}}),
        )
    };
    kept.splice(3..3, [gap(1010.0), gap(1030.0)]);
    assert_eq!(
        folder.events("convert in.json --from 10us --to 0.02ms"),
        kept
    );
    assert_has(
        &folder.fail("convert in.json --from 1s -o no.json"),
        "in.json is 30.0µs long",
    );
    assert_has(
        &folder.fail("convert in.json --from 2us --to 1us -o no.json"),
        "is after --to",
    );
    assert_has(
        &folder.run("convert in.json --from 5 -o no.json").stderr,
        "ms",
    );
    assert_eq!(folder.names(), ["in.json", "out.json"]);
}

#[test]
fn a_minimum_duration_spares_open_spans_and_arrows_anchors() {
    let events = [
        span("long", 0.0, 5.0),
        span("short", 1.0, 1.0),
        event("E", "pair", 7.0),
        event("B", "pair", 6.0),
        task("b", 6.0),
        task("e", 8.0),
        span("anchor", 10.0, 1.0),
        arrow("s", 10.0, 1),
        event("B", "open", 12.0),
    ];
    let mut kept = Vec::from([0, 6, 7, 8].map(|at| events[at].clone()));
    kept[0]["args"] = json!({"ringtrace.filtered_ns": 1000});
    kept.insert(1, filter(json!({"min_duration_ns": 5000, "sums": true})));
    assert_eq!(
        Folder::with(&events).events("convert in.json --min-duration 5us"),
        kept
    );
}
