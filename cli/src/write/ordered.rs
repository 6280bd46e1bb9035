//! Puts events in the order that the protobuf format needs.
//!
//! There a span is a begin and an end, and an end closes whatever began last. Where times tie, as
//! they do in traces with whole microseconds, only the order of the packets says what holds what.

use anyhow::{Context, Result};
use ringtrace_writer::pftrace::{Encoder, Portion};
use ringtrace_writer::{Buffer, Object, chrome};

use super::lanes::Lanes;
use super::respell;
use crate::read::{Event, UNIX_SIZED};
use crate::spans::{Spans, Step};
use crate::spool::Spool;

/// Events that wait in a temporary file, as JSON: unlike a packed `Object`, that keeps
/// every number's digits. An event's position is its offset there.
pub struct Ordered {
    lines: Spool,
    line: Buffer,
    spans: Spans,
    encoder: Encoder,
}

impl Ordered {
    pub fn new(out: &mut Buffer) -> Self {
        let mut encoder = Encoder::new(0);
        encoder.start(out);
        Self {
            lines: Spool::default(),
            line: Buffer::default(),
            spans: Spans::default(),
            encoder,
        }
    }

    /// Takes an event. One without a time goes to `out` at once.
    pub fn push(&mut self, out: &mut Buffer, event: &Event<'_>) -> Result<()> {
        let Some((ts, _)) = event.extent() else {
            self.encoder.raw(out, &event.to_object(), Portion::Whole);
            return Ok(());
        };
        self.line.truncate(0);
        respell::event(&mut self.line, event);
        let position = self.lines.push(&self.line)?;
        if !self.spans.add(event, position)? {
            self.spans.add_point(event, ts, position)?;
        }
        Ok(())
    }

    /// Encodes the events that wait, and calls `write_if_full` after each. `anchor` is that of a key beside them.
    pub fn finish(
        mut self,
        out: &mut Buffer,
        anchor: Option<i64>,
        mut write_if_full: impl FnMut(&mut Buffer) -> Result<()>,
    ) -> Result<()> {
        if self
            .spans
            .range
            .is_some_and(|(first, _)| first >= UNIX_SIZED)
        {
            self.encoder.anchor(out, 0);
        } else if let Some(anchor) = anchor.filter(|_| !self.encoder.has_anchor()) {
            let first = self.spans.index.threads.all.first();
            let pid = first.and_then(|thread| thread.pid.to_string().parse().ok());
            self.encoder.raw(
                out,
                &chrome::clock(pid.unwrap_or(0), anchor),
                Portion::Whole,
            );
        }
        let mut lines = self.lines.into_reader(2048)?;
        let mut load = |position: u64| -> Result<Object> {
            let event = Event::parse(lines.get(position)?);
            Ok(event.context("a temporary file is damaged")?.to_object())
        };
        // The `X` events that have begun, kept for their ends.
        let (mut open, mut lanes) = (Vec::new(), Lanes::default());
        self.spans.walk(|step, _| {
            let (event, portion, mut lane) = match step {
                Step::Enter(span) => (load(span.first), Portion::Begin, lanes.enter(span)),
                Step::Leave(span, _) => match (span.closing(), lanes.leave(span)) {
                    (None, _) => return Ok(()),
                    (_, lane) if span.is_complete_event() => {
                        (Ok(open.pop().expect("it was entered")), Portion::End, lane)
                    }
                    (Some(position), lane) => (load(position), Portion::Whole, lane),
                },
                Step::Point(point, _) => (load(point.first), Portion::Whole, lanes.current()),
                Step::Rejected(position) => (load(position), Portion::Hidden, 0),
            };
            let event = event?;
            if matches!(event.get("ph").as_str(), Some("b" | "n" | "e")) {
                lane = 0;
            }
            self.encoder.raw_on_lane(out, &event, portion, lane);
            if matches!(step, Step::Enter(span) if span.is_complete_event()) {
                open.push(event);
            }
            write_if_full(out)
        })?;
        Ok(())
    }
}
