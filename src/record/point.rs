//! Events that mark a moment, and the way into the ring that spans share with them.

use super::entry::{Arg, Entry, Text, Value};
use super::local::{self, Admitted};
use super::recorder::Recorder;
use super::slot::{MAX_HEAD_TEXT, Slot, head};
use crate::clock;
use crate::gate::{self, TRACE};

/// Pushes an event that has no text to copy. `None`, with nothing done, if it has, or if there is no room.
///
/// Always inlined: at a call site, the tests on `name` and `args` fold away.
#[inline(always)]
fn push<const ARGS: usize>(
    recorder: &mut Recorder,
    tag: u8,
    name: Text<'_>,
    cat: &'static str,
    value: u64,
    args: [Arg<'_>; ARGS],
) -> Option<Admitted> {
    let Text::Static(name) = name else {
        return None;
    };
    let mut parts = [Slot::default(); ARGS];
    for (part, arg) in parts.iter_mut().zip(args) {
        *part = arg.as_slot()?;
    }
    let (depth, mut ticks) = (recorder.depth(), 0);
    let head = || {
        ticks = clock::counter_ticks();
        Slot::head(tag, ticks, name, cat, value)
    };
    let pushed = (name.len() | cat.len()) <= MAX_HEAD_TEXT
        && recorder.try_push(tag == head::BEGIN, head, parts);
    pushed.then_some(Admitted { ticks, depth })
}

/// The way that is inlined at a call site: the usual case alone. `None`, with nothing done, in any other.
#[inline(always)]
pub(super) fn try_emit<const ARGS: usize>(
    gate: u32,
    tag: u8,
    name: Text<'_>,
    cat: &'static str,
    value: u64,
    args: [Arg<'_>; ARGS],
) -> Option<Admitted> {
    local::quickest(
        gate,
        #[inline(always)]
        |recorder| push(recorder, tag, name, cat, value, args),
    )
}

/// Records an event under `gate`, whatever it takes. `None` if it was refused and counted.
#[inline(always)]
pub(super) fn emit(
    gate: u32,
    tag: u8,
    name: Text<'_>,
    cat: &'static str,
    value: u64,
    args: &[Arg<'_>],
) -> Option<Admitted> {
    #[inline(never)]
    fn with_parts(
        tag: u8,
        name: Text<'_>,
        cat: &'static str,
        value: u64,
        parts: &[Arg<'_>],
    ) -> Option<Admitted> {
        local::record(&Entry {
            value,
            parts,
            ..Entry::new(tag, name, Text::Static(cat))
        })
    }
    let quickly = local::quick(
        gate,
        #[inline(always)]
        |recorder| {
            let (Text::Static(text), []) = (name, args) else {
                return None;
            };
            let introduced = recorder.introduce(text) && recorder.introduce(cat);
            if introduced {
                push(recorder, tag, name, cat, value, [])
            } else {
                None
            }
        },
    );
    quickly.or_else(|| with_parts(tag, name, cat, value, args))
}

/// Records an instant.
#[inline(always)]
pub(super) fn emit_instant<const ARGS: usize>(
    gate: u32,
    name: Text<'_>,
    cat: &'static str,
    args: [Arg<'_>; ARGS],
) {
    #[inline(never)]
    fn otherwise(gate: u32, name: Text<'_>, cat: &'static str, args: &[Arg<'_>]) {
        emit(gate, head::INSTANT, name, cat, 0, args);
    }
    if try_emit(gate, head::INSTANT, name, cat, 0, args).is_none() {
        otherwise(gate, name, cat, &in_memory(args));
    }
}

/// A copy that is made field by field, so that only the branch that borrows the arguments stores them.
#[inline(always)]
pub(super) fn in_memory<const ARGS: usize>(args: [Arg<'_>; ARGS]) -> [Arg<'_>; ARGS] {
    let mut copy = [Arg("", Value::Words(0, [0; 2])); ARGS];
    for (to, Arg(key, value)) in copy.iter_mut().zip(args) {
        *to = match value {
            Value::Words(tag, [low, high]) => Arg(key, Value::Words(tag, [low, high])),
            other => Arg(key, other),
        };
    }
    copy
}

#[inline(always)]
fn point(tag: u8, name: &'static str, value: u64) {
    #[inline(never)]
    fn record(gate: u32, tag: u8, name: &'static str, value: u64) {
        emit(gate, tag, Text::Static(name), "", value, &[]);
    }
    let gate = gate::load();
    if gate & TRACE != 0 {
        record(gate, tag, name, value);
    }
}

/// Marks a moment on this thread's track. [`instant!`](crate::instant!) adds a category and arguments.
///
/// ```
/// ringtrace::instant("cache miss");
/// ```
#[inline]
pub fn instant(name: &'static str) {
    point(head::INSTANT, name, 0);
}

/// Records a sample of a whole number, which viewers draw as a graph. A name is one series for the
/// whole process.
///
/// ```
/// ringtrace::counter("queue length", 12);
/// ```
#[inline]
pub fn counter(name: &'static str, value: u64) {
    point(head::COUNTER, name, value);
}

/// Like [`counter`], for a float. NaN and the infinities cannot be drawn, and are counted as filtered.
///
/// ```
/// ringtrace::gauge("frame ms", 16.4);
/// ```
#[inline]
pub fn gauge(name: &'static str, value: f64) {
    point(head::GAUGE, name, value.to_bits());
}
