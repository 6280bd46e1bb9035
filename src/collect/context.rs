//! What records mean depends on the process that made them.

use ringtrace_core::clock::Segment;
use ringtrace_core::record::slot::Address;

/// The process that made the records: this one, or the one that left a black box.
pub(crate) trait Context {
    /// The static text that a record points to.
    fn text(&self, address: Address) -> &'static str;

    /// The piece of the clock's mapping that covers `ticks`.
    fn segment_at(&self, ticks: u64) -> Segment;

    /// The time, in nanoseconds.
    fn now(&self) -> u64;

    fn pid(&self) -> u32;

    /// A record makes no sense, and is skipped. Only a damaged black box has such.
    fn malformed(&self) {}
}
