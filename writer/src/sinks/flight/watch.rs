//! Decides when a slow span calls for a dump.

use std::time::Duration;

use crate::{Event, Kind, Series, Source, nanos};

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

#[derive(Debug)]
struct Rule {
    name: String,
    limit: u64,
    series: Series,
    /// When the last dump was taken. A span that was overdue by then is in it, and asks for no other.
    dumped: Option<u64>,
    /// When a span was last seen to need a dump that is yet to be taken.
    wanted: Option<u64>,
}

impl Rule {
    fn calls_for_dump(&self, event: &Event<'_>, age: u64) -> bool {
        age > self.limit
            && (*event.name == *self.name || event.site_name == self.name)
            && !event.is_about_states()
            && self
                .dumped
                .is_none_or(|dumped| event.ts.saturating_add(self.limit) > dumped)
    }
}

#[derive(Debug)]
pub(super) struct Watch {
    rules: Vec<Rule>,
    window: u64,
}

impl Watch {
    pub fn new(spans: Vec<SlowSpan>, window: u64) -> Self {
        let rule = |SlowSpan {
                        name,
                        limit,
                        series,
                    }| Rule {
            name,
            limit: nanos(limit),
            series,
            dumped: None,
            wanted: None,
        };
        Self {
            rules: spans.into_iter().map(rule).collect(),
            window,
        }
    }

    pub fn closed(&mut self, event: &Event<'_>) {
        let Some(dur) = event.duration() else { return };
        for rule in self
            .rules
            .iter_mut()
            .filter(|rule| rule.calls_for_dump(event, dur))
        {
            rule.wanted = rule.wanted.max(Some(event.ts + dur));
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
                let age = now.saturating_sub(event.ts).saturating_sub(grace);
                for rule in self
                    .rules
                    .iter_mut()
                    .filter(|rule| rule.calls_for_dump(event, age))
                {
                    rule.wanted = Some(now);
                }
            }
        });
    }

    /// Where to dump now, if anywhere. A rule's dumps are half a window apart, within 1 to 60 seconds.
    /// One that has to wait is given up if its span has left the window by then.
    pub fn due(&mut self, now: u64) -> Option<Series> {
        let gap = (self.window / 2).clamp(SECOND, 60 * SECOND);
        let rule = self.rules.iter_mut().find(|rule| {
            rule.wanted
                .is_some_and(|wanted| now.saturating_sub(wanted) < self.window)
                && rule
                    .dumped
                    .is_none_or(|dumped| now.saturating_sub(dumped) >= gap)
        })?;
        (rule.dumped, rule.wanted) = (Some(now), None);
        Some(rule.series.clone())
    }
}
