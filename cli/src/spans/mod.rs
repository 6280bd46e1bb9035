//! Turns events, in any order, into spans that nest.
//!
//! [`Spans::add`] takes the events, and `index` numbers their names and threads. [`Spans::walk`]
//! then sorts twice, on disk if need be: once to bring each begin and its end together
//! (`pair`), and once to put every span after the one that holds it. Memory grows only with the
//! number of threads, and of spans open at one time.
//!
//! A span's parent is the latest to begin of those that hold all of it. So two that overlap are siblings, each with
//! its whole duration, and their parent's self time is what neither covers.

mod filters;
mod index;
mod pair;
mod span;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::quality::FixedState;

pub use self::filters::Filters;
pub use self::index::{Key, Names, Thread, Threads};
use self::pair::{Endpoint, Paired};
pub use self::span::Span;
use self::span::{ASYNC, INSTANT, NEVER, POINT};
use crate::read::{Event, Flaw, Flaws};
use crate::spool::Sorter;
use crate::terminal::Progress;

/// One step of the walk through every track, in time order.
pub enum Step<'a> {
    /// A span begins. One that never ended lasts to its file's last time.
    Enter(&'a Span),
    /// The innermost span ends, or the next one outlasts it; it spent this long outside its children.
    Leave(&'a Span, u64),
    /// A point, and the innermost span around it.
    Point(&'a Span, Option<&'a Span>),
    /// The event at this position cannot be paired, and has been counted as a flaw.
    Rejected(u64),
}

/// The names, threads and files that spans refer to by number, and the filters that they have passed.
#[derive(Default)]
pub struct Index {
    pub names: Names,
    pub threads: Threads,
    pub filters: Filters,
    /// For each file: the position of its last span's event, and its last time.
    files: Vec<(u64, i64)>,
}

impl Index {
    /// The number of the file that has the span's event at `position`.
    pub fn file_at(&self, position: u64) -> usize {
        self.files.partition_point(|(last, _)| *last < position)
    }
}

/// Gathers spans from events.
#[derive(Default)]
pub struct Spans {
    pub index: Index,
    endpoints: Sorter<Endpoint>,
    spans: Sorter<Span>,
    flaws: Flaws,
    /// The first and the last time of all events.
    pub range: Option<(i64, i64)>,
    /// The last time in the present file, or `None` before its first event.
    last_in_file: Option<i64>,
    last_position: u64,
}

/// The smallest range that holds both.
#[inline]
pub fn widen(range: Option<(i64, i64)>, (start, end): (i64, i64)) -> Option<(i64, i64)> {
    Some(range.map_or((start, end), |(first, last)| {
        (first.min(start), last.max(end))
    }))
}

impl Spans {
    /// Takes an event, whose `position` must grow through the file. Returns whether it is a span or an end of one.
    #[inline(always)]
    pub fn add(&mut self, event: &Event<'_>, position: u64) -> Result<bool> {
        let thread = self.index.threads.note(event);
        let Some((start, end)) = event.extent() else {
            self.index.filters.note(event);
            self.add_time(event);
            return Ok(false);
        };
        self.range = widen(self.range, (start, end));
        (self.last_in_file, self.last_position) = (self.last_in_file.max(Some(end)), position);
        let track = match event.phase {
            b'X' | b'B' | b'E' => thread.into(),
            b'b' | b'e' => match async_track(event) {
                Some(track) => track,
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
                track,
                start,
                end: if event.dur.is_some() { end } else { i64::MAX },
                first: position,
                last: event.dur.map_or(NEVER, |_| position),
                name,
                thread,
            })?;
        } else {
            let position_and_end = position * 2 + u64::from(matches!(event.phase, b'E' | b'e'));
            self.endpoints.push(Endpoint {
                track,
                ts: start,
                position_and_end,
                name,
                thread,
            })?;
        }
        Ok(true)
    }

    /// Takes an event only as a sign of how long the trace goes on.
    pub fn add_time(&mut self, event: &Event<'_>) {
        if let Some((start, end)) = event.extent().or(event.dump_time().map(|ts| (ts, ts))) {
            self.range = widen(self.range, (start, end));
            self.last_in_file = self.last_in_file.max(Some(end));
        }
    }

    /// Asks for a [`Step::Point`] at the time `ts` on the event's thread.
    pub fn add_point(&mut self, event: &Event<'_>, ts: i64, position: u64) -> Result<()> {
        let thread = self.index.threads.number(event);
        let (track, name) = (thread.into(), index::NO_NAME);
        self.spans.push(Span {
            track,
            start: ts,
            end: ts,
            first: position,
            last: if event.is_instant() { INSTANT } else { POINT },
            name,
            thread,
        })
    }

    /// Ends a file, so that its open spans last to its own last time, or to that of `earlier` segments if that is
    /// later. Returns that time.
    pub fn end_file(&mut self, earlier: Option<i64>) -> i64 {
        let last = self.last_in_file.take().max(earlier).unwrap_or(i64::MIN);
        self.index.files.push((self.last_position, last));
        last
    }

    /// From the first event to the last, in nanoseconds.
    pub fn length(&self) -> u64 {
        self.range.map_or(0, |(first, last)| last.abs_diff(first))
    }

    /// The spans that never ended, without the work of nesting.
    pub fn into_open(self) -> Result<(Vec<Span>, Index)> {
        let mut open = Vec::new();
        pair::pair(self.endpoints, |paired| {
            if let Paired::Span(span) = paired
                && span.is_open()
            {
                open.push(span);
            }
            Ok(())
        })?;
        Ok((open, self.index))
    }

    /// Shows `each` the spans of one track after another. Returns what was wrong with them.
    pub fn walk(
        mut self,
        mut each: impl FnMut(Step<'_>, &Index) -> Result<()>,
    ) -> Result<(Index, Flaws)> {
        self.end_file(None);
        let (index, mut spans, mut flaws) = (self.index, self.spans, self.flaws);
        let describe = |name, thread, ts| {
            let (name, thread) = (index.names.text(name), index.threads.get(thread));
            format!("\"{name}\" on thread {thread} at ts {}", micros(ts))
        };
        let mut progress = Progress::steps("pairing events", self.endpoints.len() / 2);
        pair::pair(self.endpoints, |paired| {
            progress.step();
            match paired {
                Paired::Span(span) => spans.push(span),
                Paired::Stray(end) => {
                    let flaw = if end.track & ASYNC == 0 {
                        Flaw::StrayEnd
                    } else {
                        Flaw::StrayAsyncEnd
                    };
                    flaws.add(flaw, || describe(end.name, end.thread, end.ts));
                    each(Step::Rejected(end.position()), &index)
                }
            }
        })?;

        let mut stack: Vec<Level> = Vec::new();
        progress = Progress::steps("nesting spans", spans.len());
        spans.drain(|&(mut span)| {
            progress.step();
            while let Some(over) = stack.pop_if(|outer| !outer.span.holds_start(&span)) {
                each(Step::Leave(&over.span, over.own), &index)?;
            }
            if span.is_point() {
                let outer = stack.last().map(|outer| &outer.span);
                return each(Step::Point(&span, outer), &index);
            }
            if span.is_open() {
                let outer_end = stack.last().map_or(i64::MAX, |outer| outer.span.end);
                span.end = outer_end.min(index.files[index.file_at(span.first)].1);
            }
            let mut flaw = None;
            while let Some(outlasted) = stack.pop_if(|outer| outer.span.end < span.end) {
                flaw = flaw.or(overlap(&outlasted.span, &span));
                each(Step::Leave(&outlasted.span, outlasted.own), &index)?;
            }
            if let Some(flaw) = flaw {
                flaws.add(flaw, || describe(span.name, span.thread, span.start));
            }
            if let Some(outer) = stack.last_mut().filter(|outer| outer.covered < span.end) {
                let from = span.start.max(outer.covered);
                (outer.own, outer.covered) = (outer.own - span.end.abs_diff(from), span.end);
            }
            let (own, covered) = (span.nanos(), span.start);
            stack.push(Level { span, own, covered });
            each(Step::Enter(&span), &index)
        })?;
        (stack.iter().rev()).try_for_each(|it| each(Step::Leave(&it.span, it.own), &index))?;
        Ok((index, flaws))
    }
}

/// A span around the present time of the walk.
struct Level {
    span: Span,
    /// Its time that no child has taken yet, and the latest end of a child.
    own: u64,
    covered: i64,
}

/// What is wrong if `later` begins inside `earlier` and outlasts it.
fn overlap(earlier: &Span, later: &Span) -> Option<Flaw> {
    match earlier.is_complete_event() || later.is_complete_event() {
        _ if earlier.is_open() => None,
        _ if later.is_async() => Some(Flaw::AsyncCrossing),
        true => Some(Flaw::Overlap),
        false => Some(Flaw::Crossing),
    }
}

/// Async spans nest by category and id, and by process too if the id is a local one.
pub fn async_track(event: &Event<'_>) -> Option<u64> {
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
