//! Leaves out short spans, and adds up their time for the span around them.
//!
//! That span gets the sum as the argument [`FILTERED`], so that a reader does not take the time for its own.

use crate::link::FILTERED;
use crate::{Arg, Event, Kind, Object, Value};

/// The time of the spans that have ended at one depth, since the span around them began.
#[derive(Clone, Copy, Debug, Default)]
struct Ended {
    /// In those that were left out, without the kept ones inside them.
    filtered: u64,
    kept: u64,
}

/// A minimum duration, with what it has left out of each span that is open.
#[derive(Debug, Default)]
pub struct MinDuration {
    nanos: u64,
    /// Sorted by `tid`. Each has an entry for the children of its open spans, outermost first.
    threads: Vec<(u32, Vec<Ended>)>,
    /// The thread, the start and the depth of the last open span. An open block does not say its depth.
    last_open: (u32, u64, u32),
}

impl MinDuration {
    /// With 0 it keeps every span.
    pub fn new(nanos: u64) -> Self {
        Self {
            nanos,
            ..Self::default()
        }
    }

    /// The shortest span that it keeps.
    #[inline(always)]
    pub fn nanos(&self) -> u64 {
        self.nanos
    }

    /// Shows `keep` the event, with its sum if it has one. False if it is left out.
    #[inline(always)]
    pub fn apply(&mut self, event: &Event<'_>, keep: &mut dyn FnMut(&Event<'_>)) -> bool {
        let passes = event.passes(self.nanos);
        let filtered = match event.kind {
            Kind::Span { dur, depth } | Kind::Block { dur, depth } if self.nanos > 0 => {
                self.end(event.tid, depth as usize, dur, passes)
            }
            _ => 0,
        };
        if passes {
            with_sum(event, filtered, keep);
        }
        passes
    }

    /// Shows `visit` an open span with its sum so far. A thread's come outermost first.
    pub fn show_open(&mut self, event: &Event<'_>, visit: &mut dyn FnMut(&Event<'_>)) {
        let (tid, start, depth) = self.last_open;
        let depth = match event.kind {
            Kind::Open { depth } => depth,
            Kind::Raw if tid == event.tid && start < event.ts => depth + 1,
            Kind::Raw => 0,
            _ => return visit(event),
        };
        self.last_open = (event.tid, event.ts, depth);
        let children = self.find(event.tid).ok();
        let children = children.and_then(|at| self.threads[at].1.get(depth as usize));
        with_sum(event, children.map_or(0, |it| it.filtered), visit);
    }

    /// Takes over the sum that an earlier writer had for the open span at `depth`.
    pub fn resume(&mut self, tid: u32, depth: usize, filtered: u64) {
        self.children(tid, depth).filtered = filtered;
    }

    fn find(&self, tid: u32) -> Result<usize, usize> {
        self.threads.binary_search_by_key(&tid, |(tid, _)| *tid)
    }

    fn children(&mut self, tid: u32, depth: usize) -> &mut Ended {
        let at = self.find(tid).unwrap_or_else(|_| {
            self.threads.retain(|(_, levels)| !levels.is_empty());
            let at = self.threads.partition_point(|(other, _)| *other < tid);
            self.threads.insert(at, (tid, Vec::new()));
            at
        });
        let levels = &mut self.threads[at].1;
        levels.resize(levels.len().max(depth + 1), Ended::default());
        &mut levels[depth]
    }

    /// Takes a span that has ended, and returns the time of those that were left out directly inside it.
    pub fn end(&mut self, tid: u32, depth: usize, dur: u64, is_kept: bool) -> u64 {
        let mut inside = Ended::default();
        if let Ok(at) = self.find(tid) {
            let levels = &mut self.threads[at].1;
            inside = levels.get(depth).copied().unwrap_or_default();
            levels.truncate(depth);
        }
        if let Some(outer) = depth.checked_sub(1) {
            let (siblings, kept) = (self.children(tid, outer), inside.kept.min(dur));
            siblings.kept += if is_kept { dur } else { kept };
            siblings.filtered += if is_kept { 0 } else { dur - kept };
        }
        inside.filtered
    }
}

#[inline(always)]
fn with_sum(event: &Event<'_>, filtered: u64, visit: &mut dyn FnMut(&Event<'_>)) {
    match filtered {
        0 => visit(event),
        _ => with_argument(event, Value::count(filtered), visit),
    }
}

#[cold]
fn with_argument(event: &Event<'_>, value: Value, visit: &mut dyn FnMut(&Event<'_>)) {
    let (mut args, mut raw) = (event.args.to_vec(), event.raw.to_vec());
    match raw.first_mut() {
        None => args.push(Arg {
            key: FILTERED,
            value,
        }),
        Some(Object(begin)) => match begin.iter_mut().find(|(key, _)| key == "args") {
            Some((_, Value::Map(args))) => args.push(FILTERED, value),
            Some(_) => {}
            None => begin.push(("args".into(), Value::of(FILTERED, value))),
        },
    }
    let (args, raw) = (&args[..], &raw[..]);
    visit(&Event {
        args,
        raw,
        ..*event
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Link;

    #[test]
    fn a_kept_span_inside_a_short_one_is_not_in_the_sum() {
        let (mut filter, mut sums) = (MinDuration::new(100), Vec::new());
        let mut keep = |event: &Event<'_>| sums.push(Link::of(event.args).filtered);
        for (dur, depth, pinned) in [(10, 1, false), (5, 2, true), (3, 2, false), (30, 1, false)] {
            let event = Event::new(Kind::Span { dur, depth }, 1, 0);
            filter.apply(&Event { pinned, ..event }, &mut keep);
        }
        filter.show_open(&Event::new(Kind::Open { depth: 0 }, 1, 0), &mut keep);
        for _ in 0..2 {
            let (dur, depth) = (500, 0);
            filter.apply(&Event::new(Kind::Span { dur, depth }, 1, 0), &mut keep);
        }
        assert_eq!(sums, [None, Some(35), Some(35), None]);
    }
}
