//! The command against Perfetto's trace processor.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::other_tools::{arrow_at_the_end, never_ended, overlapping};
use crate::rewrite::assorted;
use crate::support::*;

/// The rows of each query. Fails if Perfetto reports an import error.
fn perfetto(folder: &Folder, file: &str, queries: &[&str]) -> Vec<Value> {
    query(folder, "--strict", file, queries)
}

fn query(folder: &Folder, flag: &str, file: &str, queries: &[&str]) -> Vec<Value> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/viewers/tp.mjs");
    let mut node = Command::new("node");
    node.args([script, "--json", flag])
        .arg(folder.path(file))
        .args(queries);
    let output = node.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    answer["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|result| result["rows"].clone())
        .collect()
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn a_node_trace_has_perfettos_calls_and_self_times() {
    let folder = Folder::new();
    let script =
        "let n = 0; (function step() { fs.statSync('.'); if (++n < 50) setTimeout(step) })()";
    let mut node = Command::new("node");
    node.args([
        "--trace-event-categories",
        "v8,node",
        "--trace-event-file-pattern",
        "in.json",
    ]);
    assert!(
        node.args(["-e", script])
            .current_dir(folder.path(""))
            .status()
            .unwrap()
            .success()
    );
    let expected = perfetto(
        &folder,
        "in.json",
        &[
            "select name, count(*), sum(dur - coalesce(inside, 0)) from slice
           left join (select parent_id, sum(dur) as inside from slice group by 1) children
             on children.parent_id = slice.id
           where track_id in (select id from thread_track)
           group by name having min(dur) > 0",
        ],
    );
    let ours = rows(&folder.report("in.json"), &["name", "calls", "self_ns"]);
    let expected = expected[0].as_array().unwrap();
    assert!(expected.len() >= 3, "{expected:?}");
    for row in expected {
        assert!(
            ours.as_array().unwrap().contains(row),
            "{row} is not in {ours}"
        );
    }
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn a_converted_trace_looks_the_same() {
    let queries = [
        "select ts - trace_start(), dur, depth, slice.name, coalesce(category, ''), type
         from slice join track on track.id = track_id order by 1, 3, 4",
        // Perfetto leaves the escapes in a JSON string.
        r#"select name, substr(key, instr(key, '.')), display_value from slice join args using (arg_set_id)
           where (key glob 'args.*' or key glob 'debug.*') and key not glob '*.s' and value_type != 'null'
           order by 1, 2"#,
        "select name, ts - trace_start(), value from counter join counter_track on track_id = counter_track.id order by 1",
        "select a.name, b.name from flow join slice a on a.id = slice_out join slice b on b.id = slice_in
         order by 1",
        "select process.name, thread.name from thread join process using (upid) where tid = 1",
    ];
    let folder = Folder::with(&assorted());
    folder.succeed("convert in.json -o out.pftrace");
    let expected = perfetto(&folder, "in.json", &queries);
    assert_eq!(perfetto(&folder, "out.pftrace", &queries), expected);
    let counts: Vec<_> = expected
        .iter()
        .map(|rows| rows.as_array().unwrap().len())
        .collect();
    assert_eq!(counts, [12, 7, 3, 2, 1]);
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn merged_processes_keep_their_own_threads_and_arrows() {
    let folder = Folder::new();
    for (name, start) in [("a", 1000), ("b", 1500)] {
        let spans = [span(name, 1.0, 3.0), on(2, span(name, 5.0, 3.0))];
        let rest = [
            anchor(start),
            thread_name(name),
            arrow("s", 2.0, 1),
            on(2, arrow("f", 6.0, 1)),
        ];
        folder.save(name, &[&rest[..], &spans].concat());
    }
    for output in ["out.json", "out.pftrace"] {
        folder.succeed(&format!("merge a b -o {output}"));
        let query = "select thread.name, a.name, a.ts - trace_start(), b.name, b.ts - trace_start() from flow
            join slice a on a.id = slice_out join slice b on b.id = slice_in
            join thread_track on thread_track.id = a.track_id join thread using (utid) order by 1";
        let expected = json!([["a", "a", 0, "a", 4000], ["b", "b", 500, "b", 4500]]);
        assert_eq!(perfetto(&folder, output, &[query]), [expected]);
    }
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn protobuf_keeps_spans_that_overlap_or_never_ended_and_an_arrow_at_a_spans_end() {
    let converted = |events: &[Value], query| {
        let folder = Folder::with(events);
        folder.succeed("convert in.json -o out.pftrace");
        perfetto(&folder, "out.pftrace", &[query]).remove(0)
    };
    let slices =
        "select s.name, s.ts / 1000, max(s.dur / 1000, -1) - (s.dur < 0), p.name, tid from slice s
        left join slice p on p.id = s.parent_id
        join thread_track on thread_track.id = s.track_id join thread using (utid) order by 2, 1";
    let expected = json!([
        ["gemm", 0, 100, "step", 1],
        ["step", 0, 400, null, 1],
        ["softmax", 98, 60, null, 1],
        ["exp", 110, 10, "softmax", 1],
        ["gemm", 156, 100, "step", 1],
        ["softmax", 254, 60, null, 1],
    ]);
    assert_eq!(converted(&overlapping(), slices), expected);
    let expected = json!([
        ["outer", 0, 100, null, 1],
        ["stuck", 10, -1, null, 1],
        ["task", 10, -1, null, 2],
        ["inner", 20, 30, "stuck", 1],
        ["next", 200, 10, null, 1],
    ]);
    assert_eq!(converted(&never_ended(), slices), expected);
    let arrows = "select a.name, b.name from flow join slice a on a.id = slice_out join slice b on b.id = slice_in";
    assert_eq!(
        converted(&arrow_at_the_end(), arrows),
        json!([["produce", "consume"]])
    );
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn perfetto_has_protobuf_on_the_wall_clock() {
    const UNIX_NS: u64 = 1_700_000_005_000_000_000;
    let folder = Folder::with(&[anchor(UNIX_NS), span("a", 1.0, 3.0)]);
    folder.succeed("convert in.json -o out.pftrace");
    let queries = [
        "select ts from slice",
        "select distinct clock_name from clock_snapshot where clock_id < 64",
    ];
    assert_eq!(
        perfetto(&folder, "out.pftrace", &queries),
        [json!([[UNIX_NS + 1000]]), json!([["REALTIME"]])]
    );
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh --browser"]
fn chromes_own_protobuf_has_perfettos_slices_arguments_counters_and_arrows() {
    let folder = Folder::new();
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tools/viewers/chrome-trace.mjs"
    );
    assert!(
        Command::new("node")
            .arg(script)
            .arg(folder.path("in.pftrace"))
            .status()
            .unwrap()
            .success()
    );
    assert_has(
        &folder.succeed("convert in.pftrace -o out.json").stderr,
        "other packets",
    );
    let queries = [
        "select ts, dur, name, coalesce(category, '') from slice where dur > 0 and name is not null order by 1, 2, 3",
        "select ts, substr(key, instr(key, '.')), int_value from slice join args using (arg_set_id)
         where (key glob 'args.*' or key glob 'debug.*') and value_type in ('int', 'uint') and dur > 0
           and key not glob '*.*.*' and key not glob '*()' order by 1, 2, 3",
        "select ts, value from counter join track on track.id = track_id where name != 'thread_time' order by 1, 2",
        "select a.ts, b.ts from flow join slice a on a.id = slice_out join slice b on b.id = slice_in order by 1, 2",
    ];
    let shown = |file| query(&folder, "--json", file, &queries);
    let (ours, expected) = (shown("out.json"), shown("in.pftrace"));
    for (query, (ours, expected)) in queries.iter().zip(ours.iter().zip(&expected)) {
        let [ours, expected] = [ours, expected].map(|rows| rows.as_array().unwrap());
        // Each trace is another, and at a rare tie Perfetto's two importers disagree.
        let [ours, expected] =
            [ours, expected].map(|rows| BTreeSet::from_iter(rows.iter().map(Value::to_string)));
        let different = Vec::from_iter(ours.symmetric_difference(&expected));
        assert!(
            different.len() * 100 <= expected.len(),
            "{query}: {different:?}"
        );
    }
    assert!(
        [0, 1, 3]
            .iter()
            .all(|at| expected[*at].as_array().unwrap().len() > 10)
    );
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn protobuf_keeps_a_nameless_end_and_an_arrow_just_after_its_span() {
    let folder = Folder::with(&[
        event("B", "load", 1.0),
        event("E", "", 5.0),
        span("send", 10.0, 10.0),
        with(arrow("s", 25.0, 1), json!({ "cat": "queue" })),
        on(2, span("run", 40.0, 10.0)),
        on(2, with(arrow("f", 55.0, 1), json!({ "cat": "queue" }))),
    ]);
    folder.succeed("convert in.json -o out.pftrace");
    let queries = [
        "select name, dur from slice where dur != 0 order by ts",
        "select a.name, b.name from flow join slice a on a.id = slice_out join slice b on b.id = slice_in",
    ];
    let expected = json!([
        [["load", 4000], ["send", 10000], ["run", 10000]],
        [["send", "run"]]
    ]);
    for file in ["in.json", "out.pftrace"] {
        assert_eq!(json!(perfetto(&folder, file, &queries)), expected, "{file}");
    }
    assert_eq!(folder.events("convert out.pftrace").len(), 6);
}
