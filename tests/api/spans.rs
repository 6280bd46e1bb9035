use std::fmt;
use std::path::Path;

use ringtrace::*;
use serde_json::json;

use crate::common::isolated;
use crate::{drained, instants, on_request, stopped};

#[test]
fn they_close_last_in_first_out_whichever_guard_is_dropped() {
    isolated(|| {
        set_enabled(true);
        let (outer, inner) = (span("outer"), span("inner"));
        drop(outer);
        instant("between");
        drop(inner);
        std::panic::catch_unwind(|| {
            let _doomed = span("doomed");
            panic!("unwind");
        })
        .unwrap_err();
        assert_eq!(
            drained(),
            [
                ">outer@0",
                ">inner@1",
                "<inner@1",
                "between@1",
                "<outer@0",
                ">doomed@0",
                "<doomed@0"
            ]
        );
    });
}

#[test]
fn a_begin_reserves_its_end_and_depth_counts_only_the_admitted() {
    isolated(|| {
        set_capacity(5).unwrap();
        set_enabled(true);
        let guards = [span("a"), span("b"), span("refused")];
        instants(2);
        assert_eq!(drain().dropped(), 2);
        drop(span("c"));
        drop(guards);
        assert_eq!(drained(), [">c@2", "<c@2", "<b@1", "<a@0"]);
    });
}

#[test]
fn arguments_keep_their_types() {
    isolated(|| {
        const CAT: &str = "io";
        on_request(1024).start().unwrap();
        let name = format!("load {}", "é".repeat(40));
        let owned = String::from("owned");
        drop(span!(
            name, int = -7_i8, cat = CAT, big = u64::MAX, wide = i128::MIN, float = 0.1, nan = f64::NAN, inf = f32::NEG_INFINITY,
            flag = true, text = "a\"\\", owned, path = Path::new("/a/b"), shown = %std::net::Ipv4Addr::LOCALHOST,
            debug = ?Some("x"), r#type = 1, "dotted.key" = format_args!("{owned}!"), int = -8,
        ));
        let trace = stopped();
        let event = trace.only(&name);
        assert_eq!(event["cat"], "io");
        let expected = json!({
            "int": -8, "big": u64::MAX.to_string(), "wide": i128::MIN.to_string(), "float": 0.1, "nan": "NaN", "inf": "-Infinity",
            "flag": true, "text": "a\"\\", "owned": "owned", "path": "/a/b", "shown": "127.0.0.1", "debug": "Some(\"x\")",
            "type": 1, "dotted.key": "owned!",
        });
        assert_eq!(event["args"], expected);
    });
}

#[test]
fn a_late_argument_finds_its_own_span_and_its_loss_is_told() {
    isolated(|| {
        let stream = on_request(8).start().unwrap();
        {
            let outer = span!("outer", rows = 0);
            let inner = span("inner");
            outer.arg("rows", 3);
            inner.arg("too long", "x".repeat(500));
        }
        let trace = stopped();
        assert_eq!(trace.only("outer")["args"], json!({"rows": 3}));
        assert_eq!(
            trace.only("inner")["args"],
            json!({"ringtrace.args_dropped": true})
        );
        assert_eq!((stream.written(), stream.dropped()), (2, 0));
    });
}

#[test]
fn an_event_too_large_for_an_empty_ring_is_refused_even_when_waiting() {
    isolated(|| {
        let stream = on_request(8).when_full(WhenFull::Wait).start().unwrap();
        let _open = [span("a"), span("b"), span("c")];
        instant!("fits", text = "x".repeat(16 + 3 * 32));
        instant!("does not", text = "x".repeat(16 + 3 * 32 + 1));
        instant!("over the limit", text = "x".repeat(1 << 24));
        assert_eq!(stopped().outline(), ["i fits", "B a", "B b", "B c"]);
        assert_eq!(stream.dropped(), 2);
    });
}

#[test]
fn text_longer_than_a_head_or_a_chunk_comes_back() {
    isolated(|| {
        on_request(8192).start().unwrap();
        let name: &str = "n".repeat(5000).leak();
        for _ in 0..3 {
            span(name).arg("text", "t".repeat(100_000));
            flush_trace().unwrap();
        }
        let trace = stopped();
        let lengths: Vec<_> = trace
            .named(name)
            .iter()
            .map(|event| event["args"]["text"].as_str().unwrap().len())
            .collect();
        assert_eq!(lengths, [100_000; 3]);
    });
}

#[test]
fn a_formatter_that_records_panics_or_ends_a_span_does_no_harm() {
    struct Runs<F>(F);
    impl<F: Fn()> fmt::Display for Runs<F> {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.0();
            f.write_str("shown")
        }
    }
    isolated(|| {
        let stream = on_request(64).start().unwrap();
        instant!("first", value = %Runs(|| drop(span("re-entrant"))));
        instant!("second", value = %Runs(|| panic!("in fmt")));
        let held = std::cell::Cell::new(Some(span("held")));
        instant!("third", value = %Runs(|| drop(held.take())));
        let trace = stopped();
        assert_eq!(
            trace.outline(),
            ["i first", "i second", "i third", "X held"]
        );
        assert_eq!(
            trace.only("second")["args"]["value"],
            "<formatting panicked>"
        );
        assert_eq!((stream.dropped(), trace.dropped()), (1, 1));
    });
}

#[test]
fn samples_that_no_viewer_can_draw_are_filtered() {
    isolated(|| {
        let stream = on_request(64).start().unwrap();
        counter("huge", u64::MAX);
        gauge("load", 0.25);
        gauge("load", f64::NAN);
        trace_event!("raw", ph = "C", args = { "v": f64::INFINITY });
        trace_event!("raw", ts = f64::NAN);
        let trace = stopped();
        assert_eq!(
            trace.only("huge")["args"],
            json!({"value": u64::MAX as f64})
        );
        assert_eq!(trace.only("load")["args"], json!({"value": 0.25}));
        assert_eq!((stream.written(), stream.filtered()), (2, 3));
    });
}

#[test]
fn a_library_that_uses_only_the_core_shows_in_the_trace() {
    #[ringtrace_core::instrument(cat = "lib")]
    fn parse() {
        let _step = ringtrace_core::span!("step", bytes = 3);
        ringtrace_core::instant("done");
    }
    isolated(|| {
        crate::on_request(16).start().unwrap();
        parse();
        assert_eq!(crate::stopped().outline(), ["i done", "X step", "X parse"]);
    });
}
