//! `recover`, on the files that each version of the black box left after a `kill -9`.
#![cfg(target_endian = "little")]

use std::io::Read;

use serde_json::{Value, json};

use crate::support::Folder;

fn stored(version: u32) -> Folder {
    let path = format!(
        "{}/tests/command/stored/v{version}.json",
        env!("CARGO_MANIFEST_DIR")
    );
    let (folder, mut side) = (Folder::new(), Vec::new());
    let packed = std::fs::File::open(format!("{path}.blackbox.gz")).unwrap();
    flate2::read::GzDecoder::new(packed)
        .read_to_end(&mut side)
        .unwrap();
    folder.write("trace.json", std::fs::read(path).unwrap());
    folder.write("trace.json.blackbox", side);
    folder
}

/// One program left both. In the second its ring also has a sample of the heap.
#[test]
fn black_boxes_of_versions_2_and_3_are_recovered_whole() {
    for folder in [2, 3].map(stored) {
        folder.succeed("recover trace.json");
        let events: Vec<Value> = serde_json::from_str(&folder.text("trace.json")).unwrap();
        let own = events
            .iter()
            .filter(|event| event["ph"] != "M" && event["tid"] == 1);
        let expected = json!([
            ["X", "load", {"bytes": 7, "path": "longer than sixteen bytes"}],
            ["C", "queue", {"value": 3}],
            ["B", "open early", null],
            ["B", "open late", null],
        ]);
        assert_eq!(
            Value::from_iter(own.map(|it| json!([it["ph"], it["name"], it["args"]]))),
            expected
        );
    }
}

#[test]
fn a_black_box_of_version_1_is_recovered_whole() {
    let folder = stored(1);
    assert!(
        folder
            .succeed("check trace.json")
            .stderr
            .contains("ringtrace recover")
    );
    assert_eq!(
        folder.succeed("recover trace.json").stdout,
        "trace.json: recovered 9 events, with 1 span still open\n"
    );
    let events: Vec<Value> = serde_json::from_str(&folder.text("trace.json")).unwrap();
    let shown = events
        .iter()
        .filter(|event| event["ph"] != "M")
        .map(|event| json!([event["ph"], event["name"], event["args"]]));
    let expected = json!([
        ["i", "written", null],
        ["X", "run-time name", {"int": -1, "float": 0.5, "flag": true, "text": "longer than sixteen bytes", "late": 2}],
        ["C", "counter", {"value": 3}],
        ["C", "gauge", {"value": 0.25}],
        ["i", "raw", {"list": [1]}],
        ["B", "block", null],
        ["E", "block", null],
        ["b", "task", null],
        ["e", "task", null],
        ["X", "closed", {"before": "the checkpoint"}],
        ["B", "open", null],
    ]);
    assert_eq!(Value::from_iter(shown), expected);
    folder.succeed("check trace.json");
    assert!(
        folder
            .succeed("recover trace.json.blackbox")
            .stdout
            .contains("nothing to recover")
    );
    assert_eq!(folder.names(), ["trace.json"]);
}

#[test]
fn a_missing_trace_or_a_damaged_side_file_is_an_error() {
    let folder = stored(1);
    folder.write("trace.json.blackbox", "not a black box at all");
    for (arguments, cause) in [
        ("recover trace.json", "damaged"),
        ("recover other.json", "other.json"),
    ] {
        let outcome = folder.run(arguments);
        assert!(
            outcome.code == 1 && outcome.stderr.contains(cause),
            "{outcome:?}"
        );
    }
    assert_eq!(folder.text("trace.json"), include_str!("stored/v1.json"));
}
