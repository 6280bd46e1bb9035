//! Fields, events, `log` records, and the options that shape them.

use std::{fmt, io};

use ringtrace::layer;
use serde_json::json;
use tracing::field::Empty;
use tracing::{info, info_span, warn};
use tracing_log::log;

use super::*;
use crate::common::isolated;

/// Runs a function when it is formatted.
struct Calls(fn());

impl fmt::Debug for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("called ")?;
        self.0();
        f.write_str("back")
    }
}

#[test]
fn fields_keep_their_types() {
    #[derive(Debug)]
    struct Failed(io::Error);
    impl fmt::Display for Failed {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("cannot save")
        }
    }
    impl std::error::Error for Failed {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }
    isolated(|| {
        let error: &(dyn std::error::Error + 'static) = &Failed(io::Error::other("disk full"));
        let trace = traced(layer(), || {
            let span = info_span!(
                "span", int = -3, big = u64::MAX, wide = 5_i128, float = 0.5, nan = f64::NAN, flag = true,
                text = "é\"\n", shown = %1.5, debug = ?Some("x"), r#type = 1, http.method = "GET", error,
                unset = Empty,
            );
            span.in_scope(|| ());
        });
        let expected = json!({
            "int": -3, "big": u64::MAX.to_string(), "wide": 5, "float": 0.5, "nan": "NaN", "flag": true,
            "text": "é\"\n", "shown": "1.5", "debug": "Some(\"x\")", "type": 1, "http.method": "GET",
            "error": "cannot save: disk full",
        });
        assert_eq!(trace.only("span")["args"], expected);
    });
}

#[test]
fn few_fields_and_many_are_recorded_alike() {
    isolated(|| {
        let long = "x".repeat(100);
        let trace = traced(layer(), || {
            info!("registers the thread");
            info_span!("six", a = 1, b = long, c = 3, d = 4, e = 5, f = 6).in_scope(|| ());
            info_span!("seven", a = 1, b = long, c = 3, d = 4, e = 5, f = 6, g = 7).in_scope(|| ());
            info!(a = 1, b = long, c = 3, d = 4, "few");
            info!(a = 1, b = long, c = 3, d = 4, e = 5, "many");
        });
        let mut args = json!({"a": 1, "b": long, "c": 3, "d": 4, "e": 5, "f": 6});
        assert_eq!(trace.only("six")["args"], args);
        args["g"] = json!(7);
        assert_eq!(trace.only("seven")["args"], args);
        args = json!({"level": "INFO", "message": "few", "a": 1, "b": long, "c": 3, "d": 4});
        assert_eq!(trace.only("few")["args"], args);
        (args["message"], args["e"]) = (json!("many"), json!(5));
        assert_eq!(trace.only("many")["args"], args);
    });
}

#[test]
fn later_values_are_never_lost() {
    isolated(|| {
        let trace = traced(slices(), || {
            let span = info_span!("span", state = "new", n = Empty);
            span.in_scope(|| {
                let _inner = info_span!("inner").entered();
                span.record("state", "while entered");
            });
            span.record("n", 1);
            span.in_scope(|| ());
            span.in_scope(|| elsewhere(|| _ = span.record("state", "from elsewhere")));
            span.record("state", "after the last exit");
        });
        assert_eq!(
            trace.outline(),
            ["X inner", "X span", "X span", "X span", "i span"]
        );
        let args: Vec<_> = trace.events().iter().map(|event| &event["args"]).collect();
        let expected = json!([
            null,
            {"state": "while entered"},
            {"state": "while entered", "n": 1},
            {"state": "from elsewhere", "n": 1},
            {"state": "after the last exit", "n": 1},
        ]);
        assert_eq!(json!(args), expected);
    });
}

#[test]
fn a_later_value_of_another_length_or_type_leaves_the_others_whole() {
    isolated(|| {
        let trace = traced(layer(), || {
            let span = info_span!(
                "span",
                a = "é",
                b = 1,
                c = "shrinks",
                d = "goes",
                e = "last"
            );
            span.record("a", "grows longer").record("b", "text");
            span.record("c", "é").record("d", 4);
            span.in_scope(|| ());
        });
        let args = json!({"a": "grows longer", "b": "text", "c": "é", "d": 4, "e": "last"});
        assert_eq!(trace.only("span")["args"], args);
    });
}

#[test]
fn a_span_has_none_of_the_fields_of_the_one_before() {
    isolated(|| {
        let trace = traced(layer(), || {
            drop(info_span!("first", a = "long text", b = 2).entered());
            drop(info_span!("second").entered());
            drop(info_span!("third", a = "x").entered());
            drop(info_span!("fourth", c = "y").entered());
        });
        let args: Vec<_> = trace.events().iter().map(|event| &event["args"]).collect();
        assert_eq!(json!(args[1..]), json!([null, {"a": "x"}, {"c": "y"}]));
    });
}

#[test]
fn an_event_is_named_by_its_message() {
    isolated(|| {
        let long = "é".repeat(100);
        let trace = traced(layer(), || {
            warn!(target: "net", peer = 4, "lost {} packets\nof ten", 3);
            info!(name: "chosen", "a message");
            info!(bare = true);
            info!("{long}");
        });
        let events = trace.events();
        assert_eq!(
            (&events[0]["name"], &events[0]["cat"]),
            (&json!("lost 3 packets"), &json!("net"))
        );
        let args = json!({"level": "WARN", "message": "lost 3 packets\nof ten", "peer": 4});
        assert_eq!(events[0]["args"], args);
        assert_eq!(events[1]["name"], "chosen");
        assert!(
            events[2]["name"]
                .as_str()
                .unwrap()
                .starts_with("event tests")
        );
        assert_eq!(events[3]["name"], "é".repeat(40));
        assert_eq!(events[3]["args"]["message"], long);
    });
}

#[test]
fn log_records_have_their_own_target_and_location() {
    isolated(|| {
        install(layer().locations(true));
        // Already done if another crate has turned on tracing-subscriber's own `tracing-log` feature.
        let _ = tracing_log::LogTracer::init();
        quiet_stream().categories("old").start().unwrap();
        log::warn!(target: "old::library", "{} left", 2);
        let line = line!() - 1;
        log::warn!(target: "other", "{:?}", Calls(|| std::process::abort()));
        let trace = stop();
        assert_eq!(trace.outline(), ["i 2 left"]);
        assert_eq!(trace.only("2 left")["cat"], "old::library");
        let args =
            json!({"level": "WARN", "message": "2 left", "code.file": file!(), "code.line": line});
        assert_eq!(trace.only("2 left")["args"], args);
    });
}

#[test]
fn nothing_is_formatted_with_the_gate_or_the_arguments_off() {
    isolated(|| {
        let never = Calls(|| std::process::abort());
        let work = || {
            let span = info_span!("span", ?never, late = Empty).entered();
            span.record("late", tracing::field::debug(&never));
            info!(name: "event", ?never);
        };
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer()), work);
        let trace = traced(layer().args(false), work);
        assert_eq!(trace.outline(), ["i event", "X span"]);
        assert!(
            trace
                .events()
                .iter()
                .all(|event| event.get("args").is_none())
        );
    });
}

#[test]
fn names_categories_and_locations_can_be_chosen() {
    for_both_styles(|style| {
        let layer = layer()
            .style(style)
            .args(false)
            .locations(true)
            .name_with(|item| {
                item.field("route")
                    .inspect(|route| assert_ne!(route, "panic"))
            })
            .category_with(|item| Some(item.metadata().level().to_string()));
        install(layer);
        quiet_stream().categories("INFO").start().unwrap();
        drop(info_span!("request", route = "/users").entered());
        let line = line!() - 1;
        drop(info_span!("usual", route = "panic").entered());
        drop(tracing::warn_span!("turned away").entered());
        info!(route = 7);
        let trace = stop();
        let mut names: Vec<_> = trace.events().iter().map(|event| &event["name"]).collect();
        names.dedup();
        assert_eq!(json!(names), json!(["/users", "usual", "7"]));
        assert!(trace.events().iter().all(|event| event["cat"] == "INFO"));
        assert_eq!(
            trace.events()[0]["args"],
            json!({"code.file": file!(), "code.line": line})
        );
    });
}

#[test]
fn a_debug_that_records_or_panics_does_no_harm() {
    fn logs_itself() {
        info!(name: "again", value = ?Calls(logs_itself));
    }
    isolated(|| {
        let records = Calls(|| {
            let _native = ringtrace::span("native");
            let _nested = info_span!("nested", inner = ?"text").entered();
        });
        let panics = Calls(|| panic!("in Debug"));
        let trace = traced(layer(), || {
            let span = info_span!("span", ?records, ?panics, after = 1, late = Empty).entered();
            span.record("late", tracing::field::debug(&records));
            logs_itself();
        });
        let args = json!({
            "records": "called back", "panics": "called <formatting panicked>", "after": 1,
            "late": "called back",
        });
        assert_eq!(trace.only("span")["args"], args);
        assert_eq!(
            trace.named("nested")[1]["args"],
            json!({"inner": "\"text\""})
        );
        assert_eq!(
            (trace.named("native").len(), trace.named("again").len()),
            (2, 4)
        );
        assert_eq!(trace.dropped(), 0);
    });
}
