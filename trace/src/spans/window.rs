//! The time that a file covers, and the gaps that the files of a recording leave.

use std::path::Path;

use ringtrace_writer::chrome::DUMP;
use serde::{Deserialize, Serialize};

use crate::input::segment;
use crate::{Phase, TraceEvent, UNIX_SIZED};

/// What a file's events say about its time.
#[derive(Clone, Copy, Default)]
pub struct Window {
    /// The first and the last time.
    pub range: Option<(i64, i64)>,
    /// The earliest end of an event.
    pub first_end: Option<i64>,
    /// The end of the gap at its start, if it states any gap.
    stated_start: Option<i64>,
    /// It is a flight recorder's dump, or a capture.
    pub is_dump: bool,
    /// The Unix time of `ts` 0, if an event gives it.
    anchor: Option<i64>,
}

/// Whether the event may be written long after its own time, together with its other end.
pub(crate) fn ends_later(event: &TraceEvent<'_>) -> bool {
    matches!(
        event.phase,
        Phase::Begin | Phase::AsyncBegin | Phase::FlowStart | Phase::FlowEnd
    )
}

impl Window {
    #[inline(always)]
    pub fn note(&mut self, event: &TraceEvent<'_>) {
        let Some((start, end)) = event.extent() else {
            return self.note_metadata(event);
        };
        self.widen(start, end);
        if self.first_end.is_none_or(|first| end < first) && !ends_later(event) {
            self.first_end = Some(end);
        }
    }

    #[cold]
    fn note_metadata(&mut self, event: &TraceEvent<'_>) {
        event.end_time().inspect(|ts| self.widen(*ts, *ts));
        let start = event
            .gap()
            .map(|(start, end)| if start == i64::MIN { end } else { i64::MIN });
        self.stated_start = self.stated_start.max(start);
        self.is_dump |= event.is_metadata(DUMP);
        self.anchor = self.anchor.or(event.anchor());
    }

    #[inline(always)]
    pub(super) fn widen(&mut self, start: i64, end: i64) {
        let (first, last) = self.range.unwrap_or((start, end));
        self.range = Some((first.min(start), last.max(end)));
    }

    pub fn last(&self) -> i64 {
        self.range.map_or(i64::MIN, |(_, last)| last)
    }

    /// From the first event to the last, in nanoseconds.
    pub fn length(&self) -> u64 {
        self.range.map_or(0, |(first, last)| last.abs_diff(first))
    }

    /// What ended before this time may be missing from the file at `path`. The dumps and later segments of earlier
    /// releases do not say, and are known to be whole only from their first end on.
    pub fn start(&self, path: &Path) -> Option<i64> {
        let is_part = self.is_dump || segment(path).is_some_and(|(_, number)| number > 1);
        let inferred = self.first_end.unwrap_or(self.last());
        self.stated_start.or(is_part.then_some(inferred))
    }

    pub fn has_unix_times(&self) -> bool {
        self.range.is_some_and(|(first, _)| first >= UNIX_SIZED)
    }

    /// The Unix time of `ts` 0. `of_key` is what a key beside the events says.
    pub fn anchor(&self, of_key: Option<i64>) -> Option<i64> {
        (self.anchor.or(self.has_unix_times().then_some(0))).or(of_key)
    }
}

/// What the files of one recording cover.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    /// Their last time.
    pub last: Option<i64>,
    /// The stretches before that which none of them covers, in order.
    pub gaps: Vec<(i64, i64)>,
}

impl Coverage {
    /// Takes the next file. Segments that follow one another leave no gap.
    pub fn add(&mut self, window: &Window, path: &Path, is_next_segment: bool) {
        let (start, earlier) = (
            window.start(path).unwrap_or(i64::MIN),
            self.last.unwrap_or(i64::MIN),
        );
        let covered = start.max(window.range.map_or(i64::MAX, |(first, _)| first));
        self.gaps.retain_mut(|(start, end)| {
            *end = covered.min(*end);
            start < end
        });
        if start > earlier && !is_next_segment {
            self.gaps.push((earlier, start));
        }
        self.last = Some(earlier.max(window.last()));
    }
}
