//! Chooses the period: as short as the cost of sampling and the number of live samples allow.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

/// A sample that took more nanoseconds was held up by something else.
const MAX_COST: u64 = 8000;

pub struct Limits {
    /// The period, in bytes, of a program that allocates little.
    pub shortest: u64,
    /// The longest that the cost leads to.
    pub longest: u64,
    /// Sampling takes one part in this many of one core's time.
    pub parts: u64,
    /// Samples may run this far ahead of that share, in nanoseconds. The period rises with the debt.
    pub max_debt: u64,
    /// The period doubles with each so many live samples, so their number grows with the logarithm of the heap's size.
    pub doubling: usize,
}

/// All orderings are Relaxed: any period gives right estimates.
pub struct Pace {
    limits: Limits,
    /// The time by which the samples so far are paid for.
    paid_at: AtomicU64,
    longest_used: AtomicU64,
}

/// In nanoseconds. A step of this clock only disturbs the pace for a moment.
pub fn now() -> u64 {
    let since = SystemTime::UNIX_EPOCH.elapsed();
    since.map_or(0, |it| it.as_nanos() as u64)
}

impl Pace {
    pub const fn new(limits: Limits) -> Self {
        Self {
            limits,
            paid_at: AtomicU64::new(0),
            longest_used: AtomicU64::new(0),
        }
    }

    pub fn period(&self, live_samples: usize, now: u64) -> u64 {
        let Limits {
            shortest,
            longest,
            max_debt,
            doubling,
            ..
        } = self.limits;
        let debt = self.paid_at.load(Relaxed).saturating_sub(now).min(max_debt);
        let for_cost = (longest / shortest).ilog2() as f64 * debt as f64 / max_debt as f64;
        let for_room = live_samples as f64 / doubling as f64;
        let period = (shortest as f64 * for_cost.max(for_room).exp2()) as u64;
        if period > self.longest_used() {
            self.longest_used.fetch_max(period, Relaxed);
        }
        period
    }

    /// Takes the cost of a sample that began at the time `start`.
    pub fn charge(&self, start: u64) {
        let now = now();
        let price = now.saturating_sub(start).min(MAX_COST) * self.limits.parts;
        let add = |paid_at: u64| Some((paid_at.max(now) + price).min(now + self.limits.max_debt));
        let _ = self.paid_at.fetch_update(Relaxed, Relaxed, add);
    }

    /// The longest period so far. It is 0 until something has been allocated.
    pub fn longest_used(&self) -> u64 {
        self.longest_used.load(Relaxed)
    }
}
