//! Slices, styles, filters and the profile.

use std::time::Duration;

use ringtrace::{LayerStyle, layer};
use serde_json::json;
use tracing::{Level, Span, debug_span, info, info_span};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::*;
use crate::common::{isolated, nanos};

fn enter(span: &Span) {
    span.with_subscriber(|(id, dispatch)| dispatch.enter(id));
}

fn exit(span: &Span) {
    span.with_subscriber(|(id, dispatch)| dispatch.exit(id));
}

#[test]
fn each_entry_is_a_slice_on_its_thread() {
    isolated(|| {
        let trace = traced(slices(), || {
            let span = info_span!(target: "app::db", "query");
            span.in_scope(|| drop(ringtrace::span("native")));
            elsewhere(|| span.in_scope(|| info!("here")));
        });
        assert_eq!(
            trace.outline(),
            ["X native", "X query", "i here", "X query"]
        );
        let slices = trace.named("query");
        assert_eq!(slices[0]["cat"], "app::db");
        assert_eq!(slices[0]["tid"], trace.only("native")["tid"]);
        assert_eq!(slices[1]["tid"], trace.only("here")["tid"]);
        assert_ne!(slices[0]["tid"], slices[1]["tid"]);
    });
}

#[test]
fn the_async_style_shows_whole_spans() {
    isolated(|| {
        let trace = traced(layer().style(LayerStyle::Async), || {
            let span = info_span!("request", user = 7, status = tracing::field::Empty);
            info!("before");
            span.in_scope(|| ());
            span.record("status", 200);
            info!("after");
            elsewhere(|| drop(span));
        });
        assert_eq!(
            trace.outline(),
            ["i before", "i after", "b request", "e request"]
        );
        let ends = trace.named("request");
        assert_eq!(ends[0]["args"], json!({"user": 7, "status": 200}));
        assert_eq!(ends[0]["id2"], ends[1]["id2"]);
        let times = [ends[0], trace.only("before"), trace.only("after"), ends[1]];
        assert!(times.is_sorted_by_key(|event| nanos(&event["ts"])));
    });
}

#[test]
fn an_exit_out_of_order_splits_the_slices_above_it() {
    isolated(|| {
        let trace = traced(slices(), || {
            let outer = info_span!("outer").entered();
            let inner = info_span!("inner", n = 1).entered();
            drop(outer);
            info!("between");
            drop(inner);
        });
        assert_eq!(
            trace.outline(),
            ["X inner", "X outer", "i between", "X inner"]
        );
        assert_eq!(trace.named("inner")[1]["args"]["n"], 1);
    });
}

#[test]
fn an_exit_on_another_thread_ends_no_slice_there() {
    isolated(|| {
        let trace = traced(layer(), || {
            let moved = info_span!("moved");
            enter(&moved);
            elsewhere(|| {
                let _host = info_span!("host").entered();
                exit(&moved);
                info!("still in host");
            });
            info!("after moved");
        });
        let expected = ["X moved", "i after moved", "i still in host", "X host"];
        assert_eq!(trace.outline(), expected);
    });
}

#[test]
fn random_entries_and_exits_leave_tracks_whole() {
    isolated(|| {
        let trace = traced(slices(), || {
            let spans: Vec<Span> = (0..6)
                .map(|n| info_span!(parent: None, "span", n))
                .collect();
            let open = std::sync::Mutex::new(Vec::new());
            let done = std::sync::Barrier::new(3);
            let work = |seed| {
                let mut random = fastrand::Rng::with_seed(seed);
                for _ in 0..400 {
                    let mut open = open.lock().unwrap();
                    if open.len() < 8 && random.bool() {
                        let span = &spans[random.usize(..spans.len())];
                        enter(span);
                        open.push(span);
                    } else if !open.is_empty() {
                        let at = random.usize(..open.len());
                        exit(open.swap_remove(at));
                    }
                    drop(open);
                    std::thread::yield_now();
                }
                done.wait();
                open.lock().unwrap().drain(..).for_each(exit);
                done.wait();
            };
            std::thread::scope(|scope| {
                let threads = [1, 2, 3].map(|seed| scope.spawn(move || work(seed)));
                threads
                    .into_iter()
                    .for_each(|thread| thread.join().unwrap());
            });
        });
        assert!(trace.events().len() > 400);
        assert!(trace.outline().iter().all(|event| event == "X span"));
    });
}

#[test]
fn a_per_layer_filter_and_categories_choose_what_is_recorded() {
    isolated(|| {
        struct Everything;
        impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Everything {}
        let filtered = layer().with_filter(Targets::new().with_default(Level::INFO));
        tracing_subscriber::registry()
            .with(Everything)
            .with(filtered)
            .init();
        let stream = quiet_stream().categories("-noisy").start().unwrap();
        {
            let _kept = info_span!("kept").entered();
            let _below = debug_span!("below").entered();
            let _noisy = info_span!(target: "noisy::part", "noisy").entered();
            tracing::debug!("below");
            info!(target: "noisy", "noisy");
            info!("kept");
            assert_eq!(flush().outline(), ["i kept", "B kept"]);
        }
        assert_eq!(stop().outline(), ["i kept", "X kept"]);
        assert_eq!((stream.written(), stream.filtered()), (2, 0));
    });
}

#[test]
fn a_span_from_before_the_stream_is_recorded_from_its_next_entry() {
    isolated(|| {
        install(layer());
        let (early, open) = (info_span!("early"), info_span!("open").entered());
        quiet_stream().start().unwrap();
        early.in_scope(|| drop(open));
        drop(early);
        assert_eq!(stop().outline(), ["X early"]);
    });
}

#[test]
fn subscribers_with_equal_span_ids_are_kept_apart() {
    isolated(|| {
        quiet_stream().start().unwrap();
        let subscriber = || tracing_subscriber::registry().with(layer());
        let first = tracing::subscriber::with_default(subscriber(), || info_span!("first"));
        let second = tracing::subscriber::with_default(subscriber(), || info_span!("second"));
        assert_eq!(first.id(), second.id());
        first.in_scope(|| second.in_scope(|| ()));
        drop(first);
        assert_eq!(stop().outline(), ["X second", "X first", "b second"]);
    });
}

#[test]
fn a_full_ring_refuses_whole_slices_and_counts_them() {
    isolated(|| {
        install(layer());
        let stream = quiet_stream().capacity(16).start().unwrap();
        for n in 0..50 {
            let _outer = info_span!("outer", n).entered();
            let _inner = info_span!("inner").entered();
        }
        let trace = stop();
        assert!(stream.dropped() > 0 && trace.outline().iter().all(|event| event.starts_with('X')));
        assert_eq!(trace.count() + trace.dropped(), 100);
    });
}

#[test]
fn the_profile_counts_one_call_and_only_the_time_entered() {
    for_both_styles(|style| {
        install(layer().style(style).name_with(|span| span.field("label")));
        ringtrace::profile::start();
        let start = std::time::Instant::now();
        let (task, named) = (info_span!("task"), info_span!("system", label = "physics"));
        let mut idle = Duration::ZERO;
        for _ in 0..3 {
            task.in_scope(|| named.in_scope(|| std::thread::sleep(Duration::from_millis(2))));
            let pause = std::time::Instant::now();
            std::thread::sleep(Duration::from_millis(30));
            idle += pause.elapsed();
        }
        let profile = ringtrace::profile::snapshot();
        for name in ["task", "physics"] {
            let row = profile.rows().iter().find(|row| row.name == name).unwrap();
            assert_eq!((row.calls, &*row.file), (1, file!()));
            let possible = Duration::from_millis(5)..start.elapsed() - idle / 2;
            assert!(possible.contains(&row.total_time), "{row:?}");
        }
    });
}
