//! What records mean depends on the process that made them.

use ringtrace_core::clock::Segment;
use ringtrace_core::record::slot::Address;
use ringtrace_writer::Object;

use super::frame::Frame;

/// The process that made the records: this one, or the one that left a black box.
pub trait Context {
    /// The static text that a record points to.
    fn text(&self, address: Address) -> &'static str;

    /// The piece of the clock's mapping that covers `ticks`.
    fn segment_at(&self, ticks: u64) -> Segment;

    /// The time, in nanoseconds.
    fn now(&self) -> u64;

    fn pid(&self) -> u32;

    /// The optional keys of a raw event, from its `FIELDS` part.
    fn fields(&self, packed: &[u8]) -> Option<Object> {
        Object::unpack(packed)
    }

    /// The heap's sample with this number was taken within these spans.
    fn heap_sample(&self, _number: u64, _open: &[Frame]) {}

    /// A record makes no sense, and is skipped. Only a damaged black box has such.
    fn malformed(&self) {}
}
