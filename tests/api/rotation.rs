use std::fs;
use std::time::Duration;

use ringtrace::*;

use crate::common::{Trace, isolated, listing};
use crate::{instants, on_request};

#[test]
fn each_segment_is_within_its_size_and_opens_alone() {
    isolated(|| {
        const MAX: usize = 4096;
        let builder = on_request(1 << 12)
            .rotate(MAX as u64, 1000)
            .min_duration(Duration::from_secs(3600));
        let stream = builder.start().unwrap();
        register_thread("main");
        let (long, task) = (span("long"), async_span("task"));
        for n in 0..1000 {
            instant!("tick", n = n);
            drop(span("filtered"));
            if n % 97 == 0 {
                flush_trace().unwrap();
            }
        }
        drop((long, task));
        stop_streaming().unwrap();
        assert_eq!((stream.written(), stream.filtered()), (1003, 1000));

        let names = listing(".");
        assert!(
            names.len() > 20
                && names
                    .iter()
                    .zip(1..)
                    .all(|(name, n)| *name == format!("trace.{n:06}.json"))
        );
        let segments: Vec<_> = names.iter().map(Trace::read).collect();
        let ticks = segments
            .iter()
            .flat_map(|segment| segment.named("tick"))
            .map(|tick| tick["args"]["n"].as_u64().unwrap());
        assert!(ticks.eq(0..1000));
        let shown = |name, ph| {
            segments
                .iter()
                .flat_map(move |segment| segment.named(name))
                .filter(move |event| event["ph"] == ph)
        };
        assert_eq!(shown("long", "X").count(), 1);
        assert!(
            shown("long", "B").count() >= names.len() - 2
                && shown("task", "b").count() >= names.len() - 1
        );
        assert!(
            shown("long", "B")
                .chain(shown("long", "X"))
                .all(|event| event["ts"] == segments[0].only("long")["ts"])
        );
        for (name, segment) in names.iter().zip(&segments) {
            segment.assert_well_formed();
            let text = fs::read_to_string(name).unwrap();
            let mut body: Vec<_> = text.lines().collect();
            while body
                .pop_if(|line| {
                    *line == "]"
                        || line.contains(r#""ph":"B""#)
                        || line.contains(r#""name":"task""#)
                })
                .is_some()
            {}
            body.pop();
            assert!(body.join("\n").len() <= MAX, "{name}");
        }
    });
}

#[test]
fn only_the_oldest_segments_are_deleted_and_a_restart_numbers_on() {
    isolated(|| {
        let strangers = [
            "other.000001.json",
            "trace.000002.json.bak",
            "trace.000003.txt",
            "trace.7.json",
            "trace.json",
        ];
        for name in strangers
            .iter()
            .chain(&["trace.000040.json", "trace.000041.json.gz"])
        {
            fs::write(name, "earlier").unwrap();
        }
        let ours = || {
            listing(".")
                .into_iter()
                .filter(|name| !strangers.contains(&&**name))
                .collect::<Vec<_>>()
        };
        on_request(1 << 12).rotate(2048, 2).start().unwrap();
        assert_eq!(ours(), ["trace.000041.json.gz", "trace.000042.json"]);
        on_request(1 << 12).rotate(2048, 3).start().unwrap();
        instants(500);
        stop_streaming().unwrap();
        assert!(ours().len() == 3 && ours()[0].as_str() > "trace.000050.json");
        assert!(
            strangers
                .iter()
                .all(|name| fs::read(name).unwrap() == b"earlier")
        );
    });
}

#[test]
fn closed_segments_are_compressed() {
    isolated(|| {
        for (keep, folder) in [(1000, "all"), (2, "few")] {
            Stream::builder(format!("{folder}/trace.json"))
                .rotate(8192, keep)
                .gzip(true)
                .start()
                .unwrap();
            instants(2000);
            stop_streaming().unwrap();
        }
        let count = |name: &String| Trace::read(format!("all/{name}")).count();
        assert_eq!(listing("all").iter().map(count).sum::<u64>(), 2000);
        assert!(
            listing("few").len() == 2
                && listing("few").iter().all(|name| name.ends_with(".json.gz"))
        );
    });
}

#[test]
fn an_event_larger_than_a_segment_gets_one_of_its_own() {
    isolated(|| {
        on_request(1 << 12).rotate(1024, 100).start().unwrap();
        register_thread(&"n".repeat(2000));
        (0..3).for_each(|_| instant!("large", text = "x".repeat(5000)));
        stop_streaming().unwrap();
        assert_eq!(
            listing(".")
                .iter()
                .map(|name| Trace::read(name).count())
                .sum::<u64>(),
            3
        );
        assert!(listing(".").len() <= 4);
    });
}
