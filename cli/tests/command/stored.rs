//! Version 1 of each format stays readable. `stored/every-event/` has files with every kind of event, the
//! program that wrote them, and what the command of the same commit read in them. None is ever regenerated.

use std::fs;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use crate::support::Folder;

fn stored(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/command/stored/every-event");
    fs::read(folder.join(name)).unwrap()
}

fn folder_with(name: &str) -> Folder {
    let folder = Folder::new();
    folder.write(name, stored(name));
    folder
}

/// Counts a row's unknown time as its own, as the stored figures do.
fn undivide(row: &mut Value) {
    let unknown = row.as_object_mut().unwrap().remove("unknown_ns");
    if let (Some(own), Some(unknown)) =
        (row["self_ns"].as_u64(), unknown.and_then(|it| it.as_u64()))
    {
        row["self_ns"] = (own + unknown).into();
    }
}

fn undivided(mut report: Value) -> Value {
    (report.as_object_mut().unwrap()).retain(|key, _| key != "unknown_ns" && key != "uncovered_ns");
    let rows = report["functions"].as_array_mut().unwrap();
    rows.iter_mut().for_each(undivide);
    rows.sort_by_key(Value::to_string);
    report
}

/// Compares `events`, and the report on the file `name`, with the stored ones.
#[track_caller]
fn assert_as_stored(folder: &Folder, name: &str, events: Vec<Value>) {
    let expected = |kind| -> Value {
        serde_json::from_slice(&stored(&format!("expected/{name}.{kind}"))).unwrap()
    };
    let expected_events = expected("events");
    for (index, event) in events.iter().enumerate() {
        assert_eq!(event, &expected_events[index], "event {index}");
    }
    assert_eq!(events.len(), expected_events.as_array().unwrap().len());
    assert_eq!(
        undivided(folder.report(name)),
        undivided(expected("report"))
    );
}

#[test]
fn a_json_trace_of_version_1_reads_as_it_did() {
    let folder = folder_with("trace.json");
    assert_as_stored(&folder, "trace.json", folder.events("convert trace.json"));
}

#[test]
fn a_pftrace_of_version_1_reads_as_it_did() {
    let folder = folder_with("trace.pftrace");
    let events = folder.events("convert trace.pftrace");
    assert_as_stored(&folder, "trace.pftrace", events);
}

/// The ring holds every kind of event and the open block `open late`. The checkpoint holds `open early`.
#[test]
#[cfg(target_endian = "little")]
fn a_black_box_of_version_1_recovers_as_it_did() {
    let folder = folder_with("killed.json");
    let mut side = Vec::new();
    flate2::read::GzDecoder::new(&stored("killed.json.blackbox.gz")[..])
        .read_to_end(&mut side)
        .unwrap();
    folder.write("killed.json.blackbox", side);
    assert_eq!(
        folder.succeed("recover killed.json").stdout,
        "killed.json: recovered 29 events, with 4 spans still open\n"
    );
    let events = serde_json::from_str(&folder.text("killed.json")).unwrap();
    assert_as_stored(&folder, "killed.json", events);
}

#[test]
fn a_pftrace_of_version_2_holds_what_it_was_made_from() {
    let folder = Folder::new();
    folder.write("v2.pftrace", include_bytes!("stored/v2.pftrace"));
    let events = folder.events("convert v2.pftrace");
    let expected: Value = serde_json::from_slice(&stored("expected/trace.json.report")).unwrap();
    assert_eq!(undivided(folder.report("v2.pftrace")), undivided(expected));
    assert!(
        events
            .iter()
            .any(|event| event["name"] == "ringtrace.clock")
    );
}

#[test]
fn parquet_of_each_version_has_the_columns_that_are_written_today() {
    let folder = folder_with("trace.json");
    folder.write("v1.parquet", include_bytes!("stored/v1.parquet"));
    folder.write("v2.parquet", include_bytes!("stored/v2.parquet"));
    folder.succeed("convert trace.json -o now.parquet");
    let [first, second, mut new] = ["v1.parquet", "v2.parquet", "now.parquet"]
        .map(|name| crate::parquet::read(&folder.path(name)));
    assert_eq!(second, new);
    new.iter_mut().for_each(undivide);
    assert_eq!(first, new);
}
