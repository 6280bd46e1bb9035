//! The event that every format is read into.

use ringtrace_writer::chrome::{CLOCK, DROPPED, DUMP, GAP, LENGTH, NOW, state};
use ringtrace_writer::{Link, Object, Value, stack};

use crate::field::{Field, Id};

/// A piece of a key beside `traceEvents`. Such a value can be as large as the events, so an array
/// or an object comes item by item.
#[derive(Clone, Copy)]
pub enum Member<'a> {
    /// The key, and its value's brackets if it has any. Items follow.
    Key(Field<'a>, &'static str),
    /// The value; or an element of it; or, with a key, a member of it.
    Item(Field<'a>, Field<'a>),
}

/// What takes a trace's content, in the file's order.
pub trait Visitor {
    fn event(&mut self, event: &TraceEvent<'_>) -> anyhow::Result<()>;

    fn member(&mut self, _: Member<'_>) -> anyhow::Result<()> {
        Ok(())
    }
}

impl<F: FnMut(&TraceEvent<'_>) -> anyhow::Result<()>> Visitor for F {
    #[inline]
    fn event(&mut self, event: &TraceEvent<'_>) -> anyhow::Result<()> {
        self(event)
    }
}

macro_rules! phases {
    ($($phase:ident = $letter:literal,)*) => {
        /// What sort of event it is. Chrome's format has a letter for each.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
        pub enum Phase {
            /// It has no `ph`, and so is no event.
            #[default]
            Missing,
            /// Its `ph` is not one letter.
            Invalid,
            Other(u8),
            $($phase,)*
        }

        impl Phase {
            #[inline(always)]
            pub(crate) fn of_letter(letter: u8) -> Self {
                match letter { $($letter => Self::$phase,)* other => Self::Other(other) }
            }

            pub(crate) fn letter(self) -> Option<u8> {
                match self { $(Self::$phase => Some($letter),)* Self::Other(other) => Some(other), _ => None }
            }
        }
    };
}

phases! {
    Complete = b'X', Begin = b'B', End = b'E', Instant = b'i', OldInstant = b'I', Mark = b'R', Counter = b'C',
    AsyncBegin = b'b', AsyncInstant = b'n', AsyncEnd = b'e', FlowStart = b's', FlowStep = b't', FlowEnd = b'f',
    OldAsyncBegin = b'S', OldAsyncStep = b'T', OldAsyncPast = b'p', OldAsyncEnd = b'F', Metadata = b'M',
}

impl Phase {
    /// Whether a span begins with it.
    pub fn is_begin(self) -> bool {
        matches!(self, Self::Complete | Self::Begin | Self::AsyncBegin)
    }

    pub fn is_instant(self) -> bool {
        matches!(self, Self::Instant | Self::OldInstant | Self::Mark)
    }

    pub fn is_async(self) -> bool {
        matches!(self, Self::AsyncBegin | Self::AsyncInstant | Self::AsyncEnd)
    }

    pub fn is_flow(self) -> bool {
        matches!(self, Self::FlowStart | Self::FlowStep | Self::FlowEnd)
    }
}

/// An event, borrowed from its reader. Times are nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct TraceEvent<'a> {
    pub phase: Phase,
    pub ts: Option<i64>,
    pub dur: Option<i64>,
    pub pid: Field<'a>,
    pub tid: Field<'a>,
    pub name: Field<'a>,
    pub cat: Field<'a>,
    pub args: Field<'a>,
    pub id: Field<'a>,
    pub id2: Field<'a>,
    pub bind_id: Field<'a>,
    /// An object with its other keys. It may have those above too, and then gives their order.
    pub rest: Field<'a>,
    /// The byte at which its text or its first packet starts.
    pub offset: u64,
}

impl<'a> TraceEvent<'a> {
    pub fn metadata(name: &'a str, [pid, tid]: [Field<'a>; 2], args: Field<'a>) -> Self {
        Self {
            phase: Phase::Metadata,
            ts: Some(0),
            pid,
            tid,
            name: Field::Str(name),
            cat: Field::Str(""),
            args,
            ..Self::default()
        }
    }

    /// Fills in the field for `key`, if there is one.
    #[inline(always)]
    pub(crate) fn set(&mut self, key: &[u8], value: Field<'a>) {
        match (key, value.unquoted()) {
            (b"name", _) => self.name = value,
            (b"cat", _) => self.cat = value,
            (b"ph", &[letter]) if value.is_string() => self.phase = Phase::of_letter(letter),
            (b"ph", _) => self.phase = Phase::Invalid,
            (b"ts", _) => self.ts = value.scaled(3),
            (b"dur", _) => self.dur = value.scaled(3),
            (b"pid", _) => self.pid = value.as_whole_number(),
            (b"tid", _) => self.tid = value.as_whole_number(),
            (b"args", _) => self.args = value,
            (b"id", _) => self.id = value,
            (b"id2", _) => self.id2 = value,
            (b"bind_id", _) => self.bind_id = value,
            _ => {}
        }
    }

    /// Takes the keys of an object.
    pub(crate) fn set_rest(&mut self, rest: Field<'a>) {
        self.rest = rest;
        rest.members(|key, value| self.set(key.unquoted(), value));
    }

    /// Calls `each` with all its keys and values, in the file's order.
    #[inline(always)]
    pub fn members(&self, mut each: impl FnMut(Field<'_>, Field<'_>)) {
        let letter = self.phase.letter().map(|letter| [letter]);
        let letter = letter.as_ref().and_then(|it| str::from_utf8(it).ok());
        let time = |nanos: Option<i64>| nanos.map_or(Field::Absent, Field::Time);
        let mut fields = [
            ("name", self.name),
            ("cat", self.cat),
            ("ph", letter.map_or(Field::Absent, Field::Str)),
            ("pid", self.pid),
            ("tid", self.tid),
            ("ts", time(self.ts)),
            ("dur", time(self.dur)),
            ("id", self.id),
            ("id2", self.id2),
            ("bind_id", self.bind_id),
            ("args", self.args),
        ];
        let mut rest = Vec::new();
        self.rest.members(|key, value| {
            let field = fields
                .iter_mut()
                .find(|it| it.0.as_bytes() == key.unquoted());
            let field = field.map(|it| std::mem::take(&mut it.1));
            rest.push((key, field.filter(Field::is_present).unwrap_or(value)));
        });
        let [first @ .., args] = fields.map(|(key, value)| (Field::Str(key), value));
        let all = first.into_iter().chain(rest).chain([args]);
        (all.filter(|(_, value)| value.is_present())).for_each(|(key, value)| each(key, value));
    }

    /// Its [`Self::members`], as the writer's encoders take them.
    pub fn to_object(self) -> Object {
        let mut object = Object(Vec::with_capacity(8));
        self.members(|key, value| object.push(key.text().into_owned(), value.to_value()));
        object
    }

    /// Shows `visit` the same event with a number as one of its arguments.
    pub fn with_argument<T>(
        &self,
        key: &'static str,
        number: u64,
        visit: impl FnOnce(&TraceEvent<'_>) -> T,
    ) -> T {
        let added = Value::of(key, Value::count(number)).pack();
        let args = self.args.merged_with(Field::Packed(&added)).pack();
        let args = Field::Packed(&args);
        visit(&TraceEvent { args, ..*self })
    }

    /// `pid` and `tid` with Perfetto's defaults: process 0, and the process's main thread.
    #[inline]
    pub fn thread(&self) -> [Field<'a>; 2] {
        let pid = self.pid.or(Field::Int(0));
        [pid, self.tid.or(pid)]
    }

    pub fn process(&self) -> Id {
        self.thread()[0].into()
    }

    /// Whether its name is `name`, spelled without escapes.
    #[inline]
    pub fn is_named(&self, name: &str) -> bool {
        self.name.unquoted() == name.as_bytes()
    }

    #[inline]
    pub fn is_metadata(&self, name: &str) -> bool {
        self.phase == Phase::Metadata && self.is_named(name)
    }

    /// Its start and its end on the timeline. Metadata has none, nor has an `X` whose `dur` is
    /// negative or no number. One without a `dur` never ended, and has only its start here.
    #[inline]
    pub fn extent(&self) -> Option<(i64, i64)> {
        let ts = self.ts?;
        match (self.phase, self.dur) {
            (Phase::Missing | Phase::Metadata, _) => None,
            (Phase::Complete, Some(dur)) => Some((ts, ts.checked_add(dur).filter(|_| dur >= 0)?)),
            (Phase::Complete, None) if self.rest.get("dur").is_given() => None,
            _ => Some((ts, ts)),
        }
    }

    /// How many events are missing here, if it is a drop marker.
    pub fn dropped(&self) -> Option<u64> {
        let is_marker = self.phase.is_instant() && self.is_named(DROPPED);
        is_marker.then(|| self.args.get("count").count().unwrap_or(0))
    }

    /// Whether it is one of the rows in which clang sums up its other spans.
    #[inline]
    pub fn is_summary(&self) -> bool {
        self.name.unquoted().starts_with(b"Total ")
            && self.phase == Phase::Complete
            && ["count", "avg ms"].map(|key| self.args.get(key).is_given()) == [true; 2]
    }

    /// The id that ties it to events of any process, unlike `id2.local`.
    #[inline]
    pub fn shared_id(&self) -> Option<Field<'a>> {
        let id = match self.phase {
            Phase::Complete | Phase::Begin | Phase::Instant | Phase::OldInstant => self.bind_id,
            Phase::End | Phase::Counter | Phase::Metadata | Phase::Other(_) => return None,
            _ => self.id.or(self.id2.get("global")),
        };
        id.is_given().then_some(id)
    }

    /// Whether it is a thread's state or stack, and so none of the program's own events.
    #[inline]
    pub fn is_state(&self) -> bool {
        self.cat.unquoted() == state::CATEGORY.as_bytes() || self.is_stack()
    }

    /// Whether it is a stack or a stall.
    #[inline]
    pub fn is_stack(&self) -> bool {
        self.cat.unquoted() == stack::CATEGORY.as_bytes()
    }

    /// The time until which the file's open spans are known to have lasted, if this is an event that says so.
    pub fn end_time(&self) -> Option<i64> {
        (self.ts).filter(|_| self.is_metadata(DUMP) || self.is_metadata(NOW))
    }

    /// The time in which events may be missing, if this is an event that says so. It may start at `i64::MIN`.
    pub fn gap(&self) -> Option<(i64, i64)> {
        let end = self.ts.filter(|_| self.is_metadata(GAP))?;
        let length = self.args.get(LENGTH).count();
        Some((end.saturating_sub_unsigned(length.unwrap_or(u64::MAX)), end))
    }

    /// Shows `visit` the event for a gap in the process `pid`.
    pub fn of_gap<T>(
        pid: Field<'_>,
        (start, end): (i64, i64),
        visit: impl FnOnce(&TraceEvent<'_>) -> T,
    ) -> T {
        let mut gap = TraceEvent::metadata(GAP, [pid; 2], Field::Absent);
        gap.ts = Some(end);
        gap.with_argument(LENGTH, end.abs_diff(start.min(end)), visit)
    }

    /// What its arguments say of its task and its time.
    #[inline]
    pub fn link(&self) -> Link {
        self.args.link()
    }

    /// The Unix time of `ts` 0 in nanoseconds, if this is the event that gives it.
    #[inline]
    pub fn anchor(&self) -> Option<i64> {
        self.is_metadata(CLOCK)
            .then(|| self.args.get("unix_ns").scaled(0))?
    }
}
