//! Chrome Trace JSON: an array with one event a line.
//!
//! ```text
//! [
//! {"name":"process_name","cat":"","ph":"M","pid":7,"tid":7,"ts":0.000,"args":{"name":"demo"}},
//! {"name":"ringtrace.clock","cat":"","ph":"M","pid":7,"tid":7,"ts":0.000,"args":{"unix_ns":"1766…"}},
//! {"name":"load","cat":"io","ph":"X","pid":7,"tid":1,"ts":12.345,"dur":0.678}
//! ]
//! ```
//!
//! Each event brings the comma before it, so the file can be closed after any of them. The first line
//! is a real event because Perfetto refuses `[]`. Every event has `name`, `cat`, `ph`, `pid`, `tid` and
//! `ts`: without them threads merge and async events vanish. [`spell`] has the rules for values.

mod plain;
pub mod spell;

use crate::{Arg, Buffer, Event, Kind, PlainSpan, Process, Text, Value};
use plain::PlainSpans;

/// What goes before each event but the first.
pub const SEPARATOR: &[u8] = b",\n";
/// What closes a file.
pub const FOOTER: &[u8] = b"\n]\n";
/// The name of the instant that marks a hole.
pub const DROPPED: &str = "ringtrace.dropped";
/// The name of the metadata event that holds the wall-clock time of `ts` 0.
pub const CLOCK: &str = "ringtrace.clock";

/// The JSON encoder. It keeps only caches between events.
#[derive(Debug)]
pub struct Encoder {
    pid: u32,
    plain: PlainSpans,
}

impl Encoder {
    /// An encoder for events of the process `pid`.
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            plain: PlainSpans::new(pid),
        }
    }

    /// Opens the array and writes the process's metadata.
    pub fn header(&mut self, out: &mut Buffer, process: &Process) {
        let start = out.len();
        self.metadata(out, "process_name", self.pid, "name", &process.name);
        out[start] = b'[';
        self.metadata(
            out,
            CLOCK,
            self.pid,
            "unix_ns",
            &process.unix_origin.to_string(),
        );
    }

    /// Appends a separator and the event; for a pair, twice over.
    #[inline(always)]
    pub fn event(&mut self, out: &mut Buffer, event: &Event<'_>) {
        if let (Kind::Span { dur, .. }, Text::Static(name), Text::Static(cat)) =
            (event.kind, event.name, event.cat)
            && self.plain.write(out, name, cat, event.tid, event.ts, dur)
        {
            if !event.args.is_empty() {
                out.truncate(out.len() - 1);
                close(out, event.args);
            }
        } else {
            self.any_event(out, *event);
        }
    }

    /// [`Encoder::event`], for a plain span.
    #[inline(always)]
    pub(crate) fn plain_span(&mut self, out: &mut Buffer, tid: u32, span: PlainSpan) {
        if !self
            .plain
            .write(out, span.name, span.cat, tid, span.ts, span.dur)
        {
            unusual();
            self.any_event(out, span.event(tid));
        }
    }

    #[inline(never)]
    fn any_event(&self, out: &mut Buffer, event: Event<'_>) {
        let Event {
            name,
            cat,
            tid,
            ts,
            args,
            ..
        } = event;
        let open = |out: &mut Buffer, ph, tid, ts| self.open(out, &name, &cat, ph, tid, ts);
        // Async ids are local to the process, so that files can be merged.
        let open_async = |out: &mut Buffer, ph, tid, ts, id| {
            open(out, ph, tid, ts);
            out.put(br#","id2":{"local":"#);
            spell::hex_id(out, id);
            out.put(b"}");
        };
        match event.kind {
            Kind::Span { dur, .. } => {
                open(out, "X", tid, ts);
                out.put(br#","dur":"#);
                spell::micros(out, dur);
                close(out, args);
            }
            Kind::Open { .. } => {
                open(out, "B", tid, ts);
                close(out, args);
            }
            Kind::Instant => {
                open(out, "i", tid, ts);
                out.put(br#","s":"t""#);
                close(out, args);
            }
            Kind::Counter(value) => {
                open(out, "C", tid, ts);
                close_with(out, "value", counter_value(value));
            }
            Kind::Gauge(value) => {
                open(out, "C", tid, ts);
                close_with(out, "value", Value::Float(value));
            }
            Kind::Async { id, dur, end_tid } => {
                open_async(out, "b", tid, ts, id);
                close(out, args);
                open_async(out, "e", end_tid, ts + dur, id);
                close(out, &[]);
            }
            Kind::AsyncOpen { id } => {
                open_async(out, "b", tid, ts, id);
                close(out, args);
            }
            Kind::Arrow { id, to_tid, to_ts } => {
                for (ph, tid, ts) in [("s", tid, ts), ("f", to_tid, to_ts)] {
                    open(out, ph, tid, ts);
                    out.put(br#","id":"#);
                    spell::integer(out, id);
                    // Binds to the enclosing slice, not the next one.
                    out.put(br#","bp":"e"}"#);
                }
            }
            Kind::Dropped(count) => {
                self.open(out, DROPPED, "ringtrace", "i", tid, ts);
                out.put(br#","s":"t""#);
                close_with(out, "count", counter_value(count));
            }
            Kind::ThreadName => self.metadata(out, "thread_name", tid, "name", &name),
            Kind::Raw(line) => raw(out, line),
            Kind::Block { begin, end, .. } => {
                raw(out, begin);
                raw(out, end);
            }
        }
    }

    fn open(&self, out: &mut Buffer, name: &str, cat: &str, ph: &str, tid: u32, ts: u64) {
        out.put(SEPARATOR);
        open_object(out, name, cat, ph, self.pid);
        spell::integer(out, tid);
        out.put(br#","ts":"#);
        spell::micros(out, ts);
    }

    fn metadata(&self, out: &mut Buffer, name: &str, tid: u32, key: &'static str, value: &str) {
        self.open(out, name, "", "M", tid, 0);
        close_with(out, key, Value::Str(value.to_owned()));
    }
}

/// Writes an event's first keys, up to where the value of `tid` goes.
pub fn open_object(out: &mut Buffer, name: &str, cat: &str, ph: &str, pid: u32) {
    out.put(br#"{"name":"#);
    spell::string(out, name);
    out.put(br#","cat":"#);
    spell::string(out, cat);
    out.put(br#","ph":"#);
    spell::string(out, ph);
    out.put(br#","pid":"#);
    spell::integer(out, pid);
    out.put(br#","tid":"#);
}

/// The events in what [`Encoder::event`] wrote, each without its separator.
pub fn lines(encoded: &[u8]) -> impl Iterator<Item = &str> {
    let lines = str::from_utf8(encoded)
        .unwrap_or_default()
        .split('\n')
        .skip(1);
    lines.map(|line| line.trim_end_matches(','))
}

/// Perfetto reads an integer above `i64::MAX` as a negative one, and a counter cannot be a string.
pub(crate) fn counter_value(value: u64) -> Value {
    i64::try_from(value).map_or(Value::Float(value as f64), Value::Int)
}

#[cold]
#[inline(always)]
fn unusual() {}

fn raw(out: &mut Buffer, line: &str) {
    out.put(SEPARATOR);
    out.put(line.as_bytes());
}

fn close_with(out: &mut Buffer, key: &'static str, value: Value) {
    close(out, &[Arg { key, value }]);
}

#[inline(always)]
fn close(out: &mut Buffer, args: &[Arg]) {
    if !args.is_empty() {
        arguments(out, args);
    }
    out.put(b"}");
}

fn arguments(out: &mut Buffer, args: &[Arg]) {
    out.put(br#","args":"#);
    for (index, arg) in args.iter().enumerate() {
        out.put(if index == 0 { b"{" } else { b"," });
        spell::string(out, arg.key);
        out.put(b":");
        match &arg.value {
            Value::Bool(value) => spell::boolean(out, *value),
            Value::Int(value) => spell::integer(out, *value),
            Value::Float(value) => spell::float(out, *value),
            Value::Str(value) => spell::string(out, value),
        }
    }
    out.put(b"}");
}
