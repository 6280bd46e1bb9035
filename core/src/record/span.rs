//! Spans on a thread: one guard for the timeline and the profile, from the same two clock reads.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::Location;

use super::args::ArgValue;
use super::cleanup;
use super::emit::{self, Admitted};
use super::entry::{Arg, Entry, Text};
use super::slot::head;
use crate::clock;
use crate::gate::{self, Gate, PROFILE, TRACE};
use crate::site::Site;
use crate::tree::{self, Callee};

/// Bits of `Span::state`, beside `TRACE` and `PROFILE`, which say who must be told of the end.
const LOST_ARGS: u32 = 4;
const DEPTH_SHIFT: u32 = 3;

/// An open span, which ends when this is dropped.
///
/// Spans on a thread close last in, first out, whichever guard is dropped. The guard cannot leave its
/// thread: for that, see [`async_span`](crate::async_span).
#[must_use = "the span ends when this is dropped: bind it with `let _span = ...`"]
#[derive(Debug)]
pub struct Span {
    state: Cell<u32>,
    not_send: PhantomData<*const ()>,
}

/// Begins a span. [`span!`](crate::span!) adds a category, arguments and run-time names.
///
/// ```
/// # use ringtrace_core as ringtrace;
/// let _frame = ringtrace::span("frame");
/// {
///     let _physics = ringtrace::span("physics");
/// }
/// ```
#[inline(always)]
#[track_caller]
pub fn span(name: &'static str) -> Span {
    #[inline(never)]
    fn out_of_line(gate: Gate, name: &'static str, at: &'static Location<'static>) -> Span {
        let entry = Entry::new(head::BEGIN, Text::Static(name), Text::Static(""));
        Span::begin(gate, &entry, Callee::Static(name, at), 1)
    }
    let Some(gate) = gate::if_open() else {
        return Span::none();
    };
    match emit::inline_path(gate, head::BEGIN, Text::Static(name), "", []) {
        Some(admitted) => Span::new(Some(admitted), false),
        None => out_of_line(gate, name, Location::caller()),
    }
}

/// Begins the span of an instrumented function. There may be thousands, so each gets only a test and a call.
#[inline]
pub fn enter(site: &'static Site) -> Span {
    /// The profiler alone needs few registers, so the trace's work is kept out of it.
    #[inline(never)]
    fn out_of_line(gate: Gate, site: &'static Site) -> Span {
        if gate.traces() {
            return traced(site);
        }
        Span::new(None, tree::enter(Callee::Site(site), 1, clock::ticks()))
    }
    #[inline(never)]
    fn traced(site: &'static Site) -> Span {
        Span::begin(
            Gate::at(site),
            &Entry::at(head::BEGIN, site),
            Callee::Site(site),
            1,
        )
    }
    gate::if_open().map_or(Span::none(), |gate| out_of_line(gate, site))
}

/// What `span!` calls.
#[allow(missing_docs)]
impl Gate {
    #[inline(always)]
    pub fn no_span(self) -> Span {
        Span::none()
    }

    #[inline(always)]
    pub fn span<const ARGS: usize>(
        self,
        site: &'static Site,
        name: Text<'_>,
        cat: &'static str,
        args: [Arg<'_>; ARGS],
    ) -> Span {
        match emit::inline_path(self, head::BEGIN, name, cat, args) {
            Some(admitted) => Span::new(Some(admitted), false),
            None => self.span_out_of_line(site, name, &Arg::copy_all(args)),
        }
    }

    #[inline(never)]
    pub fn span_out_of_line(self, site: &'static Site, name: Text<'_>, args: &[Arg<'_>]) -> Span {
        let entry = Entry::new(head::BEGIN, name, Text::Static(site.cat)).with_parts(args);
        let callee = match name {
            Text::Static(_) => Callee::Site(site),
            Text::Runtime(name) => Callee::Named(name, site),
        };
        Span::begin(self, &entry, callee, 1)
    }

    /// Begins a span that only the trace has, as a raw block is.
    pub fn trace_only(self, entry: &Entry<'_>) -> Span {
        Span::new(emit::record(self, entry), false)
    }
}

impl Span {
    /// Adds an argument that is known only now. A key that the span already has gets the new value.
    ///
    /// If the ring has no room for it, the span gets `"ringtrace.args_dropped": true` instead.
    ///
    /// ```
    /// # use ringtrace_core as ringtrace;
    /// let span = ringtrace::span("query");
    /// let rows = 42;
    /// span.arg("rows", rows);
    /// ```
    #[inline]
    pub fn arg(&self, key: &'static str, value: impl ArgValue) {
        let state = self.state.get();
        if state & TRACE != 0 && !late_arg(state >> DEPTH_SHIFT, value.to_arg(key)) {
            self.state.set(state | LOST_ARGS);
        }
    }

    /// Gives the begin to the ring and to the call tree, as `gate` says, with one reading of the clock.
    /// `calls` is 0 for a future's later polls.
    #[inline(always)]
    pub(super) fn begin(gate: Gate, entry: &Entry<'_>, callee: Callee<'_>, calls: u64) -> Self {
        Self::begin_admitted(gate, entry, callee, calls).0
    }

    /// The same, and what the ring said.
    #[inline(always)]
    pub(super) fn begin_admitted(
        gate: Gate,
        entry: &Entry<'_>,
        callee: Callee<'_>,
        calls: u64,
    ) -> (Self, Option<Admitted>) {
        let admitted = if gate.traces() {
            emit::record(gate, entry)
        } else {
            None
        };
        let ticks = || admitted.map_or_else(clock::ticks, |admitted| admitted.ticks);
        let profiled = gate.profiles() && tree::enter(callee, calls, ticks());
        (Self::new(admitted, profiled), admitted)
    }

    /// Ends it ahead of its drop, and returns the ticks.
    pub(super) fn end(&self) -> u64 {
        close_any(self.state.take())
    }

    /// A guard that does nothing.
    #[inline(always)]
    pub(super) fn none() -> Self {
        Self::new(None, false)
    }

    #[inline(always)]
    fn new(admitted: Option<Admitted>, profiled: bool) -> Self {
        let traced = admitted.map_or(0, |admitted| TRACE | (admitted.depth as u32) << DEPTH_SHIFT);
        Self {
            state: Cell::new(traced | if profiled { PROFILE } else { 0 }),
            not_send: PhantomData,
        }
    }

    pub(super) fn is_profiled(&self) -> bool {
        self.state.get() & PROFILE != 0
    }
}

fn late_arg(depth: u32, arg: Arg<'_>) -> bool {
    emit::record(
        gate::load(),
        &Entry::late_args(depth as usize).with_parts(&[arg]),
    )
    .is_some()
}

impl Drop for Span {
    /// Only a test and a call: with any more, the compiler would not inline the drop, even for a closed gate.
    #[inline]
    fn drop(&mut self) {
        let state = self.state.get();
        if state != 0 {
            gate::out_of_line();
            close(state);
        }
    }
}

/// The usual case needs no stack frame, so the others are kept out of it.
#[inline(never)]
fn close(state: u32) {
    if state & (TRACE | PROFILE | LOST_ARGS) != TRACE
        || !emit::end_fast_path(clock::counter_ticks, false)
    {
        close_any(state);
    }
}

#[inline(never)]
fn close_any(state: u32) -> u64 {
    #[inline(never)]
    fn close_traced(ticks: u64, state: u32) {
        emit::end(ticks, state & LOST_ARGS != 0);
    }
    cleanup::run_if_due();
    let ticks = clock::ticks();
    if state & PROFILE != 0 {
        tree::leave(ticks);
    }
    if state & TRACE != 0 {
        close_traced(ticks, state);
    }
    ticks
}
