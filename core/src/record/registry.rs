//! All that recording threads and the reading side have in common.

use std::sync::Arc;

use super::backpressure::Backpressure;
use super::ring::{Pool, RingConfig};
use super::tickets::Tickets;
use super::track::Track;
use crate::sync::{AtomicU32, AtomicU64, AtomicUsize, Mutex, Ordering, lock};

/// The tracks of one process. The counters are Relaxed unless they say why not: each stands alone.
pub struct Registry {
    /// The reading side never allocates or frees under this lock (rule 8).
    state: Mutex<State>,
    /// Changes with the ring configuration, so that a thread need not lock to see that it has not.
    config_version: AtomicU32,
    max_tracks: usize,
    tracks_reserved: AtomicUsize,
    /// Tracks that are closed and not yet retired. It changes only under the lock.
    closed_tracks: AtomicUsize,
    /// Events of threads that had no track, ever.
    untracked_drops: AtomicU64,
    /// Threads that were refused a track, ever. One that goes on being refused counts again after each report.
    refusals: AtomicU64,
    /// How many of `refusals` a snapshot has told of.
    refusals_reported: AtomicU64,
    pub backpressure: Backpressure,
    pub tickets: Tickets,
    pub pool: Pool,
}

struct State {
    config: RingConfig,
    tracks: Vec<Arc<Track>>,
    /// Those of `tracks` that the reader has not met.
    new_tracks: Vec<Arc<Track>>,
    /// The drops of tracks that are gone.
    retired_drops: u64,
}

impl Registry {
    pub fn new(config: RingConfig, max_tracks: usize) -> Self {
        Self {
            state: Mutex::new(State {
                config,
                tracks: Vec::new(),
                new_tracks: Vec::new(),
                retired_drops: 0,
            }),
            config_version: AtomicU32::new(0),
            max_tracks,
            tracks_reserved: AtomicUsize::new(0),
            closed_tracks: AtomicUsize::new(0),
            untracked_drops: AtomicU64::new(0),
            refusals: AtomicU64::new(0),
            refusals_reported: AtomicU64::new(0),
            backpressure: Backpressure::new(),
            tickets: Tickets::new(),
            pool: Pool::new(),
        }
    }

    pub fn set_ring_config(&self, config: RingConfig) {
        let mut state = lock(&self.state);
        let old = std::mem::replace(&mut state.config, config);
        if old != state.config {
            self.config_version.fetch_add(1, Ordering::Relaxed);
        }
        drop(state);
    }

    #[inline]
    pub(crate) fn config_version(&self) -> u32 {
        self.config_version.load(Ordering::Relaxed)
    }

    pub(crate) fn ring_config(&self) -> (RingConfig, u32) {
        let state = lock(&self.state);
        (state.config.clone(), self.config_version())
    }

    /// Counts one more track, unless that would pass the limit.
    pub fn reserve_track(&self) -> bool {
        let one_more = |taken| (taken < self.max_tracks).then_some(taken + 1);
        self.tracks_reserved
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more)
            .is_ok()
    }

    pub(crate) fn unreserve_track(&self) {
        self.tracks_reserved.fetch_sub(1, Ordering::Relaxed);
    }

    /// `tracks` as a share of the limit.
    pub fn share_of_tracks(&self, tracks: usize) -> f64 {
        tracks as f64 / self.max_tracks as f64
    }

    /// Whether more than half of the limit is in use.
    pub fn is_crowded(&self) -> bool {
        self.tracks_reserved.load(Ordering::Relaxed) > self.max_tracks / 2
    }

    /// Adds a track that has been reserved.
    pub(crate) fn add(&self, track: &Arc<Track>) {
        let mut state = lock(&self.state);
        track.place.store(state.tracks.len(), Ordering::Relaxed);
        state.tracks.push(Arc::clone(track));
        state.new_tracks.push(Arc::clone(track));
    }

    pub fn take_new_tracks(&self) -> Vec<Arc<Track>> {
        std::mem::take(&mut lock(&self.state).new_tracks)
    }

    /// Closes the track of a thread that is ending.
    pub(crate) fn close(&self, track: &Track) {
        // The lock keeps `retire` from coming between the two.
        let _state = lock(&self.state);
        track.close();
        // Release: a pass that is asked for because of this count finds the track closed.
        self.closed_tracks.fetch_add(1, Ordering::Release);
    }

    /// Whether a pass would retire a track. A thread without one asks at every event.
    pub fn has_closed_track(&self) -> bool {
        // Acquire: pairs with `close` and `retire`.
        self.closed_tracks.load(Ordering::Acquire) > 0
    }

    /// Removes a closed track, so that another can be reserved. Its drops beyond `reported` become untracked ones.
    pub fn retire(&self, track: &Arc<Track>, reported: u64) {
        let mut state = lock(&self.state);
        let place = track.place.load(Ordering::Relaxed);
        state.tracks.swap_remove(place);
        (state.tracks.get(place)).inspect(|moved| moved.place.store(place, Ordering::Relaxed));
        state.retired_drops += reported;
        self.count_untracked_drops(track.dropped().saturating_sub(reported));
        self.unreserve_track();
        // Release: a thread that sees no closed track also sees that it can reserve one.
        self.closed_tracks.fetch_sub(1, Ordering::Release);
    }

    pub fn count_untracked_drops(&self, count: u64) {
        self.untracked_drops.fetch_add(count, Ordering::Relaxed);
    }

    pub fn untracked_drops(&self) -> u64 {
        self.untracked_drops.load(Ordering::Relaxed)
    }

    /// Counts a thread that was refused a track, unless its `last` refusal is still to be reported.
    /// Returns what to pass as `last` next time; 0 the first time.
    pub(crate) fn count_refusal(&self, last: u64) -> u64 {
        if last > self.refusals_reported.load(Ordering::Relaxed) {
            return last;
        }
        self.refusals.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// The threads that were refused a track since the last call.
    pub fn take_refusals(&self) -> u64 {
        let refusals = self.refusals.load(Ordering::Relaxed);
        refusals - self.refusals_reported.swap(refusals, Ordering::Relaxed)
    }

    /// Every event that was ever refused. It only grows.
    pub fn total_drops(&self) -> u64 {
        let state = lock(&self.state);
        let live: u64 = state.tracks.iter().map(|track| track.dropped()).sum();
        live + state.retired_drops + self.untracked_drops()
    }
}
