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
    /// A new track, or `None` at the limit of tracks, or when memory has run out. `identity` gives its number and name.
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
        let Some((ring, consumer)) = config.make(id) else {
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

    /// Takes the page faults of this ring now, and of each later one when it is made.
    pub fn touch(&mut self) {
        self.touches = true;
        self.ring.touch();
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
            && let Some((ring, consumer)) = config.make(self.track.id)
        {
            (self.ring, self.config, self.limit) = (ring, config, 0);
            self.ring.note_depth(self.reserved_ends);
            if let Some(name) = &self.name {
                self.ring.note_name(name);
            }
            if self.touches {
                self.ring.touch();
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

    /// The inline path: [`Recorder::try_push_entry`], but it also gives up at the ring's end, and at a text that a
    /// black box may lack.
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
        let ticks = self.ring.try_write(
            slots,
            #[inline(always)]
            |cursor| {
                let ticks = ticks();
                layout.write(cursor, slots, ticks, None);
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
        Some(self.write(entry, slots, drops))
    }

    /// The fast path: pushes an event that needs no formatting and is known to fit. Returns its ticks.
    #[inline(always)]
    pub fn try_push_entry(&mut self, entry: &Entry<'_>) -> Option<u64> {
        let layout = entry.layout();
        let slots = layout.slots();
        if !(self.has_room(slots + usize::from(entry.opens())) && self.intern_all(&layout)) {
            return None;
        }
        Some(self.write(entry, slots, None))
    }

    #[inline(always)]
    fn intern_all(&mut self, layout: &Layout<'_>) -> bool {
        self.ring.is_in_memory() || layout.all_static_texts(|text| self.ring.intern(text))
    }

    /// Writes an event for which there is room. `drops` is the track's count, after a hole.
    #[inline(always)]
    fn write(&mut self, entry: &Entry<'_>, slots: usize, drops: Option<u64>) -> u64 {
        self.reserved_ends += usize::from(entry.opens());
        // Read this late, so that the span does not include the search for room.
        let ticks = entry.stamp.unwrap_or_else(clock::ticks);
        self.ring.write(
            slots,
            #[inline(always)]
            |cursor| entry.layout().write(cursor, slots, ticks, drops),
        );
        self.ring.publish();
        ticks
    }

    #[cold]
    fn find_room(&mut self, need: usize, may_wait: impl FnOnce() -> bool) -> bool {
        let (ring, reserved_ends, limit) = (&self.ring, self.reserved_ends, &mut self.limit);
        let mut has_room = || {
            let free = ring.free();
            *limit = ring.count() + free as u64;
            free >= reserved_ends + need
        };
        let backpressure = &self.registry.backpressure;
        has_room()
            || (backpressure.is_on()
                && need + reserved_ends <= self.config.capacity
                && may_wait()
                && backpressure.wait(u64::MAX, has_room))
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
