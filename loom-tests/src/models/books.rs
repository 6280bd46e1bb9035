//! Two accounts of a track, which must agree: what its thread did, and what a reader was shown.

use ringtrace_writer::{Event, Kind, Sink};

use crate::clock;
use crate::collect::live::{self, NAME};
use crate::gate;
use crate::record::emit;
use crate::record::entry::{Entry, Text};
use crate::record::local;
use crate::record::slot::head;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    /// With the drops before it, which pins each hole to its place.
    Counter {
        value: u64,
        after_drops: u64,
    },
    Span,
    Async,
    Arrow,
}

#[derive(Debug, Default, PartialEq)]
pub struct Books {
    pub events: Vec<Seen>,
    pub dropped: u64,
    pub filtered: u64,
}

/// The recording thread's account.
impl Books {
    pub fn counter(&mut self, value: u64) {
        if self.attempt(head::COUNTER, value) {
            self.add_counter(value);
        }
    }

    /// Runs `inside` in a span, if that is admitted, or else without one.
    pub fn span(&mut self, inside: impl FnOnce(&mut Self)) {
        let admitted = self.attempt(head::BEGIN, 0);
        inside(self);
        if admitted {
            local::with_recorder(|recorder| recorder.end(clock::ticks(), false));
            self.events.push(Seen::Span);
        }
    }

    /// The inline path, and failing that the slow one.
    fn attempt(&mut self, tag: u8, value: u64) -> bool {
        let entry = Entry {
            value,
            ..Entry::new(tag, Text::Static(NAME), Text::Static(""))
        };
        let admitted = local::with_recorder(|ring| ring.try_push(&entry, clock::ticks).is_some())
            || emit::record(gate::load(), &entry).is_some();
        self.dropped += u64::from(!admitted);
        admitted
    }

    pub fn add_counter(&mut self, value: u64) {
        let after_drops = self.dropped;
        self.events.push(Seen::Counter { value, after_drops });
    }
}

/// The reader's account.
impl Books {
    /// With what `count` more passes find.
    pub fn after_passes(mut self, count: usize) -> Self {
        let mut collector = live::collector();
        (0..count).for_each(|_| collector.pass(&mut self));
        self
    }

    /// What a trace holds, which may lack its closing bracket.
    pub fn of_trace(bytes: &[u8]) -> Self {
        let mut books = Self::default();
        let lines = str::from_utf8(bytes).unwrap().lines();
        for line in lines.filter(|line| line.starts_with('{')) {
            let event: serde_json::Value = line.trim_end_matches(',').parse().unwrap();
            let number = || event["args"].as_object()?.values().next()?.as_u64();
            match event["ph"].as_str().unwrap() {
                "M" | "B" | "b" => {}
                "C" => books.add_counter(number().unwrap()),
                "X" => books.events.push(Seen::Span),
                "e" => books.events.push(Seen::Async),
                "i" => books.dropped += number().unwrap(),
                _ => panic!("nothing recorded {line}"),
            }
        }
        books
    }
}

impl Sink for Books {
    fn event(&mut self, event: &Event<'_>) {
        match event.kind {
            Kind::ThreadName(_) => {}
            Kind::Dropped(count) => self.dropped += count,
            Kind::Counter(value) => self.add_counter(value),
            Kind::Span { .. } => self.events.push(Seen::Span),
            Kind::Async { .. } => self.events.push(Seen::Async),
            Kind::Arrow { .. } => self.events.push(Seen::Arrow),
            _ => panic!("nothing recorded {event:?}"),
        }
    }

    fn filter(&mut self, count: u64) {
        self.filtered += count;
    }
}

/// Runs `record` while another thread makes `passes` passes. One more then finds what is left.
pub fn read_during(passes: usize, record: impl FnOnce()) -> Books {
    let reader = super::spawn(move || Books::default().after_passes(passes));
    record();
    super::join(reader).after_passes(1)
}

/// Checks that a reader who races `record` is shown just what it did.
pub fn balance(passes: usize, record: impl FnOnce(&mut Books)) {
    let mut done = Books::default();
    let shown = read_during(passes, || record(&mut done));
    assert_eq!(shown, done);
}
