//! A clock that stands still.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub slope: u64,
}

impl Segment {
    pub fn nanos_within(&self, ticks: u64) -> u64 {
        self.nanos_at(ticks)
    }

    pub const EMPTY: Self = Self { slope: 1 << 32 };

    pub fn covers(&self, _ticks: u64) -> bool {
        true
    }

    pub fn nanos_at(&self, ticks: u64) -> u64 {
        ticks
    }
}

pub(crate) fn ticks() -> u64 {
    1
}

pub(crate) use ticks as counter_ticks;

pub(crate) fn clock_nanos() -> u64 {
    ticks()
}

pub(crate) fn init() {}

pub(crate) fn uses_counter() -> bool {
    true
}
