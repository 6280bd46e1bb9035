//! Taking events out without a stream.

use std::time::Duration;
use std::{fs, io, thread};

use ringtrace::*;
use serde_json::json;

use crate::common::{Trace, isolated, listing, program, text};
use crate::{TRACE, drained, instants, on_request, stopped};

/// Beyond these, a stream's copy merges the threads that have nothing in it.
const COPIED_THREADS: usize = 2048;

#[test]
fn a_snapshot_has_busy_tracks_in_order_with_their_drops_since_the_last() {
    isolated(|| {
        set_capacity(4).unwrap();
        set_enabled(true);
        register_thread("idle");
        for (name, count) in [("b", 6), ("a\u{1b}[2J", 1)] {
            thread::Builder::new()
                .name(name.into())
                .spawn(move || instants(count))
                .unwrap()
                .join()
                .unwrap();
        }
        let snapshot = drain();
        let rows: Vec<_> = snapshot
            .threads
            .iter()
            .map(|thread| (thread.track.get(), thread.records.len(), thread.dropped))
            .collect();
        assert_eq!(rows, [(2, 4, 2), (3, 1, 0)]);
        assert_eq!(
            (
                snapshot.record_count(),
                snapshot.dropped(),
                snapshot.is_empty()
            ),
            (5, 2, false)
        );
        assert!(
            snapshot.threads[0]
                .records
                .is_sorted_by(|a, b| a.nanos < b.nanos)
        );
        let report = "track             records    dropped  name\n\
                      thread 2                4          2  b\n\
                      thread 3                1          0  a\\u{1b}[2J\n";
        assert_eq!(snapshot.report(), report);
        assert!(drain().is_empty());
    });
}

#[test]
fn a_snapshot_can_be_built_by_hand() {
    let thread = ThreadTrace {
        track: ThreadTrack::new(7),
        name: None,
        records: Vec::new(),
        dropped: 1,
    };
    assert_eq!(thread.track.to_string(), "thread 7");
    assert!(
        !Snapshot {
            threads: vec![thread],
            refused_tracks: 0
        }
        .is_empty()
    );
    assert!(
        !Snapshot {
            threads: Vec::new(),
            refused_tracks: 1
        }
        .is_empty()
    );
}

#[test]
fn a_full_ring_has_its_whole_capacity_again_after_a_drain() {
    isolated(|| {
        set_capacity(3).unwrap();
        set_enabled(true);
        for _ in 0..3 {
            instant!("a", cat = "c");
            trace_event!("b", cat = "c");
            record_trace(build_event("c").cat("c"));
            instants(4);
            let snapshot = drain();
            assert_eq!((snapshot.record_count(), snapshot.dropped()), (3, 4));
        }
    });
}

#[test]
fn an_open_span_survives_drains_saves_and_restarts() {
    isolated(|| {
        set_enabled(true);
        let long = span!("long", key = 1);
        assert_eq!(drained(), [">long@0"]);
        assert_eq!(save_trace("saved.json").unwrap(), 0);
        on_request(8).start().unwrap();
        on_request(16).start().unwrap();
        drop(long);
        let (saved, streamed) = (Trace::read("saved.json"), stopped());
        assert_eq!(
            (saved.outline(), streamed.outline()),
            (vec!["B long".into()], vec!["X long".into()])
        );
        assert_eq!(saved.only("long")["ts"], streamed.only("long")["ts"]);
        assert_eq!(streamed.only("long")["args"]["key"], 1);
    });
}

#[test]
fn a_thread_moves_to_a_smaller_ring_once_that_holds_its_ends() {
    isolated(|| {
        set_enabled(true);
        let mut open = vec![span("a"), span("b"), span("c"), span("d")];
        set_capacity(2).unwrap();
        instants(5);
        open.truncate(1);
        instants(5);
        drop(open);
        let snapshot = drain();
        // In the old ring: 4 begins, 5 instants, 2 ends. In the new one: 2 ends.
        assert_eq!((snapshot.record_count(), snapshot.dropped()), (13, 5));
    });
}

#[test]
fn clearing_leaves_no_orphan_end_and_no_drop() {
    isolated(|| {
        on_request(4).start().unwrap();
        let (open, task) = (span("open"), async_span("task"));
        instants(9);
        clear_trace().unwrap();
        assert_eq!(Trace::read(TRACE).outline(), ["B open", "b task"]);
        assert!(Stream::current().is_none());
        set_enabled(true);
        instant("after");
        drop((open, task));
        assert_eq!(drained(), ["after@1"]);
    });
}

#[test]
fn ended_threads_with_unreported_drops_do_not_use_up_the_tracks() {
    isolated(|| {
        set_capacity(2).unwrap();
        set_enabled(true);
        (100..MAX_TRACKS)
            .for_each(|_| assert!(ringtrace_core::record::local::registry().reserve_track()));
        for _ in 0..110 {
            thread::spawn(|| instants(3)).join().unwrap();
            assert_eq!(snapshot_default_buffer().len(), 2);
        }
        on_request(8).start().unwrap();
        assert_eq!(stopped().dropped(), 110);
    });
}

#[test]
fn the_copy_of_a_stream_is_bounded_over_all_threads_and_counts_the_rest() {
    const LARGE: usize = 80;
    const SMALL: usize = COPIED_THREADS + 10;
    isolated(|| {
        let stream = Stream::to_writer(io::sink()).start().unwrap();
        drain();
        let early = span!("early", n = 1);
        // A name is in the copy twice, in a record and in a line, so each large one takes 1 MiB.
        for len in [512 << 10; LARGE].into_iter().chain([1; SMALL]) {
            let work = move || instant!("x".repeat(len));
            thread::spawn(work).join().unwrap();
            flush_trace().unwrap();
        }
        drop(early);
        let events = snapshot_default_buffer();
        assert_eq!(events.len(), 1 + 64);
        assert_eq!(
            events[0].args,
            Some(json!({"ringtrace.args_dropped": true}))
        );
        instant("room again");
        let snapshot = drain();
        assert_eq!(
            (snapshot.record_count(), snapshot.dropped()),
            (1, (LARGE - 64 + SMALL) as u64)
        );
        assert!(snapshot.threads.len() <= COPIED_THREADS + 1);
        assert_eq!(
            (stream.written(), stream.dropped()),
            ((2 + LARGE + SMALL) as u64, 0)
        );
    });
}

#[test]
fn threads_that_ended_with_open_spans_do_not_crowd_others_out_of_the_copy() {
    isolated(|| {
        Stream::to_writer(io::sink()).capacity(8).start().unwrap();
        drain();
        for _ in 0..COPIED_THREADS + 1 {
            thread::spawn(|| std::mem::forget(span("leaked")))
                .join()
                .unwrap();
            assert_eq!(drained(), [">leaked@0"]);
        }
    });
}

#[test]
fn open_spans_keep_16_mib_of_arguments_in_all_and_the_rest_say_what_they_lost() {
    isolated(|| {
        // A sink is given the open spans only at the stop, which keeps this quick.
        let sink = fs::File::create(TRACE).unwrap();
        let builder = Stream::to_writer(sink).flush_interval(Duration::MAX);
        builder.start().unwrap();
        let text = "x".repeat(1 << 20);
        let stays_open = |span| (flush_trace().unwrap(), span);
        for _ in 0..17 {
            let leak = || std::mem::forget(span!("leaked", text));
            thread::scope(|scope| scope.spawn(leak).join().unwrap());
        }
        let late = stays_open(span("late"));
        late.1.arg("text", &text);
        flush_trace().unwrap();
        drop(late);
        drop(stays_open(span!(text)));
        trace_event!("block", args = { "text": text }, { flush_trace().unwrap() });
        drop(span!("brief", text));

        let trace = stopped();
        let is_cut = |span: &serde_json::Value| {
            let lost = span["args"]["ringtrace.bytes_dropped"].as_u64();
            span["args"]["ringtrace.args_dropped"] == true
                && span["args"].get("text").is_none()
                && lost.is_some_and(|bytes| bytes.abs_diff(1 << 20) <= 256)
        };
        let leaked = trace.named("leaked");
        assert!(leaked[..15].iter().all(|span| span["args"]["text"] == text));
        assert!(is_cut(leaked[15]) && is_cut(leaked[16]) && is_cut(trace.only("late")));
        assert!(is_cut(trace.only(&text[..256])) && is_cut(trace.named("block")[0]));
        assert!(trace.only("brief")["args"]["text"] == text);
    });
}

#[test]
fn a_failed_save_loses_nothing() {
    isolated(|| {
        set_capacity(10_000).unwrap();
        set_enabled(true);
        fs::create_dir("folder").unwrap();
        let (_open, task) = (span("open"), async_span("task"));
        thread::spawn(|| (drop(task), instants(10_003)))
            .join()
            .unwrap();
        assert!(
            save_trace("folder")
                .unwrap_err()
                .to_string()
                .contains("folder")
        );
        if cfg!(target_os = "linux") {
            assert!(
                save_trace("/dev/full")
                    .unwrap_err()
                    .to_string()
                    .contains("/dev/full")
            );
        }
        assert_eq!(save_trace("new/trace.json").unwrap(), 9_999 + 2);
        let trace = Trace::read("new/trace.json");
        assert_eq!(
            (trace.count(), trace.dropped(), trace.named("open").len()),
            (10_001, 4, 1)
        );
        assert_eq!(listing("new"), [TRACE]);
        assert!(drain().is_empty());
    });
}

#[test]
fn a_save_says_when_the_gate_was_never_on_or_events_were_dropped() {
    let program = program(|case| {
        set_capacity(2).unwrap();
        set_enabled(case != "off");
        instants(case.parse().unwrap_or(1));
        save_trace(TRACE).unwrap();
    });
    assert!(text(&program.run("off").stderr).contains("never enabled"));
    assert_eq!(program.trace(TRACE).count(), 0);
    assert!(text(&program.run("5").stderr).contains("3 events were dropped"));
    assert_eq!(text(&program.run("2").stderr), "");
}

#[test]
fn the_default_buffer_gives_events_only_and_leaves_drops_to_be_reported() {
    isolated(|| {
        set_capacity(7).unwrap();
        set_enabled(true);
        let _open = span("open");
        drop(span!("closed", cat = "c", n = 1));
        instants(3);
        let events = snapshot_default_buffer();
        let outline: Vec<_> = events
            .iter()
            .map(|event| format!("{} {}", event.ph, event.name))
            .collect();
        assert_eq!(outline, ["X closed", "i tick", "i tick"]);
        assert_eq!(
            (&*events[0].cat, events[0].pid, events[0].tid),
            ("c", std::process::id(), 1)
        );
        assert_eq!(events[0].args, Some(json!({"n": 1})));
        assert!(snapshot_default_buffer().is_empty());
        assert_eq!(on_request(8).start().unwrap().dropped(), 1);
    });
}
