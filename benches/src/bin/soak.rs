//! Ten minutes at 1M spans a second, with rotation and threads that come and go. It fails on a drop, on
//! memory that grows, on a disk over its bound, or on a clock that has drifted.
//!
//! `cargo run --release --manifest-path benches/Cargo.toml --bin soak [SECONDS]`

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ringtrace::{Stream, clock_nanos, instant, span};
use ringtrace_benches::{memory_mib, paced};

const SEGMENT_BYTES: u64 = 32 << 20;
const KEEP: usize = 4;
/// For a segment's last event and its tail.
const SLACK_BYTES: u64 = 4096;

fn spans(count: u32) {
    let _batch = span("batch");
    (1..count).for_each(|_| drop(span("work")));
}

fn segments(folder: &Path) -> Vec<fs::DirEntry> {
    fs::read_dir(folder).unwrap().flatten().collect()
}

/// The OS clock's reading at a moment, within a microsecond, and what `at_that_moment` gave.
fn timed<T>(at_that_moment: impl Fn() -> T) -> (Instant, T) {
    loop {
        let (before, value) = (Instant::now(), at_that_moment());
        if before.elapsed() < Duration::from_micros(1) {
            return (before, value);
        }
    }
}

fn main() {
    let seconds = std::env::args()
        .nth(1)
        .map_or(600, |seconds| seconds.parse().expect("a number of seconds"));
    let folder = tempfile::tempdir().unwrap();
    let stream = Stream::builder(folder.path().join("trace.json"))
        .rotate(SEGMENT_BYTES, KEEP)
        .start()
        .unwrap();
    let (start, start_nanos) = timed(clock_nanos);
    let (mut batches, mut memory, mut most_disk) = (0_u64, Vec::new(), 0);
    paced(1000, Duration::from_secs(seconds), || {
        batches += 1;
        if batches % 10 == 0 {
            thread::spawn(|| spans(1000));
        } else {
            spans(1000);
        }
        if batches % 250 == 0 {
            memory.push(memory_mib("VmRSS"));
            most_disk = most_disk.max(
                segments(folder.path())
                    .iter()
                    .flat_map(fs::DirEntry::metadata)
                    .map(|about| about.len())
                    .sum(),
            );
        }
    });
    thread::sleep(Duration::from_millis(100));
    let (end, ()) = timed(|| instant("end"));
    ringtrace::stop_streaming().unwrap();

    let mut paths: Vec<_> = segments(folder.path())
        .iter()
        .map(fs::DirEntry::path)
        .collect();
    paths.sort();
    let text: String = paths
        .iter()
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    let last = &text[text.rfind(r#""name":"end""#).expect("the last instant")..];
    let ts: f64 = last
        .split(r#""ts":"#)
        .nth(1)
        .and_then(|rest| rest.split(',').next()?.parse().ok())
        .unwrap();
    let drift = ts - start_nanos as f64 / 1e3 - (end - start).as_secs_f64() * 1e6;
    let [early, late] = [&memory[..memory.len() / 2], &memory[memory.len() / 2..]]
        .map(|half| half.iter().copied().fold(0.0, f64::max));
    let bound = KEEP as u64 * (SEGMENT_BYTES + SLACK_BYTES);

    println!(
        "{} written and {} dropped in {:.0} s, on {} threads",
        stream.written(),
        stream.dropped(),
        (end - start).as_secs_f64(),
        batches / 10 + 1
    );
    println!("memory: at most {early:.1} MiB in the first half, {late:.1} MiB in the second");
    println!("disk: at most {most_disk} bytes of {bound}");
    println!("the last event is {drift:.2} us from the OS monotonic clock");
    assert!(
        stream.dropped() == 0
            && stream.written() > 1000 * batches
            && late < early + 2.0
            && most_disk <= bound
            && drift.abs() < 100.0
    );
}
