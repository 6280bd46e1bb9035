//! The clock. Recording reads raw ticks; the reading side turns them into nanoseconds.

mod counter;
mod timeline;

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Instant, SystemTime};

pub(crate) use counter::read as counter_ticks;
pub(crate) use timeline::Segment;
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
        let uses_counter = !counter::is_unwanted() && counter::is_trusted();
        // Relaxed: threads that race here store the same. The box publishes it, and so does the gate.
        USES_COUNTER.store(uses_counter, Ordering::Relaxed);
        let (ticks, instant) = if uses_counter {
            read_both()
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
fn read_both() -> (u64, Instant) {
    let attempt = || {
        let before = counter::read();
        let instant = Instant::now();
        let width = counter::read().wrapping_sub(before);
        (width, before.wrapping_add(width / 2), instant)
    };
    let (_, ticks, instant) = attempt().min(attempt()).min(attempt());
    (ticks, instant)
}

fn sample() -> Sample {
    let origin = origin();
    let (ticks, instant) = read_both();
    let nanos = instant.duration_since(origin.instant).as_nanos() as u64;
    Sample { ticks, nanos }
}

/// The counter's rate now, within about 0.05%. It spins for 250 µs, or longer where clocks are slow to read.
#[cold]
fn measure_rate() -> Sample {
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
pub(crate) fn init() {
    if HAS_CLOCK {
        origin();
    }
}

/// Whether [`ticks`] is [`counter_ticks`]. Valid after [`init`].
#[inline(always)]
pub(crate) fn uses_counter() -> bool {
    USES_COUNTER.load(Ordering::Relaxed)
}

/// Now, in ticks. Valid after [`init`].
#[inline(always)]
pub(crate) fn ticks() -> u64 {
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
pub(crate) fn nanos_per_tick() -> f64 {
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
pub(crate) fn start() -> Option<(u64, Instant)> {
    HAS_CLOCK.then(|| (origin().ticks, origin().instant))
}

/// The wall-clock time of `ts` 0, in nanoseconds since 1970.
pub(crate) fn unix_origin() -> u64 {
    if HAS_CLOCK { origin().unix_nanos } else { 0 }
}

/// The piece of the ticks-to-nanoseconds mapping that covers `ticks`.
#[cold]
pub(crate) fn segment_at(ticks: u64) -> Segment {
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
