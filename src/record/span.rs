//! Spans on a thread: one guard for the timeline and the profile, from the same two clock reads.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::Location;

use super::args::ArgValue;
use super::entry::{Arg, Entry, Text};
use super::local::{self, Admitted};
use super::point::{emit, emit_instant, in_memory, try_emit};
use super::slot::head;
use crate::clock;
use crate::gate::{self, PROFILE, TRACE};
use crate::profile::tree;
use crate::site::Site;

/// Bits of `Span::state`, beside `TRACE` and `PROFILE`, which say who is owed an end.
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
/// let _frame = ringtrace::span("frame");
/// {
///     let _physics = ringtrace::span("physics");
/// }
/// ```
#[inline(always)]
#[track_caller]
pub fn span(name: &'static str) -> Span {
    #[inline(never)]
    fn otherwise(gate: u32, name: &'static str, at: &'static Location<'static>) -> Span {
        Span::open(gate, Text::Static(name), "", &[], |ticks| {
            tree::enter_static(name, at, ticks)
        })
    }
    let Some(gate) = gate::if_open() else {
        return Span::none();
    };
    match Span::try_open(gate, Text::Static(name), "", []) {
        Some(span) => span,
        None => otherwise(gate, name, Location::caller()),
    }
}

/// Begins the span of an instrumented function. There may be thousands, so each gets only a test and a call.
#[inline]
pub fn enter(site: &'static Site) -> Span {
    #[inline(never)]
    fn open(gate: u32, site: &'static Site) -> Span {
        if gate & TRACE == 0 {
            return Span::begun(None, Some(|ticks| tree::enter(site, ticks)));
        }
        open_traced(site)
    }
    #[inline(never)]
    fn open_traced(site: &'static Site) -> Span {
        Span::open(
            site.gate(),
            Text::Static(site.name),
            site.cat,
            &[],
            |ticks| tree::enter(site, ticks),
        )
    }
    gate::if_open().map_or(Span::none(), |gate| open(gate, site))
}

impl Span {
    /// Adds an argument that is known only now. A key that the span already has gets the new value.
    ///
    /// If the ring has no room for it, the span gets `"ringtrace.args_dropped": true` instead.
    ///
    /// ```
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

    /// A guard that owes nothing.
    #[inline(always)]
    pub(crate) const fn none() -> Self {
        Self::with_state(0)
    }

    #[inline(always)]
    const fn with_state(state: u32) -> Self {
        Self {
            state: Cell::new(state),
            not_send: PhantomData,
        }
    }

    /// The usual case: a span for the ring alone, with no text to copy, and room for it.
    #[inline(always)]
    fn try_open<const ARGS: usize>(
        gate: u32,
        name: Text<'_>,
        cat: &'static str,
        args: [Arg<'_>; ARGS],
    ) -> Option<Self> {
        // The caller has seen the gate open, and `try_emit` does nothing while the profiler is on.
        let admitted = try_emit(gate, head::BEGIN, name, cat, 0, args)?;
        Some(Self::begun(Some(admitted), None::<fn(u64) -> bool>))
    }

    #[inline(always)]
    pub(super) fn open(
        gate: u32,
        name: Text<'_>,
        cat: &'static str,
        args: &[Arg<'_>],
        profile: impl FnOnce(u64) -> bool,
    ) -> Self {
        let admitted = if gate & TRACE != 0 {
            emit(gate, head::BEGIN, name, cat, 0, args)
        } else {
            None
        };
        Self::begun(admitted, (gate & PROFILE != 0).then_some(profile))
    }

    /// The guard for a begin that the ring may have admitted. `profile` enters the call tree.
    #[inline(always)]
    pub(crate) fn begun(
        admitted: Option<Admitted>,
        profile: Option<impl FnOnce(u64) -> bool>,
    ) -> Self {
        let traced = admitted.map_or(0, |admitted| TRACE | (admitted.depth as u32) << DEPTH_SHIFT);
        let profiled = profile.is_some_and(|enter| {
            enter(admitted.map_or_else(clock::ticks, |admitted| admitted.ticks))
        });
        Self::with_state(traced | if profiled { PROFILE } else { 0 })
    }
}

fn late_arg(depth: u32, arg: Arg<'_>) -> bool {
    let empty = Text::Static("");
    let entry = Entry {
        value: depth.into(),
        parts: &[arg],
        ..Entry::new(head::LATE_ARGS, empty, empty)
    };
    local::record(&entry).is_some()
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
        || !local::end_quickly(clock::counter_ticks, false)
    {
        close_otherwise(state);
    }
}

#[inline(never)]
fn close_otherwise(state: u32) {
    #[inline(never)]
    fn close_traced(ticks: u64, state: u32) {
        local::end(ticks, state & LOST_ARGS != 0);
    }
    let ticks = clock::ticks();
    if state & PROFILE != 0 {
        tree::leave(ticks);
    }
    if state & TRACE != 0 {
        close_traced(ticks, state);
    }
}

/// The gate as one call site sees it. This is what the macros call.
#[derive(Clone, Copy)]
pub struct Gate(pub(super) u32);

impl Gate {
    /// The gate at `site`, with its category's verdict.
    #[inline(always)]
    pub fn at(site: &Site) -> Self {
        Self(site.gate())
    }

    /// Whether nobody listens.
    #[inline(always)]
    pub fn is_closed(self) -> bool {
        self.0 & (TRACE | PROFILE) == 0
    }

    /// Whether events go to the rings, and so whether arguments are wanted.
    #[inline(always)]
    pub fn traces(self) -> bool {
        self.0 & TRACE != 0
    }

    /// A guard that owes nothing.
    #[inline(always)]
    pub fn no_span(self) -> Span {
        Span::none()
    }

    /// Begins a span.
    #[inline(always)]
    pub fn span<const ARGS: usize>(
        self,
        site: &'static Site,
        name: Text<'_>,
        cat: &'static str,
        args: [Arg<'_>; ARGS],
    ) -> Span {
        #[inline(never)]
        fn otherwise(gate: u32, site: &'static Site, name: Text<'_>, args: &[Arg<'_>]) -> Span {
            Span::open(gate, name, site.cat, args, |ticks| {
                profile(site, name, ticks)
            })
        }
        match Span::try_open(self.0, name, cat, args) {
            Some(span) => span,
            None => otherwise(self.0, site, name, &in_memory(args)),
        }
    }

    /// Begins a span in the profile alone.
    pub fn profile_span(self, site: &'static Site, name: Text<'_>) -> Span {
        Span::begun(None, Some(|ticks| profile(site, name, ticks)))
    }

    /// Records an instant.
    #[inline(always)]
    pub fn instant<const ARGS: usize>(
        self,
        name: Text<'_>,
        cat: &'static str,
        args: [Arg<'_>; ARGS],
    ) {
        emit_instant(self.0, name, cat, args);
    }
}

#[inline(never)]
fn profile(site: &'static Site, name: Text<'_>, ticks: u64) -> bool {
    match name {
        Text::Static(_) => tree::enter(site, ticks),
        Text::Runtime(name) => tree::enter_named(name, site, ticks),
    }
}
