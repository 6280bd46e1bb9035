//! `convert` to Parquet. `fleet.rs` has real engines.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::{Value, json};

use crate::support::*;

/// 2023-11-14, at 22:13:20 UTC.
const UNIX_NS: u64 = 1_700_000_000_000_000_000;

pub fn read(path: &Path) -> Vec<Value> {
    let reader = SerializedFileReader::new(File::open(path).unwrap()).unwrap();
    let about = reader
        .metadata()
        .file_metadata()
        .key_value_metadata()
        .unwrap();
    assert_eq!(about[0].key, "ringtrace.schema");
    let cell = |(name, field)| match field {
        Field::Str(text) => (name, json!(text)),
        Field::Long(number) => (name, json!(number)),
        Field::Double(number) => (name, json!(number)),
        Field::Bool(flag) => (name, json!(flag)),
        _ => (name, Value::Null),
    };
    let row = |row: parquet::record::Row| {
        Value::Object(row.into_columns().into_iter().map(cell).collect())
    };
    reader.into_iter().map(Result::unwrap).map(row).collect()
}

fn files_in(folder: PathBuf) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else {
        return vec![folder];
    };
    let mut files = Vec::from_iter(entries.flat_map(|entry| files_in(entry.unwrap().path())));
    files.sort();
    files
}

fn header() -> Vec<Value> {
    let process = with(
        event("M", "process_name", 0.0),
        json!({ "args": { "name": "shop", "host": "web/1" } }),
    );
    vec![process, anchor(UNIX_NS), thread_name("main")]
}

#[test]
fn every_kind_of_event_has_its_row() {
    let mut events = header();
    events.extend([
        with(
            event("B", "outer", 0.0),
            json!({ "cat": "app", "args": { "a": 1, "b": 1 } }),
        ),
        of_task(7, 3, span("get", 10.0, 30.0)),
        with(
            event("i", "mark", 20.0),
            json!({ "args": { "text": "é\n" } }),
        ),
        with(
            event("C", "queue", 50.0),
            json!({ "args": { "value": 2.5, "peak": 4 } }),
        ),
        dropped(60.0, 12),
        arrow("s", 61.0, 1),
        with(event("E", "outer", 100.0), json!({ "args": { "b": 2 } })),
        event("B", "stuck", 150.0),
    ]);
    events.extend(life("get", [7, 3], 5.0, 200.0, json!({})));
    events.extend(states(1, &[(0.0, "running"), (30.0, "blocked")]));
    let folder = Folder::with(&events);
    folder.succeed("convert in.json -o spans.parquet");
    let rows = read(&folder.path("spans.parquet"));
    let keys = [
        "kind",
        "name",
        "ts_ns",
        "dur_ns",
        "self_ns",
        "depth",
        "open",
        "value",
        "running_ns",
    ];
    let expected = json!([
        ["instant", "mark", 20_000, null, null, 2, false, null, null],
        [
            "span", "get", 10_000, 30_000, 30_000, 1, false, null, 20_000
        ],
        [
            "counter",
            "queue peak",
            50_000,
            null,
            null,
            1,
            false,
            4.0,
            null
        ],
        ["counter", "queue", 50_000, null, null, 1, false, 2.5, null],
        [
            "dropped",
            "ringtrace.dropped",
            60_000,
            null,
            null,
            1,
            false,
            12.0,
            null
        ],
        ["span", "outer", 0, 100_000, 10_000, 0, false, null, 30_000],
        ["span", "stuck", 150_000, 50_000, 50_000, 0, true, null, 0],
        ["async", "get", 5000, 195_000, null, 0, false, null, null],
    ]);
    assert_eq!(columns(&rows, &keys), expected);
    let keys = [
        "category",
        "unix_ns",
        "pid",
        "tid",
        "process",
        "thread",
        "host",
        "file",
        "args",
        "blocked_ns",
    ];
    let expected = json!([[
        "app",
        UNIX_NS,
        1,
        1,
        "shop",
        "main",
        "web/1",
        "in.json",
        r#"{"a":1,"b":2}"#,
        70_000
    ]]);
    assert_eq!(columns(&rows[5..6], &keys), expected);
    assert_eq!(
        (&rows[0]["parent_id"], &rows[1]["parent_id"]),
        (&rows[1]["id"], &rows[5]["id"])
    );
    assert!(
        rows[1]["task_id"].is_i64()
            && rows[1]["task_id"] == rows[7]["task_id"]
            && rows[7]["parent_task_id"].is_i64()
    );
}

#[test]
fn a_folder_gets_each_input_once_and_a_span_that_crosses_segments_once() {
    let folder = Folder::new();
    let save = |number: u32, events: &[Value]| {
        folder.save(
            &format!("t.00000{number}.json"),
            &[&header(), events].concat(),
        )
    };
    let spans = || {
        let rows = Vec::from_iter(
            files_in(folder.path("out"))
                .iter()
                .flat_map(|file| read(file)),
        );
        columns(&rows, &["name", "self_ns", "open"])
    };
    save(
        1,
        &[
            span("a", 1.0, 10.0),
            event("B", "main", 0.0),
            event("B", "b", 20.0),
        ],
    );
    assert_has(
        &folder.succeed("convert t.000001.json -o out/").stderr,
        "3 rows to 1 file",
    );
    assert_eq!(
        spans(),
        json!([["a", 10_000, false], ["b", 0, true], ["main", 10_000, true]])
    );
    assert!(files_in(folder.path("out/host=web%2F1/date=2023-11-14"))[0].is_file());

    save(
        2,
        &[
            span("c", 22.0, 3.0),
            span("b", 20.0, 10.0),
            event("B", "main", 0.0),
        ],
    );
    save(3, &[span("main", 0.0, 100.0)]);
    let live = ringtrace_writer::LockedFile::existing(&folder.path("t.000003.json")).unwrap();
    let all = "convert t.000003.json t.000002.json t.000001.json -o out";
    assert_has(
        &folder.succeed(all).stderr,
        "3 rows to 2 files in out; 1 still being written",
    );
    drop(live);
    folder.succeed("convert t.000002.json -o t.000002.json.gz");
    fs::remove_file(folder.path("t.000001.json")).unwrap();
    let said = folder.fail("convert t.000001.json t.000002.json.gz t.000003.json -o out");
    assert_has(&said, "cannot open t.000001.json");
    assert_has(&said, "1 row to 1 file in out; 1 done before");
    assert_eq!(
        spans(),
        json!([
            ["a", 10_000, false],
            ["c", 3000, false],
            ["b", 7000, false],
            ["main", 80_000, false]
        ])
    );
}

#[test]
fn what_cannot_be_done_is_refused_and_leaves_nothing() {
    let folder = Folder::with(&[span("a", 0.0, 1.0)]);
    folder.write("bad.json", "text");
    assert_has(
        &folder.fail("convert in.json bad.json -o out.parquet"),
        "bad.json: not a trace",
    );
    assert_has(
        &folder.fail("convert in.json in.json -o out.json"),
        "use `ringtrace merge`",
    );
    assert_has(
        &folder.fail("convert in.json --from 1s -o out.parquet"),
        "filter in the query",
    );
    assert_has(
        &folder.fail("merge in.json -o out.parquet"),
        "only `ringtrace convert`",
    );
    assert_eq!(folder.names(), ["bad.json", "in.json"]);
}

#[test]
fn an_open_span_holds_what_ended_after_all_of_its_last_segment() {
    let (folder, main) = (Folder::new(), event("B", "main", 0.0));
    folder.save(
        "t.000001.json",
        &[anchor(UNIX_NS), span("work", 10.0, 90.0), main.clone()],
    );
    folder.save(
        "t.000002.json",
        &[anchor(UNIX_NS), on(2, span("other", 0.0, 5.0)), main],
    );
    let expected = json!([["work", 90_000], ["main", 10_000], ["other", 5000]]);
    assert_eq!(
        rows(
            &folder.report("t.000001.json t.000002.json"),
            &["name", "self_ns"]
        ),
        expected
    );
    folder.succeed("convert t.000002.json t.000001.json -o out.parquet");
    assert_eq!(
        columns(&read(&folder.path("out.parquet")), &["name", "self_ns"])[1],
        expected[1]
    );
}

/// The stored file was made from the first segment in the test of spans that cross segments.
#[test]
fn a_folder_of_version_1_can_be_added_to() {
    let (folder, place) = (Folder::new(), "out/host=web%2F1/date=2023-11-14");
    fs::create_dir_all(folder.path(place)).unwrap();
    folder.write(
        &format!("{place}/t-42c88fd61d5550be.000001.d8f17cf0.parquet"),
        include_bytes!("stored/v1-of-folder.parquet"),
    );
    let rest = [
        span("c", 22.0, 3.0),
        span("b", 20.0, 10.0),
        span("main", 0.0, 100.0),
    ];
    folder.save("t.000002.json", &[&header()[..], &rest].concat());
    folder.succeed("convert t.000002.json -o out");
    let rows = Vec::from_iter(
        files_in(folder.path("out"))
            .iter()
            .flat_map(|file| read(file)),
    );
    assert!(
        rows.iter()
            .all(|row| row.get("host").is_none() && row.get("unknown_ns").is_some())
    );
    assert_eq!(
        columns(&rows, &["name", "self_ns"]),
        json!([["a", 10_000], ["c", 3000], ["b", 7000], ["main", 80_000]])
    );
}

#[test]
fn a_child_that_ended_between_two_files_is_not_its_parents_own_time() {
    let (folder, main) = (Folder::new(), event("B", "main", 0.0));
    let gap = |ts| event("M", "ringtrace.gap", ts);
    folder.save(
        "a.json",
        &[
            anchor(UNIX_NS),
            gap(0.0),
            dump(100.0),
            span("x", 1.0, 2.0),
            main.clone(),
            event("B", "load", 10.0),
        ],
    );
    folder.save(
        "b.json",
        &[
            anchor(UNIX_NS),
            gap(500.0),
            dump(600.0),
            span("x", 510.0, 80.0),
            main,
        ],
    );
    let keys = ["name", "self_ns", "unknown_ns"];
    let main = json!(["main", 28_000, 400_000]);
    folder.succeed("convert a.json b.json -o out.parquet");
    for table in [
        rows(&folder.report("a.json b.json"), &keys),
        columns(&read(&folder.path("out.parquet")), &keys),
    ] {
        let table = table.as_array().unwrap();
        assert!(
            table.contains(&main) && table.contains(&json!(["load", 90_000, 0])),
            "{table:?}"
        );
    }
}
