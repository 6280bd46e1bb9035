//! The clock. Recording reads raw ticks; the reading side turns them into nanoseconds.

mod counter;
mod timeline;

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Instant, SystemTime};

pub(crate) use counter::read as counter_ticks;
pub(crate) use timeline::Segment;
use timeline::{Sample, Timeline};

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

/// The length of a tick, averaged over the time since the origin. It takes no lock.
pub(crate) fn nanos_per_tick() -> f64 {
    init();
    if !uses_counter() {
        return 1.0;
    }
    let now = sample();
    now.nanos as f64 / now.ticks.saturating_sub(origin().ticks).max(1) as f64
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
        lock(TIMELINE.get()).segment_at(ticks, sample)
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
