//! What the traces of Bazel, Kineto, Chrome, TensorFlow and clang have.

use serde_json::{Value, json};

use crate::support::*;

/// Each of the first four outlasts the one before it.
pub fn overlapping() -> Vec<Value> {
    let spans = [
        ("gemm", 0, 100),
        ("softmax", 98, 60),
        ("gemm", 156, 100),
        ("softmax", 254, 60),
        ("exp", 110, 10),
        ("step", 0, 400),
    ];
    spans
        .map(|(name, ts, dur)| span(name, ts.into(), dur.into()))
        .into()
}

/// The first arrow leaves at its span's very end.
pub fn arrow_at_the_end() -> Vec<Value> {
    let sample = with(
        event("C", "queue", 120.0),
        json!({ "args": { "value": 1 } }),
    );
    vec![
        span("produce", 100.0, 20.0),
        on(2, span("consume", 130.0, 10.0)),
        sample,
        arrow("s", 120.0, 1),
        on(2, arrow("t", 130.0, 1)),
    ]
}

pub fn never_ended() -> Vec<Value> {
    let inside = [
        span("outer", 0.0, 100.0),
        event("X", "stuck", 10.0),
        span("inner", 20.0, 30.0),
        span("next", 200.0, 10.0),
    ];
    [&inside[..], &[on(2, event("X", "task", 10.0))]].concat()
}

#[test]
fn spans_that_overlap_count_with_their_own_durations_in_every_command() {
    let folder = Folder::with(&overlapping());
    let expected = json!([
        ["gemm", 2, 200_000],
        ["softmax", 2, 110_000],
        ["step", 1, 86_000],
        ["exp", 1, 10_000]
    ]);
    folder.succeed("convert in.json -o out.pftrace");
    folder.succeed("convert in.json --min-duration 10us -o out.json");
    for file in ["in.json", "out.pftrace", "out.json"] {
        assert_eq!(
            rows(&folder.report(file), &["name", "calls", "self_ns"]),
            expected,
            "{file}"
        );
    }
    assert_has(
        &folder.succeed("report in.json").stdout,
        "3 spans overlapped another",
    );
    assert_has(
        &folder.succeed("report in.json --slowest softmax").stdout,
        "60.0µs",
    );
    assert_has(
        &folder.succeed("check in.json").stdout,
        "Perfetto before v57",
    );
    folder.succeed("check --strict out.pftrace");
}

#[test]
fn a_new_pid_joins_no_threads_and_splits_none() {
    let without_tid = json!({ "name": "main", "ph": "X", "pid": 50, "ts": 0, "dur": 30 });
    let in_process = |tid, name| with(span(name, 1.0, 9.0), json!({ "pid": 50, "tid": tid }));
    let events = [without_tid, in_process(50, "inner"), in_process(51, "work")];
    let folder = Folder::with(&events);
    folder.save("copy.json", &events);
    assert_has(
        &folder.succeed("merge in.json copy.json -o out.json").stderr,
        "becomes 52",
    );
    for files in ["out.json", "in.json copy.json"] {
        let report = folder.report(files);
        assert_eq!(report["threads"].as_array().unwrap().len(), 4);
        assert_eq!(
            rows(&report, &["name", "self_ns"]),
            json!([["main", 42_000], ["inner", 18_000], ["work", 18_000]])
        );
    }
}

#[test]
fn an_unescaped_windows_path_keeps_every_backslash() {
    let folder = Folder::new();
    for path in [
        r"torch\nn\modules\linear.py(10): forward",
        r"\\host\build\src",
        r"C:\temp\data\",
    ] {
        folder.write(
            "in.json",
            format!(r#"[{{"ph":"X","name":"{path}","ts":0,"dur":50,"args":{{"in":"{path}"}}}}]"#),
        );
        let events = folder.events("repair in.json");
        assert_eq!(
            (&events[0]["name"], &events[0]["args"]["in"]),
            (&json!(path), &json!(path))
        );
    }
}

#[test]
fn an_x_without_dur_never_ended() {
    let folder = Folder::with(&never_ended());
    assert_has(
        &folder.succeed("check in.json").stdout,
        "1 span never ended\n  stuck",
    );
    folder.succeed("convert in.json -o out.pftrace");
    let expected = json!([
        ["task", 200_000, 1],
        ["stuck", 60_000, 1],
        ["inner", 30_000, 0],
        ["next", 10_000, 0],
        ["outer", 10_000, 0]
    ]);
    for files in ["in.json", "out.pftrace"] {
        assert_eq!(
            rows(&folder.report(files), &["name", "self_ns", "open"]),
            expected,
            "{files}"
        );
    }
}

#[test]
fn clangs_anchor_survives_protobuf_and_its_totals_are_left_out() {
    let folder = Folder::new();
    for (name, pid, micros) in [
        ("a", 1, 1_700_000_000_000_000_u64),
        ("b", 2, 1_700_000_005_000_000),
    ] {
        let total = with(
            on(9, span("Total a", 0.0, 100.0)),
            json!({ "args": { "count": 1, "avg ms": 0 } }),
        );
        let events =
            [span(name, 0.0, 100.0), total].map(|event| with(event, json!({ "pid": pid })));
        folder.write(
            &format!("{name}.json"),
            json!({ "traceEvents": events, "beginningOfTime": micros }).to_string(),
        );
        let said = folder
            .succeed(&format!("convert {name}.json -o {name}.pftrace"))
            .stderr;
        assert!(!said.contains("no place"), "{said}");
    }
    for files in ["a.json b.json", "a.pftrace b.pftrace"] {
        assert_eq!(
            folder.report(files)["duration_ns"],
            5_000_100_000_u64,
            "{files}"
        );
        let report = folder.succeed(&format!("report {files}"));
        assert_has(&report.stdout, "self% is of the 200µs");
        assert_has(&report.stderr, "left out 2 `Total` rows");
    }
}

#[test]
fn check_takes_several_files_and_fails_if_any_does() {
    let folder = Folder::with(&arrow_at_the_end());
    folder.write("cut.json", &folder.text("in.json")[..100]);
    assert_has(
        &folder.succeed("check in.json in.json").stdout,
        "0 of 2 files failed",
    );
    let outcome = folder.run("check missing.json cut.json in.json");
    assert_eq!(outcome.code, 1);
    assert_has(&outcome.stdout, "in.json: 5 events");
    assert_has(&outcome.stdout, "2 of 3 files failed");

    let _writer = ringtrace_writer::LockedFile::existing(&folder.path("cut.json")).unwrap();
    assert_has(
        &folder.succeed("check --strict cut.json").stdout,
        "still writing",
    );
}
