//! The open spans, by id. The registry's own extensions cost several times as much, and the writer could
//! not list them.
//!
//! The table is split into shards with a lock each. A thread holds a lock only to copy: it neither waits
//! nor runs a formatter under it. A forked child starts with an empty table.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::fields::{KEPT_TEXT, gate_of, label};
use super::spin_lock::{Guard, SpinLock};
use crate::os::PerProcess;
use ringtrace_core::gate::Gate;
use ringtrace_core::record::cross_thread::{AsyncSpan, Flow};
use ringtrace_core::record::entry::{Arg, PartBuffer, Value};
use ringtrace_core::record::slot::part;
use ringtrace_core::site::Site;
use ringtrace_writer::chrome::FIRST_LAYER_ID;

const SHARD_BITS: u32 = 9;
/// The registry counts the reuses of its slots in this many high bits of an id. Leaving them out keeps a
/// thread on the same few shards. Only speed depends on it.
const GENERATION_BITS: u32 = 13;
/// The boxes that a shard keeps for later spans.
const SPARES: usize = 2;
/// How long one visit of the table by a reader goes on waiting for locks. Their holder may have crashed.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_millis(250);

static NO_SITE: Site = Site::new("", "", "", 0);
static SHARDS: PerProcess<Box<Shards>> = PerProcess::new(|| {
    // Too large for the stack of whichever thread comes first.
    let shards: Box<[_]> = (0..1 << SHARD_BITS).map(|_| SpinLock::default()).collect();
    shards.try_into().unwrap_or_else(|_| unreachable!())
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Key {
    /// 0 in an unused [`SpanData`].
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

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SpanState {
    /// Where the span is shown to begin: at its first slice, or when a reader first saw it. The ticks
    /// are 0 until then, since a third clock read for each span would cost a quarter more. In the
    /// tasks style it is the span's creation.
    pub start: Moment,
    /// Where its latest slice began. The `tid` is 0 if it has had none.
    pub slice_start: Moment,
    /// When that slice ended, or 0.
    pub slice_end: u64,
    /// 0 until [`Self::async_id`] is called.
    pub async_id: u64,
    /// In the tasks style: its number, its parent's and its parent's id in the registry. Each may be 0.
    pub task: u64,
    pub parent_task: u64,
    pub parent_span: u64,
    /// Also in that style: the ticks for which it has been entered, and how often that was while it was traced.
    pub busy: u64,
    pub entries: u32,
    /// Its entries that are open, on all threads.
    pub open_entries: u32,
    /// How many of those were exited on another thread, and wait for their own to end them.
    pub remote_exits: u32,
    pub is_async: bool,
    /// It was created or entered while it was traced, since the last `clear_trace`.
    pub traced: bool,
    /// An entry has ended, so no open slice covers the whole span.
    pub exited: bool,
    /// The profile has counted the call.
    pub call_counted: bool,
    /// It has values from `Span::record` that some slice has yet to show.
    pub unwritten_values: bool,
    /// The latest trailer or snapshot showed it open.
    pub shown_open: bool,
    /// A finished file shows it open, so its close has to be recorded.
    pub pinned: bool,
    /// Only its children keep it open.
    pub only_held: bool,
    /// The reader has ended it for that reason.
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

    /// Its id wherever a span that is not of the async style is shown as an async span.
    pub fn async_id(&mut self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(FIRST_LAYER_ID);
        if self.async_id == 0 {
            // Relaxed: only uniqueness matters.
            self.async_id = NEXT.fetch_add(1, Ordering::Relaxed);
        }
        self.async_id
    }
}

/// All that the layer keeps for an open span.
pub(super) struct SpanData {
    pub key: Key,
    pub site: &'static Site,
    pub state: SpanState,
    pub fields: PartBuffer,
    /// Set in the async style, once the span has been traced.
    pub async_span: Option<AsyncSpan>,
    /// Arrows that end at its next entry.
    pub arrows: Vec<Flow>,
}

impl Default for SpanData {
    fn default() -> Self {
        Self {
            key: Key::default(),
            site: &NO_SITE,
            state: SpanState::default(),
            fields: PartBuffer::new(),
            async_span: None,
            arrows: Vec::new(),
        }
    }
}

impl SpanData {
    #[inline]
    pub fn gate(&self) -> Gate {
        gate_of(self.site, &self.fields)
    }

    pub fn name(&self) -> &str {
        label(&self.fields, part::NAME).unwrap_or(self.site.name)
    }
}

type Shards = [SpinLock<Shard>; 1 << SHARD_BITS];

/// Most spans are short, so the newest is kept outside the map, where it needs no search.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "the boxes are what is reused")]
pub(super) struct Shard {
    newest: SpanData,
    older: HashMap<Key, Box<SpanData>, BuildHasherDefault<KeyHasher>>,
    spare: Vec<Box<SpanData>>,
}

impl Shard {
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut SpanData> {
        let newest = Some(&mut self.newest).filter(|span| span.key.span != 0);
        newest
            .into_iter()
            .chain(self.older.values_mut().map(|span| &mut **span))
    }

    #[inline(always)]
    fn find(&mut self, key: Key) -> Option<&mut SpanData> {
        if self.newest.key == key {
            Some(&mut self.newest)
        } else {
            self.find_older(key)
        }
    }

    #[inline(never)]
    fn find_older(&mut self, key: Key) -> Option<&mut SpanData> {
        self.older.get_mut(&key).map(|span| &mut **span)
    }

    #[inline(never)]
    fn move_newest_to_older(&mut self) {
        let moved = self.take_newest();
        self.older.insert(moved.key, moved);
    }

    #[inline(never)]
    fn take(
        &mut self,
        key: Key,
        needs_finish: &dyn Fn(&SpanData) -> bool,
    ) -> Option<Box<SpanData>> {
        if self.newest.key == key {
            return Some(self.take_newest());
        }
        let span = self.older.remove(&key)?;
        if self.older.capacity() > 16 + 8 * self.older.len() {
            self.older.shrink_to(2 * self.older.len());
        }
        if needs_finish(&span) {
            return Some(span);
        }
        self.keep_spare(span);
        None
    }

    fn take_newest(&mut self) -> Box<SpanData> {
        let mut span = self.spare.pop().unwrap_or_default();
        std::mem::swap(&mut *span, &mut self.newest);
        span
    }

    fn keep_spare(&mut self, mut span: Box<SpanData>) {
        if self.spare.len() < SPARES {
            span.key.span = 0;
            span.fields.clear(KEPT_TEXT);
            self.spare.push(span);
        }
    }
}

#[derive(Default)]
struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word) * 0xf135_7aea_2e62_a9c5;
        self.0 = (product >> 64) as u64 ^ product as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[inline(always)]
fn lock(shards: &'static Shards, key: Key) -> Guard<'static, Shard> {
    shard_of(shards, key).lock()
}

#[inline(always)]
fn shard_of(shards: &'static Shards, key: Key) -> &'static SpinLock<Shard> {
    let mixed =
        (key.span << GENERATION_BITS >> GENERATION_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    &shards[(mixed >> (u64::BITS - SHARD_BITS)) as usize]
}

/// Empty until a span has been recorded.
#[inline]
pub(super) fn shards() -> &'static [SpinLock<Shard>] {
    SHARDS.existing().map_or(&[], |shards| &shards[..])
}

/// Adds a span, which `fill` completes. Nothing happens if another thread has just added it.
#[inline]
pub(super) fn insert(key: Key, site: &'static Site, fill: impl FnOnce(&mut SpanData)) {
    let shard = &mut *lock(SHARDS.get(), key);
    if shard.newest.key == key || !shard.older.is_empty() && shard.find_older(key).is_some() {
        return;
    }
    if shard.newest.key.span != 0 {
        shard.move_newest_to_older();
    }
    let span = &mut shard.newest;
    (span.key, span.site, span.state) = (key, site, SpanState::default());
    fill(span);
}

#[inline(always)]
pub(super) fn with<T>(key: Key, work: impl FnOnce(&mut SpanData) -> T) -> Option<T> {
    let shard = &mut *lock(SHARDS.existing()?, key);
    Some(work(shard.find(key)?))
}

/// [`with`], for a reader.
pub(super) fn with_before<T>(
    deadline: Instant,
    key: Key,
    work: impl FnOnce(&mut SpanData) -> T,
) -> Option<T> {
    let shard = &mut *shard_of(SHARDS.existing()?, key).lock_before(deadline)?;
    Some(work(shard.find(key)?))
}

/// Whether the span's lock cannot be had after a short wait.
pub(super) fn stays_locked(key: Key) -> bool {
    let deadline = Instant::now() + Duration::from_micros(100);
    (SHARDS.existing()).is_some_and(|shards| shard_of(shards, key).lock_before(deadline).is_none())
}

/// Every span, and whether `test` holds for it. It does not allocate under a lock (rule 8).
pub(super) fn list(test: fn(&SpanData) -> bool) -> Vec<(Key, bool)> {
    let mut spans = Vec::new();
    // A target that has no clock has no spans either.
    if shards().is_empty() {
        return spans;
    }
    let deadline = Instant::now() + LOCK_TIMEOUT;
    for shard in shards() {
        while let Some(mut shard) = shard.lock_before(deadline) {
            let count = shard.iter_mut().count();
            if count <= spans.spare_capacity_mut().len() {
                spans.extend(shard.iter_mut().map(|span| (span.key, test(span))));
                break;
            }
            drop(shard);
            spans.reserve(2 * count);
        }
    }
    spans
}

/// Removes a span. It is returned if `needs_finish` holds, as it must for one with an async span or
/// arrows: those may not be dropped under the lock.
#[inline]
pub(super) fn remove(key: Key, needs_finish: impl Fn(&SpanData) -> bool) -> Option<Box<SpanData>> {
    let shard = &mut *lock(SHARDS.existing()?, key);
    if shard.newest.key == key && !needs_finish(&shard.newest) {
        shard.newest.key.span = 0;
        shard.newest.fields.clear(KEPT_TEXT);
        return None;
    }
    shard.take(key, &needs_finish)
}

/// Takes back what [`remove`] returned, to reuse its memory.
pub(super) fn recycle(span: Box<SpanData>) {
    lock(SHARDS.get(), span.key).keep_spare(span);
}
