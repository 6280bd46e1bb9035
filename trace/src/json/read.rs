//! Finds the events in a JSON trace: in an array, under `traceEvents`, or bare; whole, cut or
//! damaged.
//!
//! `documents` tells the form, `events` reads a list of events, and `object` the keys around one.
//! When a scan fails, `extend` fetches more text and `resume` skips damage.

use std::io;

use anyhow::anyhow;

use super::scan::{MAX_NESTING, ScanError, Scanner};
use crate::event::{Member, Phase, TraceEvent, Visitor};
use crate::field::Field;
use crate::flaws::{Flaw, Flaws};
use crate::input::Buffered;

/// Text that shows no event within this many bytes of the first bad sign is not a trace.
const MAX_BYTES_WITHOUT_EVENT: u64 = 1 << 20;

/// The longest event, and the longest item of a key beside `traceEvents`.
const MAX_EVENT_BYTES: usize = 64 << 20;

/// Why reading ended before the text's structure did.
enum EarlyEnd {
    /// Nothing more can be read; the flaws say why.
    End,
    /// The text is refused.
    Refused(String),
    Read(io::Error),
    Visitor(anyhow::Error),
}

impl From<io::Error> for EarlyEnd {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}

/// Shows `visitor` the trace in `window`, which errors call `name`.
pub fn read(name: &str, window: Buffered<'_>, visitor: &mut impl Visitor) -> anyhow::Result<Flaws> {
    let mut reader = Reader {
        live: window.is_live,
        window,
        visitor,
        flaws: Flaws::default(),
        repeat: Repeat::default(),
        has_events: false,
        first_bad_sign: None,
    };
    let outcome = reader.documents();
    let (end, mut flaws) = (reader.window.offset(), reader.flaws);
    let refusal = match outcome {
        Ok(()) | Err(EarlyEnd::End) if reader.has_events => None,
        Ok(()) | Err(EarlyEnd::End) => reader.first_bad_sign.map(|(_, cause)| not_a_trace(&cause)),
        Err(EarlyEnd::Refused(cause)) => Some(cause),
        Err(EarlyEnd::Read(error)) => return Err(anyhow!("cannot read {name}: {error}")),
        Err(EarlyEnd::Visitor(error)) => return Err(error),
    };
    match (refusal, reader.window.broken) {
        (Some(cause), Some(error)) => return Err(anyhow!("{name}: {cause} ({error})")),
        (Some(cause), None) => return Err(anyhow!("{name}: {cause}")),
        (None, Some(error)) => flaws.add_early_end(&error, end, reader.live),
        (None, None) => {}
    }
    if !reader.has_events {
        flaws.add(Flaw::Empty, String::new);
    }
    Ok(flaws)
}

/// The event in `text`, if that starts with a whole object.
pub fn parse(text: &[u8]) -> Option<TraceEvent<'_>> {
    text.starts_with(b"{")
        .then(|| take_event(&mut Scanner::new(text)).ok())?
}

/// The event at which `scanner` stands. Slower than [`scan_event`], and not inlined.
fn take_event<'a>(scanner: &mut Scanner<'a>) -> Result<TraceEvent<'a>, ScanError> {
    let mut event = TraceEvent::default();
    scan_event(scanner, &mut event, &mut Repeat::default()).map(|()| event)
}

/// The text between the latest event's name and its time, and what it said. The next event often has the same.
#[derive(Default)]
struct Repeat {
    text: Vec<u8>,
    cat_end: usize,
    phase: Phase,
    thread: [i64; 2],
}

impl Repeat {
    const CAT: &[u8; 7] = br#","cat":"#;

    /// Takes those of our own keys between `name` and `ts` that come next.
    #[inline(always)]
    fn scan<'a>(
        &mut self,
        scanner: &mut Scanner<'a>,
        event: &mut TraceEvent<'a>,
    ) -> Result<(), ScanError> {
        let start = scanner.at;
        if scanner.take_again(&self.text) {
            event.cat = Field::Json(&scanner.since(start)[Self::CAT.len()..self.cat_end]);
            (event.phase, [event.pid, event.tid]) = (self.phase, self.thread.map(Field::Int));
            return Ok(());
        }
        let has_cat = scanner.take(Self::CAT);
        if has_cat {
            event.cat = Field::Json(scanner.value(1)?);
        }
        let cat_end = scanner.at - start;
        if scanner.take(br#","ph":"#) {
            event.set(b"ph", Field::Json(scanner.value(1)?));
        }
        let thread = [br#","pid":"#, br#","tid":"#].map(|key| scanner.take_number::<0, _>(key));
        [event.pid, event.tid] = thread.map(|id| id.map_or(Field::Absent, Field::Int));
        if let [Some(pid), Some(tid)] = thread
            && has_cat
            && scanner.is_strict()
            && scanner.since(start)[Self::CAT.len()] == b'"'
        {
            scanner.since(start).clone_into(&mut self.text);
            (self.cat_end, self.phase, self.thread) = (cat_end, event.phase, [pid, tid]);
        }
        Ok(())
    }
}

/// Fills in an empty event from the object at which `scanner` stands.
#[inline(always)]
fn scan_event<'a>(
    scanner: &mut Scanner<'a>,
    event: &mut TraceEvent<'a>,
    repeat: &mut Repeat,
) -> Result<(), ScanError> {
    let start = scanner.at;
    // Our own keys in our own order are told by one comparison each.
    let mut more = if scanner.take(br#"{"name":"#) {
        event.name = Field::Json(scanner.value(1)?);
        repeat.scan(scanner, event)?;
        event.ts = scanner.take_number::<3, _>(br#","ts":"#);
        event.dur = scanner.take_number::<3, _>(br#","dur":"#);
        if scanner.take(br#","args":"#) {
            event.args = Field::Json(scanner.value(1)?);
        }
        scanner.separator(b'}', "`,` or `}`")?
    } else {
        scanner.open(0, b'}')?
    };
    let has_rest = more || event.phase == Phase::Invalid;
    while more {
        let key = scanner.key()?;
        event.set(Field::Json(key).unquoted(), Field::Json(scanner.value(1)?));
        more = scanner.separator(b'}', "`,` or `}`")?;
    }
    if has_rest {
        event.rest = Field::Json(scanner.since(start));
    }
    Ok(())
}

fn not_a_trace(cause: &str) -> String {
    format!("not a trace: {cause}")
}

struct Reader<'r, V> {
    window: Buffered<'r>,
    visitor: &'r mut V,
    flaws: Flaws,
    live: bool,
    repeat: Repeat,
    has_events: bool,
    /// The first sign, before any event, that this is not a trace: its offset and the cause.
    first_bad_sign: Option<(u64, String)>,
}

impl<V: Visitor> Reader<'_, V> {
    fn documents(&mut self) -> Result<(), EarlyEnd> {
        let mut first = !self.window.start_is_lost;
        // The opening bracket is lost, and what is left may start anywhere in an event.
        if !first && self.peek()? != Some(b'[') {
            self.events(false)?;
        }
        loop {
            let Some(byte) = self.peek()? else {
                if first && !self.live {
                    let cause = format!("it is empty: no `[` or `{{` by byte {}", self.offset());
                    return Err(EarlyEnd::Refused(not_a_trace(&cause)));
                }
                return Ok(());
            };
            if !matches!(byte, b'[' | b'{') {
                if first {
                    return Err(EarlyEnd::Refused(not_a_trace(&self.cause(0, "`[` or `{`"))));
                }
                self.resume(0, "nothing after the trace's end")?;
                self.events(false)?;
            } else if byte == b'{' && self.at_event()? {
                self.flaws.at(Flaw::NoArray, self.offset());
                self.events(false)?;
            } else {
                if !first && self.has_events {
                    self.flaws.at(Flaw::SeveralTraces, self.offset());
                }
                self.window.advance(1);
                if byte == b'[' {
                    self.events(true)?
                } else {
                    self.object()?
                }
            }
            first = false;
        }
    }

    /// Reads events up to and with the closing bracket, which an `opened` list must have.
    fn events(&mut self, opened: bool) -> Result<(), EarlyEnd> {
        let mut first = true;
        loop {
            if !self.next_item(b']', first, opened)? {
                return Ok(());
            }
            first = false;
            while let Err((stop, at)) = self.event()? {
                match stop {
                    ScanError::Expected(what) => self.resume(at, what)?,
                    _ => self.extend(stop, at)?,
                }
            }
        }
    }

    /// Hands over the event that starts here, or says what stopped the scan and where.
    #[inline(always)]
    fn event(&mut self) -> Result<Result<(), (ScanError, usize)>, EarlyEnd> {
        let (offset, rest) = (self.window.offset(), self.window.rest());
        if rest[0] != b'{' {
            return Ok(Err((ScanError::Expected("an event's `{`"), 0)));
        }
        let mut scanner = Scanner::new(rest);
        let mut event = TraceEvent::default();
        if let Err(stop) = scan_event(&mut scanner, &mut event, &mut self.repeat) {
            return Ok(Err((stop, scanner.at)));
        }
        let length = scanner.at;
        if length > MAX_EVENT_BYTES {
            return Err(self.too_long());
        }
        // Some tracers end with `{}` to spare themselves the last comma.
        if event.phase != Phase::Missing || !rest[1..length - 1].trim_ascii().is_empty() {
            event.offset = offset;
            scanner.quirks(|quirk| self.flaws.at(quirk, offset));
            self.flaws.check_event(&event);
            self.visitor.event(&event).map_err(EarlyEnd::Visitor)?;
            self.has_events |= event.phase != Phase::Missing;
            if !self.has_events {
                self.add_bad_sign(format!("the object at byte {offset} has no `ph`"))?;
            }
        }
        self.window.advance(length);
        Ok(Ok(()))
    }

    /// Moves to the next item of a list, or past `close` and returns false. Only a `strict` list
    /// needs its commas and its `close`.
    #[inline(always)]
    fn next_item(&mut self, close: u8, first: bool, strict: bool) -> Result<bool, EarlyEnd> {
        if !first && self.window.rest().starts_with(b",\n{") {
            self.window.advance(2);
            return Ok(true);
        }
        let mut commas = 0;
        loop {
            match self.peek()? {
                Some(b',') => commas += 1,
                Some(byte) if byte == close => {
                    if commas > 0 {
                        self.flaws.at(Flaw::TrailingComma, self.offset());
                    }
                    self.window.advance(1);
                    return Ok(false);
                }
                Some(_) => {
                    if strict && commas != u64::from(!first) {
                        self.flaws.at(Flaw::MisplacedComma, self.offset());
                    }
                    return Ok(true);
                }
                None => {
                    if strict && self.window.broken.is_none() {
                        self.flaws.at(Flaw::Unclosed, self.offset());
                    }
                    return Err(EarlyEnd::End);
                }
            }
            self.window.advance(1);
        }
    }

    /// Skips padding and returns the next byte without taking it.
    #[inline]
    fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.window.rest().first().copied() {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.window.advance(1),
                Some(0) => {
                    if !self.flaws.has(Flaw::NulPadding) {
                        self.flaws.at(Flaw::NulPadding, self.offset());
                    }
                    self.window.advance(1);
                }
                Some(byte) => return Ok(Some(byte)),
                None if self.window.extend()? => {}
                None => return Ok(None),
            }
        }
    }

    /// Whether the object that starts here is an event, and not the wrapper around them.
    fn at_event(&mut self) -> io::Result<bool> {
        loop {
            let rest = self.window.rest();
            match take_event(&mut Scanner::new(rest)) {
                Ok(event) => {
                    return Ok(
                        event.phase != Phase::Missing && !event.rest.get("traceEvents").is_given()
                    );
                }
                Err(ScanError::Incomplete) if rest.len() < 64 << 10 => {}
                Err(_) => return Ok(false),
            }
            if !self.window.extend()? {
                return Ok(false);
            }
        }
    }

    fn offset(&self) -> u64 {
        self.window.offset()
    }

    /// Reads the object around `traceEvents`, after its opening brace.
    fn object(&mut self) -> Result<(), EarlyEnd> {
        let (start, mut first, mut found) = (self.offset() - 1, true, false);
        while self.next_item(b'}', std::mem::take(&mut first), true)? {
            let key = self.scan(|scanner, _| Ok(scanner.key()?.to_vec()))?;
            let key = Field::Json(&key);
            let brackets = match self.peek()? {
                Some(b'[') => "[]",
                Some(b'{') => "{}",
                _ => "",
            };
            if key.unquoted() != b"traceEvents" {
                self.member(key, brackets)?;
            } else if brackets == "[]" {
                found = true;
                self.window.advance(1);
                self.events(true)?;
            } else if self.window.rest().is_empty() {
                return Err(self.cut());
            } else {
                return Err(EarlyEnd::Refused(not_a_trace(
                    &self.cause(0, "an array of events"),
                )));
            }
        }
        if !found && !self.has_events {
            let cause = format!("the object at byte {start} has no `traceEvents`");
            return Err(EarlyEnd::Refused(not_a_trace(&cause)));
        }
        Ok(())
    }

    fn member(&mut self, key: Field<'_>, brackets: &'static str) -> Result<(), EarlyEnd> {
        (self.visitor.member(Member::Key(key, brackets))).map_err(EarlyEnd::Visitor)?;
        let item = |reader: &mut Self| {
            let handed = reader.scan(|scanner, visitor| {
                let key = (brackets == "{}").then(|| scanner.key()).transpose()?;
                let key = key.map_or(Field::Absent, Field::Json);
                Ok(visitor.member(Member::Item(key, Field::Json(scanner.value(1)?))))
            });
            handed?.map_err(EarlyEnd::Visitor)
        };
        let &[_, close] = brackets.as_bytes() else {
            return item(self);
        };
        self.window.advance(1);
        let mut first = true;
        while self.next_item(close, std::mem::take(&mut first), true)? {
            item(self)?;
        }
        Ok(())
    }

    /// Runs `take` on the text from here, and again with more text for as long as it runs out.
    fn scan<T>(
        &mut self,
        mut take: impl FnMut(&mut Scanner<'_>, &mut V) -> Result<T, ScanError>,
    ) -> Result<T, EarlyEnd> {
        loop {
            let mut scanner = Scanner::new(self.window.rest());
            let outcome = take(&mut scanner, self.visitor);
            let (at, offset) = (scanner.at, self.offset());
            match outcome {
                Ok(taken) => {
                    scanner.quirks(|quirk| self.flaws.at(quirk, offset));
                    self.window.advance(at);
                    return Ok(taken);
                }
                Err(ScanError::Expected(what)) => {
                    self.resume(at, what)?;
                    self.events(false)?;
                    return Err(EarlyEnd::End);
                }
                Err(stop) => self.extend(stop, at)?,
            }
        }
    }

    /// Fetches more text for a scan that ran out `at` bytes from here, unless it is past a limit.
    fn extend(&mut self, stop: ScanError, at: usize) -> Result<(), EarlyEnd> {
        if stop == ScanError::TooDeep {
            let offset = self.offset() + at as u64;
            return Err(EarlyEnd::Refused(format!(
                "the nesting at byte {offset} is deeper than the limit of {MAX_NESTING} levels"
            )));
        }
        if self.window.rest().len() > MAX_EVENT_BYTES {
            return Err(self.too_long());
        }
        if self.window.extend()? {
            Ok(())
        } else {
            Err(self.cut())
        }
    }

    /// Skips from the text here, which goes wrong `at` bytes on, to the next whole event.
    #[cold]
    fn resume(&mut self, at: usize, expected: &str) -> Result<(), EarlyEnd> {
        if self.live {
            return Err(self.cut());
        }
        let (start, cause) = (self.offset(), self.cause(at, expected));
        let mut skip = 1;
        let found = loop {
            if !self.has_events {
                self.add_bad_sign(cause.clone())?;
            }
            self.window.advance(skip);
            let rest = self.window.rest();
            skip = rest
                .iter()
                .position(|&byte| byte == b'{')
                .unwrap_or(rest.len());
            if skip > 0 {
                continue;
            }
            let mut scanner = Scanner::new(rest);
            let scanned = if rest.is_empty() {
                Err(ScanError::Incomplete)
            } else {
                take_event(&mut scanner)
            };
            match scanned {
                Ok(event) if event.phase == Phase::Metadata || event.extent().is_some() => {
                    break true;
                }
                Err(ScanError::Incomplete) if rest.len() <= MAX_EVENT_BYTES => {
                    if !self.window.extend()? {
                        break false;
                    }
                }
                _ => skip = scanner.at.max(1),
            }
        };
        if !found {
            self.window.advance(self.window.rest().len());
        }
        let flaw = if found { Flaw::Damage } else { Flaw::Cut };
        let skipped = self.offset() - start;
        self.flaws
            .add(flaw, || format!("{skipped} bytes skipped; {cause}"));
        if found { Ok(()) } else { Err(EarlyEnd::End) }
    }

    /// Records a sign that this is not a trace, and refuses it once the first sign is far behind.
    fn add_bad_sign(&mut self, cause: String) -> Result<(), EarlyEnd> {
        let offset = self.offset();
        let (since, cause) = self.first_bad_sign.get_or_insert((offset, cause));
        if offset - *since > MAX_BYTES_WITHOUT_EVENT {
            Err(EarlyEnd::Refused(not_a_trace(cause)))
        } else {
            Ok(())
        }
    }

    fn cut(&mut self) -> EarlyEnd {
        self.flaws.at(Flaw::Cut, self.offset());
        EarlyEnd::End
    }

    fn too_long(&self) -> EarlyEnd {
        EarlyEnd::Refused(format!(
            "the value at byte {} is longer than the limit of {} MiB",
            self.offset(),
            MAX_EVENT_BYTES >> 20
        ))
    }

    /// Says what was `expected` and what was found, `at` bytes from here.
    fn cause(&self, at: usize, expected: &str) -> String {
        let offset = self.offset() + at as u64;
        let found = self.window.rest()[at..]
            .escape_ascii()
            .take(16)
            .map(char::from);
        format!(
            "expected {expected} at byte {offset}, found `{}`",
            found.collect::<String>()
        )
    }
}
