//! One entry of a span: a slice on its thread, and a step in the call tree.
//!
//! The fast path writes the slice's begin from the table to the ring, under the shard's lock. The slow
//! path copies the fields out first, since it may wait or allocate.

use super::arrows;
use super::fields::{label, with_scratch};
use super::state::{Moment, SpanKey, SpanState, Tracking};
use super::table::{self, SpanData};
use ringtrace_core::clock;
use ringtrace_core::gate::{self, Gate};
use ringtrace_core::record::cross_thread::AsyncSpan;
use ringtrace_core::record::emit::{self, Admitted};
use ringtrace_core::record::entry::{Arg, Entry, PartBuffer, Text, Value};
use ringtrace_core::record::local;
use ringtrace_core::record::slot::{head, part};
use ringtrace_core::site::Site;
use ringtrace_core::tree::{self, Callee};
use ringtrace_writer::link::ENTRY_OF;

/// It has only integer fields: with `Option` and `bool` ones, copying it stalled the processor for longer
/// than the rest of an entry takes.
#[derive(Clone, Copy)]
pub(super) struct SpanEntry {
    pub key: SpanKey,
    /// When its slice began.
    ticks: u64,
    /// The bits `TRACE` and `PROFILE`, which say where it needs an end. Above them its slice's depth, and in the
    /// high half how many calls the profile had open with it.
    bits: u64,
}

const TRACE: u32 = 1;
const PROFILE: u32 = 2;
const DEPTH_SHIFT: u32 = 2;

impl SpanEntry {
    #[inline(always)]
    fn new(key: SpanKey, ticks: u64, depth: Option<usize>, profiled: bool) -> Self {
        let slice = depth.map_or(0, |depth| (depth as u64) << DEPTH_SHIFT | u64::from(TRACE));
        let bits = slice
            | if profiled {
                (tree::open_calls() as u64) << 32 | u64::from(PROFILE)
            } else {
                0
            };
        Self { key, ticks, bits }
    }

    /// The depth of its slice, if the ring took one.
    #[inline(always)]
    pub fn depth(&self) -> Option<usize> {
        (self.bits & u64::from(TRACE) != 0).then_some((self.bits as u32 >> DEPTH_SHIFT) as usize)
    }

    /// Whether the thread has no span open inside the first of `entries` but the others.
    pub fn are_innermost(entries: &[Self]) -> bool {
        let mut slices = entries.iter().filter_map(Self::depth);
        let open_spans = slices.next().map(|first| first + 1 + slices.count());
        let mut calls = entries
            .iter()
            .map(|it| (it.bits >> 32) as usize)
            .filter(|open| *open > 0);
        let open_calls = calls.next().map(|first| first + calls.count());
        open_spans.is_none_or(|ours| local::open_spans().is_some_and(|all| all <= ours))
            && open_calls.is_none_or(|ours| tree::open_calls() <= ours)
    }

    /// Begins an entry on top of `stack`. False if the table lacks the span.
    #[inline(always)]
    pub fn begin(key: SpanKey, tid: u32, stack: &mut Vec<Self>) -> bool {
        let (mut call, mut ticks) = (None, 0);
        // The inline and fast paths neither wait nor allocate, so they may run under the lock.
        let depth = table::with(
            key,
            #[inline(always)]
            |span| {
                let (state, site) = (&span.state, &span.call_site.site);
                if !span.arrows.is_empty()
                    || state.tracking >= Tracking::Undecided
                    || is_second_plain_entry(state)
                {
                    return None;
                }
                let gate = Gate::at(site);
                let begun = match (gate.traces(), span.fields.is_empty()) {
                    (false, _) => return None,
                    (true, true) if !gate.profiles() => {
                        begin_plain(site, gate).or_else(|| begin_with_fields(span, gate))?
                    }
                    (true, _) => begin_with_fields(span, gate)?,
                };
                ticks = begun.ticks;
                call = note_entry(span, gate);
                span.state.begin_slice(Moment { ticks, tid });
                Some(begun.depth)
            },
        );
        let Some(Some(depth)) = depth else {
            return Self::begin_slow_path(key, tid, stack);
        };
        let profiled = call.is_some_and(|call| call.enter(None, ticks));
        stack.push(Self::new(key, ticks, Some(depth), profiled));
        true
    }

    #[inline(never)]
    fn begin_slow_path(key: SpanKey, tid: u32, stack: &mut Vec<Self>) -> bool {
        with_scratch(|fields| {
            let (mut has_slice, mut begins_async, mut has_arrows) = (false, false, false);
            let mut call = None;
            let copy = |span: &mut SpanData| {
                let gate = span.gate();
                if gate.traces() {
                    if span.state.start.tid == 0 {
                        span.state.start.tid = tid;
                    }
                    reconsider(span);
                    has_slice = span.state.tracking != Tracking::Async;
                    begins_async = !has_slice && span.async_span.is_none();
                    has_arrows = !span.arrows.is_empty();
                }
                call = note_entry(span, gate);
                if has_slice || begins_async {
                    fields.append(&span.fields);
                    span.state.unwritten_values = false;
                } else if let Some(name) = call.and(label(&span.fields, part::NAME)) {
                    fields.push_text("", part::NAME, name);
                }
                &span.call_site.site
            };
            let Some(site) = table::with(key, copy) else {
                return false;
            };
            if begins_async {
                // If another thread was first, ours is dropped outside the lock, which ends it.
                let mut ours = Some(begin_async(site, fields));
                table::with(key, |span| {
                    span.async_span = span.async_span.take().or_else(|| ours.take())
                });
            }
            let begin = Entry::at(head::BEGIN, site).with_buffered(fields);
            let begun = has_slice
                .then(|| emit::record(gate::load(), &begin))
                .flatten();
            if let Some(Admitted { ticks, .. }) = begun {
                table::with(key, |span| span.state.begin_slice(Moment { ticks, tid }));
            }
            // If the ring refused the slice, the arrows wait for the next one.
            if has_arrows && begun.is_some() == has_slice {
                arrows::finish_waiting(key, has_slice);
            }
            let ticks = begun.map_or_else(clock::ticks, |begun| begun.ticks);
            let profiled = call.is_some_and(|call| call.enter(label(fields, part::NAME), ticks));
            stack.push(Self::new(
                key,
                ticks,
                begun.map(|begun| begun.depth),
                profiled,
            ));
            true
        })
    }

    /// Returns whether the entry looks like the drop of a future that may have children.
    #[inline(always)]
    pub fn end(self, tid: u32) -> bool {
        let mut may_be_held = false;
        let note = |span: &mut SpanData| {
            let (state, ticks) = (&mut span.state, clock::ticks());
            state.open_entries = state.open_entries.saturating_sub(1);
            if state.is_timed {
                let usage = &span.call_site.usage;
                usage.note_exit(self.key, state, self.ticks, ticks);
                may_be_held = state.looks_dropped && usage.may_have_children();
            }
            state.last_exit = ticks;
            if self.depth().is_some() {
                (state.slice_start.ticks, state.slice_start.tid) = (self.ticks, tid);
                state.slice_end = ticks;
            }
            (ticks, state.unwritten_values)
        };
        let (ticks, unwritten) =
            table::with(self.key, note).unwrap_or_else(|| (clock::ticks(), false));
        if self.bits & u64::from(PROFILE) != 0 {
            tree::leave(ticks);
        }
        if let Some(depth) = self.depth() {
            emit::end(ticks, unwritten && !add_unwritten_values(self.key, depth));
        }
        may_be_held
    }
}

#[inline(always)]
fn is_second_plain_entry(state: &SpanState) -> bool {
    state.entries == 1 && !state.is_timed
}

/// Comes before a traced entry. A span that may be a task gets its number as soon as there is reason to think so.
fn reconsider(span: &mut SpanData) {
    let state = &mut span.state;
    if is_second_plain_entry(state) {
        state.busy = state.last_exit.saturating_sub(state.slice_start.ticks);
        state.is_timed = true;
    }
    if !matches!(state.tracking, Tracking::Once | Tracking::Undecided) {
        return;
    }
    if state.entries > 0 {
        (state.tracking, state.plain_slice) = (Tracking::Marked, state.slice_start);
        let number = Value::Words(part::UINT, [state.number(), 0]);
        span.fields.push(Arg(ENTRY_OF, number));
    } else if span.call_site.usage.makes_tasks() {
        span.make_task();
    }
}

#[inline(always)]
fn begin_plain(site: &'static Site, gate: Gate) -> Option<Admitted> {
    emit::inline_path(
        gate,
        head::BEGIN,
        Text::Static(site.trace_name()),
        site.cat,
        [],
    )
}

/// The fast path for a span with fields, and for the profiler or a black box. It is out of line to keep that for other spans short.
#[inline(never)]
fn begin_with_fields(span: &mut SpanData, gate: Gate) -> Option<Admitted> {
    // A chosen category may be filtered out, and the call tree needs a copy of a chosen name.
    if !span.gate().traces() || gate.profiles() && label(&span.fields, part::NAME).is_some() {
        return None;
    }
    let begin = Entry::at(head::BEGIN, &span.call_site.site).with_buffered(&span.fields);
    let begun = emit::fast_path(gate, &begin)?;
    span.state.unwritten_values = false;
    Some(begun)
}

/// Begins the async span that shows a span in the async style.
pub(super) fn begin_async(site: &'static Site, fields: &PartBuffer) -> AsyncSpan {
    AsyncSpan::begin(
        Text::Static(site.name),
        Text::Static(site.cat),
        Some(fields),
    )
}

/// Adds arguments to this thread's open slice at `depth`. False if the ring had no room.
pub(super) fn add_args(depth: usize, args: &PartBuffer) -> bool {
    emit::record(gate::load(), &Entry::late_args(depth).with_buffered(args)).is_some()
}

/// Gives a slice the values that were recorded on another thread while it was open.
#[cold]
fn add_unwritten_values(key: SpanKey, depth: usize) -> bool {
    with_scratch(|fields| {
        table::with(key, |span| {
            span.state.unwritten_values = span.state.open_entries > 0;
            fields.append(&span.fields);
        });
        add_args(depth, fields)
    })
}

/// Counts an entry in the span's state. Returns the call to enter in the profile, if that is on.
#[inline(always)]
fn note_entry(span: &mut SpanData, gate: Gate) -> Option<Call> {
    let (state, site) = (&mut span.state, &span.call_site.site);
    state.open_entries += 1;
    state.entries = state.entries.saturating_add(gate.traces().into());
    state.traced |= gate.traces();
    gate.profiles().then(|| Call {
        site,
        resumes: std::mem::replace(&mut state.call_counted, true),
    })
}

#[derive(Clone, Copy)]
struct Call {
    site: &'static Site,
    /// An earlier entry has counted the call, so this one adds only time.
    resumes: bool,
}

impl Call {
    /// `name` is one that was chosen at run time.
    #[inline(never)]
    fn enter(self, name: Option<&str>, ticks: u64) -> bool {
        let callee = match name {
            None => Callee::Site(self.site),
            Some(name) => Callee::Named(name, self.site),
        };
        tree::enter(callee, u64::from(!self.resumes), ticks)
    }
}
