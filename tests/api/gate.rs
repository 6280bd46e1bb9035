use ringtrace::*;

use crate::common::{isolated, listing, nanos};
use crate::{drained, on_request, pause, stopped};

#[test]
fn off_it_evaluates_nothing_but_blocks() {
    isolated(|| {
        fn never<T>() -> T {
            panic!("evaluated")
        }
        assert!(!is_enabled());
        let span = span!(never::<&str>(), a = never::<u8>(), b = %never::<u8>());
        span.arg("late", 1);
        instant!("i", a = ?never::<u8>());
        trace_event!("e", ts = never::<f64>(), args = { "a": never::<u8>() });
        assert_eq!(trace_event!("b", cat = never::<String>(), { 6 * 7 }), 42);
        instant("i");
        counter("c", 1);
        gauge("g", 1.0);
        record_trace(build_event("raw"));
        drop((async_span("a"), span));
        flow("f").finish();
        assert_eq!(drain(), Snapshot::default());
        assert!(listing(".").is_empty());
    });
}

#[test]
fn a_span_decides_at_its_begin_whether_it_owes_an_end() {
    isolated(|| {
        let unseen = span("unseen");
        assert!(!set_enabled(true));
        let seen = span("seen");
        drop(unseen);
        assert!(set_enabled(false));
        drop(seen);
        assert_eq!(drained(), [">seen@0", "<seen@0"]);
    });
}

#[test]
fn a_stream_turns_it_on_and_puts_it_back() {
    isolated(|| {
        for before in [false, true] {
            set_enabled(before);
            on_request(8).start().unwrap();
            on_request(8).start().unwrap();
            assert!(is_enabled());
            stop_streaming().unwrap();
            assert_eq!(is_enabled(), before);
        }
    });
}

#[test]
fn records_and_clock_nanos_share_one_clock() {
    isolated(|| {
        on_request(64).start().unwrap();
        let (wall, outer) = (std::time::SystemTime::now(), std::time::Instant::now());
        let before = clock_nanos();
        pause(1);
        {
            let _nap = span("nap");
            pause(20);
        }
        pause(1);
        let (after, elapsed) = (clock_nanos(), outer.elapsed().as_nanos() as u64);
        let trace = stopped();
        let (ts, dur) = (
            nanos(&trace.only("nap")["ts"]),
            nanos(&trace.only("nap")["dur"]),
        );
        assert!(
            before < ts && ts + dur < after,
            "{before} {ts} {dur} {after}"
        );
        assert!((19_500_000..elapsed).contains(&dur), "{dur} of {elapsed}");
        let origin: u128 = trace.only("ringtrace.clock")["args"]["unix_ns"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        let wall = wall
            .duration_since(std::time::UNIX_EPOCH)
            .unwrap()
            .as_nanos();
        assert!((origin + u128::from(ts)).abs_diff(wall) < u128::from(elapsed));
    });
}
