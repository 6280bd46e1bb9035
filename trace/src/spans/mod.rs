//! Turns events, in any order, into spans that nest, and divides each span's time.
//!
//! [`Spans::add`] takes the events, and `index` numbers their names and threads. [`Spans::walk`]
//! then sorts twice, on disk if need be: once to bring each begin and its end together
//! (`pair`), and once to put every span after the one that holds it. Memory grows only with the
//! number of threads, and of spans open at one time.
//!
//! A span's parent is the latest to begin of those that hold all of it. So two that overlap are siblings, each with
//! its whole duration. What no child covers is the parent's own time, or unknown: see `books`.

mod books;
mod filters;
mod index;
mod pair;
mod select;
mod span;
#[cfg(test)]
mod tests;
mod window;

use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::HashMap;
use foldhash::quality::FixedState;
use ringtrace_writer::chrome::LENGTH;

pub use self::books::{Account, Time};
use self::books::{Omissions, Unseen};
pub use self::filters::Filters;
pub use self::index::{Names, ThreadInfo, Threads};
pub use self::pair::Unended;
use self::pair::{Endpoint, Paired};
pub use self::select::{Limits, Selection};
pub use self::span::Span;
use self::span::{ASYNC, HOLE, INSTANT, NEVER, POINT};
pub(crate) use self::window::ends_later;
pub use self::window::{Coverage, Window};
use crate::console::Progress;
use crate::spool::Sorter;
use crate::{Flaw, Flaws, Id, Phase, TraceEvent};

/// One step of the walk through every track, in time order.
pub enum Step<'a> {
    /// A span begins. One that never ended lasts until it was last seen. Its account is empty, and may be replaced
    /// with the one that an earlier file left.
    Enter(&'a Span, &'a mut Account),
    /// The innermost span ends, or the next one outlasts it. If it is open, a later file can go on with its account.
    Leave(&'a Span, Time, &'a Account),
    /// A point, and the innermost span around it.
    Point(&'a Span, Option<&'a Span>),
    /// The event at this position cannot be paired, and has been counted as a flaw.
    Rejected(u64),
}

/// The names and threads that spans refer to by number, and the filters that they have passed.
#[derive(Default)]
pub struct Index {
    pub names: Names,
    pub threads: Threads,
    pub filters: Filters,
}

/// Gathers spans from events.
#[derive(Default)]
pub struct Spans {
    pub index: Index,
    pub window: Window,
    endpoints: Sorter<Endpoint>,
    spans: Sorter<Span>,
    flaws: Flaws,
    omissions: Omissions,
    /// By position: the time in a span's children that were filtered out, and how long an open one was seen.
    filtered: HashMap<u64, u64>,
    seen_for: HashMap<u64, u64>,
}

/// A span around the present time of the walk.
struct Level {
    span: Span,
    account: Account,
    /// Its time up to here is booked, or is in a child.
    reached: i64,
}

/// Leaves the innermost span. `filtered` is [`Spans::filtered`].
#[inline(always)]
fn leave(
    stack: &mut Vec<Level>,
    unseen: &Unseen<'_>,
    filtered: &HashMap<u64, u64>,
    each: &mut impl FnMut(Step<'_>) -> Result<()>,
) -> Result<()> {
    let (level, outer) = stack.split_last_mut().expect("a span to leave");
    let (span, mut whole) = (&level.span, level.account);
    whole.book(level.reached, span.end, unseen);
    if let Some(Level {
        account, reached, ..
    }) = outer.last_mut()
    {
        *reached = span.end.max(*reached);
        account.open_child = span.is_open().then_some((span.start, span.end));
        let until = if span.is_open() { span.start } else { span.end };
        account.until = account.until.max(Some(until));
    }
    let time = whole.close(filtered.get(&span.first).copied().unwrap_or(0));
    each(Step::Leave(span, time, &level.account))?;
    stack.pop();
    Ok(())
}

impl Spans {
    /// Takes an event, whose `position` must grow through the file. Returns whether it is a span or an end of one.
    #[inline(always)]
    pub fn add(&mut self, event: &TraceEvent<'_>, position: u64) -> Result<bool> {
        let thread = self.index.threads.note(event);
        self.window.note(event);
        let Some((start, end)) = event.extent() else {
            self.index.filters.note(event);
            self.omissions.note(event);
            return Ok(false);
        };
        let track = match event.phase {
            Phase::Complete | Phase::Begin | Phase::End => Some(thread.into()),
            Phase::AsyncBegin | Phase::AsyncEnd => async_track(event),
            _ if event.dropped().is_some() => {
                let end =
                    start.saturating_add_unsigned(event.args.get(LENGTH).count().unwrap_or(0));
                return self
                    .add_mark(thread, (start, end), [position, HOLE])
                    .map(|()| false);
            }
            _ => return Ok(false),
        };
        let Some(track) = track else {
            self.flaws.at(Flaw::NoAsyncId, event.offset);
            return Ok(false);
        };
        if event.args.may_link() {
            let link = event.link();
            self.filtered.extend(link.filtered.map(|it| (position, it)));
            self.seen_for.extend(link.seen_for.map(|it| (position, it)));
        }
        let name = self.index.names.number(event);
        if event.phase == Phase::Complete {
            let (end, last) = event.dur.map_or((i64::MAX, NEVER), |_| (end, position));
            self.spans.push(Span {
                track,
                start,
                end,
                first: position,
                last,
                name,
                thread,
            })?;
        } else {
            let position_and_end = position * 2 + u64::from(!event.phase.is_begin());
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

    /// Asks for a [`Step::Point`] at the time `ts` on the event's thread.
    pub fn add_point(&mut self, event: &TraceEvent<'_>, ts: i64, position: u64) -> Result<()> {
        let thread = self.index.threads.number(event.thread());
        let kind = if event.phase.is_instant() {
            INSTANT
        } else {
            POINT
        };
        self.add_mark(thread, (ts, ts), [position, kind])
    }

    fn add_mark(
        &mut self,
        thread: u32,
        (start, end): (i64, i64),
        [first, last]: [u64; 2],
    ) -> Result<()> {
        let (track, name) = (thread.into(), index::NO_NAME);
        self.spans.push(Span {
            track,
            start,
            end,
            first,
            last,
            name,
            thread,
        })
    }

    /// Comes after the last event of a single file: what its recording covers, with that file.
    pub fn set_coverage(&mut self, coverage: &Coverage) {
        let mut processes = Vec::from_iter(self.index.threads.all.iter().map(|it| &it.pid));
        processes.dedup();
        for process in processes {
            self.omissions.add_gaps(process.clone(), &coverage.gaps);
        }
        if let (Some((first, _)), Some(last)) = (self.window.range, coverage.last) {
            self.window.widen(first, last);
        }
    }

    /// The spans that never ended, without the work of nesting.
    pub fn into_open(self) -> Result<(Vec<Span>, Index)> {
        let mut open = Vec::new();
        pair::pair(self.endpoints, |paired| {
            if let Paired::Span(span) = paired {
                open.extend(span.is_open().then_some(span));
            }
            Ok(())
        })?;
        Ok((open, self.index))
    }

    /// Shows `each` the spans of one track after another. Returns what was wrong with them.
    pub fn walk(
        self,
        mut each: impl FnMut(Step<'_>, &Index) -> Result<()>,
    ) -> Result<(Index, Flaws)> {
        let (index, mut spans, mut flaws) = (self.index, self.spans, self.flaws);
        let mut each = |step: Step<'_>| each(step, &index);
        let describe = |name, thread, ts| {
            let (name, thread) = (index.names.text(name), index.threads.get(thread));
            format!(
                "\"{name}\" on thread {thread} at ts {}",
                crate::Field::Time(ts).text()
            )
        };
        let mut progress = Progress::new("pairing events", Some(self.endpoints.count() / 2));
        pair::pair(self.endpoints, |paired| {
            progress.step()?;
            match paired {
                Paired::Span(span) => spans.push(span),
                Paired::Stray(end) => {
                    let flaw =
                        [Flaw::StrayEnd, Flaw::StrayAsyncEnd][usize::from(end.track & ASYNC != 0)];
                    flaws.add(flaw, || describe(end.name, end.thread, end.ts));
                    each(Step::Rejected(end.position()))
                }
            }
        })?;

        let (mut stack, mut unseen, mut place) = (Vec::<Level>::new(), Unseen::default(), None);
        progress = Progress::new("nesting spans", Some(spans.count()));
        spans.drain(|&(mut span)| {
            progress.step()?;
            let is_same_track = place.replace(span.track) == Some(span.track);
            // The spans that have ended since the last one began may be in this hole too.
            let hole_until = (span.last == HOLE).then_some(span.end);
            unseen.hole_until = unseen.hole_until.max(hole_until.filter(|_| is_same_track));
            while stack.last().is_some_and(|it| !it.span.holds_start(&span)) {
                leave(&mut stack, &unseen, &self.filtered, &mut each)?;
            }
            if !is_same_track {
                unseen = self.omissions.of(&index.threads.get(span.thread).pid);
                unseen.hole_until = hole_until;
            }
            if span.last == HOLE {
                return Ok(());
            } else if span.is_point() {
                return each(Step::Point(&span, stack.last().map(|outer| &outer.span)));
            } else if span.is_open() {
                let seen_for = self.seen_for.get(&span.first);
                let last = seen_for.map_or(self.window.last(), |it| {
                    span.start.saturating_add_unsigned(*it)
                });
                span.end = stack.last().map_or(last, |outer| outer.span.end.min(last));
            }
            let mut flaw = None;
            while let Some(outlasted) = stack.last().filter(|outer| outer.span.end < span.end) {
                flaw = flaw.or(overlap(&outlasted.span, &span));
                leave(&mut stack, &unseen, &self.filtered, &mut each)?;
            }
            flaw.inspect(|flaw| flaws.add(*flaw, || describe(span.name, span.thread, span.start)));
            if let Some(outer) = stack.last_mut() {
                outer.account.book(outer.reached, span.start, &unseen);
            }
            let (account, reached) = (Account::default(), span.start);
            stack.push(Level {
                span,
                account,
                reached,
            });
            let level = stack.last_mut().expect("it was pushed");
            each(Step::Enter(&level.span, &mut level.account))?;
            level.reached = level.account.until.map_or(reached, |it| it.max(reached));
            Ok(())
        })?;
        while !stack.is_empty() {
            leave(&mut stack, &unseen, &self.filtered, &mut each)?;
        }
        Ok((index, flaws))
    }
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
pub fn async_track(event: &TraceEvent<'_>) -> Option<u64> {
    let (id, process): (_, Option<Id>) = match event.shared_id() {
        Some(id) => (id, None),
        None => (
            Some(event.id2.get("local")).filter(|it| it.is_given())?,
            Some(event.process()),
        ),
    };
    // The ids in stored Parquet files come from this hash, so what goes into it must stay as it is.
    let key = (event.cat.text(), id.text(), None::<u64>, process);
    Some(FixedState::default().hash_one(key) | ASYNC)
}
