//! What spans with arguments cost beside the floor, in memory and in the black box.
//!
//! The kinds of span take turns, a burst each, and so do the two streams. The writer empties the ring between bursts.

use std::hint::black_box;
use std::time::{Duration, Instant};

use ringtrace::{Stream, span};
use ringtrace_benches::{quantile, ticks};

/// It fits in an empty ring.
const BURST: u64 = 10_000;
const STREAMS: usize = 40;
const ROUNDS: usize = 15;

/// Nanoseconds a span.
#[inline(never)]
fn burst(span: impl Fn(u64)) -> f64 {
    ringtrace::flush_trace().unwrap();
    let start = Instant::now();
    (0..BURST).for_each(span);
    start.elapsed().as_nanos() as f64 / BURST as f64
}

fn main() {
    let text = black_box("twenty bytes of text");
    let kinds: [(&str, &dyn Fn() -> f64); 4] = [
        ("The floor", &|| burst(|_| _ = (ticks(), ticks()))),
        ("Empty", &|| burst(|_| drop(span("span")))),
        ("Two integers", &|| {
            burst(|n| drop(span!("span", a = n, b = n ^ 0x5555)))
        }),
        ("An integer and 20 bytes of text", &|| {
            burst(|n| drop(span!("span", n, text)))
        }),
    ];
    let folder = tempfile::tempdir().unwrap();
    let mut times: [[Vec<f64>; 2]; 4] = Default::default();
    for boxed in (0..STREAMS).map(|stream| stream % 2) {
        let stream = Stream::builder(folder.path().join("trace.json"))
            .flush_interval(Duration::MAX)
            .black_box(boxed == 1)
            .start()
            .unwrap();
        ringtrace::register_thread("bench");
        for _ in 0..ROUNDS {
            for ((_, run), times) in kinds.iter().zip(&mut times) {
                times[boxed].push(run());
            }
        }
        ringtrace::stop_streaming().unwrap();
        assert_eq!(
            (stream.written(), stream.dropped()),
            (3 * ROUNDS as u64 * BURST, 0)
        );
    }
    println!(
        "| ns a span, and ÷ floor | Best burst | Median | In the black box: best | Median |\n|---|--:|--:|--:|--:|"
    );
    for ((name, _), own) in kinds.iter().zip(&times) {
        let cells = [(0, 0.0), (0, 0.5), (1, 0.0), (1, 0.5)].map(|(boxed, share)| {
            let [nanos, floor] =
                [own, &times[0]].map(|times| quantile(times[boxed].clone(), share));
            format!("{nanos:.1}, {:.2}×", nanos / floor)
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
}
