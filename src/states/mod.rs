//! Thread states on Linux: when each recording thread was running, blocked or preempted.
//!
//! All of it runs on the writer thread. At each pass it follows each [`thread`], through the kernel's records
//! of its [`switches`] or else through readings of its [`usage`], and extends the thread's [`timeline`].
//! The [`budget`] chooses between the two. It also watches for [`pauses`] of the whole process, and passes on the
//! threads' [`stacks`].

mod budget;
mod pauses;
#[cfg_attr(
    not(all(feature = "stacks", target_arch = "x86_64")),
    path = "stacks/unsupported.rs"
)]
mod stacks;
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
use stacks::Stacks;
use switches::Switches;
use thread::WatchedThread;
use timeline::Timeline;

/// The most threads whose switches are recorded at once. Each takes 68 KiB that the kernel locks in memory.
const MAX_EXACT_THREADS: usize = 128;

pub(crate) struct ThreadStates {
    /// In the order of their tracks.
    threads: Vec<WatchedThread>,
    /// How many of them have their switches recorded, as of this look.
    exact: usize,
    has_looked: bool,
    pauses: Pauses,
    /// Those of the thread that made this, if the kernel allows any. Opening the first in a while takes 10 ms or more, and
    /// keeping this one spares a pass that wait.
    own_switches: Option<Switches>,
    taken: f64,
    stacks: Option<Stacks>,
}

impl ThreadStates {
    pub const CAN_HAVE_STACKS: bool = cfg!(all(feature = "stacks", target_arch = "x86_64"));

    /// Watches no thread until the first [`Self::look`]. `complain` hears of all that the trace will lack.
    pub fn new(with_stacks: bool, complain: &mut dyn FnMut(String)) -> Option<Self> {
        if usage::cpu_nanos(0).is_none() {
            complain(
                "the trace has no thread states or stacks: a thread's CPU time cannot be read"
                    .into(),
            );
            return None;
        }
        track_ids::start_pairing();
        let stacks = with_stacks.then(|| Stacks::new(complain));
        let stacks = stacks.and_then(|it| {
            it.map_err(|cause| complain(format!("the trace has no stacks: {cause}")))
                .ok()
        });
        Some(Self {
            stacks,
            threads: Vec::new(),
            exact: 0,
            has_looked: false,
            pauses: Pauses::default(),
            own_switches: switches::is_safe_to_try()
                .then(|| Switches::open(0))
                .flatten(),
            taken: 0.0,
        })
    }

    /// With stacks, has traced futures note who wakes them. That changes their wakers, so `top` does not ask for it.
    pub fn watching_wakes(mut self) -> Self {
        self.stacks.iter_mut().for_each(Stacks::watch_wakes);
        self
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
        // A filter may have been installed since the start.
        if self.own_switches.is_some()
            && self.exact < MAX_EXACT_THREADS
            && switches::is_safe_to_try()
        {
            self.threads[at].record_switches();
            self.exact += usize::from(self.threads[at].is_exact());
        }
    }

    /// Brings every timeline up to now. With `is_last`, it ends them.
    pub fn look(&mut self, readers: &[Reader], is_last: bool) {
        let has_reader = |id| readers.binary_search_by_key(&id, |it| it.track.id).is_ok();
        (self.threads).retain(|thread| !thread.has_ended() || has_reader(thread.track.id));
        self.exact = self.threads.iter().filter(|it| it.is_exact()).count();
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
        self.stacks
            .iter_mut()
            .for_each(|it| it.look(readers, clock, is_last));
        self.pauses.begin_pass();
    }

    fn timelines(&mut self) -> impl Iterator<Item = &mut Timeline> {
        let threads = self.threads.iter_mut().map(|thread| &mut thread.timeline);
        threads.chain(&mut self.pauses.timeline)
    }

    /// Gives `sink` the states that have ended. False if it filled up first.
    pub fn pull(&mut self, sink: &mut impl Sink) -> bool {
        self.timelines().all(|timeline| timeline.pull(sink))
            && self.stacks.as_mut().is_none_or(|it| it.pull(sink))
    }

    /// Shows the state that each thread is in, after its row's name if that is wanted or was not given.
    pub fn open_states(&self, all_names: bool, visit: &mut dyn FnMut(&Event<'_>)) {
        for thread in &self.threads {
            thread.timeline.show_open(all_names, visit);
        }
        self.open_stacks(all_names, visit);
    }

    /// The same for the stacks alone.
    pub fn open_stacks(&self, all_names: bool, visit: &mut dyn FnMut(&Event<'_>)) {
        self.stacks
            .iter()
            .for_each(|it| it.show_open(all_names, visit));
    }

    pub fn forget_names(&mut self) {
        self.timelines().for_each(Timeline::forget_name);
        self.stacks.iter_mut().for_each(Stacks::forget_names);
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
