//! An amount that is known from samples, and how far off it may be.

use std::iter::Sum;
use std::ops::AddAssign;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub value: u64,
    /// That of the sampling error.
    pub variance: f64,
}

impl Estimate {
    pub fn exact(value: u64) -> Self {
        Self {
            value,
            variance: 0.0,
        }
    }

    /// What a sampled allocation of `size` bytes stands for.
    pub fn of_sample(size: u64, period: u64) -> Self {
        let size = size.max(1) as f64;
        let weight = size / -(-size / period as f64).exp_m1();
        Self {
            value: weight.round() as u64,
            variance: weight * (weight - size),
        }
    }

    /// As files hold it.
    pub fn with_deviation(value: u64, deviation: u64) -> Self {
        Self {
            value,
            variance: (deviation as f64).powi(2),
        }
    }

    pub fn deviation(self) -> u64 {
        self.variance.sqrt().round() as u64
    }

    /// How far off it may be, with 95% confidence, if no sample had more than this `period`.
    pub fn margin(self, period: u64) -> u64 {
        match self.value {
            // So many bytes have no sample in one case out of twenty.
            0 => period.saturating_mul(3),
            // The second term is for few samples, whose number is far from normally distributed.
            value => (1.96 * self.variance.sqrt() + 2.0 * self.variance / value as f64) as u64,
        }
    }
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.value = self.value.saturating_add(other.value);
        self.variance += other.variance;
    }
}

impl Sum for Estimate {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}
