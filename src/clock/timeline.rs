//! The mapping from ticks to nanoseconds: straight pieces joined end to end.
//!
//! The mapping is fixed up to a horizon. Converting a tick beyond it samples the OS clock and adds one
//! piece, aimed at where that clock will be a little later. So nothing sleeps to calibrate, a tick
//! that has been converted keeps its value, and drift is corrected by later slopes alone.

/// How far ahead a piece reaches, at most. Early ones reach as far as the clock has already run.
const REACH_NANOS: u64 = 250_000_000;
/// Corners kept. When they run out, every second one of the older half goes.
const KNOTS: usize = 512;

/// The counter and the OS clock, read together.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub ticks: u64,
    pub nanos: u64,
}

/// One straight piece.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Segment {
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

    #[inline(always)]
    pub fn nanos_at(&self, ticks: u64) -> u64 {
        let run = u128::from(ticks.saturating_sub(self.start));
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
        }
    }

    /// The piece that covers `ticks`, or the nearest one.
    pub fn segment_at(&mut self, ticks: u64, sample: impl FnOnce() -> Sample) -> Segment {
        if self.len == 1 || ticks >= self.knots[self.len - 1].ticks {
            self.extend(sample());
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

    fn extend(&mut self, now: Sample) {
        let horizon = self.knots[self.len - 1];
        if self.len > 1 && now.ticks < horizon.ticks {
            // Asked about a tick that is yet to come: the last piece extrapolates.
            return;
        }
        let ticks = now.ticks.saturating_sub(self.last_sample.ticks).max(1);
        let nanos = now.nanos.saturating_sub(self.last_sample.nanos).max(1);
        self.last_sample = now;
        let reach = (2 * nanos).min(REACH_NANOS);
        let reach_ticks = (u128::from(reach) * u128::from(ticks) / u128::from(nanos)) as u64;
        if self.len == KNOTS {
            self.thin();
        }
        self.knots[self.len] = Sample {
            ticks: now.ticks.saturating_add(reach_ticks).max(horizon.ticks + 1),
            nanos: (now.nanos + reach).max(horizon.nanos),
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
            let nanos = timeline.segment_at(ticks, || now).nanos_at(ticks);
            assert!(nanos >= before, "{nanos} after {before}");
            assert!(
                nanos.abs_diff(os_nanos(ticks)) < 100_000,
                "off at tick {ticks}"
            );
            before = nanos;
            ticks += rng.u64(1..=ticks.min(50_000_000));
        }
        assert!(before.abs_diff(os_nanos(ticks)) < 25_000_000);
    }

    #[test]
    fn a_converted_tick_keeps_its_value_after_corrections() {
        let mut timeline = Timeline::new(0);
        let mut convert = |ticks, now, nanos| {
            timeline
                .segment_at(ticks, || Sample { ticks: now, nanos })
                .nanos_at(ticks)
        };
        let first = convert(1000, 1000, 400);
        convert(1_000_000, 1_000_000, 500_000);
        assert_eq!(convert(1000, 1_000_001, 500_001), first);
    }
}
