//! How long a full queue may hold up the stream, so that a working sink loses no burst, and a slow or hung one costs the
//! others little.

use std::time::{Duration, Instant};

/// The longest single wait. A sink that has taken nothing by then gets no more until it has.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// All waits for one backlog...
const MOST: Duration = Duration::from_secs(2);
/// ...and how many times as long as a wait it takes to earn that back.
const PAYBACK: u32 = 20;

pub(super) struct Grace {
    /// When all earlier waits are earned back.
    paid_at: Instant,
    is_stuck: bool,
}

impl Grace {
    pub fn new(now: Instant) -> Self {
        Self {
            paid_at: now,
            is_stuck: false,
        }
    }

    /// How long a wait that begins `now` may last.
    pub fn allowed(&self, now: Instant) -> Duration {
        let owed = self.paid_at.saturating_duration_since(now) / PAYBACK;
        match self.is_stuck {
            true => Duration::ZERO,
            false => MOST.saturating_sub(owed).min(LONGEST_WAIT),
        }
    }

    /// Notes a wait, and whether the queue `is_full` after it.
    pub fn note(&mut self, began: Instant, waited: Duration, is_full: bool) {
        self.paid_at = self.paid_at.max(began) + waited * PAYBACK;
        self.is_stuck = is_full;
    }
}

#[test]
fn a_hung_sink_is_waited_for_once_and_a_slow_one_for_a_twentieth_of_the_time() {
    let start = Instant::now();
    let mut grace = Grace::new(start);
    grace.note(start, grace.allowed(start), true);
    assert_eq!(grace.allowed(start + 100 * MOST), Duration::ZERO);

    let (mut grace, mut now, mut waited) = (Grace::new(start), start, Duration::ZERO);
    while now < start + Duration::from_secs(200) {
        let wait = grace.allowed(now);
        grace.note(now, wait, false);
        (now, waited) = (now + wait + Duration::from_millis(10), waited + wait);
    }
    assert!((11.0..12.5).contains(&waited.as_secs_f64()), "{waited:?}");
}
