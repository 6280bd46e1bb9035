//! The commands on what real streams write. One test, because a process has one stream.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use ringtrace::{Stream, WhenFull, span, stop_streaming};
use serde_json::json;

use crate::support::*;

#[test]
#[cfg_attr(ringtrace_off, ignore = "needs recording")]
fn real_streams_read_right() {
    for extension in ["json", "pftrace"] {
        while_being_written(extension);
        in_segments(extension);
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
