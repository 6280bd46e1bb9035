//! The command against Perfetto's trace processor.

use std::process::Command;

use serde_json::{Value, json};

use crate::rewrite::assorted;
use crate::support::*;

/// The rows of each query. Fails if Perfetto reports an import error.
fn perfetto(folder: &Folder, file: &str, queries: &[&str]) -> Vec<Value> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/viewers/tp.mjs");
    let mut node = Command::new("node");
    node.args([script, "--json", "--strict"])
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
        "select ts, dur, depth, slice.name, coalesce(category, ''), type
         from slice join track on track.id = track_id order by 1, 3, 4",
        // Perfetto leaves the escapes in a JSON string.
        r#"select name, substr(key, instr(key, '.')), display_value from slice join args using (arg_set_id)
           where (key glob 'args.*' or key glob 'debug.*') and key not glob '*.s' and value_type != 'null'
           order by 1, 2"#,
        "select name, ts, value from counter join counter_track on track_id = counter_track.id order by 1",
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
        let query = "select thread.name, a.name, a.ts, b.name, b.ts from flow
            join slice a on a.id = slice_out join slice b on b.id = slice_in
            join thread_track on thread_track.id = a.track_id join thread using (utid) order by 1";
        let expected = json!([["a", "a", 1000, "a", 5000], ["b", "b", 1500, "b", 5500]]);
        assert_eq!(perfetto(&folder, output, &[query]), [expected]);
    }
}
