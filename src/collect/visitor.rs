//! Who gets what the collector reads.

use std::sync::Arc;

use ringtrace_writer::{Batch, Event, PlainSpan};

use super::snapshot::Record;

/// Each record of a ring is shown as a [`Record`]. If it completes an event of the file, that follows.
pub(crate) trait Visitor {
    /// Asked before each step, which gives at most one event or pair.
    fn is_full(&self) -> bool {
        false
    }

    /// False if drops are to be left for a later reader to report.
    fn reports_drops(&self) -> bool {
        true
    }

    /// What follows, until the next call, is from this track.
    fn track(&mut self, _tid: u32, _name: Option<&Arc<str>>) {}

    /// The track has no more records, so the spans that are open on it will never end.
    fn thread_ended(&mut self, _tid: u32) {}

    fn record(&mut self, _record: impl FnOnce() -> Record) {}

    fn event(&mut self, _event: &Event<'_>) {}

    /// An offer: takes as many spans of the track `tid` from `next` as it likes, in place of their records
    /// and events. The rest come the usual way.
    fn plain_spans(&mut self, _tid: u32, _next: impl FnMut() -> Option<PlainSpan>) {}

    /// Events that no file can have.
    fn filter(&mut self, _count: u64) {}
}

/// Discards everything.
impl Visitor for () {}

impl Visitor for Batch {
    #[inline(always)]
    fn is_full(&self) -> bool {
        self.is_full()
    }

    #[inline(always)]
    fn event(&mut self, event: &Event<'_>) {
        self.push(event);
    }

    #[inline(always)]
    fn plain_spans(&mut self, tid: u32, next: impl FnMut() -> Option<PlainSpan>) {
        self.push_plain(tid, next);
    }

    fn filter(&mut self, count: u64) {
        self.filter(count);
    }
}

/// A file's batch, and a visitor that gets a copy.
impl<Copy: Visitor> Visitor for (&mut Batch, &mut Copy) {
    fn is_full(&self) -> bool {
        self.0.is_full()
    }

    fn track(&mut self, tid: u32, name: Option<&Arc<str>>) {
        self.1.track(tid, name);
    }

    fn thread_ended(&mut self, tid: u32) {
        self.1.thread_ended(tid);
    }

    fn record(&mut self, record: impl FnOnce() -> Record) {
        self.1.record(record);
    }

    fn event(&mut self, event: &Event<'_>) {
        self.0.push(event);
        self.1.event(event);
    }

    fn filter(&mut self, count: u64) {
        self.0.filter(count);
    }
}
