//! Puts events in the order that the protobuf format needs, and gives them to the writer's encoder.
//!
//! There a span is a begin and an end, and an end closes whatever began last. Where times tie, as
//! they do in traces with whole microseconds, only the order of the packets says what holds what.

use anyhow::Result;
use ringtrace_writer::pftrace::{Encoder, Portion};
use ringtrace_writer::{Buffer, Object, Value, chrome};

use super::lanes::Lanes;
use crate::spans::{Span, Spans, Step};
use crate::spool::Spool;
use crate::{Field, Id, Phase, TraceEvent};

/// Events that wait in a spool. An event's position is its place there.
pub struct Ordered {
    events: Spool,
    spans: Spans,
    encoder: Encoder,
}

/// What the end of an `X` needs.
enum Begun {
    /// The `pid` and the `tid`.
    Plain([u32; 2]),
    Other(Object),
}

/// The `pid` and the `tid` of an `X` that has a field in Perfetto's format for each of its keys.
fn plain_thread(event: &TraceEvent<'_>) -> Option<[u32; 2]> {
    let (Field::Int(pid @ 0..=0x7fff_ffff), Field::Int(tid), Some(0..)) =
        (event.pid, event.tid, event.ts)
    else {
        return None;
    };
    let mut is_plain = event.name.is_string() && (event.cat.is_string() || !event.cat.is_present());
    event.rest.members(|key, _| {
        is_plain &= matches!(
            key.unquoted(),
            b"name" | b"cat" | b"ph" | b"pid" | b"tid" | b"ts" | b"dur" | b"args"
        );
    });
    is_plain &= !event.id.or(event.id2).or(event.bind_id).is_present();
    Some([pid as u32, tid.try_into().ok()?]).filter(|_| is_plain)
}

impl Ordered {
    pub fn new(out: &mut Buffer) -> Self {
        let (mut encoder, (events, spans)) = (Encoder::new(0), Default::default());
        encoder.start(out);
        Self {
            events,
            spans,
            encoder,
        }
    }

    /// Takes an event. One without a time goes to `out` at once.
    pub fn push(&mut self, out: &mut Buffer, event: &TraceEvent<'_>) -> Result<()> {
        let Some((ts, _)) = event.extent() else {
            self.encoder.raw(out, &event.to_object(), Portion::Whole);
            return Ok(());
        };
        let position = self.events.push(event)?;
        if !self.spans.add(event, position)? {
            self.spans.add_point(event, ts, position)?;
        }
        Ok(())
    }

    /// Encodes the events that wait, and calls `write_if_full` after each. `anchor` is that of a key beside them.
    pub fn finish(
        self,
        out: &mut Buffer,
        anchor: Option<i64>,
        mut write_if_full: impl FnMut(&mut Buffer) -> Result<()>,
    ) -> Result<()> {
        let (mut encoder, mut events) = (self.encoder, self.events.into_reader()?);
        if self.spans.window.has_unix_times() {
            encoder.anchor(out, 0);
        } else if let Some(anchor) = anchor.filter(|_| !encoder.has_anchor()) {
            let pid = match self.spans.index.threads.all.first().map(|it| &it.pid) {
                Some(Id::Number(pid)) => u32::try_from(*pid).unwrap_or(0),
                _ => 0,
            };
            encoder.raw(out, &chrome::clock(pid, anchor), Portion::Whole);
        }
        let (mut begun, mut lanes) = (Vec::new(), Lanes::default());
        // The last span to begin and its lane, while all that has ended since is an `X`.
        let mut latest: Option<(Span, u32)> = None;
        self.spans.walk(|step, _| {
            let (event, portion, lane): (TraceEvent<'_>, _, _) = match step {
                Step::Enter(span, _) => {
                    let (event, lane) = (events.get(span.first)?, lanes.enter(span));
                    latest = Some((*span, lane));
                    if span.is_complete_event() {
                        begun.push(begin(&mut encoder, out, &event, lane));
                        return write_if_full(out);
                    }
                    (event, Portion::Begin, lane)
                }
                Step::Leave(span, ..) => match (span.closing(), lanes.leave(span)) {
                    (_, lane) if span.is_complete_event() => {
                        match begun.pop().expect("it was entered") {
                            Begun::Plain([pid, tid]) => {
                                encoder.plain_edge(out, [pid, tid, lane], span.end as u64, None)
                            }
                            Begun::Other(event) => {
                                encoder.raw_on_lane(out, &event, Portion::End, lane)
                            }
                        }
                        return Ok(());
                    }
                    (Some(position), lane) => {
                        latest = None;
                        (events.get(position)?, Portion::Whole, lane)
                    }
                    (None, _) => return Ok(()),
                },
                Step::Point(point, outer) => match (events.get(point.first)?, outer, latest) {
                    // In JSON, Perfetto binds an arrow that follows an `X` to that span. Here it must lie inside.
                    (event, None, Some((span, lane @ 0)))
                        if binds_to_enclosing(&event)
                            && span.thread == point.thread
                            && span.end > 0 =>
                    {
                        (event, Portion::At(span.end as u64 - 1), lane)
                    }
                    (event, ..) => (event, Portion::Whole, lanes.current()),
                },
                Step::Rejected(position) => (events.get(position)?, Portion::Hidden, 0),
            };
            let lane = if event.phase.is_async() { 0 } else { lane };
            encoder.raw_on_lane(out, &event.to_object(), portion, lane);
            write_if_full(out)
        })?;
        Ok(())
    }
}

fn binds_to_enclosing(event: &TraceEvent<'_>) -> bool {
    event.phase.is_flow()
        && (event.phase != Phase::FlowEnd || event.rest.get("bp").unquoted() == b"e")
}

/// Encodes the begin of an `X`.
#[inline]
fn begin(encoder: &mut Encoder, out: &mut Buffer, event: &TraceEvent<'_>, lane: u32) -> Begun {
    let args = event.args.to_value();
    let has_usual_args =
        matches!(&args, Value::Map(args) if !args.0.is_empty()) || !event.args.is_present();
    let Some([pid, tid]) = plain_thread(event).filter(|_| has_usual_args) else {
        let event = event.to_object();
        encoder.raw_on_lane(out, &event, Portion::Begin, lane);
        return Begun::Other(event);
    };
    let (name, cat, ts) = (event.name.text(), event.cat.text(), event.ts.unwrap_or(0));
    encoder.plain_edge(
        out,
        [pid, tid, lane],
        ts as u64,
        Some(([&name, &cat], &args)),
    );
    Begun::Plain([pid, tid])
}
