use std::time::Duration;

use ringtrace::*;

use crate::common::isolated;
use crate::{on_request, pause, stopped};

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
