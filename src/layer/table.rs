//! The open spans, by id. The registry's own extensions cost several times as much, and the writer could
//! not list them.
//!
//! The table is split into shards with a lock each. A thread holds a lock only to copy: it neither waits
//! nor runs a formatter under it. A forked child starts with an empty table.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::time::{Duration, Instant};

use super::fields::{KEPT_TEXT, gate_of, label};
use super::sites::CallSite;
use super::state::{SpanKey, SpanState, Tracking};
use crate::os::spin_lock::{Guard, SpinLock};
use crate::os::{PerProcess, never_waiting};
use ringtrace_core::gate::Gate;
use ringtrace_core::record::cross_thread::{AsyncSpan, Flow};
use ringtrace_core::record::entry::PartBuffer;
use ringtrace_core::record::slot::part;
use ringtrace_core::record::task;

const SHARD_BITS: u32 = 9;
/// The registry counts the reuses of its slots in this many high bits of an id. Leaving them out keeps a
/// thread on the same few shards. Only speed depends on it.
const GENERATION_BITS: u32 = 13;
/// The boxes that a shard keeps for later spans.
const SPARES: usize = 2;
/// How long one visit of the table by a reader goes on waiting for locks. Their holder may have crashed.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_millis(250);

static NO_SITE: CallSite = CallSite::none();
static SHARDS: PerProcess<Box<Shards>> = PerProcess::new(|| {
    // Too large for the stack of whichever thread comes first.
    let shards: Box<[_]> =
        never_waiting(|| (0..1 << SHARD_BITS).map(|_| SpinLock::default()).collect());
    shards.try_into().unwrap_or_else(|_| unreachable!())
});

/// All that the layer keeps for an open span.
pub(super) struct SpanData {
    pub key: SpanKey,
    pub call_site: &'static CallSite,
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
            key: SpanKey::default(),
            call_site: &NO_SITE,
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
        gate_of(&self.call_site.site, &self.fields)
    }

    pub fn name(&self) -> &str {
        label(&self.fields, part::NAME).unwrap_or(self.call_site.site.name)
    }

    /// Has its slices, from the next on, say that they are polls.
    pub fn make_task(&mut self) {
        let state = &mut self.state;
        (state.tracking, state.is_timed) = (Tracking::Task, true);
        task::with_parts(state.number(), state.start.ticks, state.parent, |parts| {
            parts.iter().for_each(|part| self.fields.push(*part))
        });
    }
}

type Shards = [SpinLock<Shard>; 1 << SHARD_BITS];

/// Most spans are short, so the newest is kept outside the map, where it needs no search.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "the boxes are what is reused")]
pub(super) struct Shard {
    newest: SpanData,
    older: HashMap<SpanKey, Box<SpanData>, BuildHasherDefault<KeyHasher>>,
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
    fn find(&mut self, key: SpanKey) -> Option<&mut SpanData> {
        if self.newest.key == key {
            Some(&mut self.newest)
        } else {
            self.find_older(key)
        }
    }

    #[inline(never)]
    fn find_older(&mut self, key: SpanKey) -> Option<&mut SpanData> {
        self.older.get_mut(&key).map(|span| &mut **span)
    }

    #[inline(never)]
    fn move_newest_to_older(&mut self) {
        never_waiting(|| {
            let moved = self.take_newest();
            self.older.insert(moved.key, moved);
        });
    }

    #[inline(never)]
    fn take(
        &mut self,
        key: SpanKey,
        needs_finish: &dyn Fn(&SpanData) -> bool,
    ) -> Option<Box<SpanData>> {
        if self.newest.key == key {
            return Some(self.take_newest());
        }
        let span = self.older.remove(&key)?;
        if self.older.capacity() > 16 + 8 * self.older.len() {
            never_waiting(|| self.older.shrink_to(2 * self.older.len()));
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
fn lock(shards: &'static Shards, key: SpanKey) -> Guard<'static, Shard> {
    shard_of(shards, key).lock()
}

#[inline(always)]
fn shard_of(shards: &'static Shards, key: SpanKey) -> &'static SpinLock<Shard> {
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
pub(super) fn insert(key: SpanKey, call_site: &'static CallSite, fill: impl FnOnce(&mut SpanData)) {
    let shard = &mut *lock(SHARDS.get(), key);
    if shard.newest.key == key || !shard.older.is_empty() && shard.find_older(key).is_some() {
        return;
    }
    if shard.newest.key.span != 0 {
        shard.move_newest_to_older();
    }
    let span = &mut shard.newest;
    (span.key, span.call_site, span.state) = (key, call_site, SpanState::default());
    fill(span);
}

#[inline(always)]
pub(super) fn with<T>(key: SpanKey, work: impl FnOnce(&mut SpanData) -> T) -> Option<T> {
    let shard = &mut *lock(SHARDS.existing()?, key);
    Some(work(shard.find(key)?))
}

/// [`with`], for a reader.
pub(super) fn with_before<T>(
    deadline: Instant,
    key: SpanKey,
    work: impl FnOnce(&mut SpanData) -> T,
) -> Option<T> {
    let shard = &mut *shard_of(SHARDS.existing()?, key).lock_before(deadline)?;
    Some(work(shard.find(key)?))
}

/// Whether the span's lock cannot be had after a short wait.
pub(super) fn stays_locked(key: SpanKey) -> bool {
    let deadline = Instant::now() + Duration::from_micros(100);
    (SHARDS.existing()).is_some_and(|shards| shard_of(shards, key).lock_before(deadline).is_none())
}

/// Every span, and what `describe` says of it. It does not allocate under a lock (rule 8).
pub(super) fn list<T>(describe: fn(&SpanData) -> T) -> Vec<(SpanKey, T)> {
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
                spans.extend(shard.iter_mut().map(|span| (span.key, describe(span))));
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
pub(super) fn remove(
    key: SpanKey,
    needs_finish: impl Fn(&SpanData) -> bool,
) -> Option<Box<SpanData>> {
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
