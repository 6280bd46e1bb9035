//! Spans that are made once and entered often, as in a game, and what else outlasts a file or the layer.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::time::Duration;

use ringtrace::{LayerStyle, Stream, layer};
use serde_json::json;
use tracing::{field, info_span};
use tracing_subscriber::reload;

use super::*;
use crate::common::streams::pause;
use crate::common::{isolated, listing, nanos};

#[test]
fn a_span_older_than_the_stream_has_its_chosen_name_and_if_asked_its_fields() {
    for_cases(&["names", "fields"], |case| {
        let named = slices().name_with(|item| item.field("name"));
        install(
            named
                .category_with(|_| Some("ecs".into()))
                .keep_fields(case == "fields"),
        );
        let system = info_span!("system", name = "physics", late = field::Empty);
        system.record("late", 1);
        for _ in 0..2 {
            quiet_stream().start().unwrap();
            system.in_scope(|| ());
            let trace = stop();
            let slice = trace.named("physics")[0];
            assert_eq!([&slice["ph"], &slice["cat"]], ["X", "ecs"]);
            let args = (case == "fields").then(|| json!({ "name": "physics", "late": 1 }));
            assert_eq!(slice["args"], json!(args));
        }
    });
}

#[test]
fn names_alone_format_no_other_field_while_the_gate_is_off() {
    isolated(|| {
        static FORMATTED: AtomicU32 = AtomicU32::new(0);
        let counted = std::fmt::from_fn(|_| Ok(_ = FORMATTED.fetch_add(1, Relaxed)));
        install(layer().name_with(|item| item.field("name")));
        info_span!("system", name = %counted, other = %counted).in_scope(|| ());
        assert_eq!(FORMATTED.load(Relaxed), 1);
    });
}

fn watch(name: &str) {
    let _ = std::fs::remove_dir_all("dumps");
    let recorder = Stream::flight_recorder(Duration::from_secs(60), 1 << 20);
    let watching =
        recorder.dump_when_slower_than(name, Duration::from_millis(500), "dumps/slow.json");
    watching.start().unwrap();
}

#[test]
fn a_span_that_only_its_child_holds_is_neither_slow_nor_open_but_one_that_is_stuck_is_both() {
    for_cases(&["Threads", "Async", "Tasks"], |case| {
        let styles = [LayerStyle::Threads, LayerStyle::Async, LayerStyle::Tasks];
        let style = styles
            .into_iter()
            .find(|style| format!("{style:?}") == case)
            .unwrap();
        install(
            layer()
                .style(style)
                .with_filter(tracing::level_filters::LevelFilter::INFO),
        );
        for is_stuck in [false, true] {
            watch("frame");
            let frame = info_span!("frame");
            let child = frame.in_scope(|| info_span!("child"));
            let kept = Some(frame).filter(|_| is_stuck);
            ringtrace::flush_trace().unwrap();
            pause(600);
            child.in_scope(|| ());
            ringtrace::save_trace("saved.json").unwrap();
            let saved = Trace::read("saved.json");
            assert_eq!(phases(&saved, "frame").ends_with('b'), is_stuck);
            assert!(phases(&saved, "child").ends_with('b'));
            ringtrace::stop_streaming().unwrap();
            drop((child, kept));
            assert_eq!(listing("dumps").len(), usize::from(is_stuck));
        }
    });
}

#[test]
fn a_renamed_span_sets_off_the_flight_recorder_under_either_name() {
    isolated(|| {
        install(slices().name_with(|item| item.field("route")));
        for (name, is_entered) in [("request", true), ("request", false), ("/item", true)] {
            watch(name);
            let request = info_span!("request", route = "/item");
            request.in_scope(|| pause(if is_entered { 550 } else { 0 }));
            pause(if is_entered { 0 } else { 550 });
            drop(request);
            ringtrace::stop_streaming().unwrap();
            assert_eq!(listing("dumps").len(), 1, "{name}");
        }
    });
}

#[test]
fn the_profile_shows_entries_where_they_differ_from_calls() {
    isolated(|| {
        install(layer());
        ringtrace::profile::start();
        let system = info_span!("system");
        (0..100).for_each(|_| info_span!("frame").in_scope(|| system.in_scope(|| ())));
        let profile = ringtrace::profile::snapshot();
        let mut rows = Vec::from_iter(
            profile
                .rows()
                .iter()
                .map(|row| (&*row.name, row.calls, row.entries)),
        );
        rows.sort();
        assert_eq!(rows, [("frame", 100, 100), ("system", 1, 100)]);
        assert_eq!(profile.table().matches("[100 entries]").count(), 1);
    });
}

#[test]
fn every_span_that_a_segment_shows_open_ends_in_a_later_one() {
    isolated(|| {
        install(layer());
        let stream = Stream::builder("t.json").flush_interval(Duration::from_micros(100));
        stream.rotate(2048, 10_000).start().unwrap();
        for _ in 0..3000 {
            let request = info_span!("request");
            request.in_scope(|| ());
            std::thread::sleep(Duration::from_micros(10));
        }
        ringtrace::stop_streaming().unwrap();
        let (mut open, mut shown) = (std::collections::BTreeSet::new(), 0);
        for event in listing(".")
            .into_iter()
            .flat_map(|name| Trace::read(name).0)
        {
            match event["ph"].as_str().unwrap() {
                "b" => shown += u32::from(open.insert(event["id2"].to_string())),
                "e" => assert!(open.remove(&event["id2"].to_string())),
                _ => {}
            }
        }
        assert!(shown > 0 && open.is_empty(), "{open:?} of {shown}");
    });
}

#[test]
fn removing_the_layer_ends_its_slices_and_no_others_on_every_thread() {
    for_cases(&["trace", "profile", "both"], |case| {
        let (removable, handle) = reload::Layer::new(Some(layer()));
        install(removable);
        quiet_stream().start().unwrap();
        ringtrace::set_enabled(case != "profile");
        if case != "trace" {
            ringtrace::profile::start();
        }
        let work = |at_the_center: &dyn Fn()| {
            let outer = ringtrace::span("outer");
            let request = info_span!("request").entered();
            let inner = ringtrace::span("inner");
            at_the_center();
            drop(ringtrace::span("innermost"));
            drop((inner, request));
            pause(5);
            drop(outer);
            drop(ringtrace::span("later"));
        };
        let ((entered, has_entered), (removed, is_removed)) = (channel(), channel());
        std::thread::scope(|scope| {
            scope
                .spawn(move || work(&|| (entered.send(()).unwrap(), is_removed.recv().unwrap()).1));
            has_entered.recv().unwrap();
            work(&|| handle.reload(None).unwrap());
            removed.send(()).unwrap();
        });

        let totals = || {
            let rows = ringtrace::profile::snapshot().rows().to_vec();
            std::collections::BTreeMap::from_iter(
                rows.into_iter().map(|row| (row.name, row.total_time)),
            )
        };
        let before = totals();
        pause(50);
        for (name, total) in totals() {
            assert!(
                total.abs_diff(before[&name]) < Duration::from_millis(10),
                "{name} is still running"
            );
        }
        assert_eq!(before.len(), if case == "trace" { 0 } else { 5 });
        let trace = stop();
        if case != "profile" {
            let each = ["X innermost", "X inner", "X request", "X outer", "X later"];
            assert_eq!(trace.outline(), [each, each].concat());
            assert!(
                trace
                    .named("outer")
                    .iter()
                    .all(|outer| nanos(&outer["dur"]) > 4_000_000)
            );
        }
    });
}

#[test]
fn an_event_of_a_dependency_without_a_message_is_named_by_its_file_alone() {
    use tracing::callsite::{DefaultCallsite, Identifier};
    use tracing::metadata::Kind;
    use tracing::{Level, Metadata};

    static SITE: DefaultCallsite = DefaultCallsite::new(&METADATA);
    static METADATA: Metadata<'static> = Metadata::new(
        "event /crates/web-1.0.0/src/trace/on_request.rs:12",
        "web::trace::on_request",
        Level::INFO,
        Some("/crates/web-1.0.0/src/trace/on_request.rs"),
        Some(12),
        None,
        field::FieldSet::new(&[], Identifier(&SITE)),
        Kind::EVENT,
    );
    isolated(|| {
        let event = || tracing::Event::dispatch(&METADATA, &METADATA.fields().value_set(&[]));
        assert_eq!(
            traced(layer(), event).outline(),
            ["i event on_request.rs:12"]
        );
    });
}

#[test]
#[cfg(unix)]
fn a_held_spans_last_values_are_written_even_after_a_save_has_failed() {
    isolated(|| {
        install(layer());
        ringtrace::set_enabled(true);
        let request = info_span!("request", status = field::Empty);
        let _child = request.in_scope(|| info_span!("child"));
        request.record("status", 500);
        drop(request);
        crate::common::streams::limit_file_size(0);
        ringtrace::save_trace(FILE).unwrap_err();
        crate::common::streams::limit_file_size(libc::RLIM_INFINITY);
        ringtrace::save_trace(FILE).unwrap();
        let trace = Trace::read(FILE);
        assert_eq!(trace.outline(), ["i request", "X request", "b child"]);
        assert_eq!(trace.named("request")[0]["args"]["status"], 500);
    });
}
