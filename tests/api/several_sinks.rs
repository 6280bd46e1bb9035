//! A stream with more than one destination.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;
use std::{fs, thread};

use ringtrace::*;

use crate::common::{Trace, eventually, isolated, listing, program};
use crate::{TRACE, instants, on_request};

const HOUR: Duration = Duration::from_secs(3600);

/// Writes to a file, once the channel is closed.
struct Stuck(Receiver<()>, fs::File);

impl Write for Stuck {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = self.0.recv();
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_file_segments_a_flight_recorder_and_a_drain_all_get_the_same_events() {
    isolated(|| {
        let stream = on_request(4096)
            .also(Stream::builder("parts/t.json").rotate(4096, 100))
            .also(Stream::flight_recorder(HOUR, 1 << 20))
            .also(Stream::builder("long.json").min_duration(HOUR))
            .start()
            .unwrap();
        let _open = span("open");
        let work = || {
            let _task = async_span("task");
            (0..200).for_each(|n| drop(span!(format!("step {n}"), n)));
            trace_event!("block", args = { "list": [1, null] }, { counter("level", 3) });
        };
        let worker = thread::Builder::new().name("worker".into());
        worker.spawn(work).unwrap().join().unwrap();
        assert_eq!(snapshot_default_buffer().len(), 205);
        flush_trace().unwrap();
        let file = Trace::read(TRACE);
        assert_eq!(
            (file.count(), stream.dump("dump.json").unwrap()),
            (205, 205)
        );
        assert_eq!(Trace::read("dump.json").events(), file.events());
        stop_streaming().unwrap();

        let segments: Vec<_> = (listing("parts").iter())
            .map(|name| Trace::read(format!("parts/{name}")))
            .collect();
        assert!(segments.len() > 3);
        for trace in segments.iter().chain([&file]) {
            trace.assert_well_formed();
            assert_eq!(trace.named("open").len(), 1);
        }
        assert!(file.thread_names().values().any(|name| *name == "worker"));
        assert_eq!(segments.iter().map(Trace::count).sum::<u64>(), 205);
        let counts = |sink: &Stream| (sink.written(), sink.filtered(), sink.dropped());
        let others: Vec<_> = stream.others().iter().map(counts).collect();
        assert_eq!(others, [(205, 0, 0), (205, 0, 0), (1, 204, 0)]);
    });
}

#[test]
fn a_stuck_sink_loses_only_its_own_events_whether_it_comes_first_or_not() {
    const ROUNDS: u64 = 30;
    isolated(|| {
        for stuck_first in [true, false] {
            let (unblock, blocked) = channel();
            let stuck = Stream::to_writer(Stuck(blocked, fs::File::create("stuck.json").unwrap()));
            let file = Stream::builder(TRACE);
            let (first, second) = if stuck_first {
                (stuck, file)
            } else {
                (file, stuck)
            };
            let first = first.also(second).start().unwrap();
            let second = first.others().remove(0);
            let (stuck, file) = if stuck_first {
                (first, second)
            } else {
                (second, first)
            };
            let text = "x".repeat(10_000);
            for round in 1..=ROUNDS {
                (0..100).for_each(|_| instant!("large", text));
                eventually("the file has them", || file.written() == 100 * round);
            }
            assert!(stuck.written() == 0 && stuck.dropped() > 0);
            drop(unblock);
            stop_streaming().unwrap();
            let trace = Trace::read("stuck.json");
            assert_eq!(
                (trace.count(), trace.dropped()),
                (stuck.written(), stuck.dropped())
            );
            assert_eq!(trace.count() + trace.dropped(), 100 * ROUNDS);
            assert_eq!((file.dropped(), Trace::read(TRACE).dropped()), (0, 0));
        }
    });
}

#[test]
fn under_wait_a_slow_sink_loses_nothing() {
    isolated(|| {
        let (unblock, blocked) = channel();
        let slow = Stream::to_writer(Stuck(blocked, fs::File::create(TRACE).unwrap()));
        let fast = Stream::to_writer(io::sink()).when_full(WhenFull::Wait);
        let stream = fast.also(slow).start().unwrap();
        let recorder =
            thread::spawn(|| (0..2000).for_each(|_| instant!("large", text = "x".repeat(10_000))));
        eventually("the queue is nearly full", || stream.written() > 800);
        drop(unblock);
        recorder.join().unwrap();
        stop_streaming().unwrap();
        assert_eq!((stream.written(), Trace::read(TRACE).count()), (2000, 2000));
    });
}

#[test]
fn the_exit_finishes_every_file_and_a_black_box_stays_with_the_first() {
    let program = program(|_| {
        let first = on_request(64).black_box(true);
        first.also(Stream::builder("copy.json")).start().unwrap();
        instants(3);
        std::mem::forget(span("open"));
    });
    assert!(program.run("").status.success());
    assert_eq!(listing(program.path("")), ["copy.json", TRACE]);
    assert_eq!(
        program.trace("copy.json").events(),
        program.trace(TRACE).events()
    );
    assert_eq!(program.trace(TRACE).events().len(), 4);
}

#[test]
fn settings_that_cannot_be_a_further_sinks_are_refused() {
    isolated(|| {
        let flight = || Stream::flight_recorder(HOUR, 1 << 20);
        for (other, cause) in [
            (Stream::builder("b.json").capacity(8), "the whole stream's"),
            (
                Stream::builder("b.json").black_box(true),
                "the whole stream's",
            ),
            (Stream::builder("b.json").gzip(true), "needs rotate()"),
            (flight().also(flight()), "only one flight recorder"),
            (Stream::builder(TRACE), "a running stream is writing to it"),
        ] {
            let error = Stream::builder(TRACE).also(other).start().unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    });
}

/// More than a queue holds, in a ring of `LARGE_RING` records.
const LARGE_EVENTS: u64 = 1200;
const LARGE_RING: usize = 1 << 19;

fn record_more_than_a_queue_holds() {
    let text = "x".repeat(10_000);
    (0..LARGE_EVENTS).for_each(|_| instant!("large", text));
}

#[test]
fn a_flush_or_a_stop_loses_nothing_to_a_sink_that_is_behind() {
    isolated(|| {
        for finish in [|| flush_trace().map(drop), stop_streaming] {
            let (unblock, blocked) = channel();
            let slow = Stream::to_writer(Stuck(blocked, fs::File::create("slow.json").unwrap()));
            let file = on_request(LARGE_RING).also(slow).start().unwrap();
            record_more_than_a_queue_holds();
            let finisher = thread::spawn(finish);
            eventually("the pass is over", || {
                file.written() + file.dropped() == LARGE_EVENTS
            });
            drop(unblock);
            finisher.join().unwrap().unwrap();
            for sink in [&file, &file.others()[0]] {
                assert_eq!((sink.written(), sink.dropped()), (LARGE_EVENTS, 0));
            }
            stop_streaming().unwrap();
        }
    });
}

#[test]
fn a_flush_reports_what_a_queue_lost_once() {
    isolated(|| {
        let (unblock, blocked) = channel();
        let slow = Stream::to_writer(Stuck(blocked, fs::File::create(TRACE).unwrap()));
        let slow = slow.capacity(LARGE_RING).flush_interval(Duration::MAX);
        let flight = Stream::flight_recorder(HOUR, 1 << 20);
        let stream = slow.also(flight).start().unwrap();
        record_more_than_a_queue_holds();
        drain();
        assert!(stream.dropped() > 0);
        drop(unblock);
        let error = flush_trace().unwrap_err().to_string();
        assert!(error.contains(&stream.dropped().to_string()), "{error}");
        flush_trace().unwrap();
    });
}

#[test]
fn a_flush_counts_what_the_first_sink_wrote() {
    isolated(|| {
        let copy = Stream::builder("copy.json").min_duration(HOUR);
        on_request(64).also(copy).start().unwrap();
        for count in [5, 0, 3] {
            (0..count).for_each(|_| drop(span("work")));
            assert_eq!(flush_trace().unwrap(), count);
        }
    });
}

#[test]
fn a_flush_reports_the_error_of_the_sink_whose_thread_has_gone() {
    #[derive(Debug)]
    struct Unprintable;
    impl std::error::Error for Unprintable {}
    impl std::fmt::Display for Unprintable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("this ends the sink's thread")
        }
    }
    impl Write for Unprintable {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::Error::other(Self))
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    isolated(|| {
        let broken = Stream::to_writer(Unprintable);
        let stream = on_request(64).also(broken).start().unwrap();
        eventually("it has failed", || stream.others()[0].error().is_some());
        let error = flush_trace().unwrap_err().to_string();
        assert_eq!(error, "the writer thread panicked");
        assert!(stream.error().is_none());
    });
}

#[test]
fn under_wait_the_exit_finishes_a_file_beside_a_stuck_sink() {
    let program = program(|case| {
        let (_unblock, blocked) = channel();
        let stuck = Stream::to_writer(Stuck(blocked, fs::File::create("stuck.json").unwrap()));
        let file = on_request(LARGE_RING).when_full(WhenFull::Wait);
        let file = file.also(stuck).start().unwrap();
        record_more_than_a_queue_holds();
        if case == "in a pass" {
            thread::spawn(drain);
            eventually("the queue is nearly full", || file.written() > 800);
        }
        let _open = span("open");
        std::process::exit(0);
    });
    for case in ["idle", "in a pass"] {
        assert!(program.run(case).status.success());
        let trace = program.trace(TRACE);
        assert_eq!(trace.count(), LARGE_EVENTS, "{case}");
        assert_eq!(trace.only("open")["ph"], "B");
    }
}

#[test]
#[cfg(unix)]
fn a_failed_start_keeps_the_buffered_events() {
    use crate::common::streams::limit_file_size;
    isolated(|| {
        set_enabled(true);
        instants(3);
        limit_file_size(0);
        let first = Stream::to_writer(io::sink());
        first.also(Stream::builder(TRACE)).start().unwrap_err();
        limit_file_size(libc::RLIM_INFINITY);
        assert_eq!(snapshot_default_buffer().len(), 3);
    });
}
