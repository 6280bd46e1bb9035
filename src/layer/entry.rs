//! One entry of a span: a slice on its thread, and a step in the call tree.

use super::arrows;
use super::fields::{Scratch, with_scratch};
use super::spans::begin_life;
use super::table::{self, Key, Live};
use crate::clock;
use crate::gate::{PROFILE, TRACE};
use crate::profile::tree;
use crate::record::slice::{self, Moment};
use crate::record::slot::{head, part};
use crate::site::Site;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub key: Key,
    /// Where its slice began, and its depth, if the ring took one.
    pub slice: Option<(Moment, usize)>,
    profiled: bool,
}

/// What an entry takes out of the table, to record without the lock.
#[derive(Clone, Copy)]
struct Start {
    site: &'static Site,
    gate: u32,
    /// The profile has counted the call.
    resumes: bool,
    /// It needs no more than a plain begin, at the time that the table has.
    plain: bool,
}

impl Entry {
    /// `None` if the table lacks the span.
    #[inline(always)]
    pub fn begin(key: Key, tid: u32) -> Option<Self> {
        let now = Moment {
            ticks: clock::ticks(),
            tid,
        };
        let start = table::with(key, |live| Start::note(live, now))?;
        if start.plain
            && let Some(depth) = slice::begin_quickly(start.gate, start.site, now.ticks)
        {
            return Some(Self {
                key,
                slice: Some((now, depth)),
                profiled: start.gate & PROFILE != 0 && start.profile("", now.ticks),
            });
        }
        Some(Self::begin_in_full(key, start, tid))
    }

    #[inline(never)]
    fn begin_in_full(key: Key, start: Start, tid: u32) -> Self {
        let (site, traces) = (start.site, start.gate & TRACE != 0);
        with_scratch(|Scratch { packed, text, .. }| {
            let copy = |live: &mut Live| {
                let is_async = live.history.is_async;
                let needs_life = is_async && traces && live.life.is_none();
                if needs_life || traces && !is_async {
                    live.fields.pack(packed);
                    live.history.news = false;
                }
                if start.gate & PROFILE != 0 {
                    text.push_str(live.fields.label(part::NAME).unwrap_or(""));
                }
                (is_async, needs_life, !live.arrows.is_empty())
            };
            let (is_async, needs_life, has_arrows) = table::with(key, copy).unwrap_or_default();
            if needs_life {
                // If another thread was first, this one ends here, outside the lock.
                let mut life = Some(begin_life(site, packed));
                table::with(key, |live| {
                    live.life = live.life.take().or_else(|| life.take())
                });
            }
            let slice = (traces && !is_async)
                .then(|| slice::record_packed(head::BEGIN, site.name, site.cat, packed))
                .flatten()
                .map(|begun| {
                    (
                        Moment {
                            ticks: begun.ticks,
                            tid,
                        },
                        begun.depth,
                    )
                });
            if slice.is_some() || start.plain {
                let begun = slice.map_or_else(Moment::default, |slice| slice.0);
                table::with(key, |live| {
                    (live.history.begun, live.history.ended) = (begun, 0)
                });
            }
            if has_arrows && traces && (is_async || slice.is_some()) {
                arrows::finish_waiting(key, slice.is_some());
            }
            let ticks = || slice.map_or_else(clock::ticks, |slice| slice.0.ticks);
            Self {
                key,
                slice,
                profiled: start.gate & PROFILE != 0 && start.profile(text, ticks()),
            }
        })
    }

    #[inline(always)]
    pub fn end(self) {
        let ticks = if self.profiled || self.slice.is_some() {
            clock::ticks()
        } else {
            0
        };
        if self.profiled {
            tree::leave(ticks);
        }
        let news = table::with(self.key, |Live { history, .. }| {
            history.entered = history.entered.saturating_sub(1);
            if let Some((begun, _)) = self.slice {
                (history.begun, history.ended) = (begun, ticks);
            }
            history.news
        });
        if let Some((_, depth)) = self.slice {
            slice::end(ticks, news == Some(true) && !add_news(self.key, depth));
        }
    }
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

impl Start {
    #[inline(always)]
    fn note(live: &mut Live, now: Moment) -> Self {
        let (gate, history) = (live.gate(), &mut live.history);
        let traces = gate & TRACE != 0;
        let start = Self {
            site: live.site,
            gate,
            resumes: history.counted,
            plain: traces && !history.is_async && live.fields.is_empty() && live.arrows.is_empty(),
        };
        history.reentered |= history.ended != 0;
        history.entered += 1;
        history.counted |= gate & PROFILE != 0;
        history.traced |= traces;
        if history.since.ticks == 0 && traces {
            history.since = now;
        }
        if start.plain {
            (history.begun, history.ended) = (now, 0);
        }
        start
    }

    /// Enters the call tree. `name` is empty unless it was chosen at run time.
    #[inline(never)]
    fn profile(self, name: &str, ticks: u64) -> bool {
        match (name, self.resumes) {
            ("", false) => tree::enter(self.site, ticks),
            ("", true) => tree::resume(self.site, ticks),
            (_, false) => tree::enter_named(name, self.site, ticks),
            (_, true) => tree::resume_named(name, self.site, ticks),
        }
    }
}
