//! Recording under a global allocator that counts, and that can itself record.
#![cfg(not(ringtrace_off))]

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use common::{Trace, isolated};
use ringtrace::*;

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;
static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);
static RECORDS: AtomicBool = AtomicBool::new(false);
static ATTEMPTED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

fn watch(bytes: isize) {
    CALLS.set(CALLS.get() + 1);
    LIVE_BYTES.fetch_add(bytes, Relaxed);
    if RECORDS.load(Relaxed) {
        ATTEMPTED.fetch_add(1, Relaxed);
        drop(span!("allocator", bytes = bytes));
    }
}

// SAFETY: it is `System`, with some counting.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        watch(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        watch(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn allocator_calls(work: impl FnOnce()) -> u64 {
    let before = CALLS.get();
    work();
    CALLS.get() - before
}

/// Ten events.
fn record_everything(text: &str) {
    let outer = span!(
        text,
        cat = "io",
        int = 1,
        float = 0.5,
        text = text,
        path = std::path::Path::new(text)
    );
    let _inner = span("inner");
    outer.arg("late", text);
    instant!("instant", cat = "io", flag = true);
    instant!("turned away", cat = "gfx");
    instant("instant");
    counter("counter", 1);
    gauge("gauge", 1.0);
    drop(async_span("task"));
    flow("arrow").finish();
}

#[test]
fn with_the_gate_off_nothing_is_allocated() {
    isolated(|| assert_eq!(allocator_calls(|| record_everything("text")), 0));
}

#[test]
fn a_registered_thread_never_allocates_admitted_or_refused() {
    isolated(|| {
        let text = "x".repeat(300);
        for black_box in [false, true] {
            let builder = Stream::builder("trace.json")
                .capacity(1000)
                .categories("-gfx")
                .black_box(black_box);
            let stream = builder.flush_interval(Duration::MAX).start().unwrap();
            register_thread("recorder");
            for _ in 0..3 {
                assert_eq!(
                    allocator_calls(|| (0..100).for_each(|_| record_everything(&text))),
                    0
                );
                flush_trace().unwrap();
            }
            stop_streaming().unwrap();
            assert!(stream.written() > 0 && stream.dropped() > 0);
            assert_eq!(
                stream.written() + stream.dropped() + stream.filtered(),
                3000
            );
        }
        assert!(allocator_calls(|| drop(text)) > 0);
    });
}

#[test]
fn memory_is_flat_over_ten_thousand_threads() {
    isolated(|| {
        let stream = Stream::to_writer(std::io::sink())
            .capacity(4096)
            .start()
            .unwrap();
        let after = |rounds| {
            for _ in 0..rounds {
                let threads: Vec<_> = (0..50)
                    .map(|_| thread::spawn(|| record_everything("text")))
                    .collect();
                threads
                    .into_iter()
                    .for_each(|thread| thread.join().unwrap());
                flush_trace().unwrap();
            }
            // Rings are mapped, not allocated.
            let mappings = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
            let size = |line: &str| {
                let (from, to) = line.split(' ').next()?.split_once('-')?;
                Some(u64::from_str_radix(to, 16).ok()? - u64::from_str_radix(from, 16).ok()?)
            };
            let writable: u64 = mappings
                .lines()
                .filter(|line| line.contains(" rw-p "))
                .filter_map(size)
                .sum();
            drop(mappings);
            (LIVE_BYTES.load(Relaxed), writable)
        };
        let ((warm, mapped_warm), (end, mapped_end)) = (after(20), after(180));
        // 9,000 rings that stayed would be over 1 GiB.
        assert!(
            mapped_end < mapped_warm + (256 << 20),
            "from {mapped_warm} to {mapped_end} bytes mapped"
        );
        // The batch's buffer may still grow a little; a leak of 32 bytes a thread would pass this.
        assert!(end - warm < 256 << 10, "from {warm} to {end} bytes");
        assert_eq!((stream.written(), stream.dropped()), (110_000, 0));
    });
}

#[test]
fn an_allocator_that_records_and_waits_never_stalls_the_librarys_threads() {
    isolated(|| {
        RECORDS.store(true, Relaxed);
        let flight = Stream::flight_recorder(Duration::from_secs(1), 1 << 20);
        for builder in [
            flight.dump_when_slower_than("slow", Duration::from_micros(1), "slow.json"),
            Stream::builder("trace.json").rotate(4096, 2).gzip(true),
            Stream::to_writer(std::io::Cursor::new([0; 0])),
        ] {
            let stream = builder
                .capacity(4)
                .when_full(WhenFull::Wait)
                .start()
                .unwrap();
            for _ in 0..100 {
                drop((
                    span("slow"),
                    stream.error(),
                    thread::sleep(Duration::from_micros(100)),
                ));
            }
            assert_eq!(stop_streaming().is_err(), stream.error().is_some());
        }
    });
}

#[test]
fn an_allocator_may_record_through_every_call_and_the_books_balance() {
    isolated(|| {
        set_enabled(true);
        RECORDS.store(true, Relaxed);
        let mut streams = Vec::new();
        for (round, policy) in [WhenFull::Drop, WhenFull::Wait, WhenFull::Wait]
            .into_iter()
            .enumerate()
        {
            let builder = Stream::builder(format!("{round}.json"))
                .capacity(16 + round)
                .when_full(policy);
            streams.push(builder.black_box(round == 2).start().unwrap());
            let work = || {
                (0..200).for_each(|n| drop(std::hint::black_box(vec![0_u8; n])));
                register_thread("allocating");
                flush_trace().unwrap();
                drain();
                save_trace(format!("{:?}.json", thread::current().id())).unwrap();
            };
            [(); 3]
                .map(|()| thread::spawn(work))
                .into_iter()
                .for_each(|thread| thread.join().unwrap());
        }
        RECORDS.store(false, Relaxed);
        // The first stop ends the writer that could still be in the allocator; the second takes what that left.
        streams.push(Stream::builder("3.json").start().unwrap());
        stop_streaming().unwrap();
        assert_eq!(
            streams
                .iter()
                .map(|stream| stream.written() + stream.dropped())
                .sum::<u64>(),
            ATTEMPTED.load(Relaxed)
        );
        (0..4).for_each(|round| Trace::read(format!("{round}.json")).assert_well_formed());
    });
}
