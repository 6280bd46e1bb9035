//! Every way of writing a trace gives the same one in Perfetto's protobuf format as in JSON.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use ringtrace::{Stream, WhenFull, save_trace, span, stop_streaming, trace_event};
use serde_json::Value;

/// A process has one stream.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    ringtrace::clear_trace().unwrap();
    turn
}

fn recurse(depth: u32) {
    let _span = span("recurse");
    if depth > 1 {
        recurse(depth - 1);
    }
}

/// 3 rounds of 88 slices, 2 counter samples and 1 arrow.
fn work() {
    for round in 0..3_u64 {
        let frame = span!(
            "frame",
            cat = "game",
            round = round,
            half = 0.5,
            path = "é/x",
            on = true
        );
        ringtrace::counter("entities", round << 40);
        ringtrace::gauge("load", -0.25);
        ringtrace::instant!("tick", n = -1);
        // Deeper than a thread has clocks.
        recurse(80);
        drop(span!(&format!("level {round}")));
        trace_event!("query", cat = "db", args = { "rows": [1, { "id": 2 }] }, { drop(span("scan")) });
        trace_event!("login", cname = "good");
        // After closed children, to which Perfetto would bind an arrow at its own time.
        let (arrow, task) = (ringtrace::flow("job"), ringtrace::async_span("task"));
        let worker = thread::Builder::new().name("worker".into()).spawn(move || {
            let _job = span("job");
            arrow.finish();
            drop(task);
        });
        worker.unwrap().join().unwrap();
        frame.arg("late", u64::MAX);
    }
}

/// Pairs of files, JSON first, that hold the same recording of [`work`] inside an open span.
fn pairs(folder: &Path) -> Vec<[PathBuf; 2]> {
    let pair =
        |name: &str| ["json", "pftrace"].map(|format| folder.join(name).with_extension(format));
    for (name, streamed) in [("streamed", 1), ("compressed", 1), ("saved", 0)] {
        let stream = Stream::builder(&pair(name)[streamed]);
        stream.compress(name == "compressed").start().unwrap();
        // From here on the stream keeps a copy for the next call.
        ringtrace::drain();
        let _open = span("open");
        work();
        save_trace(&pair(name)[1 - streamed]).unwrap();
        stop_streaming().unwrap();
        drop(_open);
        ringtrace::clear_trace().unwrap();
    }
    let recorder = Stream::flight_recorder(Duration::from_secs(3600), 8 << 20)
        .start()
        .unwrap();
    let _open = span("open");
    work();
    pair("dumped")
        .iter()
        .for_each(|path| _ = recorder.dump(path).unwrap());
    stop_streaming().unwrap();
    ["streamed", "compressed", "saved", "dumped"]
        .map(pair)
        .into()
}

/// The events without metadata, in an order of their own.
fn events(path: &Path) -> Vec<String> {
    let text = match path.extension().unwrap() == "json" {
        true => fs::read_to_string(path).unwrap(),
        false => as_json(path),
    };
    let events: Vec<Value> = serde_json::from_str(&text).unwrap();
    let events = events.iter().filter(|event| event["ph"] != "M");
    let mut events: Vec<_> = events.map(Value::to_string).collect();
    events.sort();
    events
}

/// The rows of each query. With `strict`, fails if Perfetto reports an import error.
fn perfetto(path: &Path, strict: bool, queries: &[&str]) -> Vec<Vec<Value>> {
    let mut node = Command::new("node");
    node.args([
        concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/viewers/tp.mjs"),
        "--json",
    ]);
    let output = node
        .args(strict.then_some("--strict"))
        .arg(path)
        .args(queries)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{path:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    let rows = |result: &Value| result["rows"].as_array().unwrap().clone();
    answer["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(rows)
        .collect()
}

#[test]
fn both_formats_hold_the_same_events() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    for [json, pftrace] in pairs(folder.path()) {
        assert_eq!(events(&pftrace), events(&json), "{pftrace:?}");
        assert_eq!(events(&pftrace).len(), 3 * (88 + 2 + 2 + 2) + 1);
    }
}

#[test]
fn a_recorded_span_takes_at_most_30_bytes() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let path = folder.path().join("saved.pftrace");
    ringtrace::set_enabled(true);
    (0..2000).for_each(|_| recurse(10));
    ringtrace::set_enabled(false);
    assert_eq!(save_trace(&path).unwrap(), 20_000);
    assert_eq!(events(&path).len(), 20_000);
    assert!(path.metadata().unwrap().len() <= 30 * 20_000);
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn perfetto_shows_the_same_slices_arguments_counters_and_flows() {
    let queries = [
        "select ts - trace_start(), dur, depth, slice.name, coalesce(category, ''), track.type, tid, thread.name
         from slice join track on track.id = track_id
         left join thread_track on thread_track.id = track_id left join thread using (utid) order by 1",
        "select ts - trace_start(), substr(key, instr(key, '.')), value_type, display_value
         from slice join args using (arg_set_id) where key glob 'args.*' or key glob 'debug.*' order by 1, 2",
        "select ts - trace_start(), track.name, value, pid, process.name from counter
         join process_counter_track track on track.id = track_id join process using (upid) order by 1",
        "select a.ts - trace_start(), a.name, b.ts - trace_start(), b.name from flow
         join slice a on a.id = slice_out join slice b on b.id = slice_in order by 1",
    ];
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    for [json, pftrace] in pairs(folder.path()) {
        let shown = perfetto(&pftrace, true, &queries);
        for (shown, expected) in shown.iter().zip(perfetto(&json, true, &queries)) {
            assert_eq!(*shown, expected, "{pftrace:?}");
        }
        assert_eq!(
            Vec::from_iter(shown.iter().map(Vec::len)),
            [3 * 88 + 1, 3 * 8, 3 * 2, 3]
        );
        for arrow in &shown[3] {
            assert_eq!([&arrow[1], &arrow[3]], ["frame", "job"], "{pftrace:?}");
        }
    }
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn perfetto_loads_each_segment_alone_and_a_cut_file() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let stream = Stream::builder(folder.path().join("t.pftrace")).when_full(WhenFull::Wait);
    stream.rotate(32 << 10, 100).start().unwrap();
    let open = span("open");
    (0..600).for_each(|_| recurse(5));
    stop_streaming().unwrap();
    drop(open);

    let query = [
        "select count(*) from slice where dur > 0",
        "select name from slice where dur = -1",
    ];
    let segments: Vec<_> = fs::read_dir(&folder)
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    assert!(segments.len() > 1);
    let mut closed = 0;
    for segment in &segments {
        let shown = perfetto(segment, true, &query);
        closed += shown[0][0][0].as_u64().unwrap();
        assert_eq!(shown[1][0][0], "open");
    }
    assert_eq!(closed, 3000);

    let (first, cut) = (
        folder.path().join("t.000001.pftrace"),
        folder.path().join("cut.pftrace"),
    );
    let bytes = &fs::read(first).unwrap()[..20_001];
    fs::write(&cut, bytes).unwrap();
    let whole = as_json(&cut).matches(r#""ph":"X""#).count();
    assert!(whole > 600);
    assert_eq!(perfetto(&cut, false, &query)[0][0][0], whole);
}

/// Three writes of 1,000 spans, inside an open one. Returns the file as it was before the stop.
fn compressed_writes(path: &Path) -> Vec<u8> {
    let stream = Stream::builder(path).flush_interval(Duration::MAX);
    stream.compress(true).start().unwrap();
    let _open = span("open");
    for _ in 0..3 {
        (0..200).for_each(|_| recurse(5));
        ringtrace::flush_trace().unwrap();
    }
    let bytes = fs::read(path).unwrap();
    stop_streaming().unwrap();
    bytes
}

#[test]
fn a_compressed_file_is_small_and_is_read_up_to_a_write_that_is_cut_or_damaged() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let path = folder.path().join("t.pftrace");
    let bytes = compressed_writes(&path);
    assert!(bytes.len() < 12 * 3000);
    let mut damaged = bytes.clone();
    damaged[bytes.len() * 5 / 6..][..20].fill(0);
    for (bytes, closed, open) in [
        (&bytes[..], 3000, 1),
        (&bytes[..bytes.len() * 5 / 6], 2000, 0),
        (&damaged, 2000, 1),
    ] {
        fs::write(&path, bytes).unwrap();
        let json = as_json(&path);
        assert_eq!(
            [r#""ph":"X""#, r#""ph":"B""#].map(|phase| json.matches(phase).count()),
            [closed, open]
        );
    }
    let refused = Stream::builder(folder.path().join("t.json"))
        .compress(true)
        .start();
    assert!(
        refused
            .unwrap_err()
            .to_string()
            .contains("needs a stream to a .pftrace")
    );
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn perfetto_loads_a_compressed_file_that_is_live_or_cut() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let path = folder.path().join("t.pftrace");
    let bytes = compressed_writes(&path);
    for (len, closed, open) in [(bytes.len(), 3000, 1), (bytes.len() * 5 / 6, 2000, 0)] {
        fs::write(&path, &bytes[..len]).unwrap();
        let shown = perfetto(
            &path,
            open > 0,
            &["select sum(dur > 0), sum(dur = -1) from slice"],
        );
        assert_eq!(shown[0][0], serde_json::json!([closed, open]));
    }
}

#[test]
fn compressed_segments_keep_to_their_size_and_open_alone() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let stream = Stream::builder(folder.path().join("t.pftrace")).when_full(WhenFull::Wait);
    stream.compress(true).rotate(8 << 10, 100).start().unwrap();
    (0..2000).for_each(|_| recurse(5));
    stop_streaming().unwrap();
    let segments = Vec::from_iter(fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path()));
    assert!(
        segments.len() > 1
            && segments
                .iter()
                .all(|it| it.metadata().unwrap().len() < 9 << 10)
    );
    let closed = |path: &PathBuf| as_json(path).matches(r#""ph":"X""#).count();
    assert_eq!(segments.iter().map(closed).sum::<usize>(), 10_000);
}

#[test]
fn check_follows_the_order_of_events_within_a_compressed_write() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let verdicts = [false, true].map(|compress| {
        let path = folder.path().join("t.pftrace");
        let stream = Stream::builder(&path).flush_interval(Duration::MAX);
        stream.compress(compress).start().unwrap();
        (0..100).for_each(|_| recurse(1));
        for (ts, (phase, name)) in [("B", "a"), ("B", "b"), ("E", "a"), ("E", "b")]
            .into_iter()
            .enumerate()
        {
            ringtrace::record_trace(ringtrace::build_event(name).ph(phase).tid(9).ts(ts as f64));
        }
        stop_streaming().unwrap();
        let mut check = Command::new(env!("CARGO_BIN_EXE_ringtrace"));
        check.arg("check").arg(path).output().unwrap().status.code()
    });
    assert_eq!(verdicts, [Some(1); 2]);
}

fn as_json(path: &Path) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringtrace"));
    let output = command.arg("convert").arg(path).args(["-o", "-"]).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}
