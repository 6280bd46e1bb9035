//! Decides which threads switch too often to have their switches recorded.
//!
//! Recording one costs about 3 µs, most of it in the kernel. That is too much for a thread that switches all the
//! time and does little in between, so such a thread gets estimates until it has calmed down.

/// A thread is too busy if it is switched out more often than this, in nanoseconds...
const TIME_PER_SWITCH: u64 = 1_000_000;
/// ...and uses less CPU time than this for each switch.
const CPU_PER_SWITCH: u64 = 150_000;
/// How long it must have been too busy, and how long it must have been half as busy to go back.
const BUSY_NANOS: u64 = 100_000_000;
const CALM_NANOS: u64 = 1_000_000_000;

/// A thread's totals at one time.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub time: u64,
    pub switches: u64,
    pub cpu: u64,
}

/// The totals when the thread was last judged.
#[derive(Default)]
pub(super) struct Budget(Option<Totals>);

impl Budget {
    /// Whether a thread whose switches are recorded should go to estimates. `read` is called only now and then.
    pub fn is_exceeded(&mut self, now: u64, read: impl FnOnce() -> Option<Totals>) -> bool {
        self.is_busy(now, BUSY_NANOS, 1, read) == Some(true)
    }

    /// Whether a thread that has estimates may go back.
    pub fn has_room(&mut self, now: u64, read: impl FnOnce() -> Option<Totals>) -> bool {
        self.is_busy(now, CALM_NANOS, 2, read) == Some(false)
    }

    /// `None` until `period` has passed. Each switch counts `weight` times.
    fn is_busy(
        &mut self,
        now: u64,
        period: u64,
        weight: u64,
        read: impl FnOnce() -> Option<Totals>,
    ) -> Option<bool> {
        if self.0.is_some_and(|before| now < before.time + period) {
            return None;
        }
        let after = read()?;
        let before = self.0.replace(after)?;
        let switches = after
            .switches
            .saturating_sub(before.switches)
            .saturating_mul(weight);
        Some(
            switches > after.time.saturating_sub(before.time) / TIME_PER_SWITCH
                && switches > after.cpu.saturating_sub(before.cpu) / CPU_PER_SWITCH,
        )
    }
}
