//! What the layer knows of one open span, besides its fields.

use std::sync::atomic::{AtomicU64, Ordering};

use ringtrace_core::record::entry::{Arg, Value};
use ringtrace_core::record::task;
use ringtrace_writer::chrome::FIRST_LAYER_ID;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct SpanKey {
    /// 0 in an unused place of the table.
    pub span: u64,
    pub layer: u64,
}

/// A moment on a thread's track.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moment {
    pub ticks: u64,
    pub tid: u32,
}

impl Moment {
    /// The `SINCE` or `UNTIL` part that makes an event begin or end here, and not where it is recorded.
    pub fn to_part(self, tag: u8) -> Arg<'static> {
        Arg("", Value::Words(tag, [self.ticks, self.tid.into()]))
    }
}

/// How a span is recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(super) enum Tracking {
    /// Its call site's spans are entered once, so it is taken to be one plain slice.
    #[default]
    Once,
    /// The threads style: plain slices.
    Slices,
    /// It has been entered twice, and its slices now have its number. What they mean is undecided.
    Marked,
    /// Its slices are polls.
    Task,
    // From here on, each entry takes the slow path.
    /// Nothing is known yet. Its first slice is plain.
    Undecided,
    /// The async style: no slices.
    Async,
}

impl Tracking {
    /// Whether the layer has to find out if the span is a task.
    pub fn is_guessing(self) -> bool {
        matches!(self, Self::Once | Self::Marked | Self::Undecided)
    }
}

/// Times are ticks, and 0 where there has been no such moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SpanState {
    pub tracking: Tracking,
    /// Where the span is shown to begin. For one that is or may be a task, that is its creation. For others it is
    /// the first slice, or when a reader first saw it, since a third clock read would cost a quarter more.
    pub start: Moment,
    /// Where its latest slice began. The `tid` is 0 if it has had none.
    pub slice_start: Moment,
    /// When that slice ended.
    pub slice_end: u64,
    pub last_exit: u64,
    /// 0 until [`Self::identify`] is called.
    pub async_id: u64,
    /// 0 until [`Self::number`] is called.
    pub number: u64,
    /// The number of the task that it belongs to, or 0.
    pub parent: u64,
    /// How often it was entered while it was traced.
    pub entries: u32,
    /// Its entries that are open, on all threads.
    pub open_entries: u32,
    /// How many of those were exited on another thread, and wait for their own to end them.
    pub remote_exits: u32,
    /// It is a task, may be one, or was entered twice. Only then are the next six kept.
    pub is_timed: bool,
    /// The time for which it has been entered.
    pub busy: u64,
    /// Where its latest wait between entries began.
    pub previous_exit: u64,
    /// Its last entry was brief and came right after the one before, like the drop of an instrumented future.
    pub looks_dropped: bool,
    /// If so, and they were counted: the registry's references to it after that entry.
    pub references_at_exit: u32,
    /// When the layer had counted them. That takes microseconds, which are not the program's.
    pub counted_at: u64,
    /// One of those has gone since. The program has probably let go of it, and a hidden child keeps it open.
    pub seems_let_go: bool,
    /// Where its first slice began, if that lacks the number that later ones have.
    pub plain_slice: Moment,
    /// It was created or entered while it was traced, since the last `clear_trace`.
    pub traced: bool,
    /// It was created before that.
    pub began_earlier: bool,
    /// The profile has counted the call.
    pub call_counted: bool,
    /// It has values from `Span::record` that some slice has yet to show.
    pub unwritten_values: bool,
    /// The latest trailer or snapshot showed it open.
    pub shown_open: bool,
    /// A finished file shows it open, so its close has to be recorded.
    pub pinned: bool,
    /// The reader has ended it, because only its children keep it open.
    pub finished: bool,
}

impl SpanState {
    #[inline(always)]
    pub fn begin_slice(&mut self, now: Moment) {
        (self.slice_start, self.slice_end) = (now, 0);
        if self.start.ticks == 0 {
            self.start = now;
        }
    }

    /// Whether a child has, or may have, kept it open after the program let go of it.
    pub fn was_held(&self) -> bool {
        self.finished || self.references_at_exit > 1
    }

    /// The number that ties its life to its slices and its children.
    pub fn number(&mut self) -> u64 {
        if self.number == 0 {
            self.number = task::new_number();
        }
        self.number
    }

    /// Gives it the numbers that its life is shown with, and returns the id of that async span.
    pub fn identify(&mut self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(FIRST_LAYER_ID);
        self.number();
        if self.async_id == 0 {
            // Relaxed: only uniqueness matters.
            self.async_id = NEXT.fetch_add(1, Ordering::Relaxed);
        }
        self.async_id
    }
}
