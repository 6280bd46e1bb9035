//! Shows the spans that are open between their slices as open async spans, in a file's trailer or in a
//! snapshot.
//!
//! These functions run on the reading side. [`show`] copies the spans out of the table one shard at a
//! time, and makes events of them with no lock held.

use std::ops::Range;
use std::time::Instant;

use ringtrace_writer::{Event, Kind};

use super::fields::label;
use super::sites::CallSite;
use super::state::{Moment, SpanState, Tracking};
use super::table::{self, LOCK_TIMEOUT, Shard, SpanData};
use super::usage::Verdict;
use super::{life, limits};
use crate::collect::frame::{CUT_LABEL_BYTES, Detail, Frame, MAX_OPEN_BYTES};
use crate::os::spin_lock::SpinLock;
use ringtrace_core::clock;
use ringtrace_core::record::entry::{Arg, PartBuffer, Value};
use ringtrace_core::record::slot::part;

/// Called when a file is finished. The spans that it shows open will record their closes.
pub(crate) fn pin() {
    each_state(|state| state.pinned |= state.shown_open);
}

/// Called by `clear_trace`. A span is not shown again until its next entry.
pub(crate) fn clear() {
    each_state(|state| {
        *state = SpanState {
            open_entries: state.open_entries,
            remote_exits: state.remote_exits,
            start: Moment {
                ticks: 0,
                ..state.start
            },
            tracking: state.tracking,
            is_timed: state.is_timed,
            number: state.number,
            parent: state.parent,
            began_earlier: true,
            finished: state.finished,
            call_counted: state.call_counted,
            ..SpanState::default()
        }
    });
}

fn each_state(mut change: impl FnMut(&mut SpanState)) {
    // A target that has no clock has no spans either.
    if table::shards().is_empty() {
        return;
    }
    let deadline = Instant::now() + LOCK_TIMEOUT;
    for mut spans in table::shards()
        .iter()
        .filter_map(|shard| shard.lock_before(deadline))
    {
        spans.iter_mut().for_each(|span| change(&mut span.state));
    }
}

/// In its first entry a span is an open slice already, and in the async style it has records of its own. A reused
/// span is no unfinished work, and is shown only to correct a file that has shown it before.
fn is_shown(span: &SpanData) -> bool {
    let state = &span.state;
    state.traced
        && state.tracking != Tracking::Async
        && !state.finished
        && (state.open_entries <= state.remote_exits || state.last_exit != 0)
        && (state.pinned || span.call_site.usage.verdict(state, false) != Verdict::Reused)
}

/// What is kept of fields that do not fit: the start of each label, with its tag.
fn cut_labels(fields: &PartBuffer) -> impl Iterator<Item = (u8, &str)> {
    [part::NAME, part::CAT].into_iter().filter_map(|tag| {
        let text = label(fields, tag)?;
        Some((tag, &text[..text.floor_char_boundary(CUT_LABEL_BYTES)]))
    })
}

/// The bytes of `fields` that are copied when `used` have been already.
fn size_to_copy(fields: &PartBuffer, used: usize) -> usize {
    if used + fields.size() <= MAX_OPEN_BYTES {
        return fields.size();
    }
    let sizes = cut_labels(fields).map(|(_, text)| PartBuffer::PART_BYTES + text.len());
    sizes.sum()
}

struct OpenSpan {
    call_site: &'static CallSite,
    state: SpanState,
    /// Its indices in [`OpenSpans::fields`].
    fields: Range<usize>,
    /// The bytes of its fields that did not fit.
    cut: usize,
}

/// A copy of the spans to show.
#[derive(Default)]
struct OpenSpans {
    spans: Vec<OpenSpan>,
    fields: PartBuffer,
}

impl OpenSpans {
    /// Allocates without the lock, and copies under it once everything fits (rule 8).
    fn copy_shard(&mut self, shard: &SpinLock<Shard>, deadline: Instant) {
        while let Some(mut shard) = shard.lock_before(deadline) {
            let (mut spans, mut bytes) = (0, 0);
            for span in shard.iter_mut().filter(|span| is_shown(span)) {
                spans += 1;
                bytes += size_to_copy(&span.fields, self.fields.size() + bytes);
            }
            if spans <= self.spans.spare_capacity_mut().len() && bytes <= self.fields.spare() {
                return shard.iter_mut().for_each(|span| self.add(span));
            }
            drop(shard);
            self.spans.reserve(2 * spans);
            self.fields.reserve(2 * bytes);
        }
    }

    fn add(&mut self, span: &mut SpanData) {
        span.state.shown_open = is_shown(span);
        if !span.state.shown_open {
            return;
        }
        // Any trailer may be a segment's last, and the span may close before that is known.
        span.state.pinned |= limits::rotates();
        if span.state.start.ticks == 0 {
            span.state.start.ticks = clock::ticks();
        }
        let first = self.fields.len();
        let cut = span.fields.size() - size_to_copy(&span.fields, self.fields.size());
        match cut {
            0 => self.fields.append(&span.fields),
            _ => cut_labels(&span.fields)
                .for_each(|(tag, text)| self.fields.push_text("", tag, text)),
        }
        span.state.identify();
        self.spans.push(OpenSpan {
            call_site: span.call_site,
            state: span.state,
            fields: first..self.fields.len(),
            cut,
        });
    }
}

/// Visits an event for each span to show, in the same order each time.
pub(crate) fn show(visit: &mut dyn FnMut(&Event<'_>)) {
    if table::shards().is_empty() {
        return;
    }
    let (mut copy, deadline) = (OpenSpans::default(), Instant::now() + LOCK_TIMEOUT);
    for shard in table::shards() {
        copy.copy_shard(shard, deadline);
    }
    copy.spans.sort_unstable_by_key(|span| span.state.async_id);
    let mut frame = Frame::new("", "", 0, None);
    for span in copy.spans {
        let (state, site) = (&span.state, &span.call_site.site);
        (frame.name, frame.cat, frame.ts) = (site.name, site.cat, life::nanos(state.start.ticks));
        let detail = frame.detail.get_or_insert_default();
        detail.clear();
        read_parts(detail, copy.fields.range(span.fields));
        detail.note_cut(span.cut);
        life::describe(state, span.call_site, None, |part| {
            read_parts(detail, [part])
        });
        let id = state.async_id;
        visit(&frame.event(Kind::AsyncOpen { id }, state.start.tid));
    }
}

/// Does what the collector does with the same parts from a ring.
pub(super) fn read_parts<'a>(detail: &mut Detail, parts: impl IntoIterator<Item = Arg<'a>>) {
    for Arg(key, value) in parts {
        let (tag, words, text) = match value {
            Value::Words(tag, words) => (tag, words, &[][..]),
            Value::Bytes(tag, text) => (tag, [0; 2], text),
            Value::Display(_) | Value::Debug(_) => unreachable!("a buffer holds them as text"),
        };
        detail.take_part(
            tag,
            || key,
            words,
            || String::from_utf8_lossy(text).into_owned(),
        );
    }
}
