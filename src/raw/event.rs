//! A Chrome event as a value.

use std::borrow::Cow;
use std::cell::Cell;

use ringtrace_writer::Object;
use serde_json::{Map, Value};

use super::values::to_json;
use crate::os;
use ringtrace_core::clock;
use ringtrace_core::record::local;

/// One event of the Chrome trace format, for what spans, instants and counters do not cover.
///
/// Make one with [`build_event`], set fields with the chained setters, and pass it to
/// [`record_trace`](crate::record_trace). What you set is written as it is. Optional fields appear only
/// when given.
#[must_use = "an event is recorded only by `record_trace`"]
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The name.
    pub name: Cow<'static, str>,
    /// The category; empty by default.
    pub cat: Cow<'static, str>,
    /// The phase; `"i"`, an instant, by default.
    pub ph: Cow<'static, str>,
    /// Microseconds on the clock of [`clock_nanos`](crate::clock_nanos); by default, when it was built.
    pub ts: f64,
    /// The process; this one by default.
    pub pid: u32,
    /// The track; by default, that of the thread that built it.
    pub tid: u32,
    /// The duration in microseconds, for the phase `"X"`.
    pub dur: Option<f64>,
    /// The namespace of `id`.
    pub scope: Option<String>,
    /// A reserved colour name. The legacy viewer refuses a file with one that it does not know.
    pub cname: Option<String>,
    /// An instant's reach: `"t"` (the default), `"p"` or `"g"`.
    pub s: Option<String>,
    /// What ties async and flow events together: a number or a string.
    pub id: Option<Value>,
    /// A flow's binding point.
    pub bp: Option<String>,
    /// Any JSON, under the key `metadata`.
    pub metadata: Option<Value>,
    /// The arguments: a JSON object.
    pub args: Option<Value>,
    /// Further top-level keys. One that a field above also writes is left to that field.
    pub extra: Map<String, Value>,
    /// `ts` is to be the moment of recording, in order with the thread's spans. Only in the macro.
    pub(super) untimed: bool,
}

/// An instant with this name, now, on this thread.
///
/// ```
/// use ringtrace::{build_event, clock_nanos, record_trace};
///
/// let start = clock_nanos() as f64 / 1000.0;
/// let event = build_event("gpu pass").cat("gpu").ph("X").ts(start).dur(250).tid(900);
/// assert_eq!(event.dur, Some(250.0));
/// record_trace(event);
/// ```
pub fn build_event(name: impl Into<Cow<'static, str>>) -> Event {
    thread_local! {
        static LAST: Cell<u64> = const { Cell::new(0) };
    }
    // Viewers cannot order a `B` and its `E` that tie.
    LAST.set(clock::clock_nanos().max(LAST.get() + 1));
    Event::untimed(name.into()).ts(LAST.get() as f64 / 1000.0)
}

macro_rules! setters {
    ($($field:ident: $type:ty => |$value:ident| $stored:expr;)+) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](#structfield.", stringify!($field), ").")]
        pub fn $field(mut self, $value: $type) -> Self {
            self.$field = $stored;
            self
        }
    )+};
}

impl Event {
    pub(super) fn untimed(name: Cow<'static, str>) -> Self {
        Self {
            name,
            pid: os::pid(),
            tid: local::track_id(),
            untimed: true,
            ..Self::blank()
        }
    }

    fn blank() -> Self {
        Self {
            name: "".into(),
            cat: "".into(),
            ph: "i".into(),
            ts: 0.0,
            pid: 0,
            tid: 0,
            dur: None,
            scope: None,
            cname: None,
            s: None,
            id: None,
            bp: None,
            metadata: None,
            args: None,
            extra: Map::new(),
            untimed: false,
        }
    }

    setters! {
        name: impl Into<Cow<'static, str>> => |name| name.into();
        cat: impl Into<Cow<'static, str>> => |cat| cat.into();
        ph: impl Into<Cow<'static, str>> => |phase| phase.into();
        pid: u32 => |pid| pid;
        tid: u32 => |tid| tid;
        dur: impl Into<f64> => |micros| Some(micros.into());
        scope: impl Into<String> => |scope| Some(scope.into());
        cname: impl Into<String> => |colour| Some(colour.into());
        s: impl Into<String> => |reach| Some(reach.into());
        id: impl Into<Value> => |id| Some(id.into());
        bp: impl Into<String> => |point| Some(point.into());
        metadata: impl Into<Value> => |json| Some(json.into());
        args: impl Into<Value> => |object| Some(object.into());
    }

    /// Sets [`ts`](#structfield.ts). An event whose `ts` or `dur` is not finite is counted as filtered.
    pub fn ts(mut self, micros: impl Into<f64>) -> Self {
        (self.ts, self.untimed) = (micros.into(), false);
        self
    }

    /// Adds the keys of a JSON object to [`extra`](#structfield.extra). Any other value goes under the
    /// key `extra`.
    pub fn extra(mut self, object: impl Into<Value>) -> Self {
        match object.into() {
            Value::Object(keys) => self.extra.extend(keys),
            other => drop(self.extra.insert("extra".to_owned(), other)),
        }
        self
    }

    /// The event with these keys.
    pub(crate) fn from_object(keys: Object) -> Self {
        (keys.0.into_iter())
            .map(|(key, value)| (key.into_owned(), to_json(value)))
            .fold(Self::blank(), |mut event, (key, value)| {
                match (key.as_str(), value.as_f64(), value) {
                    ("name", _, Value::String(text)) => event.name(text),
                    ("cat", _, Value::String(text)) => event.cat(text),
                    ("ph", _, Value::String(text)) => event.ph(text),
                    ("ts", Some(micros), _) => event.ts(micros),
                    ("pid", Some(pid), _) => event.pid(pid as u32),
                    ("tid", Some(tid), _) => event.tid(tid as u32),
                    ("dur", Some(micros), _) => event.dur(micros),
                    ("scope", _, Value::String(text)) => event.scope(text),
                    ("cname", _, Value::String(text)) => event.cname(text),
                    ("s", _, Value::String(text)) => event.s(text),
                    ("bp", _, Value::String(text)) => event.bp(text),
                    ("id", _, value) => event.id(value),
                    ("metadata", _, value) => event.metadata(value),
                    ("args", _, value) => event.args(value),
                    (_, _, value) => {
                        event.extra.insert(key, value);
                        event
                    }
                }
            })
    }
}
