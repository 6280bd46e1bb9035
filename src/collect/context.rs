//! What records mean depends on the process that made them.

use ringtrace_writer::Event;

use crate::clock::Segment;
use crate::record::slot::Address;

/// What a reader asks of a table of spans that are alive and in no ring, as the `tracing` layer's are.
#[allow(dead_code, reason = "only the `tracing` layer answers")]
pub(crate) enum Ask<'a> {
    /// To show them, as open async spans.
    OpenSpans(&'a mut dyn FnMut(&Event<'_>)),
    /// To record the ends of those last shown: the file that shows them is final.
    Pin,
    /// To forget their past.
    Clear,
}

/// The process that made the records: this one, or the one that left a black box.
pub(crate) trait Context {
    /// The static text that a record points to.
    fn text(&self, address: Address) -> &'static str;

    /// The piece of the clock's mapping that covers `ticks`.
    fn segment_at(&self, ticks: u64) -> Segment;

    /// The time, in nanoseconds.
    fn now(&self) -> u64;

    fn pid(&self) -> u32;

    /// Passes `ask` to the process's table of live spans, if it has one.
    fn ask_table(&self, _ask: Ask<'_>) {}

    /// A record makes no sense, and is skipped. Only a damaged black box has such.
    fn malformed(&self) {}
}
