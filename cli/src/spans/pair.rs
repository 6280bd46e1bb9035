//! Pairs each end event with its begin.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;

use super::index::NO_NAME;
use super::sorter::{Record, Sorter};
use super::{NEVER, Span};

/// A `B`, `E`, `b` or `e` event. The fields are those of [`Span`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Mark {
    pub lane: u64,
    pub ts: i64,
    /// Its place times two, plus one for an end.
    pub place_and_end: u64,
    pub name: u32,
    pub thread: u32,
}

impl Record for Mark {
    type Key = (u64, i64, u64);

    fn key(&self) -> Self::Key {
        (self.lane, self.ts, self.place_and_end)
    }
}

impl Mark {
    pub fn place(&self) -> u64 {
        self.place_and_end / 2
    }

    fn until(&self, end: Option<&Mark>) -> Paired {
        Paired::Span(Span {
            lane: self.lane,
            start: self.ts,
            end: end.map_or(i64::MAX, |end| end.ts),
            first: self.place(),
            last: end.map_or(NEVER, Mark::place),
            name: self.name,
            thread: self.thread,
        })
    }
}

/// What became of one or two marks.
pub enum Paired {
    /// A begin, with its end if it has one.
    Span(Span),
    /// An end without a begin.
    Stray(Mark),
}

/// Goes through each lane by time, and by the file's order on a tie. As in Perfetto, an end closes
/// the innermost open span of its name, and a nameless one the innermost of all.
pub fn pair(marks: Sorter<Mark>, mut each: impl FnMut(Paired) -> Result<()>) -> Result<()> {
    let mut lane = Lane::default();
    marks.drain(|mark| lane.take(mark, &mut each))?;
    lane.finish(&mut each)
}

#[derive(Default)]
struct Lane {
    /// The lane and the time of the last mark.
    at: (u64, i64),
    /// The begins, outermost first, each with the index of the one before it of the same name. One
    /// that was closed out of turn stays as `None` until those above it are gone.
    open: Vec<Option<(Mark, Option<usize>)>>,
    /// Each name's innermost index in `open`.
    innermost: HashMap<u32, usize>,
    /// Ends at the present time that closed nothing: a begin at the same time may still follow.
    early: Vec<Mark>,
}

impl Lane {
    fn take(&mut self, mark: &Mark, each: &mut impl FnMut(Paired) -> Result<()>) -> Result<()> {
        if mark.lane != self.at.0 {
            self.finish(each)?;
        } else if mark.ts != self.at.1 {
            self.early
                .drain(..)
                .try_for_each(|end| each(Paired::Stray(end)))?;
        }
        self.at = (mark.lane, mark.ts);
        if mark.place_and_end.is_multiple_of(2) {
            if let Some(end) = self.early.pop_if(|end| end.name == mark.name) {
                return each(mark.until(Some(&end)));
            }
            let outer = self.innermost.insert(mark.name, self.open.len());
            self.open.push(Some((*mark, outer)));
            return Ok(());
        }
        let index = match mark.name {
            NO_NAME => self.open.len().checked_sub(1),
            name => self.innermost.get(&name).copied(),
        };
        let Some((begin, outer)) = index.and_then(|index| self.open[index].take()) else {
            self.early.push(*mark);
            return Ok(());
        };
        match outer {
            Some(outer) => self.innermost.insert(begin.name, outer),
            None => self.innermost.remove(&begin.name),
        };
        while self.open.pop_if(|begin| begin.is_none()).is_some() {}
        each(begin.until(Some(mark)))
    }

    fn finish(&mut self, each: &mut impl FnMut(Paired) -> Result<()>) -> Result<()> {
        for (begin, _) in self.open.drain(..).flatten() {
            self.innermost.remove(&begin.name);
            each(begin.until(None))?;
        }
        self.early
            .drain(..)
            .try_for_each(|end| each(Paired::Stray(end)))
    }
}
