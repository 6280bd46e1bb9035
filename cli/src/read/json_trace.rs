//! Finds the events in a JSON trace: in an array, under `traceEvents`, or bare; whole, cut or
//! damaged.
//!
//! `documents` tells the form, `events` reads a list of events, and `object` the keys around one.
//! When a scan fails, `extend` fetches more text and `resume` skips damage.

use std::io::{self, Read};

use anyhow::anyhow;

use super::event::{Event, Member, Visitor};
use super::flaws::{Flaw, Flaws};
use super::json::{Json, MAX_NESTING, ScanError, Scanner};
use super::window::Window;

/// Text that shows no event within this many bytes of the first bad sign is not a trace.
const MAX_BYTES_WITHOUT_EVENT: u64 = 1 << 20;

/// The longest event, and the longest item of a key beside `traceEvents`.
const MAX_EVENT_BYTES: usize = 64 << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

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

/// Shows `visitor` the trace in `text`, which errors call `name`.
///
/// In a `live` file, what looks like damage is where a stream has overwritten its trailer, so it
/// ends the reading as a cut does.
pub fn read(
    name: &str,
    text: &mut dyn Read,
    live: bool,
    visitor: &mut impl Visitor,
) -> anyhow::Result<Flaws> {
    let mut reader = Reader {
        window: Window::new(text),
        visitor,
        flaws: Flaws::default(),
        live,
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
        (None, Some(error)) => flaws.add_early_end(&error, end, live),
        (None, None) => {}
    }
    if !reader.has_events {
        flaws.add(Flaw::Empty, String::new);
    }
    Ok(flaws)
}

fn not_a_trace(cause: &str) -> String {
    format!("not a trace: {cause}")
}

struct Reader<'r, V> {
    window: Window<'r>,
    visitor: &'r mut V,
    flaws: Flaws,
    live: bool,
    has_events: bool,
    /// The first sign, before any event, that this is not a trace: its offset and the cause.
    first_bad_sign: Option<(u64, String)>,
}

impl<V: Visitor> Reader<'_, V> {
    fn documents(&mut self) -> Result<(), EarlyEnd> {
        let mut first = true;
        loop {
            let Some(byte) = self.peek()? else {
                if first && !self.live {
                    let cause = format!("it is empty: no `[` or `{{` by byte {}", self.offset());
                    return Err(EarlyEnd::Refused(not_a_trace(&cause)));
                }
                return Ok(());
            };
            if byte == BYTE_ORDER_MARK[0] && self.skip_byte_order_mark()? {
                continue;
            }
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
                if !first {
                    self.flaws.at(Flaw::SeveralTraces, self.offset());
                }
                self.window.take(1);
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
        let mut event = Event::default();
        if let Err(stop) = event.scan(&mut scanner) {
            return Ok(Err((stop, scanner.at)));
        }
        let length = scanner.at;
        if length > MAX_EVENT_BYTES {
            return Err(self.too_long());
        }
        event.offset = offset;
        self.flaws.check_event(&event, scanner.quirks);
        // Some tracers end with `{}` to spare themselves the last comma.
        let empty = event.phase == 0 && rest[1..length - 1].trim_ascii().is_empty();
        if !empty {
            self.visitor.event(&event).map_err(EarlyEnd::Visitor)?;
        }
        self.has_events |= event.phase != 0;
        if !self.has_events && !empty {
            self.add_bad_sign(format!("the object at byte {offset} has no `ph`"))?;
        }
        self.window.take(length);
        Ok(Ok(()))
    }

    /// Moves to the next item of a list, or past `close` and returns false. Only a `strict` list
    /// needs its commas and its `close`.
    #[inline(always)]
    fn next_item(&mut self, close: u8, first: bool, strict: bool) -> Result<bool, EarlyEnd> {
        if !first && self.window.rest().starts_with(b",\n{") {
            self.window.take(2);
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
                    self.window.take(1);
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
            self.window.take(1);
        }
    }

    /// Skips padding and returns the next byte without taking it.
    #[inline]
    fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.window.rest().first().copied() {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.window.take(1),
                Some(0) => {
                    if !self.flaws.has(Flaw::NulPadding) {
                        self.flaws.at(Flaw::NulPadding, self.offset());
                    }
                    self.window.take(1);
                }
                Some(byte) => return Ok(Some(byte)),
                None if self.window.extend()? => {}
                None => return Ok(None),
            }
        }
    }

    fn skip_byte_order_mark(&mut self) -> io::Result<bool> {
        while self.window.rest().len() < BYTE_ORDER_MARK.len() && self.window.extend()? {}
        let found = self.window.rest().starts_with(BYTE_ORDER_MARK);
        if found {
            self.flaws.at(Flaw::ByteOrderMark, self.offset());
            self.window.take(BYTE_ORDER_MARK.len());
        }
        Ok(found)
    }

    /// Whether the object that starts here is an event, and not the wrapper around them.
    fn at_event(&mut self) -> io::Result<bool> {
        loop {
            let rest = self.window.rest();
            match Event::take(&mut Scanner::new(rest)) {
                Ok(event) => {
                    return Ok(event.phase != 0 && !event.keys.get("traceEvents").is_given());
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
            let key = Json(&key);
            let bracket = self.peek()?.filter(|byte| matches!(byte, b'[' | b'{'));
            if key.unquoted() != b"traceEvents" {
                self.member(key, bracket)?;
            } else if bracket == Some(b'[') {
                found = true;
                self.window.take(1);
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

    fn member(&mut self, key: Json<'_>, bracket: Option<u8>) -> Result<(), EarlyEnd> {
        self.visitor
            .member(Member::Key(key, bracket))
            .map_err(EarlyEnd::Visitor)?;
        let item = |reader: &mut Self| {
            let handed = reader.scan(|scanner, visitor| {
                let key = if bracket == Some(b'{') {
                    Some(Json(scanner.key()?))
                } else {
                    None
                };
                Ok(visitor.member(Member::Item(key, Json(scanner.value(1)?))))
            });
            handed?.map_err(EarlyEnd::Visitor)
        };
        let Some(open) = bracket else {
            return item(self);
        };
        self.window.take(1);
        let (close, mut first) = (if open == b'{' { b'}' } else { b']' }, true);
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
            let (at, quirks) = (scanner.at, scanner.quirks);
            match outcome {
                Ok(taken) => {
                    if quirks.any() {
                        self.flaws.add_quirks(quirks, self.offset());
                    }
                    self.window.take(at);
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
            self.window.take(skip);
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
                Event::take(&mut scanner)
            };
            match scanned {
                Ok(event) if event.phase == b'M' || event.extent().is_some() => break true,
                Err(ScanError::Incomplete) if rest.len() <= MAX_EVENT_BYTES => {
                    if !self.window.extend()? {
                        break false;
                    }
                }
                _ => skip = scanner.at.max(1),
            }
        };
        if !found {
            self.window.take(self.window.rest().len());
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
