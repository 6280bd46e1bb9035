//! The clock. Recording reads raw ticks; the reading side turns them into nanoseconds.

mod counter;
mod timeline;

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Instant, SystemTime};

pub use counter::read as counter_ticks;
pub use timeline::Segment;
use timeline::{LONG_TICKS, Sample, Timeline};

use crate::os::{OnceBox, PerProcess, lock};

/// `std` has no clock on bare wasm, and panics if asked.
const HAS_CLOCK: bool = !cfg!(all(target_family = "wasm", target_os = "unknown"));

/// The moment that is `ts` 0, on each clock.
struct Origin {
    ticks: u64,
    instant: Instant,
    unix_nanos: u64,
}

static ORIGIN: OnceBox<Origin> = OnceBox::new();
static USES_COUNTER: AtomicBool = AtomicBool::new(false);
static TIMELINE: PerProcess<Mutex<Timeline>> =
    PerProcess::new(|| Mutex::new(Timeline::new(origin().ticks)));

fn origin() -> &'static Origin {
    ORIGIN.get_or_init(|| {
        let uses_counter = cfg!(miri) || !counter::is_unwanted() && counter::is_trusted();
        // Relaxed: threads that race here store the same. The box publishes it, and so does the gate.
        USES_COUNTER.store(uses_counter, Ordering::Relaxed);
        let (ticks, instant) = if uses_counter {
            read_both(Instant::now)
        } else {
            (0, Instant::now())
        };
        let wall = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
        let unix_nanos = wall.unwrap_or_default().saturating_sub(instant.elapsed());
        Origin {
            ticks,
            instant,
            unix_nanos: unix_nanos.as_nanos() as u64,
        }
    })
}

/// The counter and the OS clock at one moment: the tightest of a few tries, since any one of them
/// may be interrupted.
fn read_both<T: Ord>(now: impl Fn() -> T) -> (u64, T) {
    let attempt = || {
        let before = counter::read();
        let instant = now();
        let width = counter::read().wrapping_sub(before);
        (width, before.wrapping_add(width / 2), instant)
    };
    let (_, ticks, instant) = attempt().min(attempt()).min(attempt());
    (ticks, instant)
}

fn sample() -> Sample {
    let origin = origin();
    let (ticks, instant) = read_both(Instant::now);
    let nanos = instant.duration_since(origin.instant).as_nanos() as u64;
    Sample { ticks, nanos }
}

/// An OS clock that a time daemon does not hurry or hold back, where there is one. chrony does by up to 8%.
fn unslewed_nanos() -> u64 {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    // SAFETY: zeroes are a valid `timespec`, and it is valid for writes.
    unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        if libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &mut time) == 0 {
            return time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
        }
    }
    os_ticks()
}

/// The counter's rate now, within about 0.05%. It spins for 250 µs, or longer where clocks are slow to read.
#[cold]
fn measure_rate() -> Sample {
    let sample = || {
        let (ticks, nanos) = read_both(unslewed_nanos);
        Sample { ticks, nanos }
    };
    let start = sample();
    // A sample is the tightest of three readings, so it is off by less than a third of what it takes.
    let cost = (0..3)
        .map(|_| sample())
        .map(|first| sample().since(first).nanos);
    let wanted = (1000 * cost.min().unwrap_or(0)).max(250_000);
    loop {
        let stretch = sample().since(start);
        if stretch.nanos >= wanted || stretch.ticks >= LONG_TICKS {
            return stretch;
        }
    }
}

/// Chooses the clock and fixes its origin, once.
pub fn init() {
    if HAS_CLOCK {
        origin();
    }
}

/// Whether [`ticks`] is [`counter_ticks`]. Valid after [`init`].
#[inline(always)]
pub fn uses_counter() -> bool {
    USES_COUNTER.load(Ordering::Relaxed)
}

/// Now, in ticks. Valid after [`init`].
#[inline(always)]
pub fn ticks() -> u64 {
    if uses_counter() {
        counter::read()
    } else {
        os_ticks()
    }
}

#[cold]
fn os_ticks() -> u64 {
    if HAS_CLOCK {
        origin().instant.elapsed().as_nanos() as u64
    } else {
        0
    }
}

/// The length of a tick: the average since the origin, unless a suspend has spoiled that. It takes no lock.
pub fn nanos_per_tick() -> f64 {
    static MEASURED: OnceBox<Sample> = OnceBox::new();
    init();
    if !uses_counter() {
        return 1.0;
    }
    let average = sample().since(Sample {
        ticks: origin().ticks,
        nanos: 0,
    });
    let measured = (average.ticks >= LONG_TICKS).then(|| *MEASURED.get_or_init(measure_rate));
    let rate = measured
        .filter(|rate| !rate.agrees_with(average))
        .unwrap_or(average);
    rate.nanos as f64 / rate.ticks as f64
}

/// The origin, in ticks and on the OS clock. `None` where there is no clock.
pub fn start() -> Option<(u64, Instant)> {
    HAS_CLOCK.then(|| (origin().ticks, origin().instant))
}

/// The wall-clock time of `ts` 0, in nanoseconds since 1970.
pub fn unix_origin() -> u64 {
    if HAS_CLOCK { origin().unix_nanos } else { 0 }
}

/// The piece of the ticks-to-nanoseconds mapping that covers `ticks`.
#[cold]
pub fn segment_at(ticks: u64) -> Segment {
    init();
    if uses_counter() {
        lock(TIMELINE.get()).segment_at(ticks, sample(), measure_rate)
    } else {
        Segment::IDENTITY
    }
}

/// Nanoseconds since the process's origin, on the clock that records are on. Divide by 1000 for a `ts`.
///
/// ```
/// # use ringtrace_core as ringtrace;
/// let before = ringtrace::clock_nanos();
/// assert!(ringtrace::clock_nanos() >= before);
/// ```
pub fn clock_nanos() -> u64 {
    thread_local! {
        static CURRENT: Cell<Segment> = const { Cell::new(Segment::EMPTY) };
    }
    init();
    let now = ticks();
    if !CURRENT.get().covers(now) {
        CURRENT.set(segment_at(now));
    }
    CURRENT.get().nanos_at(now)
}
