//! The workloads, the same for every tracer.

use std::hint::black_box;
use std::path::Path;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ringtrace_benches::{memory_mib, os_clock, paced, quantile, ticks};

use crate::tracers::{MIXED_SPANS, Tracer};

pub const MEASURES: [&str; 10] = [
    "empty", "args", "mixed", "threads", "off", "tail", "disk", "paced", "crowd", "loaded",
];

/// Spans in one call of [`Tracer::batch`].
pub const BATCH: u64 = 1000;
/// Timed spans come in bursts with a pause between them, so that no tracer's writer is overrun.
const BURST_BATCHES: u64 = 10;
const BURSTS: u64 = 40;
const PAUSE: Duration = Duration::from_millis(5);
const DISK_SPANS: u64 = 2_000_000;
const CROWD: u64 = 200;
const LOADED_SPANS: u64 = 1_000_000;

/// Has `malloc` fill what it hands out meanwhile. A buffer that a tracer reserves then takes its page faults
/// outside the timed part, as our ring does.
fn touching_new_memory(work: impl FnOnce()) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap();
    // SAFETY: it changes only what fresh and freed memory holds.
    let fill = |byte| assert_eq!(unsafe { libc::mallopt(libc::M_PERTURB, byte) }, 1);
    fill(1);
    work();
    fill(0);
}

/// Each burst's nanoseconds a span. `batch` records [`BATCH`] spans.
fn bursts<T: Tracer>(tracer: &T, together: &Barrier, mut batch: impl FnMut()) -> Vec<f64> {
    touching_new_memory(|| tracer.begin_thread());
    let burst = |_| {
        together.wait();
        let start = Instant::now();
        (0..BURST_BATCHES).for_each(|_| tracer.batch(&mut batch));
        let elapsed = start.elapsed();
        together.wait();
        tracer.end_frame();
        thread::sleep(PAUSE);
        elapsed.as_nanos() as f64 / (BURST_BATCHES * BATCH) as f64
    };
    let times = (0..BURSTS).map(burst).collect();
    tracer.end_thread();
    times
}

fn empty_spans(tracer: &impl Tracer) {
    (0..BATCH).for_each(|_| tracer.empty());
}

/// Records `spans` flat out, and waits until they are in the file. Returns the nanoseconds a span of the recording.
pub fn to_disk(tracer: impl Tracer, spans: u64) -> f64 {
    tracer.begin_thread();
    let start = Instant::now();
    for batch in 1..=spans / BATCH {
        tracer.batch(&mut || empty_spans(&tracer));
        if batch % BURST_BATCHES == 0 {
            tracer.end_frame();
        }
    }
    let nanos = start.elapsed().as_nanos() as f64 / spans as f64;
    tracer.end_thread();
    tracer.finish();
    nanos
}

/// Records 1M spans a second for two seconds, and returns the peak memory.
pub fn at_a_steady_rate(tracer: impl Tracer) -> f64 {
    tracer.begin_thread();
    let mut batches = 0;
    paced(1000, Duration::from_secs(2), || {
        tracer.batch(&mut || empty_spans(&tracer));
        batches += 1;
        if batches % BURST_BATCHES == 0 {
            tracer.end_frame();
        }
    });
    tracer.end_thread();
    tracer.finish();
    memory_mib("VmHWM")
}

/// Has many threads record a burst each, one after another, and stay. Returns the memory then.
fn in_a_crowd(tracer: impl Tracer) -> f64 {
    let (turn, end) = (Barrier::new(2), Barrier::new(CROWD as usize + 1));
    let memory = thread::scope(|scope| {
        for _ in 0..CROWD {
            scope.spawn(|| {
                tracer.begin_thread();
                (0..BURST_BATCHES).for_each(|_| tracer.batch(&mut || empty_spans(&tracer)));
                turn.wait();
                end.wait();
                tracer.end_thread();
            });
            turn.wait();
            tracer.end_frame();
            thread::sleep(PAUSE);
        }
        (memory_mib("VmRSS"), end.wait()).0
    });
    tracer.finish();
    memory
}

pub fn run<T: Tracer>(measure: &str, path: &Path) {
    let alone = Barrier::new(1);
    let report_spans = |spans: u64| println!("spans {}", spans + spans / BATCH * T::SPANS_A_BATCH);
    if measure == "off" {
        if let Some(tracer) = T::off() {
            let tracer = black_box(&tracer);
            println!(
                "off {}",
                quantile(
                    bursts(&crate::tracers::Floor, &alone, || empty_spans(tracer)),
                    0.5
                )
            );
        }
        return;
    }
    if measure == "args" && !T::HAS_ARGS {
        return;
    }
    let tracer = T::start(path);
    if measure == "paced" {
        println!("paced {}", at_a_steady_rate(tracer));
        return report_spans(2000 * BATCH);
    }
    if measure == "crowd" {
        println!("crowd {}", in_a_crowd(tracer));
        return report_spans(CROWD * BURST_BATCHES * BATCH);
    }
    if measure == "loaded" {
        for _ in 0..4 {
            thread::spawn(|| (0..u64::MAX).for_each(|n| _ = black_box(n)));
        }
        println!("loaded {}", to_disk(tracer, LOADED_SPANS));
        return report_spans(LOADED_SPANS);
    }
    if measure == "disk" {
        let (start, cpu) = (Instant::now(), os_clock(libc::CLOCK_PROCESS_CPUTIME_ID));
        println!("sustained {}", to_disk(tracer, DISK_SPANS));
        println!(
            "rate {}",
            DISK_SPANS as f64 / start.elapsed().as_secs_f64() / 1e6
        );
        println!(
            "cpu {}",
            (os_clock(libc::CLOCK_PROCESS_CPUTIME_ID) - cpu).as_secs_f64()
        );
        println!("memory {}", memory_mib("VmHWM"));
        return report_spans(DISK_SPANS);
    }
    let figures = match measure {
        "empty" => bursts(&tracer, &alone, || empty_spans(&tracer)),
        "args" => bursts(&tracer, &alone, || {
            (0..BATCH).for_each(|n| tracer.with_args(n, n ^ 0x5555))
        }),
        "mixed" => bursts(&tracer, &alone, || {
            (0..BATCH / MIXED_SPANS).for_each(|_| tracer.mixed())
        }),
        "threads" => thread::scope(|scope| {
            let (tracer, both) = (&tracer, &*Box::leak(Box::new(Barrier::new(2))));
            let threads =
                [(); 2].map(|()| scope.spawn(move || bursts(tracer, both, || empty_spans(tracer))));
            threads.map(|thread| thread.join().unwrap()).concat()
        }),
        _ => vec![tail(&tracer)],
    };
    println!("{measure} {}", quantile(figures, 0.5));
    tracer.finish();
    report_spans(BURSTS * BURST_BATCHES * BATCH * if measure == "threads" { 2 } else { 1 });
}

/// The 99.9th percentile of single spans, in nanoseconds. It includes one more read of the counter.
fn tail(tracer: &impl Tracer) -> f64 {
    let mut samples = vec![1.0; (BURSTS * BURST_BATCHES * BATCH) as usize];
    let mut places = samples.iter_mut();
    let (start, first) = (Instant::now(), ticks());
    bursts(tracer, &Barrier::new(1), || {
        for place in places.by_ref().take(BATCH as usize) {
            let before = ticks();
            tracer.empty();
            *place = (ticks() - before) as f64;
        }
    });
    let nanos_a_tick = start.elapsed().as_nanos() as f64 / (ticks() - first) as f64;
    quantile(samples, 0.999) * nanos_a_tick
}
