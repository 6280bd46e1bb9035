//! Spreads a thread's spans over as many tracks as it takes for those on each to nest.

use std::collections::BTreeSet;

use crate::spans::Span;

/// Lane 0 is the thread's own track. It follows the steps of the walk.
#[derive(Default)]
pub struct Lanes {
    thread: Option<u32>,
    /// For each lane, the latest end of the spans that have been left on it; and the further lanes in that order.
    busy_until: Vec<i64>,
    by_end: BTreeSet<(i64, u32)>,
    /// The lane of each span that the walk is in, and whether that span has an end.
    stack: Vec<(u32, bool)>,
}

impl Lanes {
    /// The lane of the innermost span.
    pub fn current(&self) -> u32 {
        self.stack.last().map_or(0, |(lane, _)| *lane)
    }

    pub fn enter(&mut self, span: &Span) -> u32 {
        if span.is_async() {
            return 0;
        }
        if self.thread.replace(span.thread) != Some(span.thread) {
            self.busy_until.clear();
            self.by_end.clear();
        }
        let earliest = self.by_end.first().map(|(_, lane)| *lane);
        let is_free = |lane: &u32| {
            self.busy_until
                .get(*lane as usize)
                .is_some_and(|end| *end <= span.start)
        };
        // On a lane with a span that ends, that end would close this one.
        let needs_own = span.is_open() && self.stack.iter().any(|(_, ends)| *ends);
        let free = [Some(self.current()), Some(0), earliest]
            .into_iter()
            .flatten()
            .find(is_free);
        let lane = free.filter(|_| !needs_own).unwrap_or_else(|| {
            self.busy_until.push(i64::MIN);
            self.busy_until.len() as u32 - 1
        });
        self.stack.push((lane, !span.is_open()));
        lane
    }

    pub fn leave(&mut self, span: &Span) -> u32 {
        let Some((lane, ends)) = self.stack.pop_if(|_| !span.is_async()) else {
            return 0;
        };
        let until = &mut self.busy_until[lane as usize];
        let earlier = std::mem::replace(until, if ends { span.end.max(*until) } else { i64::MAX });
        if lane > 0 {
            self.by_end.remove(&(earlier, lane));
            self.by_end.insert((*until, lane));
        }
        lane
    }
}
