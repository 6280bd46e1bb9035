//! Events, in any order, to spans that nest.
//!
//! Two sorts do it in flat memory: one brings each begin and its end together, the other puts
//! every span after the one that holds it. Memory grows only with the number of threads,
//! and of spans open at one time.

mod index;
mod pair;
mod sorter;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::hash::BuildHasher;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use foldhash::quality::FixedState;

pub use self::index::{Key, Names, Thread, Threads};
use self::pair::{Mark, Paired};
pub use self::sorter::scratch_failure;
use self::sorter::{Record, Sorter};
use crate::read::{Event, Flaw, Flaws};
use crate::terminal::Progress;

/// [`Span::last`] of a span that never ended.
const NEVER: u64 = u64::MAX;

/// [`Span::last`] of an event that is not a span.
const POINT: u64 = u64::MAX - 1;

/// Set in the lane of an async span.
const ASYNC: u64 = 1 << 63;

/// A span, or an event without duration whose place among the spans is wanted.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    /// What it nests in: a thread's number, or [`ASYNC`] and a hash of an async id.
    lane: u64,
    pub start: i64,
    pub end: i64,
    /// The place of its first event: any number that grows through the file.
    pub first: u64,
    /// The place of its last event, or [`NEVER`], or [`POINT`].
    last: u64,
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
            self.lane,
            self.start,
            Reverse(self.end),
            !self.is_one_event(),
            self.first,
        )
    }
}

impl Span {
    pub fn is_async(&self) -> bool {
        self.lane & ASYNC != 0
    }

    pub fn is_open(&self) -> bool {
        self.last == NEVER
    }

    /// Whether it is an `X` event.
    pub fn is_one_event(&self) -> bool {
        self.first == self.last
    }

    /// The place of the event that ends it, which for an `X` is its only one.
    pub fn closing(&self) -> Option<u64> {
        (self.last < POINT).then_some(self.last)
    }

    pub fn nanos(&self) -> u64 {
        self.end.abs_diff(self.start)
    }
}

/// One step of the walk through every lane, in time order.
pub enum Step<'a> {
    /// A span begins. One that never ended lasts to its file's last time.
    Enter(&'a Span),
    /// The innermost span ends; it spent this long outside its children.
    Leave(&'a Span, u64),
    /// A point, and the innermost span around it.
    Point(&'a Span, Option<&'a Span>),
    /// The event at this place fits nowhere, and has been counted as a flaw.
    Misfit(u64),
}

/// What the walk's numbers stand for.
#[derive(Default)]
pub struct Index {
    pub names: Names,
    pub threads: Threads,
}

/// Gathers spans from events.
#[derive(Default)]
pub struct Spans {
    pub index: Index,
    marks: Sorter<Mark>,
    spans: Sorter<Span>,
    flaws: Flaws,
    /// The first and the last time in the present file, and in those before it.
    in_file: Option<(i64, i64)>,
    before: Option<(i64, i64)>,
}

/// The smallest range that holds both.
#[inline]
pub fn widen(range: Option<(i64, i64)>, (start, end): (i64, i64)) -> Option<(i64, i64)> {
    Some(range.map_or((start, end), |(first, last)| {
        (first.min(start), last.max(end))
    }))
}

impl Spans {
    /// Takes note of an event. Returns whether it is a span or an end of one.
    #[inline]
    pub fn add(&mut self, event: &Event<'_>, place: u64) -> Result<bool> {
        let thread = self.index.threads.note(event);
        let Some((start, end)) = event.extent() else {
            return Ok(false);
        };
        self.in_file = widen(self.in_file, (start, end));
        let lane = match event.phase {
            b'X' | b'B' | b'E' => thread.into(),
            b'b' | b'e' => match async_lane(event) {
                Some(lane) => lane,
                None => {
                    self.flaws.at(Flaw::NoAsyncId, event.offset);
                    return Ok(false);
                }
            },
            _ => return Ok(false),
        };
        let name = self.index.names.number(event);
        if event.phase == b'X' {
            self.spans.push(Span {
                lane,
                start,
                end,
                first: place,
                last: place,
                name,
                thread,
            })?;
        } else {
            let place_and_end = place * 2 + u64::from(matches!(event.phase, b'E' | b'e'));
            self.marks.push(Mark {
                lane,
                ts: start,
                place_and_end,
                name,
                thread,
            })?;
        }
        Ok(true)
    }

    /// Asks for a [`Step::Point`] at the time `ts` on the event's thread.
    pub fn add_point(&mut self, event: &Event<'_>, ts: i64, place: u64) -> Result<()> {
        let thread = self.index.threads.number(event);
        let (lane, name) = (thread.into(), index::NO_NAME);
        self.spans.push(Span {
            lane,
            start: ts,
            end: ts,
            first: place,
            last: POINT,
            name,
            thread,
        })
    }

    /// Ends a file, so that its open spans last to its own last time.
    pub fn end_file(&mut self) {
        if let Some(range) = self.in_file.take() {
            self.index.threads.end_file(range.1);
            self.before = widen(self.before, range);
        }
    }

    /// The first and the last time of all events.
    pub fn range(&self) -> Option<(i64, i64)> {
        self.in_file
            .map_or(self.before, |range| widen(self.before, range))
    }

    /// The spans that never ended, without the work of nesting.
    pub fn into_open(self) -> Result<(Vec<Span>, Index)> {
        let mut open = Vec::new();
        pair::pair(self.marks, |paired| {
            if let Paired::Span(span) = paired
                && span.is_open()
            {
                open.push(span);
            }
            Ok(())
        })?;
        Ok((open, self.index))
    }

    /// Shows `each` the spans of one lane after another. Returns what was wrong with them.
    pub fn walk(
        mut self,
        mut each: impl FnMut(Step<'_>, &Index) -> Result<()>,
    ) -> Result<(Index, Flaws)> {
        self.end_file();
        let Self {
            index,
            marks,
            mut spans,
            mut flaws,
            ..
        } = self;
        let describe = |name, thread, ts| {
            let (name, thread) = (index.names.text(name), index.threads.get(thread));
            format!("\"{name}\" on thread {thread} at ts {}", micros(ts))
        };
        let mut progress = Progress::steps("pairing events", marks.len() / 2);
        pair::pair(marks, |paired| {
            progress.step();
            match paired {
                Paired::Span(span) => spans.push(span),
                Paired::Stray(end) => {
                    let flaw = if end.lane & ASYNC == 0 {
                        Flaw::StrayEnd
                    } else {
                        Flaw::StrayAsyncEnd
                    };
                    flaws.add(flaw, || describe(end.name, end.thread, end.ts));
                    each(Step::Misfit(end.place()), &index)
                }
            }
        })?;

        // Each span around the present time, with the time not yet taken by its children.
        let mut stack: Vec<(Span, u64)> = Vec::new();
        progress = Progress::steps("nesting spans", spans.len());
        spans.drain(|&(mut span)| {
            progress.step();
            let is_over = |(outer, _): &mut (Span, u64)| {
                outer.lane != span.lane || (outer.end <= span.start && !outer.is_open())
            };
            while let Some((outer, own)) = stack.pop_if(is_over) {
                each(Step::Leave(&outer, own), &index)?;
            }
            if span.last == POINT {
                return each(
                    Step::Point(&span, stack.last().map(|(outer, _)| outer)),
                    &index,
                );
            }
            if span.is_open() {
                span.end = index.threads.get(span.thread).horizon;
            }
            if let Some((outer, own)) = stack.last_mut() {
                if span.end > outer.end && !span.is_open() && !outer.is_open() {
                    let place = || describe(span.name, span.thread, span.start);
                    if span.is_one_event() && outer.is_one_event() {
                        flaws.add(Flaw::Overlap, place);
                        return each(Step::Misfit(span.first), &index);
                    }
                    flaws.add(
                        if span.is_async() {
                            Flaw::AsyncCrossing
                        } else {
                            Flaw::Crossing
                        },
                        place,
                    );
                }
                if !outer.is_open() {
                    span.end = span.end.min(outer.end);
                }
                *own = own.saturating_sub(span.nanos());
            }
            stack.push((span, span.nanos()));
            each(Step::Enter(&span), &index)
        })?;
        stack
            .iter()
            .rev()
            .try_for_each(|(span, own)| each(Step::Leave(span, *own), &index))?;
        Ok((index, flaws))
    }
}

/// Async spans nest by category and id, and by process too if the id is a local one.
fn async_lane(event: &Event<'_>) -> Option<u64> {
    let local = event.id2.get("local");
    let (id, pid) = match event.shared_id() {
        Some(id) => (id, None),
        None if local.is_given() => (local, Some(Key::from(event.thread().0))),
        None => return None,
    };
    Some(FixedState::default().hash_one((event.cat.text(), id.text(), event.new_id, pid)) | ASYNC)
}

/// A time as the file gives it.
pub fn micros(nanos: i64) -> String {
    let (sign, nanos) = (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs());
    format!("{sign}{}.{:03}", nanos / 1000, nanos % 1000)
}
