use ringtrace::*;
use serde_json::json;

use crate::common::{isolated, nanos};
use crate::{TRACE, on_request, stopped};

#[test]
fn what_the_caller_sets_is_never_adjusted_and_no_key_comes_twice() {
    isolated(|| {
        on_request(256).start().unwrap();
        let event = build_event(String::from("full"))
            .cat("c")
            .ph("X")
            .ts(1.23456)
            .dur(2)
            .pid(5)
            .tid(6)
            .scope("s")
            .cname("good");
        let event = event
            .s("g")
            .id("0x1")
            .bp("e")
            .metadata(json!([1]))
            .args(json!({"a": {"b": null}}));
        record_trace(event.extra(json!({"name": "twice", "dur": 9, "tts": 3})));
        let plain = build_event("plain");
        let (ts, tid) = (plain.ts, plain.tid);
        record_trace(plain);
        let trace = stopped();
        let full = json!({
            "name": "full", "cat": "c", "ph": "X", "ts": 1.23456, "dur": 2.0, "pid": 5, "tid": 6, "scope": "s", "cname": "good",
            "s": "g", "id": "0x1", "bp": "e", "metadata": [1], "args": {"a": {"b": null}}, "tts": 3,
        });
        assert_eq!(*trace.only("full"), full);
        let plain = json!({"name": "plain", "cat": "", "ph": "i", "s": "t", "ts": ts, "pid": std::process::id(), "tid": tid});
        assert_eq!(*trace.only("plain"), plain);
        assert_eq!(
            std::fs::read_to_string(TRACE)
                .unwrap()
                .matches("\"dur\"")
                .count(),
            1
        );
    });
}

#[test]
fn an_event_comes_back_from_the_buffer_as_it_went_in() {
    isolated(|| {
        set_enabled(true);
        let event = build_event("e")
            .ph("n")
            .ts(7)
            .id(3)
            .args(json!({"x": [1.5, "y"]}))
            .extra(json!({"k": true}));
        record_trace(event.clone());
        assert_eq!(snapshot_default_buffer(), [event]);
    });
}

#[test]
fn json_literals_take_any_expression_and_never_panic() {
    isolated(|| {
        on_request(256).start().unwrap();
        let (key, list) = (String::from("dynamic"), vec![1, 2]);
        let unserializable = std::collections::BTreeMap::from([((1, 2), 3)]);
        trace_event!(key, args = {
            key: list, "sum": 1 + 2, "negative": -1, "nested": { "none": null, "items": [list.len(), [], {}, 2.5] },
            "nan": f32::NAN, "max": u64::MAX, "bad": unserializable,
        }, id = 4);
        let expected = json!({
            "dynamic": [1, 2], "sum": 3, "negative": -1, "nested": {"none": null, "items": [2, [], {}, 2.5]},
            "nan": "NaN", "max": u64::MAX.to_string(), "bad": "<key must be a string>",
        });
        let trace = stopped();
        assert_eq!(
            (&trace.only(&key)["args"], &trace.only(&key)["s"]),
            (&expected, &json!("t"))
        );
    });
}

#[test]
fn a_block_ends_however_it_is_left() {
    fn leave(how: u8) -> Option<u8> {
        'outer: {
            trace_event!("block", cat = "db", tid = 40, args = { "how": how }, {
                match how {
                    0 => return Some(0),
                    1 => None?,
                    2 => break 'outer,
                    3 => panic!("in the block"),
                    _ => {}
                }
            });
        }
        Some(how)
    }
    isolated(|| {
        let stream = on_request(256).start().unwrap();
        let left: Vec<_> = (0..5)
            .map(|how| std::panic::catch_unwind(|| leave(how)).ok())
            .collect();
        assert_eq!(
            left,
            [
                Some(Some(0)),
                Some(None),
                Some(Some(2)),
                None,
                Some(Some(4))
            ]
        );
        let trace = stopped();
        assert_eq!(stream.written(), 10);
        for (how, pair) in trace.events().chunks(2).enumerate() {
            assert_eq!(
                (&pair[0]["ph"], &pair[0]["args"]),
                (&json!("B"), &json!({"how": how}))
            );
            let end = json!({"name": "block", "cat": "db", "ph": "E", "pid": pair[0]["pid"], "tid": 40, "ts": pair[1]["ts"]});
            assert_eq!(*pair[1], end);
            assert!(nanos(&pair[0]["ts"]) < nanos(&pair[1]["ts"]));
        }
    });
}

#[test]
fn a_block_is_evaluated_once_written_as_a_pair_and_refused_as_two() {
    isolated(|| {
        let stream = on_request(6).start().unwrap();
        let mut evaluated = 0;
        let mut next = || {
            evaluated += 1;
            evaluated
        };
        let value = trace_event!("outer", id = next(), {
            drop(span("inside"));
            trace_event!("refused", { 7 })
        });
        let trace = stopped();
        assert_eq!((value, evaluated), (7, 1));
        assert_eq!(trace.outline(), ["X inside", "B outer", "E outer"]);
        assert_eq!((stream.written(), stream.dropped()), (3, 2));
        trace.assert_well_formed();
    });
}

#[test]
fn json_that_nests_past_the_limit_goes_on_as_text() {
    isolated(|| {
        set_enabled(true);
        let nested = |levels| (0..levels).fold(json!(1), |inner, _| Vec::from([inner]).into());
        record_trace(build_event("deep").metadata(nested(502)));
        let event = snapshot_default_buffer().remove(0);
        let innermost = (0..500).fold(event.metadata.as_ref().unwrap(), |outer, _| &outer[0]);
        assert_eq!(innermost, "[[1]]");
    });
}
