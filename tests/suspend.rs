//! A suspend in which the cycle counter runs on, and the monotonic clock does not.
#![cfg(all(target_os = "linux", not(ringtrace_off)))]

mod common;

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use common::{FILE, Trace, nanos, program, text};
use ringtrace::{Stream, profile};

static HIDDEN_NANOS: AtomicI64 = AtomicI64::new(0);

/// Takes the place of libc's, for this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> i32 {
    // SAFETY: the caller gives a place that is valid for writes.
    unsafe {
        let status = libc::syscall(libc::SYS_clock_gettime, clock, time) as i32;
        if status == 0 && clock == libc::CLOCK_MONOTONIC {
            let now = (*time).tv_sec * 1_000_000_000 + (*time).tv_nsec;
            let shown = now - HIDDEN_NANOS.load(Ordering::Relaxed);
            ((*time).tv_sec, (*time).tv_nsec) = (shown / 1_000_000_000, shown % 1_000_000_000);
        }
        status
    }
}

fn suspend() {
    std::thread::sleep(Duration::from_millis(400));
    HIDDEN_NANOS.fetch_add(400_000_000, Ordering::Relaxed);
}

/// Records a span, and returns what its length must lie within, by the OS clock, give or take 1%.
fn measured_span(name: &'static str) -> std::ops::Range<u64> {
    let outside = Instant::now();
    let span = ringtrace::span(name);
    let inside = Instant::now();
    std::thread::sleep(Duration::from_millis(30));
    let least = inside.elapsed().as_nanos() as u64;
    drop(span);
    least / 100 * 99..outside.elapsed().as_nanos() as u64 / 100 * 101
}

#[test]
fn spans_before_and_after_keep_their_lengths() {
    let program = program(|case| {
        ringtrace::set_enabled(true);
        profile::start();
        if case == "stream" {
            let stream = Stream::builder(FILE).flush_interval(Duration::MAX);
            stream.start().unwrap();
        }
        let before = measured_span("before");
        ringtrace::flush_trace().unwrap();
        suspend();
        let after = measured_span("after");
        match case {
            "stream" => ringtrace::stop_streaming().unwrap(),
            _ => drop(ringtrace::save_trace(FILE).unwrap()),
        }
        let (trace, profile) = (Trace::read(FILE), profile::snapshot());
        for (name, bounds) in [("before", before), ("after", after)] {
            let row = profile.rows().iter().find(|row| row.name == name).unwrap();
            for length in [
                nanos(&trace.only(name)["dur"]),
                row.total_time.as_nanos() as u64,
            ] {
                assert!(bounds.contains(&length), "{name}: {length}, {bounds:?}");
            }
        }
    });
    for case in ["save", "stream"] {
        let output = program.run(case);
        assert!(output.status.success(), "{case}: {}", text(&output.stderr));
    }
}
