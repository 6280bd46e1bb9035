//! Drops at 1M spans a second, with default settings, beside twice as many busy threads as there are cores.
//!
//! `cargo run --release --manifest-path benches/Cargo.toml --bin contended [FILE_NAME [SECONDS [CAPACITY]]]`

use std::thread;
use std::time::{Duration, Instant};

use ringtrace::{Stream, span};
use ringtrace_benches::paced;

fn main() {
    let mut args = std::env::args().skip(1);
    let name = args.next().unwrap_or("trace.json".into());
    let seconds = args
        .next()
        .map_or(60, |seconds| seconds.parse().expect("a number of seconds"));
    let capacity = args
        .next()
        .map_or(ringtrace::DEFAULT_BUFFER_LIMIT, |records| {
            records.parse().expect("a number of records")
        });
    let folder = tempfile::tempdir().unwrap();
    let stream = Stream::builder(folder.path().join(name))
        .capacity(capacity)
        .start()
        .unwrap();
    for _ in 0..2 * thread::available_parallelism().unwrap().get() {
        thread::spawn(|| (0..u64::MAX).for_each(|n| _ = std::hint::black_box(n)));
    }
    let start = Instant::now();
    // Batches of 10 ms, since a thread that sleeps a thousand times a second falls behind under this load.
    paced(100, Duration::from_secs(seconds), || {
        (0..10_000).for_each(|_| drop(span("work")))
    });
    let elapsed = start.elapsed().as_secs_f64();
    ringtrace::stop_streaming().unwrap();
    let (written, dropped) = (stream.written(), stream.dropped());
    assert_eq!(written + dropped, seconds * 1_000_000);
    println!(
        "{:.2}M spans a second: {written} written, {dropped} dropped",
        seconds as f64 / elapsed
    );
}
