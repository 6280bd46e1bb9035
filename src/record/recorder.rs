//! A thread's side of its track: what is admitted, and what is refused and counted.
//!
//! The ring always has a free record for each end that the thread owes (rule 2).

use std::sync::Arc;

use super::entry::{Entry, Layout};
use super::registry::Registry;
use super::ring::{Plan, Producer};
use super::slot::Slot;
use super::track::Track;
use crate::clock;

/// Rings that one track may have unread. At this many, a change of capacity waits for a reader.
const MAX_RINGS: usize = 8;

pub(crate) struct Recorder {
    ring: Producer,
    /// The ring's count at which it is full, as far as is known. 0 sends the next event the careful way.
    limit: u64,
    /// Open spans.
    owed: usize,
    /// The last event was refused.
    in_hole: bool,
    registry: &'static Registry,
    track: Arc<Track>,
    plan: Plan,
    plan_version: u32,
    /// A newer plan, which has to wait.
    next_plan: Option<Plan>,
    name: Option<Arc<str>>,
    /// Each new ring is to be touched.
    touches: bool,
}

impl Recorder {
    /// A new track, or `None` if there is no place or memory for it. `identity` gives its number and name.
    pub fn new(
        registry: &'static Registry,
        may_wait: bool,
        identity: impl FnOnce() -> (u32, Option<Arc<str>>),
    ) -> Option<Self> {
        let mut placed = registry.take_place();
        if !placed && may_wait && registry.room.is_open() {
            // Only a closed track's place is worth waiting for: a live thread may keep its own for ever.
            let mut settled = || {
                let hopeless = !registry.has_closed_track();
                placed = registry.take_place();
                placed || hopeless
            };
            // Tested first without the waiting room's lock, which every refused event would take.
            if !settled() {
                registry.room.wait(u64::MAX, settled);
            }
        }
        if !placed {
            return None;
        }
        let (id, name) = identity();
        let (plan, plan_version) = registry.plan();
        let Some((ring, consumer)) = plan.make(id) else {
            registry.free_place();
            return None;
        };
        let track = Arc::new(Track::new(id));
        track.begin_hole(clock::ticks());
        track.hand_over(consumer);
        let mut recorder = Self {
            ring,
            limit: 0,
            owed: 0,
            in_hole: false,
            registry,
            track,
            plan,
            plan_version,
            next_plan: None,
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

    /// Moves to a new ring if the plan has changed. Returns false while that move has to wait.
    #[inline]
    pub fn follow_plan(&mut self) -> bool {
        (self.next_plan.is_none() && self.plan_version == self.registry.plan_version())
            || self.change_ring()
    }

    #[cold]
    fn change_ring(&mut self) -> bool {
        if self.plan_version != self.registry.plan_version() {
            let (plan, version) = self.registry.plan();
            self.plan_version = version;
            self.next_plan = Some(plan).filter(|plan| *plan != self.plan);
        }
        let possible =
            |plan: &mut Plan| self.owed <= plan.capacity && self.track.rings() < MAX_RINGS;
        if let Some(plan) = self.next_plan.take_if(possible)
            && let Some((ring, consumer)) = plan.make(self.track.id)
        {
            (self.ring, self.plan, self.limit) = (ring, plan, 0);
            self.ring.note_depth(self.owed);
            if let Some(name) = &self.name {
                self.ring.note_name(name);
            }
            if self.touches {
                self.ring.touch();
            }
            self.track.hand_over(consumer);
        }
        self.next_plan.is_none()
    }

    /// The spans that are open: the depth of the next one.
    #[inline(always)]
    pub fn depth(&self) -> usize {
        self.owed
    }

    /// Whether its records can point to texts without [`Recorder::introduce`].
    pub fn shares_our_memory(&self) -> bool {
        self.ring.shares_our_memory()
    }

    /// Makes `text` known to whoever will read the ring. False if there is no room for it.
    #[inline(always)]
    pub fn introduce(&mut self, text: &'static str) -> bool {
        self.ring.introduce(text)
    }

    /// Whether `need` records are known to be free, beyond the reserved ones.
    #[inline(always)]
    fn has_room(&self, need: usize) -> bool {
        self.ring.count() + (self.owed + need) as u64 <= self.limit
    }

    /// The quick way in, for an event whose texts are all introduced. False, with nothing done, if the
    /// careful way is needed.
    #[inline(always)]
    pub fn try_push<const PARTS: usize>(
        &mut self,
        opens: bool,
        head: impl FnOnce() -> Slot,
        parts: [Slot; PARTS],
    ) -> bool {
        let pushed = self.has_room(1 + PARTS + usize::from(opens))
            && self.ring.try_put(
                #[inline(always)]
                || head().with_parts(PARTS > 0),
                parts,
            );
        if pushed {
            self.owed += usize::from(opens);
            self.ring.publish();
        }
        pushed
    }

    /// The careful way in. Returns the event's ticks, or `None` if it was refused and counted.
    #[inline]
    pub fn push(&mut self, entry: &Entry<'_>, may_wait: impl FnOnce() -> bool) -> Option<u64> {
        let layout = entry.layout();
        let slots = layout.slots();
        let need = slots + usize::from(entry.opens());
        let admitted =
            (self.has_room(need) || self.find_room(need, may_wait)) && self.introduces(&layout);
        if !admitted {
            self.refuse(entry.weight());
            return None;
        }
        let drops = std::mem::take(&mut self.in_hole).then(|| self.track.dropped());
        Some(self.write(&layout, slots, entry.opens(), drops))
    }

    /// Like [`Recorder::try_push`], for any event that needs no formatting. Returns its ticks.
    #[inline(always)]
    pub fn try_push_entry(&mut self, entry: &Entry<'_>) -> Option<u64> {
        let layout = entry.layout();
        let slots = layout.slots();
        (self.has_room(slots + usize::from(entry.opens())) && self.introduces(&layout))
            .then(|| self.write(&layout, slots, entry.opens(), None))
    }

    #[inline(always)]
    fn introduces(&mut self, layout: &Layout<'_>) -> bool {
        self.ring.shares_our_memory() || layout.all_static_texts(|text| self.ring.introduce(text))
    }

    /// Writes an event for which there is room. `drops` is the track's count, after a hole.
    #[inline(always)]
    fn write(&mut self, layout: &Layout<'_>, slots: usize, opens: bool, drops: Option<u64>) -> u64 {
        self.owed += usize::from(opens);
        let ticks = clock::ticks();
        let head = layout.head(ticks).with_parts(slots > 1);
        self.ring
            .put(drops.map_or(head, |drops| head.after_hole(drops)));
        layout.write_parts(
            #[inline(always)]
            |slot| self.ring.put(slot),
        );
        self.ring.publish();
        ticks
    }

    #[cold]
    fn find_room(&mut self, need: usize, may_wait: impl FnOnce() -> bool) -> bool {
        let (ring, owed, limit) = (&self.ring, self.owed, &mut self.limit);
        let mut has_room = || {
            let free = ring.free();
            *limit = ring.count() + free as u64;
            free >= owed + need
        };
        let waiting_room = &self.registry.room;
        has_room()
            || (waiting_room.is_open()
                && need + owed <= self.plan.capacity
                && may_wait()
                && waiting_room.wait(u64::MAX, has_room))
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
        // Nothing is owed for a span that began before a fork.
        if let Some(owed) = self.owed.checked_sub(1) {
            self.owed = owed;
            self.ring.put(Slot::end(ticks, lost_args));
            self.ring.publish();
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.registry.close(&self.track);
    }
}
