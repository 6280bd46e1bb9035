//! What waits takes memory from one pool, within one limit, and gives it back.

use std::time::Duration;
use std::{io, thread};

use ringtrace::*;
use ringtrace_core::record::local::registry;

use crate::common::{isolated, program, text};
use crate::{TRACE, instants};

/// A stream with default limits, whose writer is held up until it is asked.
fn held_up() -> Stream {
    let builder = Stream::to_writer(io::sink());
    builder.flush_interval(Duration::MAX).start().unwrap()
}

fn spans(count: usize) {
    (0..count).for_each(|_| drop(span("work")));
}

#[test]
fn a_burst_of_a_million_spans_waits_whole() {
    isolated(|| {
        let stream = stream_trace(TRACE, DEFAULT_BUFFER_LIMIT, Duration::MAX).unwrap();
        spans(1_000_000);
        stop_streaming().unwrap();
        assert_eq!((stream.written(), stream.dropped()), (1_000_000, 0));
    });
}

#[test]
fn threads_that_flood_keep_within_the_default_limit_and_starve_no_other() {
    isolated(|| {
        let (stream, text) = (held_up(), "x".repeat(1000));
        let flood = || {
            let _outer = span("outer");
            let before = stream.dropped();
            while stream.dropped() == before {
                (0..100).for_each(|_| instant!("large", text));
            }
        };
        (0..20).for_each(|_| thread::scope(|scope| scope.spawn(flood).join().unwrap()));
        let (used, dropped) = (registry().pool.used_bytes(), stream.dropped());
        assert!(
            (DEFAULT_MEMORY_LIMIT * 3 / 4..=DEFAULT_MEMORY_LIMIT).contains(&used),
            "{used}"
        );
        spans(5000);
        assert_eq!(stream.dropped(), dropped);
        clear_trace().unwrap();
        assert!(registry().pool.used_bytes() <= (256 + 32) << 10);
    });
}

#[test]
fn a_chosen_capacity_is_exact_and_is_not_cut_by_the_default_limit() {
    isolated(|| {
        const EVENTS: usize = 160;
        // The head, the part, and the text that the part has no room for.
        let (text, records) = ("x".repeat((1 << 20) + 16), 2 + (1 << 15));
        set_capacity(EVENTS * records).unwrap();
        set_enabled(true);
        (0..EVENTS).for_each(|_| instant!("large", text));
        instants(1);
        let snapshot = drain();
        assert_eq!((snapshot.record_count(), snapshot.dropped()), (EVENTS, 1));
    });
}

#[test]
fn at_the_limit_spans_keep_their_ends_and_the_books_balance() {
    fn nest(depth: usize) {
        let _span = span("level");
        (depth > 1).then(|| nest(depth - 1));
    }
    isolated(|| {
        set_memory_limit(64 << 10).unwrap();
        let stream = Stream::builder(TRACE).start().unwrap();
        let open = Vec::from_iter((0..5000).map(|_| span("deep")));
        thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| (0..500).for_each(|_| nest(40))))
        });
        drop(open);
        let trace = crate::stopped();
        trace.assert_well_formed();
        assert!(stream.dropped() > 0 && trace.outline().iter().all(|it| !it.starts_with('B')));
        assert_eq!(stream.written() + stream.dropped(), 5000 + 4 * 500 * 40);
    });
}

#[test]
fn waiting_at_the_limit_drops_only_what_could_never_fit() {
    isolated(|| {
        set_memory_limit(64 << 10).unwrap();
        let builder = Stream::to_writer(io::sink()).when_full(WhenFull::Wait);
        let stream = builder.start().unwrap();
        thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| spans(20_000))));
        instant!("too large", text = "x".repeat(100_000));
        stop_streaming().unwrap();
        assert_eq!((stream.written(), stream.dropped()), (8 * 20_000, 1));
    });
}

#[test]
fn waiters_with_large_events_take_turns_and_drop_nothing() {
    isolated(|| {
        set_memory_limit(1 << 20).unwrap();
        let builder = Stream::to_writer(io::sink()).when_full(WhenFull::Wait);
        let (stream, text) = (builder.start().unwrap(), "x".repeat(100_000));
        let record = || (0..30).for_each(|_| instant!("large", text));
        thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(record)));
        stop_streaming().unwrap();
        assert_eq!((stream.written(), stream.dropped()), (16 * 30, 0));
    });
}

#[test]
fn threads_that_idle_after_a_large_event_leave_the_pool_to_others() {
    isolated(|| {
        set_memory_limit(2 << 20).unwrap();
        let (stream, (done, finished)) = (held_up(), std::sync::mpsc::channel());
        for _ in 0..100 {
            let done = done.clone();
            thread::spawn(move || {
                instant!("large", text = "x".repeat(33_000));
                done.send(()).unwrap();
                thread::sleep(Duration::MAX);
            });
            finished.recv().unwrap();
            flush_trace().unwrap();
        }
        assert_eq!((stream.written(), stream.dropped()), (100, 0));
        assert!(registry().pool.used_bytes() < 1 << 20);
    });
}

#[test]
fn the_limit_comes_from_the_environment_and_a_bad_one_is_named() {
    let program = program(|_| {
        init_from_env();
        instants(10_000);
        println!("dropped: {}", drain().dropped() > 0);
    });
    for (limit, drops, complaint) in [
        ("100KB", true, ""),
        ("1MB", false, ""),
        ("1KB", false, "at least 64 KiB"),
    ] {
        let mut command = program.command("");
        let output = command
            .env("RINGTRACE", "1")
            .env("RINGTRACE_MEMORY_LIMIT", limit)
            .output()
            .unwrap();
        assert!(
            text(&output.stdout).contains(&format!("dropped: {drops}")),
            "{limit}"
        );
        assert!(text(&output.stderr).contains(complaint), "{limit}");
    }
}

#[test]
#[cfg_attr(windows, ignore = "threads start too slowly under Wine")]
fn every_track_can_have_events_waiting() {
    isolated(|| {
        set_enabled(true);
        (0..=MAX_TRACKS).for_each(|_| thread::spawn(|| spans(2)).join().unwrap());
        let snapshot = drain();
        assert_eq!(
            (snapshot.threads.len(), snapshot.refused_tracks),
            (32_768, 1)
        );
        assert_eq!(snapshot.record_count(), 4 * 32_768);
    });
}

/// These ask the kernel, and not the pool.
#[cfg(target_os = "linux")]
mod resident {
    use std::sync::Barrier;

    use super::*;
    use crate::common::eventually;

    /// Without the program's own file.
    fn kib() -> usize {
        let counts = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
        let line = counts
            .lines()
            .find_map(|line| line.strip_prefix("Anonymous:"));
        line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
    }

    /// Takes the pages of the stack that a debug build's first event would.
    #[inline(never)]
    fn use_stack() {
        std::hint::black_box(&mut [1_u8; 128 << 10]);
    }

    /// Has threads run `work` and stay, and waits until they add at most `most` KiB to the process.
    fn assert_crowd_keeps(threads: usize, work: fn(), most: usize) {
        let stream = Stream::to_writer(io::sink()).start().unwrap();
        let step = &*Box::leak(Box::new(Barrier::new(threads + 1)));
        for _ in 0..threads {
            thread::spawn(move || {
                (
                    use_stack(),
                    step.wait(),
                    step.wait(),
                    work(),
                    step.wait(),
                    step.wait(),
                )
            });
        }
        work();
        flush_trace().unwrap();
        let before = (step.wait(), kib(), step.wait(), step.wait()).1;
        flush_trace().unwrap();
        eventually("less memory", || kib() < before + most);
        assert_eq!(stream.dropped(), 0);
    }

    #[test]
    fn memory_goes_back_after_a_burst() {
        // The burst is 62 MiB.
        isolated(|| assert_crowd_keeps(100, || spans(10_000), 14 << 10));
    }

    #[test]
    fn a_thread_that_has_long_recorded_keeps_32_kib() {
        let slowly = || (0..50).for_each(|_| _ = (spans(100), flush_trace()));
        // The pool keeps its first MiB.
        isolated(move || assert_crowd_keeps(100, slowly, 1024 + 100 * 32));
    }

    #[test]
    fn memory_goes_back_when_no_writer_is_left_to_do_it() {
        isolated(|| {
            let takers: [fn(); 3] = [
                || stop_streaming().unwrap(),
                || _ = save_trace("saved.pftrace").unwrap(),
                || clear_trace().unwrap(),
            ];
            held_up();
            for take in takers {
                set_enabled(true);
                let before = kib();
                spans(300_000);
                assert!(kib() > before + 18_000);
                take();
                assert!(kib() < before + 3000, "{before} {}", kib());
            }
        });
    }

    #[test]
    fn a_registered_thread_takes_no_page_fault_for_its_first_spans() {
        let faults = || {
            // SAFETY: `rusage` is plain data, and the call only fills it in.
            unsafe {
                let mut usage = std::mem::zeroed::<libc::rusage>();
                libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
                usage.ru_minflt
            }
        };
        isolated(move || {
            held_up();
            // This brings the code in.
            spans(5000);
            let first_spans = move || {
                register_thread("audio");
                spans(1);
                let before = faults();
                spans(999);
                faults() - before
            };
            // 64 KiB would be 16 of them. One is for the stack.
            assert!(thread::spawn(first_spans).join().unwrap() <= 1);
        });
    }
}
