//! The table as a reader sees it: the spans that are alive between their slices, as open async spans.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ringtrace_writer::{Event, Kind};

use super::slice::Moment;
use super::table::{self, History, Live, Shard};
use crate::collect::frame::{CUT_LABEL_BYTES, Frame, MAX_OPEN_BYTES};
use ringtrace_core::clock::{self, Segment};
use ringtrace_core::record::entry::{Arg, Value};
use ringtrace_core::record::slot::part;
use ringtrace_core::site::Site;

/// Above every ticket's serial number.
const FIRST_ID: u64 = 1 << 47;
/// How long one visit of the table goes on waiting for locks. Their holder may have crashed.
const PATIENCE: Duration = Duration::from_millis(250);

/// Has the spans that were last shown record their ends: the file that shows them is final.
pub(crate) fn pin() {
    each_history(|history| history.pinned |= history.shown);
}

/// Has every span forget its past.
pub(crate) fn clear() {
    each_history(|history| {
        *history = History {
            entered: history.entered,
            strays: history.strays,
            since: Moment {
                ticks: 0,
                ..history.since
            },
            is_async: history.is_async,
            counted: history.counted,
            ..History::default()
        }
    });
}

pub(super) fn id_of(history: &mut History) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(FIRST_ID);
    if history.id == 0 {
        // Relaxed: only uniqueness matters.
        history.id = NEXT.fetch_add(1, Ordering::Relaxed);
    }
    history.id
}

fn each_history(mut change: impl FnMut(&mut History)) {
    // A target that has no clock has no spans either.
    if table::shards().is_empty() {
        return;
    }
    let deadline = Instant::now() + PATIENCE;
    for mut places in table::shards()
        .iter()
        .filter_map(|shard| shard.lock_before(deadline))
    {
        places.iter_mut().for_each(|live| change(&mut live.history));
    }
}

/// In its first entry a span is an open slice already, and in the async style it has records of its own.
fn is_shown(Live { history, .. }: &Live) -> bool {
    history.traced && !history.is_async && (history.entered <= history.strays || history.exited)
}

struct Open {
    id: u64,
    site: &'static Site,
    since: Moment,
    items: Range<usize>,
    /// The bytes of its fields that had no place.
    cut: usize,
}

struct Item {
    key: &'static str,
    tag: u8,
    words: Option<[u64; 2]>,
    text: Range<usize>,
}

/// Passes the fields of `live` to `visit` and adds their size to `used`. If that would pass the limit, it
/// passes only the start of a name and a category. Returns the bytes left out.
fn fields_that_fit(
    live: &Live,
    used: &mut usize,
    mut visit: impl FnMut(&'static str, u8, Option<[u64; 2]>, &[u8]),
) -> usize {
    let (text, items) = live.fields.size();
    let size = text + items * size_of::<Item>();
    let (fits, before) = (*used + size <= MAX_OPEN_BYTES, *used);
    for Arg(key, value) in live.fields.iter() {
        let (tag, words, bytes) = match value {
            Value::Words(tag, words) if fits => (tag, Some(words), &[][..]),
            Value::Bytes(tag, bytes) if fits => (tag, None, bytes),
            Value::Bytes(tag @ (part::NAME | part::CAT), bytes) => {
                (tag, None, bytes.get(..CUT_LABEL_BYTES).unwrap_or(bytes))
            }
            _ => continue,
        };
        *used += size_of::<Item>() + bytes.len();
        visit(key, tag, words, bytes);
    }
    size - (*used - before)
}

/// A flat copy of the spans to show.
#[derive(Default)]
struct Copy {
    spans: Vec<Open>,
    items: Vec<Item>,
    text: Vec<u8>,
    /// The size of `items` and `text`.
    used: usize,
}

impl Copy {
    /// Makes room without the lock, and copies under it once all fits (rule 8).
    fn take(&mut self, shard: &Shard, deadline: Instant) {
        while let Some(mut places) = shard.lock_before(deadline) {
            let (mut spans, mut items, mut text, mut used) = (0, 0, 0, self.used);
            for live in places.iter_mut().filter(|live| is_shown(live)) {
                spans += 1;
                fields_that_fit(live, &mut used, |_, _, _, bytes| {
                    (items, text) = (items + 1, text + bytes.len());
                });
            }
            if spans <= self.spans.spare_capacity_mut().len()
                && items <= self.items.spare_capacity_mut().len()
                && text <= self.text.spare_capacity_mut().len()
            {
                return places.iter_mut().for_each(|live| self.add(live));
            }
            drop(places);
            self.spans.reserve(2 * spans);
            self.items.reserve(2 * items);
            self.text.reserve(2 * text);
        }
    }

    fn add(&mut self, live: &mut Live) {
        live.history.shown = is_shown(live);
        if !live.history.shown {
            return;
        }
        if live.history.since.ticks == 0 {
            live.history.since.ticks = clock::ticks();
        }
        let first = self.items.len();
        let cut = fields_that_fit(live, &mut self.used, |key, tag, words, bytes| {
            let text = self.text.len()..self.text.len() + bytes.len();
            self.text.extend_from_slice(bytes);
            self.items.push(Item {
                key,
                tag,
                words,
                text,
            });
        });
        self.spans.push(Open {
            id: id_of(&mut live.history),
            site: live.site,
            since: live.history.since,
            items: first..self.items.len(),
            cut,
        });
    }
}

pub(crate) fn show(visit: &mut dyn FnMut(&Event<'_>)) {
    if table::shards().is_empty() {
        return;
    }
    let (mut copy, deadline) = (Copy::default(), Instant::now() + PATIENCE);
    for shard in table::shards() {
        copy.take(shard, deadline);
    }
    copy.spans.sort_unstable_by_key(|span| span.id);
    let mut segment = Segment::EMPTY;
    let mut frame = Frame::new("", "", 0, None);
    for Open {
        id,
        site,
        since,
        items,
        cut,
    } in copy.spans
    {
        if !segment.covers(since.ticks) {
            segment = clock::segment_at(since.ticks);
        }
        (frame.name, frame.cat, frame.ts) = (site.name, site.cat, segment.nanos_at(since.ticks));
        let detail = frame.detail.get_or_insert_default();
        detail.clear();
        for Item {
            key,
            tag,
            words,
            text,
        } in &copy.items[items]
        {
            let text = || String::from_utf8_lossy(&copy.text[text.clone()]).into_owned();
            detail.take_part(*tag, || key, words.unwrap_or_default(), text);
        }
        detail.note_cut(cut);
        visit(&frame.event(Kind::AsyncOpen { id }, since.tid));
    }
}
