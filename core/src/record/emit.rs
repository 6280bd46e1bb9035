//! The one way into a thread's ring. An event takes the first of three paths that applies.
//!
//! | Path | Serves | Runs |
//! |---|---|---|
//! | `inline_path` | A static name, numbers and text, with the profiler off | At the call site |
//! | `fast_path` | A name to copy, a text that is new to a black box, the profiler | In one call |
//! | `slow_path` | A first event, formatting, a new ring or block, a full ring | In one more |
//!
//! The first two do nothing and return `None` where they do not apply. Only the last refuses and counts.

use super::cleanup;
use super::entry::{Arg, Entry, Text};
use super::local::{self, registry};
use super::slot::{MAX_HEAD_TEXT, head};
use crate::gate::{self, Gate};
use crate::{clock, os};

/// The bytes that a thread's buffer for formatted arguments keeps between events.
const KEPT_FORMATTED_TEXT: usize = 64 << 10;

/// An event that a ring took.
#[derive(Clone, Copy)]
pub struct Admitted {
    pub ticks: u64,
    /// The spans that were open around it.
    pub depth: usize,
}

/// Always inlined: at a call site, the tests on `name` and `args` fold away.
#[inline(always)]
pub fn inline_path<const ARGS: usize>(
    gate: Gate,
    tag: u8,
    name: Text<'_>,
    cat: &'static str,
    args: [Arg<'_>; ARGS],
) -> Option<Admitted> {
    let is_short = matches!(name, Text::Static(name) if (name.len() | cat.len()) <= MAX_HEAD_TEXT);
    if !is_short || args.iter().any(Arg::needs_formatting) {
        return None;
    }
    let mut recorder = local::borrow_inline(gate)?;
    let depth = recorder.depth();
    let entry = Entry::new(tag, name, Text::Static(cat)).with_parts(&args);
    let ticks = recorder.try_push(&entry, clock::counter_ticks)?;
    Some(Admitted { ticks, depth })
}

/// Records any event, under the `gate` that the caller has read. `None` if it was refused and counted.
///
/// Always inlined: most of an entry is constant where it is made, and folds away. The slow path gets a
/// copy, so that only its branch has to store the entry.
#[inline(always)]
pub fn record(gate: Gate, entry: &Entry<'_>) -> Option<Admitted> {
    fast_path(gate, entry).or_else(|| slow_path(&{ *entry }))
}

/// It neither waits nor allocates, so it may run under a lock.
#[inline(always)]
pub fn fast_path(gate: Gate, entry: &Entry<'_>) -> Option<Admitted> {
    // Ruling this out here makes the rest much shorter for a static name.
    if matches!(entry.name, Text::Static(name) if name.len() > MAX_HEAD_TEXT)
        || matches!(entry.cat, Text::Static(cat) if cat.len() > MAX_HEAD_TEXT)
    {
        return None;
    }
    let mut recorder = local::borrow_fast(gate)?;
    let depth = recorder.depth();
    let ticks = recorder.try_push_entry(entry)?;
    Some(Admitted { ticks, depth })
}

#[inline(never)]
fn slow_path(entry: &Entry<'_>) -> Option<Admitted> {
    cleanup::run_if_due();
    let Some(mut thread) = local::borrow_slow() else {
        local::refuse_reentrant(entry.weight());
        return None;
    };
    let formats = entry.parts.iter().any(Arg::needs_formatting) && !thread.state.ended;
    if formats {
        let formatted = &mut thread.state.formatted;
        formatted.clear(KEPT_FORMATTED_TEXT);
        entry.parts.iter().for_each(|&arg| formatted.push(arg));
    }
    thread.prepare(true);
    let Some(recorder) = &mut thread.state.recorder else {
        registry().count_untracked_drops(entry.weight());
        return None;
    };
    let with_text = Entry {
        parts: &[],
        buffered: Some(&thread.state.formatted),
        ..*entry
    };
    let depth = recorder.depth();
    let ticks = recorder.push(if formats { &with_text } else { entry }, os::may_wait)?;
    Some(Admitted { ticks, depth })
}

/// Counts events that are refused before they reach a ring.
#[cold]
pub fn refuse(count: u64) {
    let Some(mut thread) = local::borrow_slow() else {
        return local::refuse_reentrant(count);
    };
    thread.prepare(true);
    match &mut thread.state.recorder {
        Some(recorder) => recorder.refuse(count),
        None => registry().count_untracked_drops(count),
    }
}

/// Whether this thread has a span open in its ring.
pub fn is_in_span() -> bool {
    local::with_recorder(|recorder| recorder.depth() > 0) == Some(true)
}

/// Has the reader find the spans around the heap's sample with this `number`, if the ring has room.
pub fn heap_sample(number: u64) {
    let entry = Entry {
        value: number,
        ..Entry::new(head::HEAP_SAMPLE, Text::Static(""), Text::Static(""))
    };
    local::with_recorder(|recorder| recorder.push_note(&entry));
}

/// Ends the innermost span. That is never refused, since its begin reserved a record (rule 2).
#[inline(always)]
pub fn end(ticks: u64, lost_args: bool) {
    if !end_fast_path(|| ticks, lost_args) {
        end_slow_path(ticks, lost_args);
    }
}

/// Where this path applies, the clock is the cycle counter.
#[inline(always)]
pub(super) fn end_fast_path(ticks: impl FnOnce() -> u64, lost_args: bool) -> bool {
    let Some(mut recorder) = local::borrow_fast(gate::load()) else {
        return false;
    };
    recorder.end(ticks(), lost_args);
    true
}

#[inline(never)]
fn end_slow_path(ticks: u64, lost_args: bool) {
    let Some(mut thread) = local::borrow_slow() else {
        return local::defer_end();
    };
    thread.prepare(false);
    if let Some(recorder) = &mut thread.state.recorder {
        recorder.end(ticks, lost_args);
    }
}
