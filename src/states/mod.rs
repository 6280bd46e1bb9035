//! Thread states on Linux: when each recording thread was running, blocked or preempted.
//!
//! All of it runs on the writer thread. At each pass it follows each [`thread`], through the kernel's records
//! of its [`switches`] or else through readings of its [`usage`], and extends the thread's [`timeline`].
//! The [`budget`] chooses between the two. It also watches for [`pauses`] of the whole process.

mod budget;
mod pauses;
mod switches;
mod thread;
mod timeline;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use ringtrace_core::record::track_ids;
use ringtrace_writer::{Event, Sink};

use crate::collect::reader::Reader;
use pauses::Pauses;
use switches::Switches;
use thread::WatchedThread;
use timeline::Timeline;

/// The most threads whose switches are recorded at once. Each takes 68 KiB that the kernel locks in memory.
const MAX_EXACT_THREADS: usize = 128;

pub(crate) struct ThreadStates {
    /// In the order of their tracks.
    threads: Vec<WatchedThread>,
    has_looked: bool,
    pauses: Pauses,
    /// Those of the thread that made this, if the kernel allows any. Opening the first in a while takes 10 ms or more, and
    /// keeping this one spares a pass that wait.
    own_switches: Option<Switches>,
    taken: f64,
}

impl ThreadStates {
    /// Watches no thread until the first [`Self::look`].
    pub fn new() -> Result<Self, &'static str> {
        usage::cpu_nanos(0).ok_or("a thread's CPU time cannot be read")?;
        track_ids::start_pairing();
        Ok(Self {
            threads: Vec::new(),
            has_looked: false,
            pauses: Pauses::default(),
            own_switches: switches::is_safe_to_try()
                .then(|| Switches::open(0))
                .flatten(),
            taken: 0.0,
        })
    }

    /// If they `are_new`, their states begin with their tracks, and else now.
    fn add_threads(&mut self, readers: &[Reader], are_new: bool) {
        for Reader { track, .. } in readers {
            if let Err(at) = (self.threads).binary_search_by_key(&track.id, |it| it.track.id) {
                self.threads
                    .insert(at, WatchedThread::new(Arc::clone(track), are_new));
                self.record_switches(at);
            }
        }
    }

    /// Has the kernel record the switches of the thread at this index, if it may.
    fn record_switches(&mut self, at: usize) {
        let exact = || self.threads.iter().filter(|it| it.is_exact()).count();
        // A filter may have been installed since the start.
        if self.own_switches.is_some() && exact() < MAX_EXACT_THREADS && switches::is_safe_to_try()
        {
            self.threads[at].record_switches();
        }
    }

    /// Brings every timeline up to now. With `is_last`, it ends them.
    pub fn look(&mut self, readers: &[Reader], is_last: bool) {
        let has_reader = |id| readers.binary_search_by_key(&id, |it| it.track.id).is_ok();
        (self.threads).retain(|thread| !thread.has_ended() || has_reader(thread.track.id));
        let are_new = std::mem::replace(&mut self.has_looked, true);
        self.add_threads(readers, are_new);
        for at in 0..self.threads.len() {
            if self.own_switches.is_some() && self.threads[at].is_ready_for_switches() {
                self.record_switches(at);
            }
        }
        let clock = switches::Clock::now();
        self.taken = 0.0;
        for thread in &mut self.threads {
            self.taken = self.taken.max(thread.look(clock, is_last));
        }
        self.pauses.begin_pass();
    }

    fn timelines(&mut self) -> impl Iterator<Item = &mut Timeline> {
        let threads = self.threads.iter_mut().map(|thread| &mut thread.timeline);
        threads.chain(&mut self.pauses.timeline)
    }

    /// Gives `sink` the states that have ended. False if it filled up first.
    pub fn pull(&mut self, sink: &mut impl Sink) -> bool {
        self.timelines().all(|timeline| timeline.pull(sink))
    }

    /// Shows the state that each thread is in, after its row's name if that is wanted or was not given.
    pub fn open_states(&self, all_names: bool, visit: &mut dyn FnMut(&Event<'_>)) {
        for thread in &self.threads {
            thread.timeline.show_open(all_names, visit);
        }
    }

    pub fn forget_names(&mut self) {
        self.timelines().for_each(Timeline::forget_name);
    }

    /// The share of a buffer that the latest pass took, for the fullest.
    pub fn taken(&self) -> f64 {
        self.taken
    }

    pub fn note_delay(&mut self, delay: Duration) {
        if self.has_looked {
            self.pauses.note_delay(delay);
        }
    }
}
