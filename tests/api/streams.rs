use std::time::Duration;
use std::{fs, thread};

use ringtrace::*;

use crate::common::{Trace, eventually, isolated, nanos};
use crate::{TRACE, drained, instants, on_request, stopped};

#[test]
fn the_file_is_whole_from_the_start_and_after_each_flush() {
    isolated(|| {
        assert_eq!(flush_trace().unwrap(), 0);
        fs::write(TRACE, "an older and much longer file ".repeat(1000)).unwrap();
        set_enabled(true);
        instant("buffered");
        on_request(1024).start().unwrap();
        assert_eq!(Trace::read(TRACE).count(), 0);
        let (outer, inner) = (span("outer"), span!("inner", text = "x".repeat(9000)));
        assert_eq!(flush_trace().unwrap(), 1);
        assert_eq!(
            Trace::read(TRACE).outline(),
            ["i buffered", "B outer", "B inner"]
        );
        drop(inner);
        assert_eq!((flush_trace().unwrap(), flush_trace().unwrap()), (1, 0));
        assert_eq!(
            Trace::read(TRACE).outline(),
            ["i buffered", "X inner", "B outer"]
        );
        drop(outer);
        assert_eq!(stopped().outline(), ["i buffered", "X inner", "X outer"]);
        assert!(fs::read_to_string(TRACE).unwrap().ends_with("}\n]\n"));
        stop_streaming().unwrap();
    });
}

#[test]
fn a_quiet_program_is_written_without_being_asked() {
    isolated(|| {
        drop(stream_trace("a/b/{pid}.json", 64, Duration::from_millis(1)).unwrap());
        let _stuck = span("stuck");
        let path = format!("a/b/{}.json", std::process::id());
        eventually("the open span is in the file", || {
            fs::read_to_string(&path).unwrap().contains("stuck")
        });
        instant("later");
        eventually("the instant is counted", || {
            Stream::current().unwrap().written() == 1
        });
    });
}

#[test]
fn starting_another_finalizes_the_first() {
    isolated(|| {
        let first = Stream::builder("first.json")
            .flush_interval(Duration::from_secs(3600))
            .start()
            .unwrap();
        instants(2);
        let second = on_request(64).start().unwrap();
        instants(3);
        let third = Stream::builder("./trace.json").start().unwrap();
        instants(4);
        assert_eq!(
            (Trace::read("first.json").count(), stopped().count()),
            (2, 4)
        );
        assert_eq!(
            [first, second, third].map(|stream| stream.written()),
            [2, 3, 4]
        );
        assert!(Stream::current().is_none());
    });
}

#[test]
fn each_hole_is_marked_where_it_is() {
    isolated(|| {
        let stream = on_request(8).start().unwrap();
        let too_large = || instant!("large", text = "x".repeat(1000));
        instant("a");
        too_large();
        too_large();
        instant("b");
        too_large();
        assert_eq!(stream.dropped(), 3);
        let trace = stopped();
        let events: Vec<_> = trace.0.iter().filter(|event| event["ph"] == "i").collect();
        let spelled: Vec<_> = events
            .iter()
            .map(|event| format!("{} {}", event["name"], event["args"]["count"]))
            .collect();
        assert_eq!(
            spelled,
            [
                r#""a" null"#,
                r#""ringtrace.dropped" 2"#,
                r#""b" null"#,
                r#""ringtrace.dropped" 1"#
            ]
        );
        assert!(
            events.iter().all(|event| event["tid"] == 1)
                && events.is_sorted_by(|a, b| nanos(&a["ts"]) < nanos(&b["ts"]))
        );
        set_enabled(true);
        too_large();
        assert_eq!(stream.dropped(), 3);
    });
}

#[test]
fn waiting_loses_nothing_on_a_tiny_ring() {
    isolated(|| {
        for interval in [Duration::MAX, Duration::from_secs(3600)] {
            let stream = on_request(4)
                .flush_interval(interval)
                .when_full(WhenFull::Wait)
                .start()
                .unwrap();
            thread::scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|| (0..300).for_each(|n| drop(span!("work", n = n))));
                }
            });
            assert_eq!((stopped().count(), stream.dropped()), (900, 0));
        }
    });
}

#[test]
fn a_drain_each_frame_sees_every_later_frame_whole_and_so_does_the_file() {
    isolated(|| {
        let stream = stream_trace(TRACE, 64, Duration::from_micros(50)).unwrap();
        drain();
        for frame in 0..300 {
            {
                let _frame = span("frame");
                let _draw = span("draw");
                if frame % 3 == 0 {
                    flush_trace().unwrap();
                }
                counter("sprites", frame);
            }
            assert_eq!(
                drained(),
                [">frame@0", ">draw@1", "sprites@2", "<draw@1", "<frame@0"]
            );
        }
        let trace = stopped();
        assert_eq!(
            (trace.count(), stream.written(), stream.dropped()),
            (900, 900, 0)
        );
        trace.assert_well_formed();
    });
}

#[test]
fn the_copy_is_bounded_and_its_overflow_is_the_snapshots_alone() {
    isolated(|| {
        let stream = on_request(5).start().unwrap();
        drain();
        for _ in 0..4 {
            drop((span("outer"), span("inner")));
            flush_trace().unwrap();
        }
        let snapshot = drain();
        assert_eq!((snapshot.record_count(), snapshot.dropped()), (4, 6));
        assert_eq!((stopped().count(), stream.dropped()), (8, 0));
    });
}

#[test]
fn saving_during_a_stream_takes_a_copy() {
    isolated(|| {
        on_request(64).start().unwrap();
        let _open = span("open");
        instant("one");
        assert!(
            save_trace(TRACE)
                .unwrap_err()
                .to_string()
                .contains("a running stream")
        );
        instant("two");
        assert_eq!(save_trace("copy.json").unwrap(), 2);
        let copy = Trace::read("copy.json");
        assert_eq!(copy.outline(), ["i one", "i two", "B open"]);
        copy.assert_well_formed();
        instant("three");
        assert_eq!(snapshot_default_buffer().len(), 1);
        assert_eq!(stopped().outline(), ["i one", "i two", "i three", "B open"]);
    });
}
