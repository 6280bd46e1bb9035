//! Tells a task from a span that is used again and again.
//!
//! `tracing` reports both as a span that is entered several times. A task is one call, and its entries are
//! polls. A reused span, such as one that a game enters in each frame, is a call for each entry. What differs is
//! how they end, so each call site gathers evidence from the spans that close straight after their last exits:
//!
//! | The span | How many such spans show that the call site makes tasks |
//! |---|---|
//! | Had few entries and waited between them, and the last was brief, like the drop of an instrumented future | One |
//! | Ended with such a brief entry, or had few entries and waited between them, or had just two | Two |
//! | Had few entries | [`PROOF`] |
//!
//! Until then a span with few entries may be either. One with many is taken to be reused, unless it ends as a task
//! would or has been idle for far longer than it was in use.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use ringtrace_core::clock;

use super::state::{SpanKey, SpanState, Tracking};

/// The most entries that count as few.
const FEW: u32 = 8;
/// The evidence that it takes to show that a call site makes tasks.
const PROOF: u32 = 16;
/// A span that has been idle this many times as long as it was in use may be a task that is stuck.
const LONG_IDLE: u64 = 8;
/// After this many spans in a row that were entered once, a call site of tasks records plain slices again.
const STREAK: u8 = 64;
/// How many of a call site's futures are checked for children, from its first and from each that had one.
const CHILD_CHECKS: u32 = 256;
/// A close that comes this long after a future's drop was held up by a child. It is some milliseconds.
const LATE_TICKS: u64 = 1 << 22;

// What is known of a call site. It only ever moves down this list.
const UNKNOWN: u8 = 0;
const REUSED: u8 = 1;
const POLLED: u8 = 2;

thread_local! {
    /// Of the spans that are entered several times, the one that this thread exited last.
    static LAST_EXITED: Cell<SpanKey> = const { Cell::new(SpanKey { span: 0, layer: 0 }) };
}

/// What a span's life means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Task,
    MaybeReused,
    Reused,
}

/// How the spans of one call site are used. Relaxed throughout: each field stands alone, and a thread that reads
/// a stale one treats one more span as undecided.
pub(super) struct Usage {
    known: AtomicU8,
    /// How many of its latest spans were entered once, up to [`STREAK`].
    streak: AtomicU8,
    evidence: AtomicU32,
    /// How many of its spans had many entries, waited between them, and closed straight after the last.
    long_lives: AtomicU32,
    childless_futures: AtomicU32,
}

impl Usage {
    pub const fn new() -> Self {
        Self {
            known: AtomicU8::new(UNKNOWN),
            streak: AtomicU8::new(0),
            evidence: AtomicU32::new(0),
            long_lives: AtomicU32::new(0),
            childless_futures: AtomicU32::new(0),
        }
    }

    /// Whether its next span is likely to be.
    #[inline]
    pub fn is_entered_once(&self) -> bool {
        self.streak.load(Ordering::Relaxed) == STREAK
    }

    pub fn makes_tasks(&self) -> bool {
        self.known.load(Ordering::Relaxed) == POLLED
    }

    fn learn(&self, known: u8) {
        // Most calls change nothing, and should leave the cache line shared.
        if self.known.load(Ordering::Relaxed) < known {
            self.known.fetch_max(known, Ordering::Relaxed);
        }
    }

    /// Notes the end of an entry that lasted from `began` to `now`, before `state.last_exit` moves.
    pub fn note_exit(&self, key: SpanKey, state: &mut SpanState, began: u64, now: u64) {
        LAST_EXITED.set(key);
        let (start, entries) = (state.start.ticks, u64::from(state.entries.max(1)));
        let last_entry = now.saturating_sub(began.max(start));
        if state.open_entries == 0 && start != 0 {
            state.busy += last_entry;
        }
        let since_previous = now.saturating_sub(state.last_exit.max(state.counted_at));
        state.looks_dropped = state.last_exit != 0
            && since_previous < now.saturating_sub(start) / entries / 4
            && last_entry < state.busy / entries / 2;
        // An entry straight after the one before, such as a future's drop, does not end a wait of its own.
        let wait_before = state.last_exit.saturating_sub(state.previous_exit);
        if state.previous_exit == 0 || now.saturating_sub(state.last_exit) > wait_before / 4 {
            state.previous_exit = state.last_exit;
        }
        (state.references_at_exit, state.seems_let_go) = (0, false);
        if state.entries > FEW && state.tracking == Tracking::Marked {
            self.learn(REUSED);
        }
    }

    /// Whether it is worth finding out if a future that was just dropped has children. That is slow.
    pub fn may_have_children(&self) -> bool {
        self.childless_futures.load(Ordering::Relaxed) < CHILD_CHECKS
    }

    /// Takes the answer, or the news that a span has closed long after its last exit.
    pub fn note_children(&self, has_any: bool) {
        match has_any {
            true => self.childless_futures.store(0, Ordering::Relaxed),
            false => _ = self.childless_futures.fetch_add(1, Ordering::Relaxed),
        }
    }

    /// Learns from a span that the program has let go of, at the ticks `now`.
    pub fn note_end(&self, key: SpanKey, state: &SpanState, now: u64) {
        if state.looks_dropped && now.saturating_sub(state.last_exit) > LATE_TICKS {
            self.note_children(true);
        }
        let streak = self.streak.load(Ordering::Relaxed);
        let longer = match state.entries {
            1 if self.makes_tasks() => STREAK.min(streak + 1),
            1 => STREAK,
            0 => streak,
            _ => 0,
        };
        if longer != streak {
            self.streak.store(longer, Ordering::Relaxed);
        }
        match state.tracking {
            Tracking::Task if state.entries != 1 || state.pinned => self.learn(POLLED),
            Tracking::Marked if state.was_held() || LAST_EXITED.get() == key => {
                self.weigh_end(state, now)
            }
            _ => {}
        }
    }

    fn weigh_end(&self, state: &SpanState, closed: u64) {
        let (is_few, waited) = (state.entries <= FEW, has_waited(state));
        let delay = closed.saturating_sub(state.last_exit);
        let is_prompt =
            delay < rhythm(state) / 4 || delay < LATE_TICKS && (is_few || state.looks_dropped);
        let weight = match (is_prompt || state.was_held(), state.looks_dropped) {
            (true, true) if is_few && waited => PROOF,
            (true, looks_dropped) if looks_dropped || is_few && waited => PROOF / 2,
            _ if state.entries == 2 => PROOF / 2,
            (true, _) if waited => {
                self.long_lives.fetch_add(1, Ordering::Relaxed);
                0
            }
            _ => is_few.into(),
        };
        if !self.makes_tasks()
            && self.evidence.fetch_add(weight, Ordering::Relaxed) + weight >= PROOF
        {
            self.learn(POLLED);
        }
    }

    /// What the life of a span that `has_ended`, or has not, means as far as is known now.
    pub fn verdict(&self, state: &SpanState, has_ended: bool) -> Verdict {
        let known = self.known.load(Ordering::Relaxed);
        let is_dropped_future = state.seems_let_go && state.entries <= FEW && has_waited(state);
        let is_doubtful = match has_ended {
            true => state.looks_dropped || self.long_lives.load(Ordering::Relaxed) > 1,
            false => is_long_idle(state),
        };
        if !state.tracking.is_guessing() || known == POLLED || is_dropped_future {
            Verdict::Task
        } else if state.entries > 1 && is_doubtful {
            Verdict::MaybeReused
        } else if known == REUSED || has_ended && state.entries <= 1 {
            Verdict::Reused
        } else {
            Verdict::MaybeReused
        }
    }
}

/// The ticks from its start to its last exit.
fn time_in_use(state: &SpanState) -> u64 {
    state.last_exit.saturating_sub(state.start.ticks)
}

/// The average time from one entry to the next.
fn rhythm(state: &SpanState) -> u64 {
    time_in_use(state) / u64::from(state.entries.max(1))
}

fn has_waited(state: &SpanState) -> bool {
    state.busy < time_in_use(state) / 2
}

fn is_long_idle(state: &SpanState) -> bool {
    let idle = clock::ticks().saturating_sub(state.last_exit);
    state.open_entries == 0 && idle / LONG_IDLE > time_in_use(state)
}

/// Whether a long wait between the entries of an undecided span is a sign that it is slow.
pub(super) fn may_be_waiting(state: &SpanState, has_ended: bool) -> bool {
    state.entries > 0
        && state.open_entries == 0
        && (state.entries <= FEW || !has_ended && is_long_idle(state))
}
