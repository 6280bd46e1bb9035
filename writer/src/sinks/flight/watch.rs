//! Decides when a slow span or a large heap calls for a dump.

use std::time::Duration;

use super::large_heap::Marks;
use crate::stack::STALL;
use crate::{Event, Kind, Link, Series, Source, nanos};

const SECOND: u64 = 1_000_000_000;

/// A span to watch.
#[derive(Debug)]
pub struct SlowSpan {
    /// The span's name.
    pub name: String,
    /// How long it may run.
    pub limit: Duration,
    /// Where its dumps go.
    pub series: Series,
}

/// A size of the heap to watch for.
#[derive(Debug)]
pub struct LargeHeap {
    /// The live bytes above which the first dump is taken.
    pub limit: u64,
    /// Where its dumps go.
    pub series: Series,
}

/// A dump that is called for.
pub(super) struct Due {
    pub series: Series,
    /// When it may be written.
    pub from: u64,
    /// It must reach back to this time.
    pub span_end: u64,
}

#[derive(Debug)]
struct Rule {
    name: String,
    limit: u64,
    series: Series,
    /// Its spans are tasks, so a stall of a worker can keep one from beginning.
    is_of_tasks: bool,
    /// When the last dump was taken. A span that was overdue by then is in it, and asks for no other.
    taken: Option<u64>,
    /// When the last dump is, or was, to be written.
    written: Option<u64>,
    /// The earliest and the latest end of the spans since then that need a dump.
    wanted: Option<[u64; 2]>,
}

impl Rule {
    /// Takes a span that has lasted `until` this time. An open one gets `grace` to end.
    fn judge(&mut self, event: &Event<'_>, until: u64, mut grace: u64) {
        let has_name = || *event.name == *self.name || event.site_name == self.name;
        if !self.is_of_tasks && matches!(event.kind, Kind::Async { .. }) && has_name() {
            self.is_of_tasks = Link::of(event.args).is_task();
        }
        let is_watched = || match event.is_about_states() {
            true => *event.name == *STALL && (self.is_of_tasks || has_name()),
            false => has_name(),
        };
        if until.saturating_sub(event.ts) <= self.limit || !is_watched() {
            return;
        }
        let link = Link::of(event.args);
        let mut since = event.ts;
        if link.maybe_reused {
            // Its age may mean nothing, so only one long wait counts. A slow loop gets time to enter it again.
            let Some(idle) = link.idle_since else { return };
            (since, grace) = (since + idle, grace * 4);
        }
        if link.may_be_stuck()
            && until.saturating_sub(since).saturating_sub(grace) > self.limit
            && (self.taken).is_none_or(|taken| since.saturating_add(self.limit) > taken)
        {
            let [first, last] = self.wanted.unwrap_or([until; 2]);
            self.wanted = Some([first.min(until), last.max(until)]);
        }
    }
}

#[derive(Debug)]
pub(super) struct Watch {
    rules: Vec<Rule>,
    large_heap: Option<(Marks, Series)>,
    window: u64,
}

impl Watch {
    pub fn new(spans: Vec<SlowSpan>, large_heap: Option<LargeHeap>, window: u64) -> Self {
        let rule = |span: SlowSpan| Rule {
            name: span.name,
            limit: nanos(span.limit),
            series: span.series,
            is_of_tasks: false,
            taken: None,
            written: None,
            wanted: None,
        };
        Self {
            rules: spans.into_iter().map(rule).collect(),
            large_heap: large_heap.map(|it| (Marks::new(it.limit), it.series)),
            window,
        }
    }

    pub fn rule_count(&self) -> usize {
        self.rules.len() + usize::from(self.large_heap.is_some())
    }

    pub fn heap_has(&mut self, bytes: u64) {
        self.large_heap.iter_mut().for_each(|it| it.0.note(bytes));
    }

    pub fn closed(&mut self, event: &Event<'_>) {
        if let Some(dur) = event.duration() {
            (self.rules.iter_mut()).for_each(|rule| rule.judge(event, event.ts + dur, 0));
        }
    }

    /// An overdue span gets a little time to end, so that the dump shows all of it.
    pub fn look_at_open_spans(&mut self, source: &mut dyn Source, now: u64, last: bool) {
        if self.rules.is_empty() {
            return;
        }
        let grace = if last {
            0
        } else {
            (self.window / 4).min(SECOND / 4)
        };
        source.open_spans(false, &mut |event| {
            if !matches!(event.kind, Kind::ThreadName(_)) {
                (self.rules.iter_mut()).for_each(|rule| rule.judge(event, now, grace));
            }
        });
    }

    /// The next dump to take now, if there is one. A rule's dumps are written half a window apart, within 1 to
    /// 60 seconds, and all at the `last` pass. One is taken sooner, and waits, if its span ended by `leaving` and so
    /// is about to leave the window. While one waits, a span that has `left` gets none.
    pub fn take_due(&mut self, now: u64, [left, leaving]: [u64; 2], last: bool) -> Option<Due> {
        let gap = (self.window / 2).clamp(SECOND, 60 * SECOND);
        if let Some((marks, series)) = &mut self.large_heap
            && marks.take_due(now, gap)
        {
            return Some(Due {
                series: series.clone(),
                from: now,
                span_end: now,
            });
        }
        self.rules.iter_mut().find_map(|rule| {
            let is_waiting = rule.written > Some(now);
            (rule.wanted).take_if(|[_, latest]| is_waiting && *latest <= left);
            let [span_end, _] = rule.wanted?;
            let from = rule.written.map_or(now, |written| now.max(written + gap));
            (last || from == now || span_end <= leaving && !is_waiting).then(|| {
                (rule.taken, rule.written, rule.wanted) = (Some(now), Some(from), None);
                let series = rule.series.clone();
                Due {
                    series,
                    from,
                    span_end,
                }
            })
        })
    }
}
