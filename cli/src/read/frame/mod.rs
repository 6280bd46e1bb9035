//! Finds the events in a trace's text: in an array, under `traceEvents`, or bare; whole, cut or
//! damaged.

mod stops;
mod wrapper;

use std::io::{self, Read};

use crate::read::json::{Event, Scanner, Stop, Value};
use anyhow::anyhow;

use super::flaws::{Flaw, Flaws};
use super::window::Window;

/// The longest event, and the longest item of a key beside `traceEvents`.
pub const MAX_EVENT_BYTES: usize = 64 << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A piece of a key beside `traceEvents`. Such a value can be as large as the events, so an array
/// or an object comes item by item.
#[derive(Clone, Copy)]
pub enum Member<'a> {
    /// The key, and its value's opening bracket if it has one. Items follow.
    Key(Value<'a>, Option<u8>),
    /// The value; or an element of it; or, with a key, a member of it.
    Item(Option<Value<'a>>, Value<'a>),
}

/// What takes a trace's content, in the file's order.
pub trait Visitor {
    fn event(&mut self, event: &Event<'_>) -> anyhow::Result<()>;

    fn member(&mut self, _: Member<'_>) -> anyhow::Result<()> {
        Ok(())
    }
}

impl<F: FnMut(&Event<'_>) -> anyhow::Result<()>> Visitor for F {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> anyhow::Result<()> {
        self(event)
    }
}

/// Why reading ended before the text's structure did.
enum Halt {
    /// Nothing more can be read; the flaws say why.
    End,
    /// The text is refused.
    Refused(String),
    Read(io::Error),
    Visitor(anyhow::Error),
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}

/// Shows `visitor` the trace in `text`, which errors call `name`.
///
/// If the file is `live`, damage is a seam between what a stream wrote at two times, and ends the
/// reading as a cut does.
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
        doubt: None,
    };
    let outcome = reader.documents();
    let (end, mut flaws) = (reader.window.offset(), reader.flaws);
    let refusal = match outcome {
        Ok(()) | Err(Halt::End) if reader.has_events => None,
        Ok(()) | Err(Halt::End) => reader.doubt.map(|(_, cause)| not_a_trace(&cause)),
        Err(Halt::Refused(cause)) => Some(cause),
        Err(Halt::Read(error)) => return Err(anyhow!("cannot read {name}: {error}")),
        Err(Halt::Visitor(error)) => return Err(error),
    };
    match (refusal, reader.window.broken) {
        (Some(cause), Some(error)) => return Err(anyhow!("{name}: {cause} ({error})")),
        (Some(cause), None) => return Err(anyhow!("{name}: {cause}")),
        (None, Some(error)) if error.kind() != io::ErrorKind::UnexpectedEof && !live => {
            flaws.add(Flaw::Damage, || format!("all after byte {end}: {error}"));
        }
        (None, Some(error)) if !flaws.has(Flaw::Cut) => flaws.add(Flaw::Cut, || error.to_string()),
        (None, _) => {}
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
    doubt: Option<(u64, String)>,
}

impl<V: Visitor> Reader<'_, V> {
    fn documents(&mut self) -> Result<(), Halt> {
        let mut first = true;
        loop {
            let Some(byte) = self.peek()? else {
                if first && !self.live {
                    let cause = format!("it is empty: no `[` or `{{` by byte {}", self.offset());
                    return Err(Halt::Refused(not_a_trace(&cause)));
                }
                return Ok(());
            };
            if byte == BYTE_ORDER_MARK[0] && self.skip_byte_order_mark()? {
                continue;
            }
            if !matches!(byte, b'[' | b'{') {
                if first {
                    return Err(Halt::Refused(not_a_trace(&self.cause(0, "`[` or `{`"))));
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
    fn events(&mut self, opened: bool) -> Result<(), Halt> {
        let mut first = true;
        loop {
            if !self.next_item(b']', first, opened)? {
                return Ok(());
            }
            first = false;
            while let Err((stop, at)) = self.event()? {
                match stop {
                    Stop::Expected(what) => self.resume(at, what)?,
                    _ => self.extend(stop, at)?,
                }
            }
        }
    }

    /// Hands over the event that starts here, or says what stopped the scan and where.
    #[inline(always)]
    fn event(&mut self) -> Result<Result<(), (Stop, usize)>, Halt> {
        let (offset, rest) = (self.window.offset(), self.window.rest());
        if rest[0] != b'{' {
            return Ok(Err((Stop::Expected("an event's `{`"), 0)));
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
        if scanner.quirks.any() {
            self.flaws.add_quirks(scanner.quirks, offset);
        }
        if event.extent().is_none() {
            match event.phase {
                b'M' => {}
                0 => self.flaws.at(Flaw::NoPhase, offset),
                _ if event.ts.is_none() => self.flaws.at(Flaw::NoTime, offset),
                _ => self.flaws.at(Flaw::NoDuration, offset),
            }
        }
        // Some tracers end with `{}` to spare themselves the last comma.
        let empty = event.phase == 0 && event.text.0[1..length - 1].trim_ascii().is_empty();
        if !empty {
            self.visitor.event(&event).map_err(Halt::Visitor)?;
        }
        self.has_events |= event.phase != 0;
        if !self.has_events && !empty {
            self.add_doubt(format!("the object at byte {offset} has no `ph`"))?;
        }
        self.window.take(length);
        Ok(Ok(()))
    }

    /// Moves to the next item of a list, or past `close` and returns false. Only a `strict` list
    /// needs its commas and its `close`.
    #[inline(always)]
    fn next_item(&mut self, close: u8, first: bool, strict: bool) -> Result<bool, Halt> {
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
                    return Err(Halt::End);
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
                    return Ok(event.phase != 0 && !event.text.get("traceEvents").is_given());
                }
                Err(Stop::More) if rest.len() < 64 << 10 => {}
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
}
