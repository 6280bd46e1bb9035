//! The commands on what real streams write. One test, because a process has one stream.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use ringtrace::{Stream, WhenFull, span, stop_streaming};
use serde_json::json;

use crate::support::*;

#[test]
#[cfg_attr(ringtrace_off, ignore = "needs recording")]
fn real_streams_read_right() {
    let _turn = crate::pftrace::turn();
    for extension in ["json", "pftrace"] {
        while_being_written(extension);
        in_segments(extension);
        emptied_on_the_way(extension);
    }
}

/// Stops the recording thread when a failed assertion unwinds, too.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn while_being_written(extension: &str) {
    let (folder, file, done) = (
        Folder::new(),
        format!("t.{extension}"),
        AtomicBool::new(false),
    );
    let stream = Stream::builder(folder.path(&file)).flush_interval(Duration::from_millis(1));
    let stream = stream.when_full(WhenFull::Wait).start().unwrap();
    thread::scope(|scope| {
        let _stop = Stop(&done);
        scope.spawn(|| {
            let _outer = span("outer");
            while !done.load(Ordering::Relaxed) {
                let _step = span("step");
                thread::sleep(Duration::from_micros(500));
            }
        });
        let mut seen = 0;
        for _ in 0..20 {
            let notes = folder.succeed(&format!("repair {file} -o out.json")).stderr;
            assert_has(&notes, "a stream is still writing");
            assert!(!notes.contains("damaged"), "{notes}");
            let verdict = folder.succeed("check out.json").stdout;
            assert!(!verdict.contains("same time"), "{verdict}");
            let closed = folder.text("out.json").matches(r#""ph":"X""#).count();
            assert!(closed >= seen);
            seen = closed;
            let report = folder.report(&file);
            assert!(report["spans"].as_u64().unwrap() >= seen as u64);
        }
    });
    stop_streaming().unwrap();
    assert_eq!(folder.report(&file)["spans"], stream.written());
    folder.succeed(&format!("check --strict {file}"));
}

fn in_segments(extension: &str) {
    let folder = Folder::new();
    let stream = Stream::builder(folder.path(&format!("t.{extension}")));
    stream
        .rotate(16 << 10, 1000)
        .gzip(true)
        .when_full(WhenFull::Wait)
        .start()
        .unwrap();
    let (outer, task) = (span("outer"), ringtrace::async_span("task"));
    for _ in 0..30 {
        (0..100).for_each(|_| drop(span("step")));
        ringtrace::flush_trace().unwrap();
    }
    drop((outer, task));
    stop_streaming().unwrap();
    let segments = folder.names();
    assert!(segments.len() >= 3, "{segments:?}");
    folder.succeed(&format!("merge {} -o all.json", segments.join(" ")));
    folder.succeed("check --strict all.json");
    for files in [segments.join(" "), "all.json".to_owned()] {
        let mut rows = rows(&folder.report(&files), &["name", "calls", "open"]);
        rows.as_array_mut()
            .unwrap()
            .sort_by_key(ToString::to_string);
        assert_eq!(
            rows,
            json!([["outer", 1, 0], ["step", 3000, 0], ["task", 1, 0]])
        );
    }
}

/// An earlier release wrote on at its old offset after the file was truncated.
fn emptied_on_the_way(extension: &str) {
    let (folder, file) = (Folder::new(), format!("t.{extension}"));
    let stream = Stream::builder(folder.path(&file));
    stream
        .flush_interval(Duration::from_secs(3600))
        .start()
        .unwrap();
    drop(span("early"));
    ringtrace::counter("level", 1);
    ringtrace::flush_trace().unwrap();
    let before = fs::read(folder.path(&file)).unwrap();
    let lost = before.strip_suffix(b"\n]\n").unwrap_or(&before).len();
    (0..2).for_each(|_| drop(span("old thread")));
    let new_thread = thread::spawn(|| {
        ringtrace::counter("level", 2);
        (0..3).for_each(|_| drop(span("new thread")));
    });
    new_thread.join().unwrap();
    stop_streaming().unwrap();
    let mut bytes = fs::read(folder.path(&file)).unwrap();
    bytes[..lost].fill(0);
    folder.write(&file, &bytes);

    let mut notes = vec![format!("({lost} NUL bytes skipped)")];
    let mut expected = vec![json!(["new thread", 3])];
    match extension {
        "json" => expected.push(json!(["old thread", 2])),
        _ => notes.push("depend on the lost part (3 events)".into()),
    }
    let calls = |file: &str| {
        let mut rows = rows(&folder.report(file), &["name", "calls"]);
        rows.as_array_mut()
            .unwrap()
            .sort_by_key(ToString::to_string);
        rows
    };
    assert_eq!(calls(&file), json!(expected));
    let verdict = folder.run(&format!("check {file}"));
    assert_eq!(verdict.code, 1);
    assert_has(&verdict.stdout, &format!("{} error", notes.len()));
    let mut said = vec![
        verdict.stdout,
        folder.succeed(&format!("report {file}")).stderr,
    ];
    for command in ["repair", "merge", "convert"] {
        said.push(
            folder
                .succeed(&format!("{command} {file} -o out.json"))
                .stderr,
        );
        folder.succeed("check out.json");
        assert_eq!(calls("out.json"), json!(expected));
    }
    for text in said {
        notes.iter().for_each(|note| assert_has(&text, note));
    }
}
