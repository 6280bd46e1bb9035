//! Figures that only ringtrace has.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use ringtrace::{Stream, WhenFull, span};
use ringtrace_benches::{memory_mib, quantile};

use crate::measure::to_disk;
use crate::tracers::{PLAIN, Ringtrace, Tracer};

pub const LABELS: [(&str, &str); 8] = [
    ("M spans a second that a bare write() can take", "write"),
    ("  JSON to disk, in turns with it", "json"),
    ("  as a share of it", "share"),
    ("ns a span that a full ring refuses", "refused"),
    ("ns a span that a category turns away", "category"),
    ("us to start a stream", "start"),
    ("us for a thread's first span", "first"),
    ("peak MiB for 20M spans", "memory"),
];

/// The long ones run once.
pub fn measures(round: usize) -> impl Iterator<Item = &'static str> {
    ["cheap", "start", "write", "memory"]
        .into_iter()
        .take(if round == 1 { 4 } else { 3 })
}

fn median_nanos(count: u32, work: impl Fn()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        (0..count).for_each(|_| work());
        start.elapsed().as_nanos() as f64 / f64::from(count)
    };
    quantile((0..41).map(time).collect(), 0.5)
}

pub fn run(measure: &str, path: &Path) {
    match measure {
        "cheap" => {
            let stream = Stream::builder(path)
                .capacity(2)
                .flush_interval(Duration::MAX)
                .categories("io,db,-db.pool")
                .start()
                .unwrap();
            println!(
                "category {}",
                median_nanos(10_000, || drop(span!("away", cat = "db.pool")))
            );
            assert_eq!(stream.dropped(), 0);
            println!("refused {}", median_nanos(10_000, || drop(span("refused"))));
            assert_eq!(stream.dropped(), 41 * 10_000 - 1);
        }
        "start" => {
            let micros = |work: &dyn Fn()| {
                let start = Instant::now();
                work();
                start.elapsed().as_secs_f64() * 1e6
            };
            println!(
                "start {}",
                micros(&|| drop(Stream::builder(path).start().unwrap()))
            );
            let first_span = |_| {
                thread::spawn(move || micros(&|| drop(span("first"))))
                    .join()
                    .unwrap()
            };
            println!("first {}", quantile((0..21).map(first_span).collect(), 0.5));
        }
        "write" => {
            // As many bytes as 2M spans of JSON, in writes of the same size. The two take turns and each file is
            // deleted, since a page that the kernel has just freed costs far less than a fresh one in a virtual machine.
            let chunk = vec![b'x'; 256 << 10];
            let bare = || {
                let mut file = std::fs::File::create(path).unwrap();
                (0..2_000_000 * 83 / chunk.len())
                    .for_each(|_| std::io::Write::write_all(&mut file, &chunk).unwrap());
            };
            let stream = || _ = to_disk(Ringtrace::<PLAIN>::start(path), 2_000_000);
            let mut best = [0.0_f64; 2];
            for _ in 0..8 {
                for (work, best) in [&bare as &dyn Fn(), &stream].into_iter().zip(&mut best) {
                    let start = Instant::now();
                    work();
                    *best = best.max(2.0 / start.elapsed().as_secs_f64());
                    std::fs::remove_file(path).unwrap();
                }
            }
            println!(
                "write {}\njson {}\nshare {}",
                best[0],
                best[1],
                best[1] / best[0]
            );
        }
        _ => {
            let builder = Stream::builder(path).when_full(WhenFull::Wait);
            builder.start().unwrap();
            to_disk(Ringtrace::<PLAIN>, 20_000_000);
            println!("memory {}", memory_mib("VmHWM"));
        }
    }
}
