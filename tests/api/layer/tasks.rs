//! The tasks style: a span's life, its polls and its parent.

use std::time::Duration;

use ringtrace::{LayerStyle, layer};
use serde_json::Value;
use tracing::info_span;

use super::*;
use crate::common::streams::pause;
use crate::common::{isolated, nanos};

fn link<'a>(event: &'a Value, key: &str) -> &'a Value {
    &event["args"][format!("ringtrace.{key}")]
}

#[test]
fn a_life_its_polls_and_its_children_are_tied_together_across_threads() {
    isolated(|| {
        let trace = traced(layer().style(LayerStyle::Tasks), || {
            let request = info_span!("request", status = tracing::field::Empty);
            pause(10);
            let child = request.in_scope(|| info_span!("once"));
            elsewhere(move || child.in_scope(|| drop(info_span!("never entered"))));
            pause(10);
            let so_far = flush();
            let [poll, open] = so_far.named("request")[..] else {
                unreachable!()
            };
            let polled = link(open, "polled_ns").as_u64().unwrap();
            assert!(polled.abs_diff(nanos(&poll["dur"])) < polled / 50 + 100);
            request.in_scope(|| ());
            request.record("status", 200);
        });
        assert_eq!(phases(&trace, "request"), "XXbe");
        assert_eq!(
            [phases(&trace, "once"), phases(&trace, "never entered")],
            ["X", "be"]
        );
        let [first, second, begin, end] = trace.named("request")[..] else {
            unreachable!()
        };
        let (task, once) = (link(begin, "task"), trace.only("once"));
        assert!(task.is_u64() && link(begin, "parent").is_null());
        assert_eq!(
            [
                link(first, "task"),
                link(second, "task"),
                link(once, "parent")
            ],
            [task; 3]
        );
        assert_eq!(
            link(trace.named("never entered")[0], "parent"),
            link(once, "task")
        );
        assert_eq!(begin["args"]["status"], 200);

        // The life counts from the span's creation.
        assert!(nanos(&first["ts"]) - nanos(&begin["ts"]) > 9_000_000);
        let life = nanos(&end["ts"]) - nanos(&begin["ts"]);
        let between = life - nanos(&first["dur"]) - nanos(&second["dur"]);
        assert!(
            link(begin, "awaiting_ns")
                .as_u64()
                .unwrap()
                .abs_diff(between)
                < life / 100
        );
    });
}

#[test]
fn a_minimum_duration_judges_the_life() {
    isolated(|| {
        install(layer().style(LayerStyle::Tasks));
        let stream = quiet_stream()
            .min_duration(Duration::from_millis(500))
            .start()
            .unwrap();
        for (id, millis) in [(1, 0), (2, 600)] {
            let request = info_span!("request", id);
            request.in_scope(|| ());
            pause(millis);
            request.in_scope(|| ());
        }
        let trace = stop();
        // The first poll ended before anyone knew that the request would be slow.
        assert_eq!(phases(&trace, "request"), "Xbe");
        assert!(
            trace.named("request")[..2]
                .iter()
                .all(|event| event["args"]["id"] == 2)
        );
        assert_eq!((stream.written(), stream.filtered()), (3, 5));
    });
}

#[test]
fn a_span_that_the_filter_turns_away_is_passed_over_as_a_parent() {
    isolated(|| {
        install(layer().style(LayerStyle::Tasks));
        quiet_stream().categories("-noise").start().unwrap();
        let outer = info_span!("outer").entered();
        info_span!(target: "noise", "middle").in_scope(|| info_span!("inner").in_scope(|| ()));
        drop(outer);
        let trace = stop();
        assert_eq!(
            link(trace.only("inner"), "parent"),
            link(trace.only("outer"), "task")
        );
    });
}

#[test]
fn a_request_ends_before_the_task_that_it_left_running() {
    // The writer finds out, or else the child's close does.
    for_cases(&["pass", "close"], |case| {
        let trace = traced(layer().style(LayerStyle::Tasks), || {
            let request = info_span!("request");
            request.in_scope(|| ());
            let background = request.in_scope(|| info_span!("background"));
            drop(request);
            pause(20);
            if case == "pass" {
                assert_eq!(phases(&flush(), "request").matches('e').count(), 1);
            }
            drop(background);
        });
        let of = |ph| {
            Vec::from_iter(
                trace
                    .named("request")
                    .into_iter()
                    .filter(|event| event["ph"] == ph),
            )
        };
        let (last, [end]) = (of("X")[1], of("e").try_into().unwrap());
        assert!(nanos(&end["ts"]).abs_diff(nanos(&last["ts"]) + nanos(&last["dur"])) < 1000);
        assert_eq!(of("b").len(), 1);
    });
}
