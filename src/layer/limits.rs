//! The durations that matter to the latest stream.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::os::{PerProcess, lock};
use ringtrace_core::clock;

// Relaxed throughout: a stream sets these before it opens the gate, and a stale value only decides
// for one span as the stream before would have.
static MIN_NANOS: AtomicU64 = AtomicU64::new(0);
/// No life that is shorter than this many ticks is over a limit.
static SLOW_TICKS: AtomicU64 = AtomicU64::new(u64::MAX);
static SLOW: PerProcess<Mutex<Vec<(String, Duration, PathBuf)>>> = PerProcess::new(Mutex::default);

/// Takes a stream's `min_duration` and its `dump_when_slower_than` rules.
pub(crate) fn set(min_duration: Duration, slow_spans: &[(String, Duration, PathBuf)]) {
    let nanos = u64::try_from(min_duration.as_nanos()).unwrap_or(u64::MAX);
    MIN_NANOS.store(nanos, Ordering::Relaxed);
    let mut rules = slow_spans.to_vec();
    std::mem::swap(&mut rules, &mut lock(SLOW.get()));
    // Halved, because a tick's length is only roughly known in a young process.
    let ticks = |limit: Duration| (limit.as_nanos() as f64 / clock::nanos_per_tick() / 2.0) as u64;
    let shortest = slow_spans.iter().map(|rule| rule.1).min();
    SLOW_TICKS.store(shortest.map_or(u64::MAX, ticks), Ordering::Relaxed);
}

pub(super) fn duration(ticks: u64) -> Duration {
    Duration::from_nanos((ticks as f64 * clock::nanos_per_tick()) as u64)
}

/// Whether a slice of this many ticks is sure to be in the file, and to have an inside.
pub(super) fn keeps_slice(ticks: u64) -> bool {
    let shortest = Duration::from_nanos(MIN_NANOS.load(Ordering::Relaxed).max(8));
    duration(ticks) > shortest + shortest / 8
}

/// Whether a life that began at `since` may have been too long.
#[inline]
pub(super) fn may_be_slow(since: u64) -> bool {
    let limit = SLOW_TICKS.load(Ordering::Relaxed);
    limit != u64::MAX && clock::ticks().saturating_sub(since) > limit
}

/// Whether a span called `name` asks for a dump if it lasts this many ticks.
pub(super) fn is_slow(name: &str, ticks: u64) -> bool {
    let lasted = duration(ticks);
    let rules = lock(SLOW.get());
    rules.iter().any(|rule| rule.0 == name && lasted > rule.1)
}
