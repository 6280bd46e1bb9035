//! The arguments that tie a task's life to its polls, that say how sure the recorder is of that, and that say what
//! the trace lacks of a span.
//!
//! `docs/async.md` describes them for users.

use std::collections::HashSet;

pub use ringtrace_core::record::task::{
    AWAITING, CANCELLED, PARENT, POLLED, READY, TASK, WOKEN_BY, WOKEN_ON,
};

use crate::{Arg, Value};

/// On a slice, in place of [`TASK`]: it is a poll only if the life of that number turns out to be a task.
pub const ENTRY_OF: &str = "ringtrace.entry_of";
/// On a life whose first slice has no number: how long after the life's start that slice began.
pub const FIRST_ENTRY: &str = "ringtrace.first_entry_ns";
/// Beside it: the thread of that slice.
pub const FIRST_ENTRY_TID: &str = "ringtrace.first_entry_tid";
/// On the life of a span that is used again and again. Each entry is a call, and the life is none.
pub const REUSED: &str = "ringtrace.reused";
/// On the life of a span that may be a task, or may be reused.
pub const MAYBE_REUSED: &str = "ringtrace.maybe_reused";
/// Beside it: how long after the life's start the latest wait between entries began.
pub const IDLE_SINCE: &str = "ringtrace.idle_since_ns";
/// On an open life that only a child seems to keep open: how long after its start it ended.
pub const ENDED: &str = "ringtrace.ended_ns";
/// On the life of a span that is older than the recording, and so longer than it is shown.
pub const BEGAN_EARLIER: &str = "ringtrace.began_earlier";
/// The time in the spans directly inside this one that a minimum duration left out.
pub const FILTERED: &str = "ringtrace.filtered_ns";
/// On a span that never ended, in a merged trace: how long after its start it was last seen open.
pub const SEEN_FOR: &str = "ringtrace.seen_for_ns";

/// What an event's arguments say of its task and its time. Each field is the argument of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Link {
    pub task: Option<u64>,
    pub entry_of: Option<u64>,
    pub parent: Option<u64>,
    pub awaiting: Option<u64>,
    pub polled: Option<u64>,
    pub first_entry: Option<u64>,
    pub first_entry_tid: Option<u64>,
    pub idle_since: Option<u64>,
    pub ended: Option<u64>,
    pub filtered: Option<u64>,
    pub seen_for: Option<u64>,
    pub ready: Option<u64>,
    pub woken_on: Option<u64>,
    pub woken_by: Option<u64>,
    pub reused: bool,
    pub maybe_reused: bool,
    pub began_earlier: bool,
    pub cancelled: bool,
}

impl Link {
    /// Reads a recorded event's arguments.
    pub fn of(args: &[Arg]) -> Self {
        let mut link = Self::default();
        for Arg { key, value } in args {
            link.take(key.as_bytes(), || match value {
                Value::Int(number) => u64::try_from(*number).ok(),
                _ => None,
            });
        }
        link
    }

    /// Takes one argument. False if it is none of these.
    #[inline]
    pub fn take(&mut self, key: &[u8], number: impl FnOnce() -> Option<u64>) -> bool {
        if !key.starts_with(b"ringtrace.") {
            return false;
        }
        match str::from_utf8(key).unwrap_or_default() {
            TASK => self.task = number(),
            ENTRY_OF => self.entry_of = number(),
            PARENT => self.parent = number(),
            AWAITING => self.awaiting = number(),
            POLLED => self.polled = number(),
            FIRST_ENTRY => self.first_entry = number(),
            FIRST_ENTRY_TID => self.first_entry_tid = number(),
            IDLE_SINCE => self.idle_since = number(),
            ENDED => self.ended = number(),
            FILTERED => self.filtered = number(),
            SEEN_FOR => self.seen_for = number(),
            READY => self.ready = number(),
            WOKEN_ON => self.woken_on = number(),
            WOKEN_BY => self.woken_by = number(),
            REUSED => self.reused = true,
            MAYBE_REUSED => self.maybe_reused = true,
            BEGAN_EARLIER => self.began_earlier = true,
            CANCELLED => self.cancelled = true,
            _ => return false,
        }
        true
    }

    /// Whether `key` is one of these arguments, which are not the program's own.
    pub fn has_key(key: &[u8]) -> bool {
        Self::default().take(key, || None)
    }

    /// The number that a life and its slices share.
    pub fn number(&self) -> Option<u64> {
        self.task.or(self.entry_of)
    }

    /// Whether the recorder is sure that this life is one call.
    pub fn is_task(&self) -> bool {
        self.task.is_some() && !self.reused && !self.maybe_reused
    }

    /// Whether a span that is shown open may be work that has not finished.
    pub fn may_be_stuck(&self) -> bool {
        !self.reused && self.ended.is_none()
    }
}

/// Of `open` spans, those that may be unfinished work, with a task once: as its life, and not as its poll too.
/// `about` gives a span's link, and whether it is an async span.
pub fn unfinished<T>(mut open: Vec<T>, about: impl Fn(&T) -> (Link, bool)) -> Vec<T> {
    open.retain(|span| about(span).0.may_be_stuck());
    let lives = open.iter().map(&about).filter(|(_, is_life)| *is_life);
    let lives = HashSet::<u64>::from_iter(lives.filter_map(|(link, _)| link.task));
    open.retain(|span| match about(span) {
        (link, false) => link.number().is_none_or(|number| !lives.contains(&number)),
        (_, true) => true,
    });
    open
}
