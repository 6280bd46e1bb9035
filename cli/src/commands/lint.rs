//! The rules that viewers impose on a trace that is sound JSON.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::read::{Event, Field, Flaw, Flaws, Id, UNIX_SIZED};
use crate::spans::{Key, Span, Step};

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
    pub fn event(&mut self, event: &Event<'_>, thread: u32) {
        let (Some((ts, _)), Field::Json(json)) = (event.extent(), event.keys) else {
            return;
        };
        let (phase, flaws) = (event.phase, &mut self.flaws);
        let mut rule = |broken: bool, flaw| {
            if broken {
                flaws.at(flaw, event.offset);
            }
        };
        rule(ts >= UNIX_SIZED, Flaw::UnixTime);
        rule(phase == b'X' && event.dur.is_none(), Flaw::NeverEnded);
        rule(ts < 0, Flaw::NegativeTime);
        rule(phase == b'E' && !event.name.is_given(), Flaw::NamelessEnd);
        let needs_cat = matches!(phase, b'b' | b'n' | b'e' | b's' | b't' | b'f');
        rule(
            (phase != b'E' && !event.name.is_given())
                || (needs_cat && !event.cat.is_given())
                || event.pid == Id::Absent
                || event.tid == Id::Absent,
            Flaw::MissingKey,
        );
        rule(
            !matches!(event.tid, Id::Absent | Id::Number(1..=0xffff_ffff)),
            Flaw::OddThread,
        );
        rule(has_odd_number(event.args), Flaw::OddNumber);
        let mentions_colour = json.0.windows(7).any(|text| text == br#""cname""#);
        rule(
            mentions_colour && event.keys.get("cname").is_given(),
            Flaw::Colour,
        );
        match phase {
            b'B' | b'E' => {
                let other = self
                    .last_thread
                    .replace(thread)
                    .is_some_and(|last_thread| last_thread != thread);
                rule(phase == b'E' && other, Flaw::Interleaved);
            }
            b'i' => rule(!event.keys.get("s").is_given(), Flaw::NoScope),
            b's' | b't' | b'f' => {
                let unbound = phase == b'f' && event.keys.get("bp").unquoted() != b"e";
                rule(unbound || event.shared_id().is_none(), Flaw::LooseArrow);
            }
            b'C' => {
                let hasher = FixedState::default();
                let counter = hasher.hash_one((
                    Key::from(event.pid),
                    event.name.unquoted(),
                    event.id.unquoted(),
                ));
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
            Step::Enter(span) => edge(span, span.start),
            Step::Leave(span, _) if !span.is_open() => edge(span, span.end),
            Step::Point(arrow, None) => self.flaws.at(Flaw::LooseArrow, arrow.first),
            _ => {}
        }
    }
}

fn has_odd_number(args: Field<'_>) -> bool {
    let mut found = false;
    if let Field::Json(args) = args
        && args.0.len() > PLAIN_DECIMAL_BYTES
    {
        args.tokens(|token| {
            let is_plain = |byte: &u8| byte.is_ascii_digit() || b"-.".contains(byte);
            if token.0.len() > PLAIN_DECIMAL_BYTES && token.0.iter().all(is_plain) {
                found |= token.0.contains(&b'.') || Field::Json(token).scaled(0).is_none();
            }
        });
    }
    found
}
