//! A thread's side of its track: what is admitted, and what is refused and counted.
//!
//! The ring always has a free record for the end of each open span (rule 2).

use std::sync::Arc;

use super::entry::{Entry, Layout};
use super::os_thread::OsThread;
use super::registry::Registry;
use super::ring::{Producer, RingConfig};
use super::slot::Slot;
use super::track::Track;
use crate::clock;

/// Rings that one track may have unread. At this many, a change of capacity waits for a reader.
const MAX_RINGS: usize = 8;
/// The records that a registered thread has ready: 64 KiB.
const TOUCHED_RECORDS: usize = 2048;
/// A waiter gives up after this many passes if they gave the pool nothing back: its limit leaves no room for the event.
const PASSES_FOR_ROOM: u64 = 16;
/// While they do, other threads are taking the room first, and it tries this many times.
const TRIES_FOR_ROOM: usize = 256;

pub(crate) struct Recorder {
    ring: Producer,
    /// The ring's count at which it is full, as far as is known. 0 sends the next event down the slow path.
    limit: u64,
    /// One for each open span.
    reserved_ends: usize,
    /// The last event was refused.
    in_hole: bool,
    registry: &'static Registry,
    track: Arc<Track>,
    config: RingConfig,
    config_version: u32,
    /// A newer ring configuration, which has to wait.
    next_config: Option<RingConfig>,
    name: Option<Arc<str>>,
    /// Each new ring is to be touched.
    touches: bool,
}

impl Recorder {
    /// A new track, or `None` at the limit of tracks, or if its ring cannot be made. `identity` gives its number and name.
    pub fn new(
        registry: &'static Registry,
        may_wait: bool,
        identity: impl FnOnce() -> (u32, Option<Arc<str>>),
    ) -> Option<Self> {
        let mut reserved = registry.reserve_track();
        if !reserved && may_wait && registry.backpressure.is_on() {
            // Only a closed track is worth waiting for: a live thread may keep its own for ever.
            let mut settled = || {
                let hopeless = !registry.has_closed_track();
                reserved = registry.reserve_track();
                reserved || hopeless
            };
            // Tested first without the waiters' lock, which every refused event would take.
            if !settled() {
                registry.backpressure.wait(u64::MAX, settled);
            }
        }
        if !reserved {
            return None;
        }
        let (id, name) = identity();
        let (config, config_version) = registry.ring_config();
        let Some((ring, consumer)) = config.make(id, &registry.pool) else {
            registry.unreserve_track();
            return None;
        };
        let track = Arc::new(Track::new(id, OsThread::current()));
        track.begin_hole(clock::ticks());
        track.hand_over(consumer);
        let mut recorder = Self {
            ring,
            limit: 0,
            reserved_ends: 0,
            in_hole: false,
            registry,
            track,
            config,
            config_version,
            next_config: None,
            name: None,
            touches: false,
        };
        if let Some(name) = name {
            recorder.rename(name);
        }
        registry.add(&recorder.track);
        Some(recorder)
    }

    pub fn track(&self) -> &Arc<Track> {
        &self.track
    }

    pub fn rename(&mut self, name: Arc<str>) {
        if self.name.as_ref() != Some(&name) {
            self.ring.note_name(&name);
            self.track.rename(Arc::clone(&name));
            self.name = Some(name);
        }
    }

    /// Takes the page faults of this ring's first records and of the pool's now, and those of each later ring when it is
    /// made.
    pub fn touch(&mut self) {
        self.touches = true;
        self.registry.pool.touch();
        self.ring.touch(TOUCHED_RECORDS);
    }

    /// Moves to a new ring if the ring configuration has changed. Returns false while that move has to wait.
    #[inline]
    pub fn follow_config(&mut self) -> bool {
        (self.next_config.is_none() && self.config_version == self.registry.config_version())
            || self.change_ring()
    }

    #[cold]
    fn change_ring(&mut self) -> bool {
        if self.config_version != self.registry.config_version() {
            let (config, version) = self.registry.ring_config();
            self.config_version = version;
            self.next_config = Some(config).filter(|config| *config != self.config);
        }
        let possible = |config: &mut RingConfig| {
            self.reserved_ends <= config.capacity && self.track.rings() < MAX_RINGS
        };
        if let Some(config) = self.next_config.take_if(possible)
            && let Some((mut ring, consumer)) = config.make(self.track.id, &self.registry.pool)
        {
            if ring.make_room(self.reserved_ends) < self.reserved_ends {
                self.next_config = Some(config);
                return false;
            }
            (self.ring, self.config, self.limit) = (ring, config, 0);
            self.ring.note_depth(self.reserved_ends);
            if let Some(name) = &self.name {
                self.ring.note_name(name);
            }
            if self.touches {
                self.ring.touch(TOUCHED_RECORDS);
            }
            self.track.hand_over(consumer);
        }
        self.next_config.is_none()
    }

    /// The spans that are open: the depth of the next one.
    #[inline(always)]
    pub fn depth(&self) -> usize {
        self.reserved_ends
    }

    /// Whether `need` records are known to be free, beyond the reserved ones.
    #[inline(always)]
    fn has_room(&self, need: usize) -> bool {
        self.ring.count() + (self.reserved_ends + need) as u64 <= self.limit
    }

    /// The inline path: [`Recorder::try_push_entry`], but it also gives up at a text that a black box may lack.
    #[inline(always)]
    pub fn try_push(&mut self, entry: &Entry<'_>, ticks: impl FnOnce() -> u64) -> Option<u64> {
        let layout = entry.layout();
        let slots = layout.slots();
        if !self.has_room(slots + usize::from(entry.opens())) {
            return None;
        }
        if let Some(is_known) = self.ring.recent_texts() {
            crate::gate::out_of_line();
            // Without arguments the fast path is nearly as quick, and the call site stays small enough to inline.
            if entry.parts.is_empty() || !layout.all_static_texts(is_known) {
                return None;
            }
        }
        self.try_write(entry, slots, ticks)
    }

    /// Writes an event for which there is room, unless it would pass the end of a block.
    #[inline(always)]
    fn try_write(
        &mut self,
        entry: &Entry<'_>,
        slots: usize,
        ticks: impl FnOnce() -> u64,
    ) -> Option<u64> {
        let ticks = self.ring.try_write(
            slots,
            #[inline(always)]
            |cursor| {
                let ticks = ticks();
                entry.layout().write(cursor, slots, ticks, None);
                ticks
            },
        )?;
        self.reserved_ends += usize::from(entry.opens());
        self.ring.publish();
        Some(ticks)
    }

    /// The slow path. Returns the event's ticks, or `None` if it was refused and counted.
    #[inline]
    pub fn push(&mut self, entry: &Entry<'_>, may_wait: impl FnOnce() -> bool) -> Option<u64> {
        let layout = entry.layout();
        let slots = layout.slots();
        let need = slots + usize::from(entry.opens());
        let admitted =
            (self.has_room(need) || self.find_room(need, may_wait)) && self.intern_all(&layout);
        if !admitted {
            self.refuse(entry.weight());
            return None;
        }
        let drops = std::mem::take(&mut self.in_hole).then(|| self.track.dropped());
        self.reserved_ends += usize::from(entry.opens());
        // Read this late, so that the span does not include the search for room.
        let ticks = entry.stamp.unwrap_or_else(clock::ticks);
        (self.ring).write(slots, |cursor| layout.write(cursor, slots, ticks, drops));
        self.ring.publish();
        Some(ticks)
    }

    /// Pushes a record that is no event, if there is room and no span has just been refused. It neither waits nor counts.
    pub fn push_note(&mut self, entry: &Entry<'_>) {
        if !self.in_hole && (self.has_room(1) || self.find_room(1, || false)) {
            self.push(entry, || false);
        }
    }

    /// The fast path: pushes an event that needs no formatting and is known to fit in the block. Returns its ticks.
    #[inline(always)]
    pub fn try_push_entry(&mut self, entry: &Entry<'_>) -> Option<u64> {
        let layout = entry.layout();
        let slots = layout.slots();
        if !(self.has_room(slots + usize::from(entry.opens())) && self.intern_all(&layout)) {
            return None;
        }
        self.ring.leave_full_block();
        self.try_write(
            entry,
            slots,
            #[inline(always)]
            || entry.stamp.unwrap_or_else(clock::ticks),
        )
    }

    #[inline(always)]
    fn intern_all(&mut self, layout: &Layout<'_>) -> bool {
        self.ring.is_in_memory() || layout.all_static_texts(|text| self.ring.intern(text))
    }

    #[cold]
    fn find_room(&mut self, need: usize, may_wait: impl FnOnce() -> bool) -> bool {
        let (registry, need) = (self.registry, need + self.reserved_ends);
        let has_room = |this: &mut Self| {
            let free = this.ring.make_room(need);
            this.limit = this.ring.count() + free as u64;
            free >= need
        };
        if has_room(self) {
            return true;
        }
        let Registry {
            backpressure, pool, ..
        } = registry;
        if backpressure.is_on() && need <= self.ring.most_room() && may_wait() {
            for _ in 0..TRIES_FOR_ROOM {
                let returned = pool.returned_bytes();
                if backpressure.wait(PASSES_FOR_ROOM, || has_room(self)) {
                    return true;
                } else if pool.returned_bytes() == returned {
                    break;
                }
            }
        }
        false
    }

    /// Counts events that were not admitted.
    pub fn refuse(&mut self, count: u64) {
        if count > 0 && !std::mem::replace(&mut self.in_hole, true) {
            self.track.begin_hole(clock::ticks());
        }
        self.limit = 0;
        let total = self.track.count_drops(count);
        self.ring.note_drops(total);
    }

    /// Ends the innermost span, in the record that its begin reserved.
    #[inline(always)]
    pub fn end(&mut self, ticks: u64, lost_args: bool) {
        // Nothing is reserved for a span that began before a fork.
        if let Some(reserved_ends) = self.reserved_ends.checked_sub(1) {
            self.reserved_ends = reserved_ends;
            self.ring.put(Slot::end(ticks, lost_args));
            self.ring.publish();
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.track.thread.note_end();
        self.registry.close(&self.track);
    }
}
