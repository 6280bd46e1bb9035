//! The process's one sampler, its thread, and a queue of sightings for each of those who read them: the stream, and its clients.

use std::sync::{Arc, Mutex, Weak};
use std::{io, thread};

use ringtrace_stacks::inside::{InsideSampler, Seen, Sighting};
use ringtrace_stacks::{Binary, Unwound};
use ringtrace_writer::stack::Stack;

use crate::names::Names;
use crate::os::{self, PerProcess, lock};

/// A queue that is this long takes no more stacks.
const MAX_WAITING: usize = 16_384;

static CURRENT: PerProcess<Mutex<Weak<Shared>>> = PerProcess::new(Mutex::default);

struct Shared {
    sampling: Mutex<Sampling>,
    /// Apart from the sampler, which must not wait while debug information is read.
    names: Names,
}

struct Sampling {
    sampler: InsideSampler,
    queues: Vec<Weak<Mutex<Queue>>>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub sightings: Vec<Sighting>,
    pub lost: u64,
}

impl Sampling {
    /// Gives every queue what `find` finds.
    fn hand_out<T>(&mut self, find: impl FnOnce(&mut InsideSampler, &mut Vec<Sighting>) -> T) -> T {
        let mut found = Vec::new();
        let (outcome, lost) = (
            find(&mut self.sampler, &mut found),
            self.sampler.take_lost(),
        );
        self.queues.retain(|queue| {
            let Some(queue) = queue.upgrade() else {
                return false;
            };
            let mut queue = lock(&queue);
            queue.lost += lost;
            for sighting in &found {
                // The ends have more room, so that no wait whose start was taken lasts forever.
                let is_end = matches!(sighting.seen, Seen::Unblocked(_) | Seen::Ended);
                match queue.sightings.len() < MAX_WAITING << u8::from(is_end) {
                    true => queue.sightings.push(sighting.clone()),
                    false => queue.lost += 1,
                }
            }
            true
        });
        outcome
    }
}

impl Shared {
    fn start() -> io::Result<Arc<Self>> {
        let shared = Arc::new(Self {
            sampling: Mutex::new(Sampling {
                sampler: InsideSampler::start()?,
                queues: Vec::new(),
            }),
            names: Names::shared(),
        });
        let weak = Arc::downgrade(&shared);
        let look = move || Some(lock(&weak.upgrade()?.sampling).hand_out(InsideSampler::look));
        os::spawn(c"ringtrace-stacks", move || {
            std::iter::from_fn(look).for_each(thread::sleep)
        })?;
        Ok(shared)
    }
}

/// The sampler runs while one of these exists.
pub(super) struct Feed {
    shared: Arc<Shared>,
    queue: Arc<Mutex<Queue>>,
    binaries: Vec<Arc<Binary>>,
}

impl Feed {
    pub fn new(complain: &mut dyn FnMut(String)) -> io::Result<Self> {
        let mut current = lock(CURRENT.get());
        let shared = current.upgrade().map_or_else(Shared::start, Ok)?;
        *current = Arc::downgrade(&shared);
        drop(current);
        let mut feed = Self {
            shared,
            queue: Arc::default(),
            binaries: Vec::new(),
        };
        let mut sampling = lock(&feed.shared.sampling);
        // This gives each thread its timer before the caller goes on.
        sampling.hand_out(InsideSampler::look);
        lock(&feed.queue)
            .sightings
            .extend(sampling.sampler.blocked().cloned());
        sampling.queues.push(Arc::downgrade(&feed.queue));
        let (stacks, warnings) = (
            sampling.sampler.present_stacks(),
            sampling.sampler.warnings.clone(),
        );
        feed.binaries = sampling.sampler.binaries().to_vec();
        drop(sampling);
        warnings.into_iter().for_each(complain);
        // Reading the symbols takes long. For a client, that is better done here than on a writer that is running.
        stacks.iter().for_each(|it| feed.with_names(it, |_| ()));
        Ok(feed)
    }

    /// All since the last call, with every stack that a thread has left by now.
    pub fn take(&mut self) -> Queue {
        let mut sampling = lock(&self.shared.sampling);
        sampling.hand_out(InsideSampler::collect);
        self.binaries
            .extend_from_slice(&sampling.sampler.binaries()[self.binaries.len()..]);
        std::mem::take(&mut lock(&self.queue))
    }

    pub fn with_names<T>(&self, stack: &Unwound, use_it: impl FnOnce(&Stack<'_>) -> T) -> T {
        self.shared.names.with(stack, &self.binaries, use_it)
    }
}
