//! Spans on a thread: one guard for the timeline and the profile, from the same two clock reads.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::Location;

use super::args::ArgValue;
use super::entry::{Arg, Entry, Text};
use super::local::{self, Admitted};
use super::point::emit;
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
#[inline]
#[track_caller]
pub fn span(name: &'static str) -> Span {
    #[inline(never)]
    fn open(gate: u32, name: &'static str, at: &'static Location<'static>) -> Span {
        Span::open(gate, Text::Static(name), "", [], |ticks| {
            tree::enter_static(name, at, ticks)
        })
    }
    let at = Location::caller();
    gate::if_open().map_or(Span::none(), |gate| open(gate, name, at))
}

/// Begins the span of a site that has a name and no arguments.
#[inline]
pub fn enter(site: &'static Site) -> Span {
    #[inline(never)]
    fn open(gate: u32, site: &'static Site) -> Span {
        Span::open(gate, Text::Static(site.name), site.cat, [], |ticks| {
            tree::enter(site, ticks)
        })
    }
    let gate = Gate::at(site);
    if gate.is_closed() {
        Span::none()
    } else {
        open(gate.0, site)
    }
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
        if state & TRACE != 0 && !late_arg(state >> DEPTH_SHIFT, Arg(key, value.to_value())) {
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

    #[inline(always)]
    pub(super) fn open<const ARGS: usize>(
        gate: u32,
        name: Text<'_>,
        cat: &'static str,
        args: [Arg<'_>; ARGS],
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
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn close(state: u32) {
            let ticks = clock::ticks();
            if state & PROFILE != 0 {
                tree::leave(ticks);
            }
            if state & TRACE != 0 {
                let lost_args = state & LOST_ARGS != 0;
                let ended = local::quick(
                    gate::load(),
                    #[inline(always)]
                    |recorder| {
                        recorder.end(ticks, lost_args);
                        Some(())
                    },
                );
                if ended.is_none() {
                    local::end(ticks, lost_args);
                }
            }
        }
        let state = self.state.get();
        if state != 0 {
            gate::out_of_line();
            close(state);
        }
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
        Span::open(self.0, name, cat, args, |ticks| profile(site, name, ticks))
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
        emit(self.0, head::INSTANT, name, cat, 0, args);
    }
}

#[inline(never)]
fn profile(site: &'static Site, name: Text<'_>, ticks: u64) -> bool {
    match name {
        Text::Static(_) => tree::enter(site, ticks),
        Text::Runtime(name) => tree::enter_named(name, site, ticks),
    }
}
