//! The flight recorder.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use ringtrace::*;

use crate::common::{Trace, eventually, isolated, listing, program};
use crate::{instants, pause};

const HOUR: Duration = Duration::from_secs(3600);
const MS: Duration = Duration::from_millis(1);

fn appears(name: &str) -> Trace {
    eventually(name, || Path::new(name).exists());
    Trace::read(name)
}

#[test]
fn a_dump_has_the_window_and_the_spans_that_began_before_it() {
    isolated(|| {
        let stream = Stream::flight_recorder(1000 * MS, 1 << 20).start().unwrap();
        let (_open, long) = (span("open"), span("long"));
        instants(5);
        pause(1100);
        drop(long);
        instant("recent");
        assert_eq!((flush_trace().unwrap(), listing(".").len()), (0, 0));
        assert!(stream.dump("").is_err());
        assert_eq!(stream.dump("dump.json").unwrap(), 2);
        let trace = Trace::read("dump.json");
        assert_eq!(trace.outline(), ["X long", "i recent", "B open"]);
        trace.assert_well_formed();
        instants(3);
        stop_streaming().unwrap();
        assert_eq!(
            (stream.written(), stream.filtered(), stream.dropped()),
            (2, 8, 0)
        );
        assert!(stream.dump("late.json").is_err());
    });
}

#[test]
fn the_window_keeps_the_newest_within_its_bytes() {
    isolated(|| {
        let stream = Stream::flight_recorder(HOUR, 64 << 10)
            .when_full(WhenFull::Wait)
            .start()
            .unwrap();
        (0..10_000).for_each(|n| instant!("tick", n = n));
        instant!("larger than the window", text = "x".repeat(100_000));
        let kept = stream.dump("dump.json").unwrap() as u64;
        assert_eq!(stream.dump("again.json").unwrap() as u64, kept);
        assert!((32 << 10..64 << 10).contains(&fs::metadata("dump.json").unwrap().len()));
        let trace = Trace::read("dump.json");
        assert!(
            trace
                .events()
                .iter()
                .map(|tick| tick["args"]["n"].as_u64().unwrap())
                .eq(10_000 - kept..10_000)
        );
        stop_streaming().unwrap();
        assert_eq!((stream.written(), stream.filtered()), (kept, 10_001 - kept));
    });
}

#[test]
fn slow_spans_dump_at_a_limited_rate_and_never_over_an_earlier_dump() {
    isolated(|| {
        for number in [1, 3] {
            Stream::flight_recorder(HOUR, 1 << 20)
                .dump_when_slower_than("frame", 2 * MS, "slow.json")
                .start()
                .unwrap();
            drop((span("another name"), pause(5)));
            flush_trace().unwrap();
            assert_eq!(listing(".").len(), number - 1);
            for _ in 0..5 {
                drop((span("frame"), pause(5)));
                flush_trace().unwrap();
            }
            appears(&format!("slow.{number:06}.json"));
            assert!(!Path::new(&format!("slow.{:06}.json", number + 1)).exists());
            // The other four share the dump that the stop writes.
            stop_streaming().unwrap();
            assert_eq!(listing(".").len(), number + 1);
            assert_eq!(
                Trace::read(format!("slow.{number:06}.json"))
                    .named("another name")
                    .len(),
                1
            );
        }
    });
}

#[test]
fn a_span_that_never_ends_dumps_once() {
    isolated(|| {
        let watch = |builder: StreamBuilder, name| {
            builder.dump_when_slower_than(name, 5 * MS, format!("{name}.json"))
        };
        ["stuck", "task", "block"]
            .into_iter()
            .fold(Stream::flight_recorder(400 * MS, 1 << 20), watch)
            .start()
            .unwrap();
        let (_stuck, _task) = (span("stuck"), async_span("task"));
        trace_event!("block", {
            for name in ["stuck", "task", "block"] {
                assert_eq!(
                    appears(&format!("{name}.000001.json")).outline(),
                    ["B stuck", "B block", "b task"]
                );
            }
            pause(1200);
        });
        stop_streaming().unwrap();
        assert_eq!(listing(".").len(), 3);
    });
}

#[test]
fn a_panic_dumps_with_its_open_spans() {
    let program = program(|_| {
        std::panic::set_hook(Box::new(|_| eprintln!("the application's hook")));
        Stream::flight_recorder(HOUR, 1 << 20)
            .dump_on_crash("crash.json")
            .start()
            .unwrap();
        instant("before");
        let doomed = || {
            let _doomed = span("doomed");
            panic!("crash");
        };
        thread::spawn(doomed).join().unwrap_err();
    });
    assert_eq!(program.run("").stderr, b"the application's hook\n");
    assert_eq!(
        program.trace("crash.000001.json").outline(),
        ["i before", "B doomed"]
    );
}

#[test]
#[cfg(all(unix, feature = "signals"))]
fn an_operator_dumps_a_hung_process_and_a_fatal_signal_dumps_too() {
    use std::os::unix::process::ExitStatusExt;

    use crate::common::{finish, linger, ready};
    use crate::exits::send;

    let program = program(|_| {
        finalize_on_signals().unwrap();
        Stream::flight_recorder(HOUR, 1 << 20)
            .dump_on_signal(libc::SIGUSR1, "asked.json")
            .dump_on_crash("crash.json")
            .start()
            .unwrap();
        let _hung = span("hung");
        ready();
        linger();
    });
    let child = program.start("");
    send(&child, libc::SIGUSR1);
    assert_eq!(
        appears(program.path("asked.000001.json").to_str().unwrap()).outline(),
        ["B hung"]
    );
    send(&child, libc::SIGTERM);
    assert_eq!(finish(child).status.signal(), Some(libc::SIGTERM));
    assert_eq!(program.trace("crash.000001.json").outline(), ["B hung"]);
}
