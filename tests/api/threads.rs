use std::collections::BTreeSet;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use ringtrace::*;

use crate::common::{Trace, isolated};
use crate::{TRACE, instants, on_request, stopped};

#[test]
fn the_books_balance_with_64_threads_flat_out_through_flushes_and_restarts() {
    isolated(|| {
        set_enabled(true);
        let done = AtomicBool::new(false);
        let mut streams = Vec::new();
        let attempted: u64 = thread::scope(|scope| {
            let work = || {
                let mut attempted = 0;
                while !done.load(Ordering::Relaxed) {
                    let _outer = span("outer");
                    trace_event!("block", { instant!("inside", n = attempted) });
                    attempted += 4;
                    // However long a slow machine takes over the restarts, the files stay small.
                    if attempted > 20_000 {
                        crate::pause(20);
                    } else if attempted % 256 == 0 {
                        thread::yield_now();
                    }
                }
                attempted
            };
            let workers: Vec<_> = (0..64).map(|_| scope.spawn(work)).collect();
            for round in 0..6 {
                let policy = [WhenFull::Drop, WhenFull::Wait][round % 2];
                let builder = Stream::builder(format!("{round}.json"))
                    .capacity(8 + round)
                    .when_full(policy);
                streams.push(
                    builder
                        .flush_interval(Duration::from_millis(1))
                        .start()
                        .unwrap(),
                );
                flush_trace().unwrap();
                if round == 3 {
                    stop_streaming().unwrap();
                }
            }
            done.store(true, Ordering::Relaxed);
            workers
                .into_iter()
                .map(|worker| worker.join().unwrap())
                .sum()
        });
        stop_streaming().unwrap();
        for (round, stream) in streams.iter().enumerate() {
            let trace = Trace::read(format!("{round}.json"));
            assert_eq!(
                (trace.count(), trace.dropped()),
                (stream.written(), stream.dropped())
            );
            trace.assert_well_formed();
        }
        assert_eq!(
            streams
                .iter()
                .map(|stream| stream.written() + stream.dropped())
                .sum::<u64>(),
            attempted
        );
        assert!(drain().is_empty());
    });
}

#[test]
fn ten_thousand_short_lived_threads_each_get_a_track_of_their_own() {
    isolated(|| {
        // Nothing but a thread that waits for a place asks for a pass, so the places are used up ten times.
        let stream = on_request(64).when_full(WhenFull::Wait).start().unwrap();
        for _ in 0..100 {
            let threads: Vec<_> = (0..100)
                .map(|_| thread::spawn(|| drop(span("life"))))
                .collect();
            threads
                .into_iter()
                .for_each(|thread| thread.join().unwrap());
        }
        let trace = stopped();
        let tids: BTreeSet<_> = trace
            .events()
            .iter()
            .map(|event| event["tid"].as_u64().unwrap())
            .collect();
        assert_eq!((stream.written(), stream.dropped()), (10_000, 0));
        assert!(tids.into_iter().eq(1..=10_000));
    });
}

#[test]
fn a_thread_beyond_the_limit_is_counted_and_gets_a_track_once_one_is_free() {
    isolated(|| {
        set_capacity(2).unwrap();
        set_enabled(true);
        // Few systems let a test have that many threads alive.
        const HOLDERS: usize = 8;
        (HOLDERS..MAX_TRACKS)
            .for_each(|_| assert!(ringtrace_core::record::local::registry().reserve_track()));
        let barrier = Barrier::new(HOLDERS + 1);
        let stream = thread::scope(|scope| {
            let hold = || (instants(1), barrier.wait(), barrier.wait());
            let holders: Vec<_> = (0..HOLDERS)
                .map(|_| {
                    thread::Builder::new()
                        .stack_size(128 << 10)
                        .spawn_scoped(scope, hold)
                        .unwrap()
                })
                .collect();
            barrier.wait();
            for records in [HOLDERS, 0] {
                instants(2);
                let snapshot = drain();
                assert_eq!(
                    (snapshot.record_count(), snapshot.refused_tracks),
                    (records, 1)
                );
            }
            // Waiting for a live thread's place could take for ever.
            let stream = on_request(2).when_full(WhenFull::Wait).start().unwrap();
            instants(3);
            barrier.wait();
            holders
                .into_iter()
                .for_each(|holder| assert!(holder.join().is_ok()));
            stream
        });
        instant("admitted");
        let trace = stopped();
        assert_eq!(
            (trace.outline(), trace.dropped(), stream.dropped()),
            (vec!["i admitted".into()], 3, 3)
        );
    });
}

#[test]
fn a_thread_is_named_and_its_open_spans_outlive_it() {
    isolated(|| {
        on_request(64).start().unwrap();
        let work = || {
            instant("first");
            flush_trace().unwrap();
            register_thread("renamed");
            std::mem::forget(span("leaked"));
        };
        thread::Builder::new()
            .name("born".into())
            .spawn(work)
            .unwrap()
            .join()
            .unwrap();
        thread::spawn(|| instant("nameless")).join().unwrap();
        flush_trace().unwrap();
        let trace = stopped();
        assert_eq!(trace.outline(), ["i first", "i nameless", "B leaked"]);
        assert_eq!(
            Trace::read(TRACE).thread_names(),
            [(1, "renamed"), (2, "thread 2")].into()
        );
    });
}
