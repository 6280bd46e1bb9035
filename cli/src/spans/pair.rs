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

/// Goes through each track by time, and by the file's order on a tie. As in Perfetto, an end closes
/// the innermost open span of its name, and a nameless one the innermost of all.
pub fn pair(endpoints: Sorter<Endpoint>, mut each: impl FnMut(Paired) -> Result<()>) -> Result<()> {
    let mut pairer = Pairer::default();
    endpoints.drain(|endpoint| pairer.take(endpoint, &mut each))?;
    pairer.finish(&mut each)
}

/// The begins of one track that have not ended yet.
#[derive(Default)]
struct Pairer {
    /// The track and the time of the last endpoint.
    at: (u64, i64),
    /// The begins, outermost first, each with the index of the one before it of the same name. One
    /// that was closed out of turn stays as `None` until those above it are gone.
    open: Vec<Option<(Endpoint, Option<usize>)>>,
    /// Each name's innermost index in `open`.
    innermost: HashMap<u32, usize>,
    /// Ends at the present time that closed nothing: a begin at the same time may still follow.
    unmatched_ends: Vec<Endpoint>,
}

impl Pairer {
    fn take(
        &mut self,
        endpoint: &Endpoint,
        each: &mut impl FnMut(Paired) -> Result<()>,
    ) -> Result<()> {
        if endpoint.track != self.at.0 {
            self.finish(each)?;
        } else if endpoint.ts != self.at.1 {
            self.unmatched_ends
                .drain(..)
                .try_for_each(|end| each(Paired::Stray(end)))?;
        }
        self.at = (endpoint.track, endpoint.ts);
        if endpoint.position_and_end.is_multiple_of(2) {
            if let Some(end) = self.unmatched_ends.pop_if(|end| end.name == endpoint.name) {
                return each(endpoint.until(Some(&end)));
            }
            let outer = self.innermost.insert(endpoint.name, self.open.len());
            self.open.push(Some((*endpoint, outer)));
            return Ok(());
        }
        let index = match endpoint.name {
            NO_NAME => self.open.len().checked_sub(1),
            name => self.innermost.get(&name).copied(),
        };
        let Some((begin, outer)) = index.and_then(|index| self.open[index].take()) else {
            self.unmatched_ends.push(*endpoint);
            return Ok(());
        };
        match outer {
            Some(outer) => self.innermost.insert(begin.name, outer),
            None => self.innermost.remove(&begin.name),
        };
        while self.open.pop_if(|begin| begin.is_none()).is_some() {}
        each(begin.until(Some(endpoint)))
    }

    fn finish(&mut self, each: &mut impl FnMut(Paired) -> Result<()>) -> Result<()> {
        for (begin, _) in self.open.drain(..).flatten() {
            self.innermost.remove(&begin.name);
            each(begin.until(None))?;
        }
        self.unmatched_ends
            .drain(..)
            .try_for_each(|end| each(Paired::Stray(end)))
    }
}
