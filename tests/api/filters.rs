use std::time::Duration;

use ringtrace::*;
use serde_json::{Value, json};

use crate::common::{Trace, isolated, listing};
use crate::{instants, on_request, pause, stopped};

#[test]
fn short_spans_are_filtered_unless_open_or_anchoring_an_arrow() {
    isolated(|| {
        let stream = on_request(64)
            .min_duration(Duration::from_secs(3600))
            .start()
            .unwrap();
        drop((span("short"), async_span("short task")));
        trace_event!("short block", { instant("instant") });
        let arrow = {
            let _from = span("from");
            flow("arrow")
        };
        {
            let _to = span("to");
            arrow.finish();
        }
        let _open = span("open");
        assert_eq!(
            stopped().outline(),
            [
                "i instant",
                "X from",
                "s arrow",
                "f arrow",
                "X to",
                "B open"
            ]
        );
        assert_eq!(
            (stream.written(), stream.filtered(), stream.dropped()),
            (5, 5, 0)
        );

        on_request(64)
            .min_duration(Duration::from_millis(1))
            .start()
            .unwrap();
        trace_event!("long block", { drop((span("long"), pause(3))) });
        assert_eq!(
            stopped().outline(),
            ["X long", "B long block", "E long block", "B open"]
        );
    });
}

#[test]
fn categories_choose_at_the_call_site_and_can_change() {
    fn record(evaluated: &mut u32) {
        let mut count = || std::mem::replace(evaluated, *evaluated + 1);
        drop(span!("io", cat = "io", n = count()));
        instant!("query", cat = "db::query", n = count());
        trace_event!("pool", cat = "db.pool", id = count());
        record_trace(build_event("gfx").cat(String::from("gfx")));
        instant("bare");
    }
    isolated(|| {
        let stream = on_request(64).categories("io,db,-db.pool").start().unwrap();
        let mut evaluated = 0;
        record(&mut evaluated);
        let admitted = span!("admitted before the change", cat = "io");
        stream.set_categories("-io").unwrap();
        drop(admitted);
        record(&mut evaluated);
        let expected = [
            "X io",
            "i query",
            "i bare",
            "X admitted before the change",
            "i query",
            "i pool",
            "i gfx",
            "i bare",
        ];
        assert_eq!(stopped().outline(), expected);
        assert_eq!(
            (
                evaluated,
                stream.written(),
                stream.filtered(),
                stream.dropped()
            ),
            (4, 8, 0, 0)
        );

        set_enabled(true);
        record(&mut evaluated);
        assert_eq!(snapshot_default_buffer().len(), 5);
    });
}

/// The arguments of each event that states a filter.
fn stated(path: &str) -> Value {
    let trace = Trace::read(path);
    let events = trace.0.iter();
    let filters = events.filter(|event| event["name"] == "ringtrace.filter" && event["ph"] == "M");
    filters.map(|event| event["args"].clone()).collect()
}

#[test]
fn every_kind_of_file_states_its_filters() {
    isolated(|| {
        let (us, hour) = (Duration::from_micros, Duration::from_secs(3600));
        let stream = Stream::flight_recorder(hour, 1 << 20)
            .min_duration(us(1))
            .categories(" io, -io.poll")
            .also(Stream::builder("whole.json"))
            .also(
                Stream::builder("part.json")
                    .rotate(4096, 100)
                    .min_duration(us(2)),
            )
            .start()
            .unwrap();
        instants(200);
        stream.dump("dump.json").unwrap();
        save_trace("saved.json").unwrap();
        stop_streaming().unwrap();

        let categories = json!(["io,-io.poll"]);
        let both =
            |nanos| json!([{"min_duration_ns": nanos, "categories": categories, "sums": true}]);
        assert_eq!(stated("dump.json"), both(1000));
        for path in ["whole.json", "saved.json"] {
            assert_eq!(stated(path), json!([{"categories": categories}]), "{path}");
        }
        let mut segments = listing(".");
        segments.retain(|name| name.starts_with("part."));
        assert!(segments.len() > 1);
        for segment in segments {
            assert_eq!(stated(&segment), both(2000), "{segment}");
        }
    });
}

#[test]
fn a_new_category_list_is_stated_once_and_no_filter_never() {
    isolated(|| {
        let stream = on_request(64).categories(" , ").start().unwrap();
        flush_trace().unwrap();
        assert_eq!(stated("trace.json"), json!([]));
        for list in ["io", "", "-db", "io"] {
            stream.set_categories(list).unwrap();
            flush_trace().unwrap();
        }
        stop_streaming().unwrap();
        assert_eq!(
            stated("trace.json"),
            json!([{"categories": ["io"]}, {"categories": ["io", "-db"]}])
        );
        assert_eq!(stream.written(), 0);

        on_request(64).start().unwrap();
        stop_streaming().unwrap();
        assert_eq!(stated("trace.json"), json!([]));
    });
}
