//! One entry of a span: a slice on its thread, and a step in the call tree.

use super::arrows;
use super::fields::{Scratch, with_scratch};
use super::slice::{self, Moment};
use super::spans::begin_life;
use super::table::{self, Key, Live};
use ringtrace_core::clock;
use ringtrace_core::gate::Gate;
use ringtrace_core::record::emit::{self, Admitted};
use ringtrace_core::record::entry::{self, Arg};
use ringtrace_core::record::slot::{head, part};
use ringtrace_core::site::Site;
use ringtrace_core::tree::{self, Callee};

/// Plain words: with `Option` and `bool` fields, copying it stalled the processor for longer than all
/// the rest takes.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub key: Key,
    /// When its slice began.
    ticks: u64,
    /// Its slice's depth, above the bits `TRACE` and `PROFILE`, which say who is owed an end.
    state: u64,
}

const TRACE: u32 = 1;
const PROFILE: u32 = 2;
const OWED_BITS: u32 = 2;

impl Entry {
    #[inline(always)]
    fn new(key: Key, ticks: u64, depth: Option<usize>, profiled: bool) -> Self {
        let sliced = depth.map_or(0, |depth| (depth as u64) << OWED_BITS | u64::from(TRACE));
        let state = sliced | if profiled { PROFILE.into() } else { 0 };
        Self { key, ticks, state }
    }

    /// The depth of its slice, if the ring took one.
    #[inline(always)]
    pub fn depth(&self) -> Option<usize> {
        (self.state & u64::from(TRACE) != 0).then_some((self.state >> OWED_BITS) as usize)
    }

    /// Begins an entry on top of `stack`. False if the table lacks the span.
    #[inline(always)]
    pub fn begin(key: Key, tid: u32, stack: &mut Vec<Self>) -> bool {
        let (mut call, mut ticks) = (None, 0);
        // The quick way neither waits nor allocates, so it may run under the lock.
        let depth = table::with(
            key,
            #[inline(always)]
            |live| {
                if !live.arrows.is_empty() || live.history.is_async {
                    return None;
                }
                let gate = Gate::at(live.site);
                let begun = match (gate.traces(), live.fields.is_empty()) {
                    (false, _) => return None,
                    (true, true) => {
                        emit::fast_path(gate, &entry::Entry::at(head::BEGIN, live.site))?
                    }
                    (true, false) => begin_with_fields(live, gate)?,
                };
                ticks = begun.ticks;
                call = note_entry(live, gate);
                live.history.begin_slice(Moment { ticks, tid });
                Some(begun.depth)
            },
        );
        let Some(Some(depth)) = depth else {
            return Self::begin_in_full(key, tid, stack);
        };
        let profiled = call.is_some_and(|call| call.enter("", ticks));
        stack.push(Self::new(key, ticks, Some(depth), profiled));
        true
    }

    #[inline(never)]
    fn begin_in_full(key: Key, tid: u32, stack: &mut Vec<Self>) -> bool {
        with_scratch(|Scratch { packed, text, .. }| {
            let (mut sliced, mut needs_life, mut has_arrows) = (false, false, false);
            let mut call = None;
            let copy = |live: &mut Live| {
                let gate = live.gate();
                if gate.traces() {
                    sliced = !live.history.is_async;
                    needs_life = !sliced && live.life.is_none();
                    has_arrows = !live.arrows.is_empty();
                }
                if sliced || needs_life {
                    live.fields.pack(packed);
                    live.history.news = false;
                }
                call = note_entry(live, gate);
                if call.is_some() {
                    text.push_str(live.fields.label(part::NAME).unwrap_or(""));
                }
                live.site
            };
            let Some(site) = table::with(key, copy) else {
                return false;
            };
            if needs_life {
                // If another thread was first, this one ends here, outside the lock.
                let mut life = Some(begin_life(site, packed));
                table::with(key, |live| {
                    live.life = live.life.take().or_else(|| life.take())
                });
            }
            let begun = sliced
                .then(|| slice::record_packed(entry::Entry::at(head::BEGIN, site), packed))
                .flatten();
            if let Some(Admitted { ticks, .. }) = begun {
                table::with(key, |live| live.history.begin_slice(Moment { ticks, tid }));
            }
            if has_arrows && begun.is_some() == sliced {
                arrows::finish_waiting(key, sliced);
            }
            let ticks = begun.map_or_else(clock::ticks, |begun| begun.ticks);
            let profiled = call.is_some_and(|call| call.enter(text, ticks));
            stack.push(Self::new(
                key,
                ticks,
                begun.map(|begun| begun.depth),
                profiled,
            ));
            true
        })
    }

    #[inline(always)]
    pub fn end(self, tid: u32) {
        let now = || if self.state != 0 { clock::ticks() } else { 0 };
        let note = |Live { history, .. }: &mut Live| {
            let ticks = now();
            history.entered = history.entered.saturating_sub(1);
            history.exited = true;
            if self.depth().is_some() {
                (history.begun.ticks, history.begun.tid) = (self.ticks, tid);
                history.ended = ticks;
            }
            (ticks, history.news)
        };
        let (ticks, news) = table::with(self.key, note).unwrap_or_else(|| (now(), false));
        if self.state & u64::from(PROFILE) != 0 {
            tree::leave(ticks);
        }
        if let Some(depth) = self.depth() {
            emit::end(ticks, news && !add_news(self.key, depth));
        }
    }
}

/// The quick way for a span with a few arguments, straight from the table to the ring.
#[inline(never)]
fn begin_with_fields(live: &mut Live, gate: Gate) -> Option<Admitted> {
    let begin = |parts: &[Arg<'_>]| {
        emit::fast_path(
            gate,
            &entry::Entry::at(head::BEGIN, live.site).with_parts(parts),
        )
    };
    let begun = live.fields.with_few(begin)??;
    live.history.news = false;
    Some(begun)
}

/// Gives a slice the values that were recorded on another thread while it was open.
#[cold]
fn add_news(key: Key, depth: usize) -> bool {
    with_scratch(|Scratch { packed, .. }| {
        table::with(key, |live| {
            live.history.news = live.history.entered > 0;
            live.fields.pack(packed);
        });
        slice::add_args(depth, packed)
    })
}

/// Returns the step that the profile is to take, if it is on.
#[inline(always)]
fn note_entry(Live { history, site, .. }: &mut Live, gate: Gate) -> Option<Call> {
    history.entered += 1;
    history.traced |= gate.traces();
    gate.profiles().then(|| Call {
        site,
        resumes: std::mem::replace(&mut history.counted, true),
    })
}

#[derive(Clone, Copy)]
struct Call {
    site: &'static Site,
    /// The profile has counted it.
    resumes: bool,
}

impl Call {
    /// `name` is empty unless it was chosen at run time.
    #[inline(never)]
    fn enter(self, name: &str, ticks: u64) -> bool {
        let callee = match name {
            "" => Callee::Site(self.site),
            _ => Callee::Named(name, self.site),
        };
        tree::enter(callee, u64::from(!self.resumes), ticks)
    }
}
