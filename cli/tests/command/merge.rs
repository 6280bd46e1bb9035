use serde_json::{Value, json};

use crate::support::*;

const NOON: u64 = 1_766_664_000_000_000_000;

fn phase<'a>(events: &'a [Value], phases: &str) -> Vec<Value> {
    let wanted = |event: &&'a Value| phases.contains(event["ph"].as_str().unwrap());
    events.iter().filter(wanted).cloned().collect()
}

#[test]
fn anchors_align_the_files_and_a_taken_pid_moves() {
    let folder = Folder::new();
    folder.save("late.json", &[anchor(NOON + 5001), span("late", 1.0, 1.0)]);
    folder.save("early.json", &[anchor(NOON), span("early", 1.0, 1.0)]);
    folder.write(
        "epoch.json",
        r#"[{"ph":"X","name":"epoch","pid":2,"ts":1766664000000009.009,"dur":1}]"#,
    );
    let merged = folder.events("merge late.json early.json epoch.json");
    assert_eq!(
        columns(&phase(&merged, "X"), &["name", "pid", "ts"]),
        json!([["late", 1, 6.001], ["early", 3, 1.0], ["epoch", 2, 9.009]])
    );
    let common = json!({ "unix_ns": NOON.to_string() });
    assert_eq!(
        columns(&phase(&merged, "M"), &["pid", "args"]),
        json!([[1, common], [3, common]])
    );
}

#[test]
fn clangs_anchor_counts_and_a_missing_one_is_said() {
    let folder = Folder::with(&[span("bare", 1.0, 1.0)]);
    for (name, micros) in [("a.json", 7), ("b.json", 0)] {
        let events = [span(name, 1.0, 1.0)];
        let trace = json!({ "traceEvents": events, "beginningOfTime": NOON / 1000 + micros });
        folder.write(name, trace.to_string());
    }
    let notes = folder
        .succeed("merge a.json b.json in.json -o all.json")
        .stderr;
    assert_has(&notes, "in.json: no wall-clock anchor");
    assert_eq!(
        columns(
            &phase(&folder.events("merge all.json"), "X"),
            &["name", "pid", "ts"]
        ),
        json!([["a.json", 1, 8.0], ["b.json", 2, 1.0], ["bare", 3, 1.0]])
    );
}

#[test]
fn an_id_that_both_files_start_is_kept_apart_and_one_between_them_stays() {
    let folder = Folder::new();
    let own = [arrow("s", 1.0, 1), arrow("f", 2.0, 1)];
    folder.save(
        "a.json",
        &[&own[..], &[anchor(NOON), arrow("s", 3.0, 2)]].concat(),
    );
    folder.save(
        "b.json",
        &[&own[..], &[anchor(NOON + 1), arrow("f", 4.0, 2)]].concat(),
    );
    let arrows = phase(&folder.events("merge a.json b.json"), "sf");
    let new = arrows[3]["id"].as_u64().unwrap();
    assert!(new > 2);
    assert_eq!(
        columns(&arrows, &["id"]),
        json!([[1], [1], [2], [new], [new], [2]])
    );
}

#[test]
fn segments_join_in_any_order() {
    let open = [event("B", "main", 1.0), task("b", 2.0)];
    let segments = [
        [&[span("a", 3.0, 1.0)], &open[..]].concat(),
        [&[span("b", 5.0, 1.0)], &open[..]].concat(),
        vec![
            task("b", 2.0),
            task("e", 7.0),
            span("main", 1.0, 8.0),
            event("B", "exit", 10.0),
        ],
    ];
    for head in [vec![anchor(NOON), thread_name("t")], vec![thread_name("t")]] {
        let folder = Folder::new();
        for (number, events) in (1..).zip(&segments) {
            folder.save(
                &format!("t.00000{number}.json"),
                &[&head[..], events].concat(),
            );
        }
        for order in [[1, 2, 3], [3, 1, 2]] {
            let files = order
                .map(|number| format!("t.00000{number}.json"))
                .join(" ");
            let expected = [&head, &segments[0][..1], &segments[1][..1], &segments[2]].concat();
            assert_eq!(folder.events(&format!("merge {files}")), expected);
            assert_eq!(
                rows(
                    &folder.report(&files),
                    &["name", "calls", "self_ns", "open"]
                ),
                json!([
                    ["main", 1, 6000, 0],
                    ["a", 1, 1000, 0],
                    ["b", 1, 1000, 0],
                    ["exit", 1, 0, 1],
                    ["task", 1, 5000, 0]
                ])
            );
        }
    }
}

#[test]
fn a_restart_or_a_copy_is_another_process() {
    let folder = Folder::new();
    let run = |start| {
        [
            anchor(start),
            span("step", 2.0, 1.0),
            event("B", "main", 1.0),
        ]
    };
    folder.save("t.000001.json", &run(NOON));
    folder.save("t.000002.json", &run(NOON + 1_000_000));
    folder.save("copy.json", &run(NOON));
    for second in ["t.000002.json", "copy.json"] {
        let files = format!("t.000001.json {second}");
        let merged = folder.events(&format!("merge {files}"));
        assert_eq!(columns(&phase(&merged, "B"), &["pid"]), json!([[1], [2]]));
        let report = folder.report(&files);
        assert_eq!(
            rows(&report, &["calls", "total_ns"]),
            json!([[2, 4000], [2, 2000]])
        );
    }
}

#[test]
fn without_anchors_only_a_repeated_span_joins_two_files() {
    let folder = Folder::with(&[event("B", "main", 0.0)]);
    for (name, expected) in [
        ("main", json!([["X", 1]])),
        ("other", json!([["B", 1], ["X", 2]])),
    ] {
        folder.save("next.json", &[span(name, 0.0, 5.0)]);
        assert_eq!(
            columns(&folder.events("merge in.json next.json"), &["ph", "pid"]),
            expected
        );
    }
}

#[test]
fn no_arrow_between_processes_is_cut_however_many_there_are() {
    use std::collections::HashMap;
    const ARROWS: u64 = 100_000;
    let folder = Folder::new();
    for (name, process) in [("a.json", 0), ("b.json", 1)] {
        let end = |(number, is_start): (u64, bool)| {
            let (ph, sender) = if is_start {
                ('s', process)
            } else {
                ('f', 1 - process)
            };
            let (id, ts) = (2 * number + sender, 10 * number + u64::from(!is_start));
            format!(
                r#"{{"name":"job","cat":"rpc","ph":"{ph}","id":{id},"ts":{ts},"pid":{process},"tid":1}}"#
            )
        };
        let ends = (0..ARROWS / 2)
            .flat_map(|it| [(it, true), (it, false)])
            .map(end);
        folder.write(name, format!("[{}]", Vec::from_iter(ends).join(",\n")));
    }
    let mut ends = HashMap::<_, Vec<_>>::new();
    for event in folder.events("merge a.json b.json") {
        ends.entry(event["id"].to_string())
            .or_default()
            .push(event["pid"].clone());
    }
    let whole = ends
        .values()
        .filter(|pids| matches!(&pids[..], [a, b] if a != b));
    assert_eq!(whole.count() as u64, ARROWS);
}
