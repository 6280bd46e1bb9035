//! Spans that are open between their slices: in the trailer, across files, and in the flight recorder.

use std::path::Path;
use std::time::Duration;

use ringtrace::{LayerStyle, Stream, layer};
use serde_json::json;
use tracing::{Span, info_span};

use super::*;
use crate::common::{Trace, eventually, isolated, listing};

#[tracing::instrument]
async fn stuck(user: u64) {
    std::future::pending().await
}

/// A runtime with a task that has been polled once, and waits for ever.
fn stuck_task() -> tokio::runtime::Runtime {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    runtime.spawn(stuck(7));
    runtime.block_on(tokio::task::yield_now());
    runtime
}

#[test]
fn a_stuck_task_is_an_open_async_span_until_it_is_dropped() {
    for_both_styles(|style| {
        install(layer().style(style));
        quiet_stream().start().unwrap();
        let runtime = stuck_task();
        let (stuck, ended) = match style {
            LayerStyle::Async => ("b", "be"),
            _ => ("Xb", "XX"),
        };
        let trace = flush();
        assert_eq!(phases(&trace, "stuck"), stuck);
        assert_eq!(
            trace.named("stuck").pop().unwrap()["args"],
            json!({"user": 7})
        );
        assert_eq!(flush().0, trace.0);
        ringtrace::save_trace("saved.json").unwrap();
        assert_eq!(phases(&Trace::read("saved.json"), "stuck"), "b");
        drop(runtime);
        assert_eq!(phases(&stop(), "stuck"), ended);
    });
}

#[test]
fn thousands_of_open_spans_are_each_shown_once_in_a_steady_order() {
    isolated(|| {
        install(layer());
        quiet_stream().start().unwrap();
        let _native = ringtrace::async_span("native");
        let mut spans: Vec<Span> = (0..3000).map(|n| info_span!("idle", n)).collect();
        spans
            .iter()
            .step_by(3)
            .for_each(|span| span.in_scope(|| ()));
        let shown = |trace: &Trace| -> Vec<_> {
            let open = trace
                .events()
                .into_iter()
                .filter(|event| event["ph"] == "b");
            open.cloned().collect()
        };
        let all = shown(&flush());
        let ids: std::collections::BTreeSet<_> =
            all.iter().map(|open| open["id2"].to_string()).collect();
        assert_eq!((all.len(), ids.len()), (3001, 3001));
        spans.truncate(1000);
        let kept = all
            .into_iter()
            .filter(|open| open["args"]["n"].as_u64() < Some(1000));
        assert_eq!(shown(&stop()), kept.collect::<Vec<_>>());
    });
}

#[test]
fn clear_trace_forgets_a_span_until_it_is_entered_again() {
    isolated(|| {
        install(layer());
        ringtrace::set_enabled(true);
        let spans = [info_span!("old"), info_span!("again")];
        spans.iter().for_each(|span| span.in_scope(|| ()));
        ringtrace::clear_trace().unwrap();
        quiet_stream().start().unwrap();
        spans[1].in_scope(|| ());
        let trace = stop();
        assert_eq!(trace.outline(), ["X again", "b again"]);
    });
}

#[test]
fn a_span_that_a_segment_shows_open_ends_in_a_later_one() {
    isolated(|| {
        install(slices());
        quiet_stream().rotate(1024, 100).start().unwrap();
        let span = info_span!("long");
        span.in_scope(|| ());
        (0..30).for_each(|_| ringtrace::instant("filler"));
        ringtrace::flush_trace().unwrap();
        drop(span);
        ringtrace::stop_streaming().unwrap();
        let segments: Vec<Trace> = listing(".").into_iter().map(Trace::read).collect();
        assert_eq!(phases(&segments[0], "long"), "Xb");
        let closing = segments
            .iter()
            .find(|segment| phases(segment, "long") == "be");
        assert_eq!(
            closing.unwrap().named("long")[0],
            segments[0].named("long")[1]
        );
    });
}

#[test]
fn the_trailer_shows_16_mib_of_fields_and_says_what_it_leaves_out() {
    isolated(|| {
        let text = "x".repeat(1 << 20);
        let mut alive = Vec::new();
        let trace = traced(layer(), || {
            alive.extend((0..17).map(|_| info_span!("alive", text)));
        });
        let args = trace.named("alive").into_iter().map(|span| &span["args"]);
        let (whole, cut): (Vec<_>, Vec<_>) = args.partition(|args| args["text"] == text);
        assert_eq!((whole.len(), cut.len()), (15, 2));
        assert!(cut[0]["ringtrace.bytes_dropped"].as_u64() > Some(1 << 20));
    });
}

#[test]
fn a_span_that_does_not_fit_the_trailer_keeps_the_start_of_its_chosen_name() {
    isolated(|| {
        let mut open = None;
        let layer = layer().name_with(|_| Some("€".repeat(100)));
        let trace = traced(layer, || {
            open = Some(info_span!("span", text = "x".repeat(16 << 20)));
        });
        let args = &trace.only(&"€".repeat(85))["args"];
        assert!(args["text"].is_null());
        assert!(args["ringtrace.bytes_dropped"].as_u64() > Some(16 << 20));
    });
}

fn flight_recorder(name: &str, interval: Duration) {
    let recorder =
        Stream::flight_recorder(Duration::from_secs(60), 1 << 20).flush_interval(interval);
    let watching = recorder.dump_when_slower_than(name, Duration::from_millis(200), "slow.json");
    watching.start().unwrap();
}

const DUMP: &str = "slow.000001.json";

#[test]
fn a_stuck_task_sets_off_the_flight_recorder() {
    for_both_styles(|style| {
        install(layer().style(style));
        let _ = std::fs::remove_file(DUMP);
        flight_recorder("stuck", Duration::from_millis(10));
        let _runtime = stuck_task();
        eventually("a dump", || Path::new(DUMP).exists());
        ringtrace::stop_streaming().unwrap();
        assert!(phases(&Trace::read(DUMP), "stuck").ends_with('b'));
    });
}

#[test]
fn a_slow_span_of_short_slices_sets_off_the_flight_recorder() {
    for_both_styles(|style| {
        install(layer().style(style));
        let _ = std::fs::remove_file(DUMP);
        flight_recorder("slow", Duration::from_secs(600));
        let spans = [info_span!("slow", n = 1), info_span!("unwatched")];
        spans.iter().for_each(|span| span.in_scope(|| ()));
        std::thread::sleep(Duration::from_millis(220));
        drop(spans);
        ringtrace::stop_streaming().unwrap();
        let dump = Trace::read(DUMP);
        assert!(phases(&dump, "slow").ends_with("be"));
        assert_eq!(dump.named("slow")[0]["args"]["n"], 1);
        assert_eq!(
            phases(&dump, "unwatched") == "X",
            style == LayerStyle::Threads
        );
    });
}

#[cfg(unix)]
#[test]
fn a_forked_child_shows_only_the_spans_that_it_uses() {
    isolated(|| {
        install(layer());
        quiet_stream().start().unwrap();
        let (_parents, used) = (info_span!("parent's"), info_span!("used"));
        let open = info_span!("open").entered();
        // SAFETY: the child uses only the library and the allocator, and leaves through `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            Stream::builder("child.json").start().unwrap();
            drop(open);
            used.in_scope(|| ());
            ringtrace::stop_streaming().unwrap();
            // SAFETY: it ends the process.
            unsafe { libc::_exit(0) };
        }
        // SAFETY: `child` is this process's child, and the status may be null.
        let waited = unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
        assert_eq!(waited, child);
        assert_eq!(Trace::read("child.json").outline(), ["X used", "b used"]);
    });
}
