//! The keys and values that each kind of event has in the Chrome trace format.
//!
//! The JSON encoder spells them. Whoever needs them as data gets [`Object`]s, with no text in between.

use crate::{Arg, Event, Filters, Kind, Object, Process, Role, Value};

/// The name of the instant that marks a hole.
pub const DROPPED: &str = "ringtrace.dropped";
/// The name of the metadata event that holds the wall-clock time of `ts` 0.
pub const CLOCK: &str = "ringtrace.clock";
/// The argument of `process_name` that has the machine's name.
pub const HOST: &str = "host";
/// The argument of `thread_name` that has the system's number for the thread.
pub const OS_TID: &str = "os_tid";
/// The name of the metadata event that says what was left out of a trace on purpose.
pub const FILTER: &str = "ringtrace.filter";
/// The name of the metadata event whose `ts` is when a flight recorder's dump was taken, or a capture ended.
pub const DUMP: &str = "ringtrace.dump";
/// The name of the metadata event in a trailer whose `ts` is the last time at which the open spans were seen open.
pub const NOW: &str = "ringtrace.now";
/// The name of the metadata event that says that what ended before its `ts` may be missing.
pub const GAP: &str = "ringtrace.gap";
/// The argument of a gap that does not reach back to the start, and of a hole whose length is known.
pub const LENGTH: &str = "dur_ns";
/// The argument of [`FILTER`] that says that spans have the sums of the short ones inside them.
pub const HAS_SUMS: &str = "sums";
/// The `tracing` layer's async spans have ids from here on, except in its async style. Others have far smaller ones.
pub const FIRST_LAYER_ID: u64 = 1 << 47;

/// What the events for thread states are called.
pub mod state {
    /// Their category.
    pub const CATEGORY: &str = "ringtrace.state";
    /// The thread is on a CPU.
    pub const RUNNING: &str = "running";
    /// It is asleep, or waits for a lock or for I/O.
    pub const BLOCKED: &str = "blocked";
    /// It could run, but has no CPU.
    pub const PREEMPTED: &str = "preempted";
    /// No thread of the process runs.
    pub const PAUSED: &str = "ringtrace.paused";
    /// A slice for which the kernel's records were lost, or an instant that counts states that a sink lost.
    pub const LOST: &str = "ringtrace.states_lost";
    /// The key of a state that is an estimate: how far off its begin and its end may be.
    pub const RESOLUTION: &str = "resolution_ns";
    /// The key in a row's `thread_name`: the `tid` whose states it has.
    pub const STATES_OF: &str = "states_of";
    /// The same for a row of stacks: the system's number for their thread.
    pub const STACKS_OF: &str = "stacks_of";
}

/// Takes the keys of one Chrome event after another. Each begins with `open` and ends with `close`.
pub(crate) trait Keys {
    fn pid(&self) -> u32;
    fn open(&mut self, name: &str, cat: &str, ph: &str, tid: u32, ts: u64);
    /// Neither text needs escaping.
    fn text(&mut self, key: &'static str, text: &str);
    fn value(&mut self, key: &'static str, value: Value);
    /// An id that is local to the process, so that files can be merged.
    fn local_id(&mut self, id: u64);
    fn close(&mut self, args: &[Arg]);
    fn raw(&mut self, event: &Object);
}

fn metadata(out: &mut impl Keys, name: &str, tid: u32, key: &'static str, text: &str) {
    out.open(name, "", "M", tid, 0);
    close_with(out, key, text.into());
}

fn close_with(out: &mut impl Keys, key: &'static str, value: Value) {
    out.close(&[Arg { key, value }]);
}

pub(crate) fn header(out: &mut impl Keys, process: &Process) {
    let args = [("name", &process.name), (HOST, &process.host)].map(|(key, text)| Arg {
        key,
        value: text.as_str().into(),
    });
    out.open("process_name", "", "M", process.pid, 0);
    out.close(&args[..1 + usize::from(!process.host.is_empty())]);
    metadata(
        out,
        CLOCK,
        process.pid,
        "unix_ns",
        &process.unix_origin.to_string(),
    );
}

#[inline]
pub(crate) fn event(out: &mut impl Keys, event: &Event<'_>) {
    let Event {
        name,
        cat,
        tid,
        ts,
        args,
        ..
    } = *event;
    let (name, cat) = (name.as_str(), cat.as_str());
    match event.kind {
        Kind::Span { dur, .. } | Kind::State(Some(dur)) => {
            out.open(name, cat, "X", tid, ts);
            out.value("dur", Value::Time(dur.cast_signed()));
            out.close(args);
        }
        Kind::Open { .. } | Kind::State(None) => {
            out.open(name, cat, "B", tid, ts);
            out.close(args);
        }
        Kind::Instant => {
            out.open(name, cat, "i", tid, ts);
            out.text("s", "t");
            out.close(args);
        }
        Kind::Counter(value) | Kind::LiveBytes(value) => {
            out.open(name, cat, "C", tid, ts);
            close_with(out, "value", Value::count(value));
        }
        Kind::Gauge(value) => {
            out.open(name, cat, "C", tid, ts);
            close_with(out, "value", Value::Float(value));
        }
        Kind::Async { id, .. } | Kind::AsyncOpen { id } => {
            out.open(name, cat, "b", tid, ts);
            out.local_id(id);
            out.close(args);
            if let Kind::Async { dur, end_tid, .. } = event.kind {
                out.open(name, cat, "e", end_tid, ts + dur);
                out.local_id(id);
                out.close(&[]);
            }
        }
        Kind::Arrow { id, to_tid, to_ts } => {
            for (ph, tid, ts) in [("s", tid, ts), ("f", to_tid, to_ts)] {
                out.open(name, cat, ph, tid, ts);
                out.value(
                    "id",
                    i64::try_from(id).map_or_else(|_| Value::Verbatim(id.to_string()), Value::Int),
                );
                // Binds to the enclosing slice, not the next one.
                out.text("bp", "e");
                out.close(&[]);
            }
        }
        Kind::Dropped(count) | Kind::LostStates(count) => {
            match event.is_about_states() {
                true => out.open(state::LOST, state::CATEGORY, "i", tid, ts),
                false => out.open(DROPPED, "ringtrace", "i", tid, ts),
            }
            out.text("s", "t");
            let (key, value) = ("count", Value::count(count));
            out.close(&[&[Arg { key, value }], args].concat());
        }
        Kind::Gap => {
            out.open(GAP, "", "M", out.pid(), ts);
            out.close(&[]);
        }
        Kind::Heap => {
            out.open(name, cat, "M", tid, ts);
            out.close(args);
        }
        Kind::ThreadName(role) => {
            let (key, number) = match role {
                Role::Thread(0) => return metadata(out, "thread_name", tid, "name", name),
                Role::Thread(os_tid) => (OS_TID, os_tid),
                Role::Stacks(os_tid) => (state::STACKS_OF, os_tid),
                Role::States(of) => (state::STATES_OF, of.into()),
            };
            out.open("thread_name", "", "M", tid, 0);
            let members = [("name", name.into()), (key, Value::count(number))];
            out.close(&members.map(|(key, value)| Arg { key, value }));
        }
        Kind::Raw | Kind::Block { .. } => event.raw.iter().for_each(|raw| out.raw(raw)),
    }
}

/// The keys that every event begins with. Without them, threads merge and async events vanish.
pub fn object(name: &str, cat: &str, ph: &str, [pid, tid]: [u32; 2], ts: Value) -> Object {
    let ids = [pid, tid].map(|id| Value::Int(id.into()));
    let values = [name, cat, ph]
        .map(Value::from)
        .into_iter()
        .chain(ids)
        .chain([ts]);
    let keys = ["name", "cat", "ph", "pid", "tid", "ts"].map(Into::into);
    Object(keys.into_iter().zip(values).collect())
}

/// The metadata event for the `filters` of the process `pid`. None if they leave nothing out.
pub(crate) fn filters(filters: &Filters, pid: u32) -> Option<Object> {
    let mut args = Object::default();
    if filters.min_duration > 0 {
        args.push("min_duration_ns", Value::count(filters.min_duration));
        args.push(HAS_SUMS, Value::Bool(true));
    }
    if !filters.categories.is_empty() {
        let lists = filters.categories.iter().map(|list| list.as_str().into());
        args.push("categories", Value::List(lists.collect()));
    }
    (!args.0.is_empty()).then(|| {
        let mut event = object(FILTER, "", "M", [pid, pid], Value::Time(0));
        event.push("args", Value::Map(args));
        event
    })
}

/// The metadata event that gives the Unix time of `ts` 0.
pub fn clock(pid: u32, unix_nanos: i64) -> Object {
    let mut event = object(CLOCK, "", "M", [pid, pid], Value::Time(0));
    event.push("args", Value::of("unix_ns", &*unix_nanos.to_string()));
    event
}

/// Shows `visit` the metadata event [`DUMP`] or [`NOW`] of the process `pid`.
pub fn moment(name: &str, pid: u32, ts: u64, visit: impl FnOnce(&Event<'_>)) {
    let raw = &[object(
        name,
        "",
        "M",
        [pid, pid],
        Value::Time(ts.cast_signed()),
    )];
    visit(&Event {
        raw,
        ..Event::new(Kind::Raw, pid, 0)
    });
}

/// Arguments as the value of `args`.
pub fn arguments(args: &[Arg]) -> Value {
    let members = args.iter().map(|arg| (arg.key.into(), arg.value.clone()));
    Value::Map(Object(members.collect()))
}

/// Chrome events as data.
pub struct Objects {
    pid: u32,
    events: Vec<Object>,
}

impl Objects {
    /// The one or two that `event` of the process `pid` stands for.
    pub fn of(event: &Event<'_>, pid: u32) -> Vec<Object> {
        let mut out = Self {
            pid,
            events: Vec::new(),
        };
        self::event(&mut out, event);
        out.events
    }

    pub(crate) fn of_header(process: &Process) -> Vec<Object> {
        let mut out = Self {
            pid: process.pid,
            events: Vec::new(),
        };
        header(&mut out, process);
        out.events
    }
}

impl Keys for Objects {
    fn pid(&self) -> u32 {
        self.pid
    }

    fn open(&mut self, name: &str, cat: &str, ph: &str, tid: u32, ts: u64) {
        self.events.push(object(
            name,
            cat,
            ph,
            [self.pid, tid],
            Value::Time(ts.cast_signed()),
        ));
    }

    fn text(&mut self, key: &'static str, text: &str) {
        self.value(key, text.into());
    }

    fn value(&mut self, key: &'static str, value: Value) {
        if let Some(event) = self.events.last_mut() {
            event.push(key, value);
        }
    }

    fn local_id(&mut self, id: u64) {
        self.value("id2", Value::of("local", Value::Str(format!("{id:#x}"))));
    }

    fn close(&mut self, args: &[Arg]) {
        if !args.is_empty() {
            self.value("args", arguments(args));
        }
    }

    fn raw(&mut self, event: &Object) {
        self.events.push(event.clone());
    }
}
