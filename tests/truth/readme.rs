//! The README's first example, with readings of the clock added.

use ringtrace::{DEFAULT_BUFFER_LIMIT, DEFAULT_STREAM_FLUSH_INTERVAL, counter, span};

use crate::*;

#[test]
fn the_first_example_gives_its_own_counts_and_times() {
    let example = program(|_| {
        let stream = ringtrace::stream_trace(
            "trace.json",
            DEFAULT_BUFFER_LIMIT,
            DEFAULT_STREAM_FLUSH_INTERVAL,
        )
        .unwrap();
        let frame = |frame: u64| {
            let around = Instant::now();
            let guards = (span!("frame", number = frame), span("physics"));
            let inside = Instant::now();
            counter("entities", 500 + frame);
            spin(MS * (1 + frame as u32 % 5));
            let inside = nanos_since(inside);
            drop(guards);
            [inside, nanos_since(around)]
        };
        tell(json!(Vec::from_iter((0..100).map(frame))));
        ringtrace::flush_trace().unwrap();
        assert_eq!((stream.written(), stream.dropped()), (300, 0));
    });
    for machine in MACHINES {
        let truth = machine.run(&example, "");
        let frames = truth.as_array().unwrap();
        let sum = [0, 1].map(|side| frames.iter().flat_map(|it| it[side].as_u64()).sum::<u64>());
        let table = report(&example, "trace.json");
        for name in ["frame", "physics"] {
            let row = only_row(&table, name);
            assert_eq!(row["calls"], 100);
            assert_within(&row["total_ns"], &json!(sum));
            assert_within(&row["p95_ns"], &percentile(&truth, 95));
        }
        assert_within(&only_row(&table, "physics")["self_ns"], &json!(sum));
        assert_within(
            &only_row(&table, "frame")["self_ns"],
            &json!([0, sum[1] - sum[0]]),
        );
    }
}
