//! A span as it is sorted.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

use crate::spool::Record;

/// [`Span::last`] of a span that never ended.
pub const NEVER: u64 = u64::MAX;

/// [`Span::last`] of an event that is not a span. At a span's very end a point is still in it, as Perfetto binds
/// an arrow there, and an instant is not.
pub const POINT: u64 = u64::MAX - 1;
pub const INSTANT: u64 = u64::MAX - 2;
/// [`Span::last`] of a drop marker. Its end is how long its hole is known to last.
pub const HOLE: u64 = u64::MAX - 3;

/// Set in the track of an async span.
pub const ASYNC: u64 = 1 << 63;

/// A span, or a point: an event without duration, for which the walk finds the span around it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    /// What it nests in: a thread's number, or [`ASYNC`] and a hash of an async id.
    pub(super) track: u64,
    pub start: i64,
    pub end: i64,
    /// The position of its first event in the file, as the caller counts it.
    pub first: u64,
    /// The position of its last event, or [`NEVER`], or [`POINT`].
    pub(super) last: u64,
    pub name: u32,
    pub thread: u32,
}

impl Record for Span {
    type Key = (u64, i64, Reverse<i64>, bool, u64);

    /// Of two that begin together the longer holds the other. Of two equals, as in Perfetto, an `X`
    /// holds a `B`, and else the earlier in the file holds the later.
    #[inline]
    fn key(&self) -> Self::Key {
        (
            self.track,
            self.start,
            Reverse(self.end),
            !self.is_complete_event(),
            self.first,
        )
    }
}

impl Span {
    pub fn is_async(&self) -> bool {
        self.track & ASYNC != 0
    }

    pub fn is_open(&self) -> bool {
        self.last == NEVER
    }

    /// The same span with this length, and as one that has ended.
    pub fn closed_after(self, nanos: u64) -> Self {
        Self {
            end: self.start.saturating_add_unsigned(nanos),
            last: self.first,
            ..self
        }
    }

    pub(super) fn is_point(&self) -> bool {
        matches!(self.last, POINT | INSTANT)
    }

    /// What tells its async id from others. 0 for a span on a thread.
    pub fn async_id(&self) -> u64 {
        if self.is_async() { self.track } else { 0 }
    }

    /// Whether `later`, which comes after it in the walk, begins inside it.
    #[inline]
    pub(super) fn holds_start(&self, later: &Self) -> bool {
        let has_its_end = || self.is_open() || later.last == POINT;
        self.track == later.track
            && (later.start < self.end || later.start == self.end && has_its_end())
    }

    /// Whether `later`, which comes after it in the walk, lies inside it.
    pub fn holds(&self, later: &Self) -> bool {
        self.holds_start(later) && later.end <= self.end
    }

    /// Whether it is an `X` event with a duration.
    pub fn is_complete_event(&self) -> bool {
        self.first == self.last
    }

    /// The position of the event that ends it, which for an `X` is its only one.
    pub fn closing(&self) -> Option<u64> {
        (self.last < HOLE).then_some(self.last)
    }

    pub fn nanos(&self) -> u64 {
        self.end.abs_diff(self.start)
    }
}
