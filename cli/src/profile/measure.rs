//! What a profile's stacks are weighed by, and how that is shown.

use ringtrace::__private::{Origin, format_bytes, format_nanos};
use ringtrace_core::heap::Estimate;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Cpu,
    /// The time for which a thread was blocked.
    Wait,
    /// The bytes that were held at the heap's peak.
    Peak,
    /// Those still held at the end.
    Live,
}

/// An amount for each [`Measure`]. A time counts as exact here, since the footer has its error.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts([Estimate; 4]);

impl Amounts {
    pub fn new(cpu_nanos: u64, wait_nanos: u64, [peak, live]: [Estimate; 2]) -> Self {
        Self([
            Estimate::exact(cpu_nanos),
            Estimate::exact(wait_nanos),
            peak,
            live,
        ])
    }
}

impl std::ops::Index<Measure> for Amounts {
    type Output = Estimate;

    fn index(&self, measure: Measure) -> &Estimate {
        &self.0[measure as usize]
    }
}

impl std::ops::AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        (self.0.iter_mut().zip(other.0)).for_each(|(sum, part)| *sum += part);
    }
}

impl Measure {
    pub fn name(self) -> &'static str {
        ["cpu", "wait", "peak", "live"][self as usize]
    }

    pub fn noun(self) -> &'static str {
        [
            "CPU time",
            "waiting",
            "bytes held at the peak",
            "bytes held at the end",
        ][self as usize]
    }

    pub fn is_of_heap(self) -> bool {
        matches!(self, Self::Peak | Self::Live)
    }

    /// The headings of a function's share, of its own amount, and of that with all that it calls.
    pub fn headings(self) -> [&'static str; 3] {
        match self {
            Self::Cpu | Self::Wait => ["self%", "self", "total"],
            Self::Peak => ["peak%", "peak", "total peak"],
            Self::Live => ["live%", "live", "total live"],
        }
    }

    /// The keys of the last two in JSON.
    pub fn keys(self) -> [&'static str; 2] {
        match self {
            Self::Cpu | Self::Wait => ["self_ns", "total_ns"],
            Self::Peak => ["peak_bytes", "total_peak_bytes"],
            Self::Live => ["live_bytes", "total_live_bytes"],
        }
    }

    pub fn origin(self) -> Origin {
        match self.is_of_heap() {
            true => Origin::Heap,
            false => Origin::Samples,
        }
    }

    /// An amount as a table's cell.
    pub fn cell(self, amount: Estimate) -> String {
        match self.is_of_heap() {
            true => format!("{} {:>5}", format_bytes(amount.value), margin(amount)),
            false => format_nanos(amount.value),
        }
    }

    /// The same in a sentence.
    pub fn spell(self, amount: Estimate) -> String {
        Vec::from_iter(self.cell(amount).split_whitespace()).join(" ")
    }
}

/// As a percentage, rounded up. Of nothing there is none.
fn margin(amount: Estimate) -> String {
    match amount.value {
        0 => String::new(),
        value => format!("±{}%", amount.margin(0).saturating_mul(100).div_ceil(value)),
    }
}
