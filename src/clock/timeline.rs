//! The mapping from ticks to nanoseconds: straight pieces joined end to end.
//!
//! The mapping is fixed up to a horizon. Converting a tick beyond it samples the OS clock and adds one
//! piece, aimed at where that clock will be a little later. So nothing sleeps to calibrate, a tick
//! that has been converted keeps its value, and drift is corrected by later slopes alone.

/// How far ahead a piece reaches, at most. Early ones reach as far as the clock has already run.
const REACH_NANOS: u64 = 250_000_000;
/// A rate that was measured over less than this is mostly jitter.
const STEADY_NANOS: u64 = 100_000;
/// More than cores' counters differ by: one that falls further back has started again.
const SKEW_TICKS: u64 = 10_000_000;
/// Corners kept. When they run out, every second one of the older half goes.
const KNOTS: usize = 512;

/// The counter and the OS clock, read together.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub ticks: u64,
    pub nanos: u64,
}

impl Sample {
    /// Taken as a rate: the ticks in `nanos`.
    fn ticks_in(&self, nanos: u64) -> u64 {
        (u128::from(nanos) * u128::from(self.ticks) / u128::from(self.nanos)) as u64
    }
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
    /// The ticks and nanoseconds between the last two samples, if they can be believed.
    rate: Option<Sample>,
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
        }
    }

    /// The piece that covers `ticks`, or the nearest one.
    pub fn segment_at(&mut self, ticks: u64, sample: impl FnOnce() -> Sample) -> Segment {
        let now = sample();
        if now.ticks.saturating_add(SKEW_TICKS) < self.last_sample.ticks {
            let nanos = now.nanos.max(self.horizon().nanos);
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
            self.extend(now);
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

    fn extend(&mut self, now: Sample) {
        let measured = Sample {
            ticks: now.ticks.saturating_sub(self.last_sample.ticks).max(1),
            nanos: now.nanos.saturating_sub(self.last_sample.nanos).max(1),
        };
        self.last_sample = now;
        let jumped = |rate: &Sample| {
            rate.ticks_in(measured.nanos).abs_diff(measured.ticks) > measured.ticks / 4
        };
        let rate = match self.rate.take().filter(jumped) {
            // One clock went on through a suspend and the other did not. The jump gets a piece of its
            // own, so that what follows has the true slope. The next measurement is believed again.
            Some(rate) => {
                let behind = now
                    .nanos
                    .saturating_sub(self.horizon().nanos)
                    .min(REACH_NANOS);
                self.push(
                    now.ticks.saturating_sub(rate.ticks_in(behind)),
                    now.nanos - behind,
                );
                rate
            }
            None => {
                self.rate = Some(measured).filter(|rate| rate.nanos >= STEADY_NANOS);
                measured
            }
        };
        let reach = (2 * rate.nanos).min(REACH_NANOS);
        self.push(
            now.ticks.saturating_add(rate.ticks_in(reach)),
            now.nanos + reach,
        );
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
                timeline
                    .segment_at(ticks, || Sample { ticks, nanos })
                    .nanos_at(ticks)
                    .abs_diff(nanos)
            };
            let errors: Vec<_> = (1..15_000).map(&mut at_millis).collect();
            assert!(
                errors[11_000..].iter().all(|&error| error < 1000),
                "{ticks_jump} {nanos_jump}"
            );
        }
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
