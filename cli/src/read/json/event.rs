//! One event of a trace: its text, and the fields that the commands work with.

use super::decimal;
use super::scan::{Scanner, Stop};
use super::value::Value;
use ringtrace_writer::chrome::CLOCK;

/// A `pid` or a `tid`. `7` and `"7"` are the same.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub enum Id<'a> {
    #[default]
    Absent,
    Number(i64),
    Label(Value<'a>),
}

impl<'a> Id<'a> {
    #[inline(always)]
    fn scan(scanner: &mut Scanner<'a>) -> Result<Self, Stop> {
        match scanner.take_scaled::<0>() {
            Some(number) => Ok(Self::Number(number)),
            None => scanner.value(1).map(Self::new),
        }
    }

    #[inline]
    fn new(value: Value<'a>) -> Self {
        let text = value.unquoted();
        match decimal::scaled(text, 0) {
            Some(number) if !value.is_string() || is_whole(text) => Self::Number(number),
            _ if value.is_given() => Self::Label(value),
            _ => Self::Absent,
        }
    }

    #[inline]
    fn or(self, other: Self) -> Self {
        if matches!(self, Self::Absent) {
            other
        } else {
            self
        }
    }
}

#[inline(always)]
fn time(scanner: &mut Scanner<'_>) -> Result<Option<i64>, Stop> {
    match scanner.take_scaled::<3>() {
        Some(nanos) => Ok(Some(nanos)),
        None => scanner.value(1).map(Value::nanos),
    }
}

#[inline(always)]
fn phase(value: Value<'_>) -> u8 {
    if let &[b'"', letter, b'"'] = value.0 {
        letter
    } else {
        b'?'
    }
}

fn is_whole(text: &[u8]) -> bool {
    text.strip_prefix(b"-")
        .unwrap_or(text)
        .iter()
        .all(u8::is_ascii_digit)
}

/// An event, borrowed from its text.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Event<'a> {
    /// The whole object, with the keys that have no field here.
    pub text: Value<'a>,
    /// Where it starts in the file's text.
    pub offset: u64,
    /// The letter of `ph`; `?` if that is not one letter, and 0 if it is absent.
    pub phase: u8,
    /// Nanoseconds.
    pub ts: Option<i64>,
    /// Nanoseconds.
    pub dur: Option<i64>,
    pub pid: Id<'a>,
    pub tid: Id<'a>,
    pub name: Value<'a>,
    pub cat: Value<'a>,
    pub args: Value<'a>,
    pub id: Value<'a>,
    pub id2: Value<'a>,
    pub bind_id: Value<'a>,
    /// What stands for [`Self::shared_id`] after a merge found that one in use.
    pub new_id: Option<u64>,
}

impl<'a> Event<'a> {
    /// Fills in an empty event from the object at which `scanner` stands.
    #[inline(always)]
    pub fn scan(&mut self, scanner: &mut Scanner<'a>) -> Result<(), Stop> {
        let start = scanner.at;
        let mut more = scanner.open(0, b'}')?;
        while more {
            // The usual keys, spelled the usual way, are told by one comparison each.
            if scanner.take(br#""name":"#) {
                self.name = scanner.value(1)?;
            } else if scanner.take(br#""cat":"#) {
                self.cat = scanner.value(1)?;
            } else if scanner.take(br#""ph":"#) {
                self.phase = phase(scanner.value(1)?);
            } else if scanner.take(br#""pid":"#) {
                self.pid = Id::scan(scanner)?;
            } else if scanner.take(br#""tid":"#) {
                self.tid = Id::scan(scanner)?;
            } else if scanner.take(br#""ts":"#) {
                self.ts = time(scanner)?;
            } else if scanner.take(br#""dur":"#) {
                self.dur = time(scanner)?;
            } else {
                let key = scanner.key()?;
                self.set(key, scanner.value(1)?);
            }
            more = scanner.separator(b'}', "`,` or `}`")?;
        }
        self.text = scanner.since(start);
        Ok(())
    }

    fn set(&mut self, key: Value<'a>, value: Value<'a>) {
        match key.unquoted() {
            b"name" => self.name = value,
            b"cat" => self.cat = value,
            b"ph" => self.phase = phase(value),
            b"ts" => self.ts = value.nanos(),
            b"dur" => self.dur = value.nanos(),
            b"pid" => self.pid = Id::new(value),
            b"tid" => self.tid = Id::new(value),
            b"args" => self.args = value,
            b"id" => self.id = value,
            b"id2" => self.id2 = value,
            b"bind_id" => self.bind_id = value,
            _ => {}
        }
    }

    /// The event at which `scanner` stands. Slower than [`Self::scan`], and not inlined.
    pub fn take(scanner: &mut Scanner<'a>) -> Result<Self, Stop> {
        let mut event = Self::default();
        event.scan(scanner).map(|()| event)
    }

    /// The event in `text`, if that starts with a whole object.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        text.starts_with(b"{")
            .then(|| Self::take(&mut Scanner::new(text)).ok())?
    }

    /// `pid` and `tid` with Perfetto's defaults: process 0, and the process's main thread.
    #[inline]
    pub fn thread(&self) -> (Id<'a>, Id<'a>) {
        let pid = self.pid.or(Id::Number(0));
        (pid, self.tid.or(pid))
    }

    /// Whether its name is `name`, spelled without escapes.
    #[inline]
    pub fn is_named(&self, name: &str) -> bool {
        self.name.unquoted() == name.as_bytes()
    }

    /// Its start and its end on the timeline. Metadata has none, nor has an `X` whose `dur` is
    /// missing or negative.
    #[inline]
    pub fn extent(&self) -> Option<(i64, i64)> {
        let ts = self.ts?;
        match self.phase {
            0 | b'M' => None,
            b'X' => Some((ts, ts.checked_add(self.dur.filter(|dur| *dur >= 0)?)?)),
            _ => Some((ts, ts)),
        }
    }

    /// The id that ties it to events of any process, unlike `id2.local`.
    #[inline]
    pub fn shared_id(&self) -> Option<Value<'a>> {
        let id = match self.phase {
            b'X' | b'B' | b'i' | b'I' => self.bind_id,
            b'b' | b'n' | b'e' | b's' | b't' | b'f' | b'S' | b'T' | b'p' | b'F' => {
                if self.id.is_given() {
                    self.id
                } else {
                    self.id2.get("global")
                }
            }
            _ => return None,
        };
        id.is_given().then_some(id)
    }

    /// Whether an arrow starts or ends at it.
    #[inline]
    pub fn is_arrow(&self) -> bool {
        matches!(self.phase, b's' | b't' | b'f') || self.bind_id.is_given()
    }

    /// The Unix time of `ts` 0 in nanoseconds, if this is the event that gives it.
    #[inline]
    pub fn anchor(&self) -> Option<i64> {
        (self.phase == b'M' && self.is_named(CLOCK)).then(|| self.args.get("unix_ns").integer())?
    }
}
