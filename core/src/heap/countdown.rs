//! Each thread's count of bytes until its next sample.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(0) };
    /// The period that `LEFT` was drawn with, or 0 if it has to be drawn.
    static PERIOD: Cell<u64> = const { Cell::new(0) };
    static IS_PAUSED: Cell<bool> = const { Cell::new(false) };
}

/// Counts an allocation. If it says true, [`next`] or [`forget`] must follow.
#[inline(always)]
pub fn is_due(size: usize) -> bool {
    let (left, is_due) = LEFT.get().overflowing_sub(size);
    LEFT.set(left);
    is_due
}

/// Starts a new count with this `period`. If the allocation that was due is a sample, returns the period that it had.
/// Any `seed` that differs between processes will do.
pub fn next(size: usize, period: u64, seed: u64) -> Option<u64> {
    LEFT.set(draw(period, seed));
    match PERIOD.replace(period) {
        0 if is_due(size) => next(size, period, seed),
        0 => None,
        before => Some(before),
    }
}

/// Has the next allocation draw a new count. That causes no bias, since a count has no memory.
pub fn forget() {
    LEFT.set(0);
    PERIOD.set(0);
}

/// The distance between two drawn bytes is exponentially distributed.
fn draw(period: u64, seed: u64) -> usize {
    // SplitMix64. Relaxed: only the numbers matter.
    static STATE: AtomicU64 = AtomicU64::new(0);
    let mut bits = STATE.fetch_add(0x9e37_79b9_7f4a_7c15, Relaxed) ^ seed;
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    let uniform = ((bits >> 11) + 1) as f64 / (1_u64 << 53) as f64;
    (-uniform.ln() * period as f64) as usize
}

/// While it lives, what the thread allocates is the sampler's own, or part of an allocation that is already counted.
pub struct Pause(PhantomData<*const ()>);

impl Pause {
    #[inline(always)]
    pub fn is_on() -> bool {
        IS_PAUSED.get()
    }

    /// `None` if the thread is paused already.
    #[inline(always)]
    pub fn begin() -> Option<Self> {
        (!IS_PAUSED.replace(true)).then(|| Self(PhantomData))
    }
}

impl Drop for Pause {
    #[inline(always)]
    fn drop(&mut self) {
        IS_PAUSED.set(false);
    }
}

#[test]
fn estimates_have_no_bias_and_their_margins_hold() {
    use super::Estimate;

    // Sizes far below, near and far above the periods, in a fixed cycle.
    const SIZES: [usize; 4] = [24, 1000, 3000, 50_000];
    let (rounds, mut sums, mut misses) = (400, [0; 4], 0);
    for round in 0..rounds {
        let mut found = [Estimate::default(); 4];
        for at in 0..2000 {
            let (size, period) = (SIZES[at % 4], 1000 << (at / 700));
            if at % 97 == 0 {
                forget();
            }
            if let Some(period) = is_due(size).then(|| next(size, period, round)).flatten() {
                found[at % 4] += Estimate::of_sample(size as u64, period);
            }
        }
        for ((found, size), sum) in found.into_iter().zip(SIZES).zip(&mut sums) {
            misses += u64::from(found.value.abs_diff(500 * size as u64) > found.margin(4000));
            *sum += found.value;
        }
    }
    for (sum, size) in sums.into_iter().zip(SIZES) {
        let ratio = sum as f64 / (rounds * 500 * size as u64) as f64;
        assert!(
            (ratio - 1.0).abs() < 0.5 / (size as f64).sqrt(),
            "{size}: {ratio}"
        );
    }
    assert!(misses < rounds * 4 / 15, "{misses}");
}
