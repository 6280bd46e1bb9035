//! What a recording thread shares with the reading side, besides its ring.

use std::sync::Arc;

use super::os_thread::OsThread;
use super::ring::Consumer;
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, Ordering, lock};

/// One thread's track.
pub struct Track {
    pub id: u32,
    pub thread: OsThread,
    /// Events refused, ever.
    dropped: AtomicU64,
    /// When the latest hole began.
    hole_ticks: AtomicU64,
    closed: AtomicBool,
    /// Whether `updates` has anything, so that the reader need not lock to find out.
    has_updates: AtomicBool,
    updates: Mutex<TrackUpdates>,
    /// Rings that the reader has not yet freed.
    rings: AtomicUsize,
    /// Its index among the registry's tracks, under the registry's lock.
    pub(super) place: std::sync::atomic::AtomicUsize,
}

/// What the thread has for the reader.
#[derive(Default)]
pub struct TrackUpdates {
    /// Oldest first. The thread pushes only to the last (rule 4).
    pub rings: Vec<Consumer>,
    pub name: Option<Arc<str>>,
}

impl Track {
    pub(crate) fn new(id: u32, thread: OsThread) -> Self {
        Self {
            id,
            thread,
            dropped: AtomicU64::new(0),
            hole_ticks: AtomicU64::new(0),
            closed: AtomicBool::new(false),
            has_updates: AtomicBool::new(false),
            updates: Mutex::new(TrackUpdates::default()),
            rings: AtomicUsize::new(0),
            place: 0.into(),
        }
    }

    /// Counts refused events, and returns the new total.
    #[inline]
    pub fn count_drops(&self, count: u64) -> u64 {
        // Release: a reader that sees the count also sees the records before the hole (rule 3).
        self.dropped.fetch_add(count, Ordering::Release) + count
    }

    #[inline]
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Acquire)
    }

    pub(crate) fn begin_hole(&self, ticks: u64) {
        // Release: as in `count_drops`.
        self.hole_ticks.store(ticks, Ordering::Release);
    }

    #[inline]
    pub fn hole_ticks(&self) -> u64 {
        self.hole_ticks.load(Ordering::Acquire)
    }

    pub(crate) fn close(&self) {
        // Release: after the thread's last record and last drop (rule 5).
        self.closed.store(true, Ordering::Release);
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    pub(crate) fn hand_over(&self, ring: Consumer) {
        // Relaxed: the count only bounds memory.
        self.rings.fetch_add(1, Ordering::Relaxed);
        self.tell(|updates| updates.rings.push(ring));
    }

    pub(crate) fn rename(&self, name: Arc<str>) {
        self.tell(|updates| updates.name = Some(name));
    }

    fn tell(&self, change: impl FnOnce(&mut TrackUpdates)) {
        let mut updates = lock(&self.updates);
        change(&mut updates);
        // Relaxed: the lock orders the updates itself.
        self.has_updates.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn take_updates(&self) -> Option<TrackUpdates> {
        self.has_updates.load(Ordering::Relaxed).then(|| {
            let mut updates = lock(&self.updates);
            self.has_updates.store(false, Ordering::Relaxed);
            std::mem::take(&mut *updates)
        })
    }

    pub(crate) fn rings(&self) -> usize {
        self.rings.load(Ordering::Relaxed)
    }

    pub fn ring_freed(&self) {
        self.rings.fetch_sub(1, Ordering::Relaxed);
    }
}
