//! The mapping from ticks to nanoseconds: straight pieces joined end to end.
//!
//! The mapping is fixed up to a horizon. Converting a tick beyond it samples the OS clock and adds one
//! piece, aimed at where that clock will be a little later. So nothing sleeps to calibrate, a tick
//! that has been converted keeps its value, and drift is corrected by later slopes alone.
//!
//! Across a suspend one clock may run on while the other stands. The slope stays the counter's true rate,
//! so spans before and after keep their lengths, and the time that either clock counted is in the mapping.

/// How far ahead a piece reaches, at most. Early ones reach as far as the clock has already run.
const REACH_NANOS: u64 = 250_000_000;
/// A rate that was measured over less than this is mostly jitter.
const STEADY_NANOS: u64 = 100_000;
/// More than cores' counters differ by: one that falls further back has started again.
const SKEW_TICKS: u64 = 10_000_000;
/// Fewer ticks than this hold no suspend: 7 ms at 2.5 GHz, 0.7 s at 24 MHz.
pub(super) const LONG_TICKS: u64 = 1 << 24;
/// Corners kept. When they run out, every second one of the older half goes.
const KNOTS: usize = 512;

/// The counter and the OS clock, read together.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub ticks: u64,
    pub nanos: u64,
}

/// These take a sample as a rate: so many ticks in so many nanoseconds.
impl Sample {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            ticks: self.ticks.saturating_sub(earlier.ticks).max(1),
            nanos: self.nanos.saturating_sub(earlier.nanos).max(1),
        }
    }

    fn ticks_in(self, nanos: u64) -> u64 {
        (u128::from(nanos) * u128::from(self.ticks) / u128::from(self.nanos)) as u64
    }

    fn nanos_in(self, ticks: u64) -> u64 {
        (u128::from(ticks) * u128::from(self.nanos) / u128::from(self.ticks)) as u64
    }

    /// Whether the rates are within 0.25%, five times what NTP slews a clock by.
    pub fn agrees_with(self, other: Self) -> bool {
        self.nanos_in(other.ticks).abs_diff(other.nanos) <= other.nanos / 400
    }
}

/// One straight piece.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub start: u64,
    /// In ticks.
    pub len: u64,
    /// The time at `start`.
    pub nanos: u64,
    /// Nanoseconds a tick, times 2^32.
    pub slope: u64,
}

impl Segment {
    pub const EMPTY: Self = Self {
        start: 0,
        len: 0,
        nanos: 0,
        slope: 0,
    };
    pub const IDENTITY: Self = Self {
        start: 0,
        len: u64::MAX,
        nanos: 0,
        slope: 1 << 32,
    };

    #[inline(always)]
    pub fn covers(&self, ticks: u64) -> bool {
        ticks.wrapping_sub(self.start) < self.len
    }

    /// The time at `ticks`, which may lie outside it.
    #[inline]
    pub fn nanos_at(&self, ticks: u64) -> u64 {
        self.nanos_within(ticks.max(self.start))
    }

    #[inline(always)]
    pub fn nanos_within(&self, ticks: u64) -> u64 {
        let run = u128::from(ticks.wrapping_sub(self.start));
        self.nanos
            .wrapping_add(((run * u128::from(self.slope)) >> 32) as u64)
    }
}

pub(super) struct Timeline {
    /// `knots[..len]` rise strictly in ticks, and never fall in nanoseconds. An array, so that a global
    /// allocator that reads the clock cannot re-enter it.
    knots: [Sample; KNOTS],
    len: usize,
    last_sample: Sample,
    /// The latest rate that can be believed.
    rate: Option<Sample>,
    /// The nanoseconds in which the counter ran and the OS clock did not. The mapping is this far ahead of it.
    suspended: u64,
}

impl Timeline {
    pub fn new(origin_ticks: u64) -> Self {
        let origin = Sample {
            ticks: origin_ticks,
            nanos: 0,
        };
        Self {
            knots: [origin; KNOTS],
            len: 1,
            last_sample: origin,
            rate: None,
            suspended: 0,
        }
    }

    /// The piece that covers `ticks`, or the nearest one. `measure_rate` takes a moment, and is called only
    /// when a long stretch cannot be checked against a known rate.
    pub fn segment_at(
        &mut self,
        ticks: u64,
        now: Sample,
        measure_rate: impl FnOnce() -> Sample,
    ) -> Segment {
        if now.ticks.saturating_add(SKEW_TICKS) < self.last_sample.ticks {
            let nanos = (now.nanos + self.suspended).max(self.horizon().nanos);
            (self.knots[0], self.len, self.last_sample) = (
                Sample {
                    ticks: now.ticks,
                    nanos,
                },
                1,
                now,
            );
        }
        // A tick that is yet to come gets the last piece, which extrapolates.
        if self.len == 1 || ticks.min(now.ticks) >= self.horizon().ticks {
            self.extend(now, measure_rate);
        }
        let knots = &self.knots[..self.len];
        let after = knots
            .partition_point(|knot| knot.ticks <= ticks)
            .clamp(1, self.len - 1);
        let (from, to) = (knots[after - 1], knots[after]);
        let len = to.ticks - from.ticks;
        Segment {
            start: from.ticks,
            len,
            nanos: from.nanos,
            slope: ((u128::from(to.nanos - from.nanos) << 32) / u128::from(len)) as u64,
        }
    }

    fn horizon(&self) -> Sample {
        self.knots[self.len - 1]
    }

    fn extend(&mut self, now: Sample, measure_rate: impl FnOnce() -> Sample) {
        let stretch = now.since(std::mem::replace(&mut self.last_sample, now));
        let is_long = stretch.ticks >= LONG_TICKS || stretch.nanos >= REACH_NANOS;
        let rate = match self.rate {
            Some(known) if stretch.nanos < STEADY_NANOS && !is_long => known,
            Some(known) if known.agrees_with(stretch) => stretch,
            _ if is_long => self.check(stretch, measure_rate()),
            _ => stretch,
        };
        self.rate = Some(rate).filter(|rate| rate.nanos >= STEADY_NANOS);
        let reach = (2 * rate.nanos).min(REACH_NANOS);
        self.push(
            now.ticks.saturating_add(rate.ticks_in(reach)),
            now.nanos + self.suspended + reach,
        );
    }

    /// Accounts for a clock that stood during the `stretch` that has just ended. Returns the rate to go on with.
    fn check(&mut self, stretch: Sample, rate: Sample) -> Sample {
        let counted = rate.nanos_in(stretch.ticks);
        if rate.agrees_with(stretch) {
            return stretch;
        } else if counted > stretch.nanos {
            self.suspended += counted - stretch.nanos;
        } else if stretch.nanos - counted > counted / 4 {
            // The counter stood, and nothing tells when. The step goes after every tick so far.
            let now = self.last_sample;
            let nanos = now.nanos + self.suspended;
            self.push(now.ticks, nanos - (stretch.nanos - counted));
            self.push(now.ticks + 1, nanos);
        }
        rate
    }

    fn push(&mut self, ticks: u64, nanos: u64) {
        let horizon = self.horizon();
        if self.len == KNOTS {
            self.thin();
        }
        self.knots[self.len] = Sample {
            ticks: ticks.max(horizon.ticks + 1),
            nanos: nanos.max(horizon.nanos),
        };
        self.len += 1;
    }

    fn thin(&mut self) {
        for kept in 0..KNOTS / 4 {
            self.knots[kept] = self.knots[2 * kept];
        }
        self.knots.copy_within(KNOTS / 2.., KNOTS / 4);
        self.len -= KNOTS / 4;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: Sample = Sample {
        ticks: 625_000,
        nanos: 250_000,
    };

    /// A 2.5 GHz counter against an OS clock that is slewed by 200 ppm after 100 s, read with jitter.
    fn os_nanos(ticks: u64) -> u64 {
        let nanos = ticks * 2 / 5;
        nanos + nanos.saturating_sub(100_000_000_000) / 5000
    }

    #[test]
    fn follows_a_slewed_clock_and_never_steps_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut timeline = Timeline::new(0);
        let (mut ticks, mut before) = (200, 0);
        while ticks < 2_500_000_000 * 600 {
            let now = Sample {
                ticks,
                nanos: os_nanos(ticks) + rng.u64(..40),
            };
            let nanos = timeline.segment_at(ticks, now, || RATE).nanos_at(ticks);
            assert!(nanos >= before, "{nanos} after {before}");
            assert!(
                nanos.abs_diff(os_nanos(ticks)) < 100_000,
                "off at tick {ticks}"
            );
            before = nanos;
            ticks += rng.u64(1..=ticks.min(50_000_000));
        }
    }

    #[test]
    fn keeps_its_pace_when_either_clock_jumps() {
        const HOUR: i64 = 3_600_000_000_000;
        for (ticks_jump, nanos_jump) in [(HOUR, 0), (0, HOUR), (-24_000_000_000, 0)] {
            let mut timeline = Timeline::new(0);
            let mut at_millis = |millis: u64| {
                let jumped = i64::from(millis > 10_000);
                let ticks = (millis * 2_500_000).strict_add_signed(jumped * ticks_jump);
                let nanos = (millis * 1_000_000).strict_add_signed(jumped * nanos_jump);
                let suspended = RATE.nanos_in((jumped * ticks_jump).max(0) as u64);
                timeline
                    .segment_at(ticks, Sample { ticks, nanos }, || RATE)
                    .nanos_at(ticks)
                    .abs_diff(nanos + suspended)
            };
            let errors: Vec<_> = (1..15_000).map(&mut at_millis).collect();
            assert!(
                errors[11_000..].iter().all(|&error| error < 1000),
                "{ticks_jump} {nanos_jump}"
            );
        }
    }

    #[test]
    fn spans_that_are_converted_long_after_a_suspend_keep_their_lengths() {
        const SECOND: u64 = 1_000_000_000;
        for (ticks, nanos) in [(5, 1), (3600, 1), (101, 100), (1, 5)] {
            let now = Sample {
                ticks: RATE.ticks_in(ticks * SECOND),
                nanos: nanos * SECOND,
            };
            let mut timeline = Timeline::new(0);
            let mut convert = |ticks| timeline.segment_at(ticks, now, || RATE).nanos_at(ticks);
            let length = RATE.ticks_in(SECOND / 5);
            for begin in [1000, now.ticks - length - 1000] {
                let (begin, end) = (convert(begin), convert(begin + length));
                assert!((end - begin).abs_diff(SECOND / 5) < 10, "{ticks} {nanos}");
            }
        }
    }

    #[test]
    fn a_converted_tick_keeps_its_value_after_corrections() {
        let mut timeline = Timeline::new(0);
        let mut convert = |ticks, now, nanos| {
            timeline
                .segment_at(ticks, Sample { ticks: now, nanos }, || RATE)
                .nanos_at(ticks)
        };
        let first = convert(1000, 1000, 400);
        convert(1_000_000, 1_000_000, 500_000);
        assert_eq!(convert(1000, 1_000_001, 500_001), first);
    }
}
