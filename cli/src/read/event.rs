//! The event that every command works with, and how a JSON object fills one in.

use ringtrace_writer::chrome::{CLOCK, DROPPED, DUMP, state};
use ringtrace_writer::{Object, Value};

use super::field::Field;
use super::json::{Json, ScanError, Scanner};

/// A piece of a key beside `traceEvents`. Such a value can be as large as the events, so an array
/// or an object comes item by item.
#[derive(Clone, Copy)]
pub enum Member<'a> {
    /// The key, and its value's opening bracket if it has one. Items follow.
    Key(Json<'a>, Option<u8>),
    /// The value; or an element of it; or, with a key, a member of it.
    Item(Option<Json<'a>>, Json<'a>),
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

/// A `pid` or a `tid`. `7` and `"7"` are the same.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Id<'a> {
    #[default]
    Absent,
    Number(i64),
    Label(Field<'a>),
}

impl<'a> Id<'a> {
    #[inline(always)]
    fn scan(scanner: &mut Scanner<'a>) -> Result<Self, ScanError> {
        match scanner.take_scaled::<0>() {
            Some(number) => Ok(Self::Number(number)),
            None => field(scanner).map(Self::new),
        }
    }

    #[inline]
    pub fn new(value: Field<'a>) -> Self {
        match value.scaled(0) {
            Some(number) if !value.is_string() || is_whole(value.unquoted()) => {
                Self::Number(number)
            }
            _ if value.is_given() => Self::Label(value),
            _ => Self::Absent,
        }
    }

    pub fn number(self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(number),
            _ => None,
        }
    }
}

#[inline(always)]
fn field<'a>(scanner: &mut Scanner<'a>) -> Result<Field<'a>, ScanError> {
    Ok(Field::Json(Json(scanner.value(1)?)))
}

#[inline(always)]
fn time(scanner: &mut Scanner<'_>) -> Result<Option<i64>, ScanError> {
    match scanner.take_scaled::<3>() {
        Some(nanos) => Ok(Some(nanos)),
        None => Ok(field(scanner)?.scaled(3)),
    }
}

#[inline(always)]
fn phase(value: Field<'_>) -> u8 {
    if let Field::Json(Json(&[b'"', letter, b'"'])) = value {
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

/// An event, borrowed from its reader.
#[derive(Clone, Copy, Debug, Default)]
pub struct Event<'a> {
    /// The object with its further keys. From JSON it is the whole event; a typed one lacks those
    /// that [`Self::members`] takes from the fields below.
    pub keys: Field<'a>,
    /// The byte at which its text or its first packet starts.
    pub offset: u64,
    /// The letter of `ph`; `?` if that is not one letter, and 0 if it is absent.
    pub phase: u8,
    /// Nanoseconds.
    pub ts: Option<i64>,
    /// Nanoseconds.
    pub dur: Option<i64>,
    pub pid: Id<'a>,
    pub tid: Id<'a>,
    pub name: Field<'a>,
    pub cat: Field<'a>,
    pub args: Field<'a>,
    pub id: Field<'a>,
    pub id2: Field<'a>,
    pub bind_id: Field<'a>,
    /// What stands for [`Self::shared_id`] after a merge found that one in use.
    pub new_id: Option<u64>,
}

impl<'a> Event<'a> {
    /// A metadata event. `keys` is an object that holds its `args`.
    pub fn metadata(name: &'a str, (pid, tid): (Id<'a>, Id<'a>), keys: &'a Value) -> Self {
        Self {
            keys: Field::Typed(keys),
            phase: b'M',
            ts: Some(0),
            pid,
            tid,
            name: Field::Str(name),
            cat: Field::Str(""),
            args: Field::Typed(keys.get("args")),
            ..Self::default()
        }
    }

    /// Fills in an empty event from the object at which `scanner` stands.
    #[inline(always)]
    pub fn scan(&mut self, scanner: &mut Scanner<'a>) -> Result<(), ScanError> {
        let start = scanner.at;
        let mut more = scanner.open(0, b'}')?;
        while more {
            // The usual keys, spelled the usual way, are told by one comparison each.
            if scanner.take(br#""name":"#) {
                self.name = field(scanner)?;
            } else if scanner.take(br#""cat":"#) {
                self.cat = field(scanner)?;
            } else if scanner.take(br#""ph":"X""#) {
                self.phase = b'X';
            } else if scanner.take(br#""ph":"#) {
                self.phase = phase(field(scanner)?);
            } else if scanner.take(br#""pid":"#) {
                self.pid = Id::scan(scanner)?;
            } else if scanner.take(br#""tid":"#) {
                self.tid = Id::scan(scanner)?;
            } else if scanner.take(br#""ts":"#) {
                self.ts = time(scanner)?;
            } else if scanner.take(br#""dur":"#) {
                self.dur = time(scanner)?;
            } else if scanner.take(br#""args":"#) {
                self.args = field(scanner)?;
            } else {
                let key = scanner.key()?;
                self.set(Json(key).unquoted(), field(scanner)?);
            }
            more = scanner.separator(b'}', "`,` or `}`")?;
        }
        self.keys = Field::Json(Json(scanner.since(start)));
        Ok(())
    }

    /// Fills in the field for `key`, if there is one.
    pub fn set(&mut self, key: &[u8], value: Field<'a>) {
        match key {
            b"name" => self.name = value,
            b"cat" => self.cat = value,
            b"ph" => self.phase = phase(value),
            b"ts" => self.ts = value.scaled(3),
            b"dur" => self.dur = value.scaled(3),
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
    pub fn take(scanner: &mut Scanner<'a>) -> Result<Self, ScanError> {
        let mut event = Self::default();
        event.scan(scanner).map(|()| event)
    }

    /// The event in `text`, if that starts with a whole object.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        text.starts_with(b"{")
            .then(|| Self::take(&mut Scanner::new(text)).ok())?
    }

    /// Calls `each` with all its keys and values, in the file's order. Times and ids come from the
    /// fields, which a merge may have changed.
    #[inline(always)]
    pub fn members(&self, mut each: impl FnMut(Field<'_>, Field<'_>)) {
        let Field::Json(json) = self.keys else {
            return self.typed_members(&mut each);
        };
        let (mut has_pid, mut has_tid) = (false, false);
        json.members(
            #[inline(always)]
            |key, item| {
                has_pid |= key.unquoted() == b"pid";
                has_tid |= key.unquoted() == b"tid";
                let current = self.current(key.unquoted(), Field::Json(item));
                each(
                    Field::Json(key),
                    current.as_ref().map_or(Field::Json(item), Field::Typed),
                );
            },
        );
        for (key, id, has_key) in [("pid", self.pid, has_pid), ("tid", self.tid, has_tid)] {
            if let (Id::Number(id), false) = (id, has_key) {
                each(Field::Str(key), Field::Typed(&Value::Int(id)));
            }
        }
    }

    /// In the order of the writer's JSON encoder.
    fn typed_members(&self, each: &mut dyn FnMut(Field<'_>, Field<'_>)) {
        let mut member =
            |key: Field<'_>, as_read: Field<'_>| match self.current(key.unquoted(), as_read) {
                Some(value) => each(key, Field::Typed(&value)),
                None if matches!(as_read, Field::Absent) => {}
                None => each(key, as_read),
            };
        let phase = &mut [0; 4];
        let phase = Field::Str(char::from(self.phase).encode_utf8(phase));
        for (key, text) in [("name", self.name), ("cat", self.cat), ("ph", phase)] {
            // A name or category that is not a string is among the further keys.
            if let Field::Str(_) = text {
                member(Field::Str(key), text);
            }
        }
        for (key, id) in [("pid", self.pid), ("tid", self.tid)] {
            match id {
                Id::Label(label) => member(Field::Str(key), label),
                _ => member(Field::Str(key), Field::Absent),
            }
        }
        member(Field::Str("ts"), Field::Absent);
        self.keys.members(&mut member);
        if self.phase == b'X' {
            member(Field::Str("dur"), Field::Absent);
        }
    }

    /// The value that a field holds for `key`, where that replaces the one `as_read`.
    #[inline(always)]
    fn current(&self, key: &[u8], as_read: Field<'_>) -> Option<Value> {
        let hex = |id| Value::Str(format!("{id:#x}"));
        match (key, self.new_id) {
            (b"ts", _) => self.ts.map(Value::Time),
            (b"dur", _) => self.dur.map(Value::Time),
            (b"pid", _) => self.pid.number().map(Value::Int),
            (b"tid", _) => self.tid.number().map(Value::Int),
            (b"id" | b"bind_id", Some(id)) if self.shared_id() == Some(as_read) => {
                Some(if as_read.is_string() {
                    hex(id)
                } else {
                    Value::count(id)
                })
            }
            (b"id2", Some(id)) if as_read.get("global").is_given() => {
                Some(Value::Map(Object(vec![("global".into(), hex(id))])))
            }
            _ => None,
        }
    }

    /// Its [`Self::members`], as the writer's encoders take them.
    pub fn to_object(self) -> Object {
        let mut object = Object(Vec::with_capacity(8));
        self.members(|key, value| object.push(key.text().into_owned(), value.to_value()));
        object
    }

    /// `pid` and `tid` with Perfetto's defaults: process 0, and the process's main thread.
    #[inline]
    pub fn thread(&self) -> (Id<'a>, Id<'a>) {
        let or = |id, default| if let Id::Absent = id { default } else { id };
        let pid = or(self.pid, Id::Number(0));
        (pid, or(self.tid, pid))
    }

    /// Whether its name is `name`, spelled without escapes.
    #[inline]
    pub fn is_named(&self, name: &str) -> bool {
        self.name.unquoted() == name.as_bytes()
    }

    /// Its start and its end on the timeline. Metadata has none, nor has an `X` whose `dur` is
    /// negative or no number. One without a `dur` never ended, and has only its start here.
    #[inline]
    pub fn extent(&self) -> Option<(i64, i64)> {
        let ts = self.ts?;
        match self.phase {
            0 | b'M' => None,
            b'X' if self.dur.is_none() => self.lacks_dur().then_some((ts, ts)),
            b'X' => Some((ts, ts.checked_add(self.dur.filter(|dur| *dur >= 0)?)?)),
            _ => Some((ts, ts)),
        }
    }

    #[cold]
    fn lacks_dur(&self) -> bool {
        !self.keys.get("dur").is_given()
    }

    pub fn is_instant(&self) -> bool {
        matches!(self.phase, b'i' | b'I' | b'R')
    }

    /// How many events are missing here, if it is a drop marker.
    pub fn dropped(&self) -> Option<u64> {
        let count = || {
            self.args
                .get("count")
                .scaled(0)
                .unwrap_or(0)
                .max(0)
                .cast_unsigned()
        };
        (self.is_instant() && self.is_named(DROPPED)).then(count)
    }

    /// Whether it is one of the rows in which clang sums up its other spans.
    #[inline]
    pub fn is_summary(&self) -> bool {
        self.name.unquoted().starts_with(b"Total ")
            && self.phase == b'X'
            && ["count", "avg ms"]
                .iter()
                .all(|key| self.args.get(key).is_given())
    }

    /// The id that ties it to events of any process, unlike `id2.local`.
    #[inline]
    pub fn shared_id(&self) -> Option<Field<'a>> {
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

    /// Whether it is a thread's state, and so none of the program's own events.
    #[inline]
    pub fn is_state(&self) -> bool {
        self.cat.unquoted() == state::CATEGORY.as_bytes()
    }

    /// When a flight recorder's dump was taken, if this is the event that says so.
    #[inline]
    pub fn dump_time(&self) -> Option<i64> {
        self.ts
            .filter(|_| self.phase == b'M' && self.is_named(DUMP))
    }

    /// The Unix time of `ts` 0 in nanoseconds, if this is the event that gives it.
    #[inline]
    pub fn anchor(&self) -> Option<i64> {
        (self.phase == b'M' && self.is_named(CLOCK)).then(|| self.args.get("unix_ns").scaled(0))?
    }
}
