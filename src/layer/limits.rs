//! The latest stream's `min_duration` and `dump_when_slower_than` rules, and whether it rotates.
//!
//! An arrow must not start in a slice that the first drops. The second apply to a span's whole duration,
//! which the writer cannot tell from its slices.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use crate::os::{PerProcess, lock};
use ringtrace_core::clock;

// Relaxed throughout: a stream sets these before it opens the gate, and a stale value only
// treats one span as the previous stream would have.
static ROTATES: AtomicBool = AtomicBool::new(false);
static MIN_NANOS: AtomicU64 = AtomicU64::new(0);
/// A span that lasts fewer ticks than this breaks no rule in `SLOW_RULES`.
static SLOW_TICKS: AtomicU64 = AtomicU64::new(u64::MAX);
static SLOW_RULES: PerProcess<Mutex<Vec<(String, Duration, PathBuf)>>> =
    PerProcess::new(Mutex::default);

/// Takes a stream's settings.
pub(crate) fn set(
    min_duration: Duration,
    slow_spans: &[(String, Duration, PathBuf)],
    rotates: bool,
) {
    ROTATES.store(rotates, Ordering::Relaxed);
    let nanos = u64::try_from(min_duration.as_nanos()).unwrap_or(u64::MAX);
    MIN_NANOS.store(nanos, Ordering::Relaxed);
    let mut rules = slow_spans.to_vec();
    std::mem::swap(&mut rules, &mut lock(SLOW_RULES.get()));
    // Halved, because a tick's length is only roughly known in a young process.
    let ticks = |limit: Duration| (limit.as_nanos() as f64 / clock::nanos_per_tick() / 2.0) as u64;
    let shortest = slow_spans.iter().map(|rule| rule.1).min();
    SLOW_TICKS.store(shortest.map_or(u64::MAX, ticks), Ordering::Relaxed);
}

pub(super) fn rotates() -> bool {
    ROTATES.load(Ordering::Relaxed)
}

pub(super) fn duration(ticks: u64) -> Duration {
    Duration::from_nanos((ticks as f64 * clock::nanos_per_tick()) as u64)
}

/// Whether a slice of this many ticks is sure to be in the file, and long enough for an arrow to start in.
pub(super) fn keeps_slice(ticks: u64) -> bool {
    let shortest = Duration::from_nanos(MIN_NANOS.load(Ordering::Relaxed).max(8));
    duration(ticks) > shortest + shortest / 8
}

/// A cheap test before [`is_slow`], for a span that began at the ticks `start`.
#[inline]
pub(super) fn may_be_slow(start: u64) -> bool {
    let limit = SLOW_TICKS.load(Ordering::Relaxed);
    limit != u64::MAX && start != 0 && clock::ticks().saturating_sub(start) > limit
}

/// Whether a span that has these `names` causes a dump if it lasts this many ticks.
pub(super) fn is_slow(names: [&str; 2], ticks: u64) -> bool {
    let lasted = duration(ticks);
    let rules = lock(SLOW_RULES.get());
    rules
        .iter()
        .any(|rule| names.contains(&&*rule.0) && lasted > rule.1)
}
