//! Real viewers load what we write. Many of their losses are silent, so these look at what was imported.

use std::{fs, thread};

use ringtrace::*;
use serde_json::json;

use crate::common::{isolated, perfetto, viewer};
use crate::{TRACE, instants, on_request, stopped};

#[test]
#[ignore = "needs tools/viewers"]
fn perfetto_keeps_the_count_depth_and_thread_of_tight_spans() {
    isolated(|| {
        on_request(4096).when_full(WhenFull::Wait).start().unwrap();
        let work = |name: &'static str| {
            register_thread(name);
            for _ in 0..5000 {
                let _outer = span("outer");
                trace_event!("block", cat = "db", {
                    drop((span("middle"), span("inner")))
                });
            }
            std::mem::forget(span("open"));
        };
        ["a", "b"]
            .map(|name| thread::spawn(move || work(name)))
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        stopped();
        let [slices, process] = perfetto(
            TRACE,
            [
                "select t.name, s.name, depth, count(*), sum(dur > 0) from slice s join thread_track k on s.track_id = k.id
                 join thread t using (utid) group by 1, 2, 3 order by 1, 3, 2",
                "select count(*) from process where name like 'api-%'",
            ],
        );
        let rows = |thread| {
            [
                ("open", 0, 1, 0),
                ("outer", 0, 5000, 5000),
                ("block", 1, 5000, 5000),
                ("middle", 2, 5000, 5000),
                ("inner", 3, 5000, 5000),
            ]
            .map(|row| json!([thread, row.0, row.1, row.2, row.3]))
        };
        assert_eq!(
            (slices, process),
            (json!([rows("a"), rows("b")].concat()), json!([[1]]))
        );
    });
}

#[test]
#[ignore = "needs tools/viewers"]
fn perfetto_reads_awkward_text_and_numbers() {
    isolated(|| {
        on_request(256).start().unwrap();
        let floats = [
            0.1 + 0.2,
            1e-7,
            0.000_123_456_789_012_345_67,
            123_456_789.123_456_78,
            1e300,
            -2.5,
        ];
        instant!(
            "ends in \\",
            path = "C:\\dir\\",
            nan = f64::NAN,
            max = u64::MAX,
            min = i64::MIN + 1
        );
        instant!("é🦀 \"quoted\"\ttab");
        floats.into_iter().for_each(|float| gauge("float", float));
        counter("huge", u64::MAX);
        gauge("float", f64::INFINITY);
        instants(300);
        stopped();
        let [names, args, samples, holes] = perfetto(
            TRACE,
            [
                "select distinct name from slice order by ts",
                "select key, display_value from args where key in ('args.path', 'args.nan', 'args.max', 'args.min') order by 1",
                "select value from counter order by ts",
                "select (select count(*) from slice where name = 'tick') + int_value from args where key = 'args.count'",
            ],
        );
        // This Perfetto leaves most escapes as they are. What matters is that it reads on.
        assert_eq!(
            names,
            json!([
                ["ends in \\u005c"],
                ["é🦀 \"quoted\"\ttab"],
                ["tick"],
                ["ringtrace.dropped"]
            ])
        );
        let expected = json!([
            ["args.max", u64::MAX.to_string()],
            ["args.min", (i64::MIN + 1).to_string()],
            ["args.nan", "NaN"],
            ["args.path", r"C:\\dir\u005c"]
        ]);
        assert_eq!((args, holes), (expected, json!([[300]])));
        assert_eq!(samples.as_array().unwrap().len(), floats.len() + 1);
        for (row, float) in samples
            .as_array()
            .unwrap()
            .iter()
            .zip(floats.into_iter().chain([u64::MAX as f64]))
        {
            assert!(
                (row[0].as_f64().unwrap() / float - 1.0).abs() < 1e-12,
                "{row} for {float}"
            );
        }
    });
}

#[test]
#[ignore = "needs tools/viewers"]
fn perfetto_loads_an_empty_a_live_and_a_cut_file() {
    isolated(|| {
        let count =
            |path| perfetto(path, ["select count(*), sum(dur = -1) from slice"])[0][0].clone();
        on_request(256).start().unwrap();
        assert_eq!(count(TRACE)[0], 0);
        let _open = span("open");
        instants(10);
        flush_trace().unwrap();
        assert_eq!(count(TRACE), json!([11, 1]));
        let whole = fs::read_to_string(TRACE).unwrap();
        fs::write("cut.json", &whole[..whole.rfind("tick").unwrap()]).unwrap();
        let loaded = viewer("tp.mjs", &["cut.json", "select count(*) from slice"]);
        assert_eq!(loaded.lines().last(), Some("9"));
    });
}

#[test]
#[ignore = "needs tools/viewers, with the browser"]
fn speedscope_devtools_and_the_legacy_viewer_keep_the_nesting() {
    isolated(|| {
        on_request(256).start().unwrap();
        for _ in 0..10 {
            let _outer = span("outer");
            trace_event!("block", { drop(span("inner")) });
            counter("queue", 1);
        }
        stopped();
        for name in ["speedscope", "devtools", "tracing"] {
            let imported = viewer("dump-browser.mjs", &[name, TRACE])
                .replace("!Unrecognized metadata name: ringtrace.clock", "");
            let counts = ["outer@", "block@", "inner@", " d1", " d2", "!"]
                .map(|what| imported.matches(what).count());
            assert_eq!(counts, [10, 10, 10, 10, 10, 0], "{name}: {imported}");
        }
    });
}
