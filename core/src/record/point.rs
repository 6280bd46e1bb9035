//! Events that mark a moment: instants, counters and gauges.

use super::emit;
use super::entry::{Arg, Entry, Text};
use super::slot::head;
use crate::gate::{self, Gate};

impl Gate {
    /// What `instant!` calls.
    #[inline(always)]
    pub fn instant<const ARGS: usize>(
        self,
        name: Text<'_>,
        cat: &'static str,
        args: [Arg<'_>; ARGS],
    ) {
        #[inline(never)]
        fn out_of_line(gate: Gate, name: Text<'_>, cat: &'static str, args: &[Arg<'_>]) {
            emit::record(
                gate,
                &Entry::new(head::INSTANT, name, Text::Static(cat)).with_parts(args),
            );
        }
        if emit::inline_path(self, head::INSTANT, name, cat, args).is_none() {
            out_of_line(self, name, cat, &Arg::copy_all(args));
        }
    }
}

#[inline(always)]
fn point(tag: u8, name: &'static str, value: u64) {
    #[inline(never)]
    fn out_of_line(gate: Gate, tag: u8, name: &'static str, value: u64) {
        let entry = Entry::new(tag, Text::Static(name), Text::Static(""));
        emit::record(gate, &Entry { value, ..entry });
    }
    let gate = gate::load();
    if gate.traces() {
        out_of_line(gate, tag, name, value);
    }
}

/// Marks a moment on this thread's *track*, the row that a viewer shows for it. [`instant!`](crate::instant!) adds a category and arguments.
///
/// ```
/// # use ringtrace_core as ringtrace;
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
/// # use ringtrace_core as ringtrace;
/// ringtrace::counter("queue length", 12);
/// ```
#[inline]
pub fn counter(name: &'static str, value: u64) {
    point(head::COUNTER, name, value);
}

/// Like [`counter`], for a float. NaN and the infinities cannot be drawn, and are counted as filtered.
///
/// ```
/// # use ringtrace_core as ringtrace;
/// ringtrace::gauge("frame ms", 16.4);
/// ```
#[inline]
pub fn gauge(name: &'static str, value: f64) {
    point(head::GAUGE, name, value.to_bits());
}
