//! Events that mark a moment, and the way into the ring that spans share with them.

use super::entry::{Arg, Entry, Text};
use super::local::{self, Admitted};
use super::slot::{MAX_HEAD_TEXT, Slot, head};
use crate::clock;
use crate::gate::{self, TRACE};

/// Records an event under `gate`, the quick way if it has no text to copy.
///
/// Always inlined: at a macro's call site, the tests on `name` and `args` fold away.
#[inline(always)]
pub(super) fn emit<const ARGS: usize>(
    gate: u32,
    tag: u8,
    name: Text<'_>,
    cat: &'static str,
    value: u64,
    args: [Arg<'_>; ARGS],
) -> Option<Admitted> {
    let mut parts = [Slot::default(); ARGS];
    let mut plain = true;
    for (part, arg) in parts.iter_mut().zip(&args) {
        plain &= arg.as_slot().map(|slot| *part = slot).is_some();
    }
    if let Text::Static(name) = name
        && plain
        && (name.len() | cat.len()) <= MAX_HEAD_TEXT
    {
        let admitted = local::quick(
            gate,
            #[inline(always)]
            |recorder| {
                let (depth, ticks) = (recorder.depth(), clock::counter_ticks());
                let head = Slot::head(tag, ticks, name, cat, value);
                let pushed = recorder.try_push(
                    tag == head::BEGIN,
                    [name, cat],
                    args.map(|arg| arg.0),
                    head,
                    parts,
                );
                pushed.then_some(Admitted { ticks, depth })
            },
        );
        if admitted.is_some() {
            return admitted;
        }
    }
    // A copy, so that only this branch needs the arguments in memory.
    let parts = args.map(|arg| arg);
    local::record(&Entry {
        value,
        parts: &parts,
        ..Entry::new(tag, name, Text::Static(cat))
    })
}

#[inline(always)]
fn point(tag: u8, name: &'static str, value: u64) {
    #[inline(never)]
    fn record(gate: u32, tag: u8, name: &'static str, value: u64) {
        emit(gate, tag, Text::Static(name), "", value, []);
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
