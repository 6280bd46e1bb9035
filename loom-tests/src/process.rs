//! A process whose gate is on, whose clock stands still, and which never forks.

pub(crate) mod clock {
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Segment;

    impl Segment {
        pub fn nanos_within(&self, ticks: u64) -> u64 {
            self.nanos_at(ticks)
        }

        pub const EMPTY: Self = Self;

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

    pub(crate) fn clock_nanos() -> u64 {
        ticks()
    }
}

pub(crate) mod gate {
    pub(crate) fn is_enabled() -> bool {
        true
    }
}

/// No allocator records here, so a thread may always wait.
pub(crate) mod os {
    pub(crate) fn may_wait() -> bool {
        true
    }

    pub(crate) fn never_waiting<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    pub(crate) fn fork_generation() -> u32 {
        0
    }
}
