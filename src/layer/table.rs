//! The spans that are alive, by id. The registry's own extensions cost several times as much, and the
//! writer could not list them.
//!
//! A thread holds a shard's lock only to copy: it neither waits nor runs a formatter under it. A
//! reader waits for a lock only so long (see `open_spans`), and a forked child starts with an empty table.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};

use super::fields::Fields;
use super::latch::{Guard, Latch};
use super::slice::Moment;
use crate::os::PerProcess;
use ringtrace_core::gate::Gate;
use ringtrace_core::record::handoff::{AsyncSpan, Flow};
use ringtrace_core::record::slot::part;
use ringtrace_core::site::Site;

const SHARD_BITS: u32 = 9;
/// The registry counts the reuses of a place in this many high bits of an id. Leaving them out keeps a
/// thread on the same few shards. Only speed depends on it.
const GENERATION_BITS: u32 = 13;
/// The boxes that a shard keeps for later spans.
const SPARES: usize = 2;

static NOWHERE: Site = Site::new("", "", "", 0);
static SHARDS: PerProcess<Box<Shards>> = PerProcess::new(|| {
    // Too large for the stack of whichever thread comes first.
    let shards: Box<[Shard]> = (0..1 << SHARD_BITS).map(|_| Shard::default()).collect();
    shards.try_into().unwrap_or_else(|_| unreachable!())
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Key {
    /// 0 in a vacant place.
    pub span: u64,
    pub layer: u64,
}

/// What has happened to a span.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History {
    /// Where its life is shown to begin: at its first slice, or when a reader first saw it. The ticks
    /// are 0 until then, since a third clock read for each span would cost a quarter more.
    pub since: Moment,
    /// Where its latest slice began, with no track if it has none.
    pub begun: Moment,
    /// When that slice ended, or 0.
    pub ended: u64,
    /// Its id as an async span, once it has needed one.
    pub id: u64,
    /// Its entries that are open, on all threads.
    pub entered: u32,
    /// Those of them that were exited on another thread.
    pub strays: u32,
    pub is_async: bool,
    /// It was made or entered while it was traced, since the last `clear_trace`.
    pub traced: bool,
    /// An entry has ended, so it is more than one slice.
    pub exited: bool,
    /// The profile has counted the call.
    pub counted: bool,
    /// It has values that were recorded late, and that no slice has shown.
    pub news: bool,
    /// The latest tail showed it.
    pub shown: bool,
    /// A finished file shows it open.
    pub pinned: bool,
}

impl History {
    #[inline(always)]
    pub fn begin_slice(&mut self, now: Moment) {
        (self.begun, self.ended) = (now, 0);
        if self.since.ticks == 0 {
            self.since = now;
        }
    }
}

/// A span that is alive.
pub(super) struct Live {
    pub key: Key,
    pub site: &'static Site,
    pub history: History,
    pub fields: Fields,
    /// In the async style, once it was traced.
    pub life: Option<AsyncSpan>,
    /// Arrows that end at its next entry.
    pub arrows: Vec<Flow>,
}

impl Default for Live {
    fn default() -> Self {
        Self {
            key: Key::default(),
            site: &NOWHERE,
            history: History::default(),
            fields: Fields::default(),
            life: None,
            arrows: Vec::new(),
        }
    }
}

impl Live {
    /// The gate, which does not trace if its category is turned away.
    #[inline]
    pub fn gate(&self) -> Gate {
        gate_of(self.site, &self.fields)
    }

    pub fn name(&self) -> &str {
        self.fields.label(part::NAME).unwrap_or(self.site.name)
    }
}

#[inline]
pub(super) fn gate_of(site: &Site, fields: &Fields) -> Gate {
    match fields.label(part::CAT) {
        None => Gate::at(site),
        Some(cat) => Gate::of_category(cat),
    }
}

pub(super) type Shard = Latch<Places>;
type Shards = [Shard; 1 << SHARD_BITS];

/// Most spans are short, so the newest has a place that needs no search.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "the boxes are what is reused")]
pub(super) struct Places {
    newest: Live,
    older: HashMap<Key, Box<Live>, BuildHasherDefault<Mix>>,
    spare: Vec<Box<Live>>,
}

impl Places {
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Live> {
        let newest = Some(&mut self.newest).filter(|live| live.key.span != 0);
        newest
            .into_iter()
            .chain(self.older.values_mut().map(|live| &mut **live))
    }

    #[inline(never)]
    fn find_older(&mut self, key: Key) -> Option<&mut Live> {
        self.older.get_mut(&key).map(|live| &mut **live)
    }

    #[inline(never)]
    fn vacate_newest(&mut self) {
        let moved = self.take_newest();
        self.older.insert(moved.key, moved);
    }

    #[inline(never)]
    fn take(&mut self, key: Key, work_left: &dyn Fn(&Live) -> bool) -> Option<Box<Live>> {
        if self.newest.key == key {
            return Some(self.take_newest());
        }
        let live = self.older.remove(&key)?;
        if self.older.capacity() > 16 + 8 * self.older.len() {
            self.older.shrink_to(2 * self.older.len());
        }
        if work_left(&live) {
            return Some(live);
        }
        self.keep_spare(live);
        None
    }

    fn take_newest(&mut self) -> Box<Live> {
        let mut live = self.spare.pop().unwrap_or_default();
        std::mem::swap(&mut *live, &mut self.newest);
        live
    }

    fn keep_spare(&mut self, mut live: Box<Live>) {
        if self.spare.len() < SPARES {
            live.key.span = 0;
            live.fields.clear();
            self.spare.push(live);
        }
    }
}

#[derive(Default)]
struct Mix(u64);

impl Hasher for Mix {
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
fn lock(shards: &'static Shards, key: Key) -> Guard<'static, Places> {
    let mixed =
        (key.span << GENERATION_BITS >> GENERATION_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    shards[(mixed >> (u64::BITS - SHARD_BITS)) as usize].lock()
}

/// None, until a span has been recorded.
#[inline]
pub(super) fn shards() -> &'static [Shard] {
    SHARDS.existing().map_or(&[], |shards| &shards[..])
}

/// Adds a span, which `fill` completes. Nothing happens if another thread has just added it.
#[inline]
pub(super) fn insert(key: Key, site: &'static Site, fill: impl FnOnce(&mut Live)) {
    let places = &mut *lock(SHARDS.get(), key);
    if places.newest.key == key || !places.older.is_empty() && places.find_older(key).is_some() {
        return;
    }
    if places.newest.key.span != 0 {
        places.vacate_newest();
    }
    let live = &mut places.newest;
    (live.key, live.site, live.history) = (key, site, History::default());
    fill(live);
}

#[inline(always)]
pub(super) fn with<T>(key: Key, work: impl FnOnce(&mut Live) -> T) -> Option<T> {
    let places = &mut *lock(SHARDS.existing()?, key);
    let live = if places.newest.key == key {
        &mut places.newest
    } else {
        places.find_older(key)?
    };
    Some(work(live))
}

/// Removes a span. It is handed over if it has `work_left`, as it must while it holds a life or arrows.
#[inline]
pub(super) fn remove(key: Key, work_left: impl Fn(&Live) -> bool) -> Option<Box<Live>> {
    let places = &mut *lock(SHARDS.existing()?, key);
    if places.newest.key == key && !work_left(&places.newest) {
        places.newest.key.span = 0;
        places.newest.fields.clear();
        return None;
    }
    places.take(key, &work_left)
}

/// Takes back what [`remove`] handed over, for its buffers.
pub(super) fn recycle(live: Box<Live>) {
    lock(SHARDS.get(), live.key).keep_spare(live);
}

pub(super) fn keys_of(layer: u64) -> Vec<Key> {
    let mut keys = Vec::new();
    for shard in shards() {
        let mut places = shard.lock();
        let all = places.iter_mut().map(|live| live.key);
        keys.extend(all.filter(|key| key.layer == layer));
    }
    keys
}
