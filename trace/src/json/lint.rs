//! The rules that viewers impose on a trace that is sound JSON.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::value::Json;
use crate::spans::{Span, Step};
use crate::{Field, Flaw, Flaws, Phase, TraceEvent, UNIX_SIZED};

/// The longest decimal without an exponent that Perfetto is known to read right.
const PLAIN_DECIMAL_BYTES: usize = 17;

/// Looks at each event, and then at each step of the walk through the spans.
#[derive(Default)]
pub struct Lint {
    pub flaws: Flaws,
    /// The thread of the last `B` or `E`.
    last_thread: Option<u32>,
    /// A hash of each counter's series, by a hash of its process, name and id.
    series: HashMap<u64, u64>,
    /// The thread and the time of the last begin or end.
    edge: Option<(u32, i64)>,
}

impl Lint {
    pub fn event(&mut self, event: &TraceEvent<'_>, thread: u32) {
        let Some((ts, _)) = event.extent() else {
            return;
        };
        let (phase, is_end) = (event.phase, event.phase == Phase::End);
        let mut rule = |broken: bool, flaw| {
            if broken {
                self.flaws.at(flaw, event.offset);
            }
        };
        rule(ts >= UNIX_SIZED, Flaw::UnixTime);
        rule(
            phase == Phase::Complete && event.dur.is_none(),
            Flaw::NeverEnded,
        );
        rule(ts < 0, Flaw::NegativeTime);
        rule(is_end && !event.name.is_given(), Flaw::NamelessEnd);
        let lacks_name = !is_end && !event.name.is_given();
        let lacks_cat = (phase.is_async() || phase.is_flow()) && !event.cat.is_given();
        let lacks_id = !event.pid.is_given() || !event.tid.is_given();
        rule(lacks_name || lacks_cat || lacks_id, Flaw::MissingKey);
        let is_usual_tid = matches!(event.tid, Field::Int(1..=0xffff_ffff));
        rule(event.tid.is_given() && !is_usual_tid, Flaw::OddThread);
        rule(has_odd_number(event.args), Flaw::OddNumber);
        rule(event.rest.get("cname").is_given(), Flaw::Colour);
        match phase {
            Phase::Begin | Phase::End => {
                let last = self.last_thread.replace(thread);
                rule(
                    is_end && last.is_some_and(|last| last != thread),
                    Flaw::Interleaved,
                );
            }
            Phase::Instant => rule(!event.rest.get("s").is_given(), Flaw::NoScope),
            _ if phase.is_flow() => {
                let unbound = phase == Phase::FlowEnd && event.rest.get("bp").unquoted() != b"e";
                rule(unbound || event.shared_id().is_none(), Flaw::LooseArrow);
            }
            Phase::Counter => {
                let (hasher, name) = (FixedState::default(), event.name.unquoted());
                let counter = hasher.hash_one((event.process(), name, event.id.unquoted()));
                let mut series = hasher.build_hasher();
                event
                    .args
                    .members(|key, _| key.unquoted().hash(&mut series));
                let first = *self.series.entry(counter).or_insert(series.finish());
                rule(first != series.finish(), Flaw::ChangingSeries);
            }
            _ => {}
        }
    }

    /// Messages give a span's position as a byte offset, so the caller must have used those.
    pub fn step(&mut self, step: &Step<'_>) {
        let mut edge = |span: &Span, ts| {
            if !span.is_async() && self.edge.replace((span.thread, ts)) == Some((span.thread, ts)) {
                self.flaws.at(Flaw::Tie, span.first);
            }
        };
        match step {
            Step::Enter(span, _) => edge(span, span.start),
            Step::Leave(span, ..) if !span.is_open() => edge(span, span.end),
            Step::Point(arrow, None) => self.flaws.at(Flaw::LooseArrow, arrow.first),
            _ => {}
        }
    }
}

fn has_odd_number(args: Field<'_>) -> bool {
    let mut found = false;
    if let Field::Json(args) = args
        && args.len() > PLAIN_DECIMAL_BYTES
    {
        Json(args).tokens(|token| {
            let is_plain = |byte: &u8| byte.is_ascii_digit() || b"-.".contains(byte);
            if token.0.len() > PLAIN_DECIMAL_BYTES && token.0.iter().all(is_plain) {
                found |= token.0.contains(&b'.') || Field::Json(token.0).scaled(0).is_none();
            }
        });
    }
    found
}
