//! Pairs each end event with its begin.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;

use super::index::NO_NAME;
use super::span::{NEVER, Span};
use crate::spool::{Record, Sorter};

/// A `B`, `E`, `b` or `e` event. The fields are those of [`Span`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Endpoint {
    pub track: u64,
    pub ts: i64,
    /// Its position times two, plus one for an end.
    pub position_and_end: u64,
    pub name: u32,
    pub thread: u32,
}

impl Record for Endpoint {
    type Key = (u64, i64, u64);

    fn key(&self) -> Self::Key {
        (self.track, self.ts, self.position_and_end)
    }
}

impl Endpoint {
    pub fn position(&self) -> u64 {
        self.position_and_end / 2
    }

    fn until(&self, end: Option<&Endpoint>) -> Paired {
        Paired::Span(Span {
            track: self.track,
            start: self.ts,
            end: end.map_or(i64::MAX, |end| end.ts),
            first: self.position(),
            last: end.map_or(NEVER, Endpoint::position),
            name: self.name,
            thread: self.thread,
        })
    }
}

/// What became of one or two endpoints.
pub enum Paired {
    /// A begin, with its end if it has one.
    Span(Span),
    /// An end without a begin.
    Stray(Endpoint),
}

/// The spans of one track that have begun and not ended. As in Perfetto, an end closes the innermost of its name, and
/// a nameless one the innermost of all.
pub struct Unended<T> {
    /// Outermost first, each with its name and the index of the one before it of that name. One that was closed out
    /// of turn stays as `None` until those above it are gone.
    open: Vec<Option<(T, u32, Option<usize>)>>,
    /// Each name's innermost index in `open`.
    innermost: HashMap<u32, usize>,
}

impl<T> Default for Unended<T> {
    fn default() -> Self {
        let (open, innermost) = Default::default();
        Self { open, innermost }
    }
}

impl<T> Unended<T> {
    pub fn begin(&mut self, name: u32, begin: T) {
        let outer = self.innermost.insert(name, self.open.len());
        self.open.push(Some((begin, name, outer)));
    }

    pub fn end(&mut self, name: u32) -> Option<T> {
        let index = match name {
            NO_NAME => self.open.len().checked_sub(1)?,
            name => *self.innermost.get(&name)?,
        };
        let (begin, name, outer) = self.open[index].take()?;
        match outer {
            Some(outer) => self.innermost.insert(name, outer),
            None => self.innermost.remove(&name),
        };
        while self.open.pop_if(|begin| begin.is_none()).is_some() {}
        Some(begin)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}

/// Goes through each track by time, and by the file's order on a tie.
pub fn pair(
    mut endpoints: Sorter<Endpoint>,
    mut each: impl FnMut(Paired) -> Result<()>,
) -> Result<()> {
    // It comes last and ends nothing, so that the last track is finished like any other.
    let sentinel = Endpoint {
        track: u64::MAX,
        ts: i64::MAX,
        ..Endpoint::zeroed()
    };
    endpoints.push(sentinel)?;
    // Ends that closed nothing wait while a begin at the same time may still follow.
    let (mut unended, mut unmatched, mut last) =
        (Unended::<Endpoint>::default(), Vec::new(), (0, 0));
    endpoints.drain(|endpoint| {
        while endpoint.track != last.0
            && let Some(begin) = unended.end(NO_NAME)
        {
            each(begin.until(None))?;
        }
        if std::mem::replace(&mut last, (endpoint.track, endpoint.ts)) != last {
            (unmatched.drain(..)).try_for_each(|end| each(Paired::Stray(end)))?;
        }
        if !endpoint.position_and_end.is_multiple_of(2) {
            match unended.end(endpoint.name) {
                Some(begin) => return each(begin.until(Some(endpoint))),
                None => unmatched.push(*endpoint),
            }
        } else if let Some(end) = unmatched.pop_if(|end| end.name == endpoint.name) {
            return each(endpoint.until(Some(&end)));
        } else {
            unended.begin(endpoint.name, *endpoint);
        }
        Ok(())
    })
}
