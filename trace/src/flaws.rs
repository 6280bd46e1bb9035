//! Everything that can be wrong with a trace, counted by kind.

use std::collections::BTreeMap;
use std::io;

use crate::event::{Phase, TraceEvent};

/// How much a flaw matters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    /// The file is malformed. Every command says so, and `check` fails.
    Error,
    /// The file is sound, but something was skipped or guessed. Every command says so.
    Note,
    /// The file is sound, but a viewer misreads it. Only `check` says so.
    Warning,
}

macro_rules! flaws {
    ($($flaw:ident, $severity:ident, $text:literal;)*) => {
        /// A kind of flaw.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Flaw { $(#[doc = $text] $flaw,)* }

        impl Flaw {
            pub fn severity(self) -> Severity {
                match self { $(Self::$flaw => Severity::$severity,)* }
            }

            fn text(self) -> &'static str {
                match self { $(Self::$flaw => $text,)* }
            }
        }
    };
}

flaws! {
    LeadingNuls, Error, "the file was emptied while it was written, as by logrotate's `copytruncate`; earlier events, thread names and the clock anchor are lost";
    LostContext, Error, "events of threads older than the NUL bytes were skipped, because their names and times depend on the lost part";
    Cut, Error, "the file is cut short; every whole event was read";
    Unclosed, Error, "the file has no closing bracket, so it may be cut short";
    Damage, Error, "damaged text was skipped";
    Shifted, Error, "events soon after the damage may be early by up to the length of what was lost, which can also change the length of a span that has children";
    NoArray, Error, "the events are not in an array";
    SeveralTraces, Error, "one trace follows another; they were read as one";
    TrailingComma, Error, "a trailing comma";
    MisplacedComma, Error, "a missing or doubled comma";
    NulPadding, Error, "padding with NUL bytes";
    NonFinite, Error, "a bare NaN or Infinity, on which Perfetto hangs, was read as a string";
    NotUtf8, Error, "bytes that are not UTF-8 were replaced";
    LooseString, Error, "a raw control character or unknown escape in a string was taken as it stands";
    NoPhase, Error, "an object without `ph` is not an event and does not count";
    NoTime, Error, "an event without a usable `ts` does not count";
    NoDuration, Error, "an `X` event whose `dur` is negative or no number does not count";
    StrayEnd, Error, "an `E` event ends no span and does not count";
    Crossing, Error, "a `B` and its `E` cross another pair; each span counts with its own duration";
    Live, Note, "a stream is still writing this file; it was read as far as it went";
    Unread, Note, "what is not a slice, an instant, a counter, an argument or an arrow was skipped";
    Unusable, Note, "events were skipped because a name, a clock or a begin that they need is not in the file";
    WriterLoss, Note, "the program that wrote the trace lost packets, so counts and times are too low";
    AsyncCrossing, Note, "an async span outlasts one with the same id; each counts with its own duration";
    NoAsyncId, Note, "an async event without an id does not count";
    StrayAsyncEnd, Note, "an async `e` event ends no span and does not count";
    Empty, Warning, "there are no events, and Perfetto refuses such a file";
    Overlap, Warning, "a span outlasts the one it begins in, and Perfetto before v57 drops it from JSON";
    NeverEnded, Warning, "an `X` event without `dur` is a span that never ended, and Perfetto v52 drops it from JSON";
    Utf16, Warning, "the text is UTF-16, and Perfetto needs UTF-8";
    ByteOrderMark, Warning, "a byte order mark, which Perfetto refuses";
    LastBackslash, Warning, "a string ends in `\\\\`, after which Perfetto v52 loses the rest of the file";
    UnixTime, Warning, "a `ts` as large as a Unix time, at which viewers lose short spans";
    NegativeTime, Warning, "a negative `ts`";
    Tie, Warning, "spans of one thread begin or end at the same time, so viewers may nest them wrongly";
    NamelessEnd, Warning, "an `E` event without a name, which DevTools refuses";
    Interleaved, Warning, "another thread's `B` or `E` lies between a `B` and its `E`, so DevTools may zero the span";
    MissingKey, Warning, "`name`, `pid` or `tid` is missing, or an async or flow event's `cat`, so threads merge or events vanish";
    OddThread, Warning, "a `tid` that is not a number from 1 to 4294967295, so threads may merge";
    OddNumber, Warning, "an argument above 2^63 - 1, or a long decimal without an exponent, which Perfetto misreads";
    NoScope, Warning, "an instant without `s`";
    Colour, Warning, "a `cname`; chrome://tracing refuses the file if it does not know the colour";
    ChangingSeries, Warning, "a counter's series change, and chrome://tracing shows only the first ones";
    LooseArrow, Warning, "a flow event has no id or lies in no span, or an `f` lacks `\"bp\":\"e\"`, so its arrow is lost or moves";
}

/// The flaws of one file: how many of each kind, and where the first one is.
#[derive(Clone, Debug, Default)]
pub struct Flaws(BTreeMap<Flaw, (u64, String)>);

impl Flaws {
    /// Counts a flaw. `describe` says where it is, and is called for the first of its kind only.
    pub fn add(&mut self, flaw: Flaw, describe: impl FnOnce() -> String) {
        self.0.entry(flaw).or_insert_with(|| (0, describe())).0 += 1;
    }

    /// Counts a flaw at a byte offset.
    #[cold]
    pub fn at(&mut self, flaw: Flaw, offset: u64) {
        self.add(flaw, || format!("byte {offset}"));
    }

    /// Counts what is wrong with an event by itself.
    #[inline(always)]
    pub fn check_event(&mut self, event: &TraceEvent<'_>) {
        match event.phase {
            _ if event.extent().is_some() => {}
            Phase::Metadata => {}
            Phase::Missing => self.at(Flaw::NoPhase, event.offset),
            _ if event.ts.is_none() => self.at(Flaw::NoTime, event.offset),
            _ => self.at(Flaw::NoDuration, event.offset),
        }
    }

    /// Counts the `error` that ended the reading at `offset`. In a `live` file it is only a cut.
    pub fn add_early_end(&mut self, error: &io::Error, offset: u64, live: bool) {
        if error.kind() != io::ErrorKind::UnexpectedEof && !live {
            self.add(Flaw::Damage, || format!("all after byte {offset}: {error}"));
        } else if !self.has(Flaw::Cut) {
            self.add(Flaw::Cut, || error.to_string());
        }
    }

    /// Forgets what is only a sign that the writer has not finished.
    pub fn excuse_live_end(&mut self) {
        use Flaw::{Cut, Empty, NulPadding, Unclosed};
        (self.0).retain(|flaw, _| !matches!(flaw, Cut | Empty | NulPadding | Unclosed));
        self.add(Flaw::Live, String::new);
    }

    /// Takes over those of another part of the reading.
    pub fn append(&mut self, other: Self) {
        for (flaw, (count, first)) in other.0 {
            self.0.entry(flaw).or_insert((0, first)).0 += count;
        }
    }

    pub fn count(&self, flaw: Flaw) -> u64 {
        self.0.get(&flaw).map_or(0, |(count, _)| *count)
    }

    pub fn has(&self, flaw: Flaw) -> bool {
        self.0.contains_key(&flaw)
    }

    /// Says what was skipped or guessed in the trace called `name`.
    pub fn say(&self, name: &str) {
        let lines = self.lines().filter(|it| it.0 != Severity::Warning);
        lines.for_each(|(_, line)| crate::console::say(&format!("{name}: {line}")));
    }

    /// A sentence for each kind, the most severe first.
    pub fn lines(&self) -> impl Iterator<Item = (Severity, String)> {
        self.0.iter().map(|(flaw, (count, first))| {
            let text = flaw.text();
            let line = match count {
                _ if first.is_empty() => text.to_owned(),
                1 => format!("{text} ({first})"),
                _ => format!("{text} ({count} times; first: {first})"),
            };
            (flaw.severity(), line)
        })
    }
}
