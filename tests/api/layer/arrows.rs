//! `follows_from`.

use std::time::Duration;

use ringtrace::{LayerStyle, layer};
use serde_json::{Value, json};
use tracing::{Span, info_span};

use super::*;
use crate::common::{Trace, isolated, nanos, perfetto};

/// Each arrow as `"from > to"`, by the innermost slices around its ends. A marker has a `*`.
fn arrows(trace: &Trace) -> Vec<String> {
    let events = trace.events();
    let slice_at = |end: &Value| {
        let ts = nanos(&end["ts"]);
        let around = events.iter().filter(|slice| {
            slice["ph"] == "X"
                && slice["tid"] == end["tid"]
                && (nanos(&slice["ts"])..nanos(&slice["ts"]) + nanos(&slice["dur"])).contains(&ts)
        });
        let slice = around
            .max_by_key(|slice| nanos(&slice["ts"]))
            .expect("a slice");
        let star = if slice["cat"] == "follows_from" {
            "*"
        } else {
            ""
        };
        format!("{}{star}", slice["name"].as_str().unwrap())
    };
    let pairs = events.windows(2).filter(|pair| pair[0]["ph"] == "s");
    let mut arrows: Vec<_> = pairs
        .map(|pair| format!("{} > {}", slice_at(pair[0]), slice_at(pair[1])))
        .collect();
    arrows.sort();
    arrows
}

/// Longer than a tick of any clock.
fn work() {
    std::thread::sleep(Duration::from_micros(20));
}

fn run_after(cause: impl Into<Option<tracing::Id>>, effect: Span) {
    effect.follows_from(cause).in_scope(work);
}

const EVERY_CASE: [&str; 8] = [
    "(closed span)* > after closed",
    "current > after current",
    "current > never entered*",
    "exited > after exited",
    "exited > already entered",
    "open > after open elsewhere",
    "open > after outer",
    "unentered* > after unentered",
];

fn every_case() {
    let current = info_span!("current");
    let effect = current.in_scope(|| {
        info_span!("never entered").follows_from(&current);
        let effect = info_span!("after current");
        effect.follows_from(&current);
        effect
    });
    elsewhere(|| effect.in_scope(work));

    let exited = info_span!("exited", n = 1);
    elsewhere(|| exited.in_scope(|| (info_span!("child").in_scope(work), work()).1));
    ringtrace::flush_trace().unwrap();
    run_after(&exited, info_span!("after exited"));
    info_span!("already entered")
        .entered()
        .follows_from(&exited);

    let open = info_span!("open").entered();
    work();
    info_span!("child").in_scope(|| {
        let id = open.id();
        elsewhere(|| run_after(id, info_span!("after open elsewhere")));
        run_after(&open, info_span!("after outer"));
    });
    let closed = info_span!("closed").id();
    run_after(closed, info_span!("after closed"));
    run_after(&info_span!("unentered"), info_span!("after unentered"));
}

#[test]
fn an_arrow_joins_the_slices_of_both_spans() {
    isolated(|| assert_eq!(arrows(&traced(layer(), every_case)), EVERY_CASE));
}

#[test]
fn in_the_async_style_it_joins_markers() {
    isolated(|| {
        let mut expected =
            EVERY_CASE.map(|arrow| arrow.replace('*', "").replace(" >", "* >") + "*");
        expected.sort();
        let trace = traced(layer().style(LayerStyle::Async), every_case);
        assert_eq!(arrows(&trace), expected);
    });
}

#[test]
fn no_arrow_starts_at_a_slice_that_the_file_lacks() {
    isolated(|| {
        install(layer());
        quiet_stream().start().unwrap();
        let earlier = info_span!("in the file before");
        elsewhere(|| earlier.in_scope(work));
        let stream = quiet_stream().start().unwrap();
        run_after(&earlier, info_span!("effect"));
        assert!(arrows(&stop()).is_empty());
        assert_eq!(stream.filtered(), 2);

        quiet_stream()
            .min_duration(Duration::from_secs(100))
            .start()
            .unwrap();
        let short = info_span!("too short");
        short.in_scope(work);
        run_after(&short, info_span!("effect"));
        assert_eq!(arrows(&stop()), ["too short* > effect"]);
    });
}

#[test]
fn a_full_ring_leaves_no_half_of_an_arrow() {
    isolated(|| {
        install(layer());
        for capacity in 2..24 {
            quiet_stream().capacity(capacity).start().unwrap();
            for round in 0..8 {
                let cause = info_span!("cause");
                cause.in_scope(work);
                if round % 2 == 0 {
                    ringtrace::flush_trace().unwrap();
                }
                run_after(&cause, info_span!("effect"));
            }
            for arrow in arrows(&stop()) {
                assert_eq!(arrow.replace('*', ""), "cause > effect");
            }
        }
    });
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn perfetto_draws_every_case_in_both_formats() {
    for_both_styles(|style| {
        install(layer().style(style));
        for path in ["trace.json", "trace.pftrace"] {
            ringtrace::Stream::builder(path).start().unwrap();
            every_case();
            ringtrace::stop_streaming().unwrap();
            let [rows] = perfetto(
                path,
                ["select a.name || ' > ' || b.name from flow
                  join slice a on a.id = slice_out join slice b on b.id = slice_in order by 1"],
            );
            assert_eq!(
                rows,
                json!(EVERY_CASE.map(|arrow| [arrow.replace('*', "")])),
                "{path}"
            );
        }
    });
}
