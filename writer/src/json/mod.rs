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
//! is a real event because Perfetto refuses `[]`. [`chrome`] has the keys of each
//! kind of event, and [`spell`] has the rules for values.

mod plain;
pub mod spell;

use crate::chrome::{self, Keys};
use crate::{Arg, Buffer, Event, Kind, Object, PlainSpan, Process, Text, Value};
use plain::PlainSpans;
pub use spell::SEPARATOR;

/// What closes a file.
pub const FOOTER: &[u8] = b"\n]\n";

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
        chrome::header(&mut Lines { out, pid: self.pid }, process);
        out[start] = b'[';
    }

    /// Appends a separator and the event; for a pair, twice over.
    #[inline(always)]
    pub fn event(&mut self, out: &mut Buffer, event: &Event<'_>) {
        if let (
            Kind::Span { dur, .. } | Kind::State(Some(dur)),
            Text::Static(name),
            Text::Static(cat),
        ) = (event.kind, event.name, event.cat)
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
        chrome::event(&mut Lines { out, pid: self.pid }, &event);
    }
}

struct Lines<'a> {
    out: &'a mut Buffer,
    pid: u32,
}

impl Keys for Lines<'_> {
    fn pid(&self) -> u32 {
        self.pid
    }

    fn open(&mut self, name: &str, cat: &str, ph: &str, tid: u32, ts: u64) {
        self.out.put(SEPARATOR);
        spell::open_object(self.out, name, cat, ph, self.pid);
        spell::integer(self.out, tid);
        self.out.put(br#","ts":"#);
        spell::micros(self.out, ts);
    }

    #[inline]
    fn text(&mut self, key: &'static str, text: &str) {
        for piece in [",\"", key, "\":\"", text, "\""] {
            self.out.put(piece.as_bytes());
        }
    }

    fn value(&mut self, key: &'static str, value: Value) {
        self.out.put(b",");
        spell::member(self.out, key, &value);
    }

    fn local_id(&mut self, id: u64) {
        self.out.put(br#","id2":{"local":"#);
        spell::hex_id(self.out, id);
        self.out.put(b"}");
    }

    fn close(&mut self, args: &[Arg]) {
        close(self.out, args);
    }

    fn raw(&mut self, event: &Object) {
        self.out.put(SEPARATOR);
        spell::object(self.out, event);
    }
}

#[cold]
#[inline(always)]
fn unusual() {}

fn close(out: &mut Buffer, args: &[Arg]) {
    for (index, arg) in args.iter().enumerate() {
        out.put(if index == 0 { br#","args":{"# } else { b"," });
        spell::member(out, arg.key, &arg.value);
    }
    out.put(if args.is_empty() { b"}" } else { b"}}" });
}
