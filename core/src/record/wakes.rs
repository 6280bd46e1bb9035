//! Notes when a traced future is woken and by whom, while a stream has stacks.
//!
//! The future inside gets a waker of ours, which takes the note and passes the wake on. All orderings are Relaxed: the
//! executor's queue orders a wake before the poll that follows it.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use super::entry::{Arg, Value};
use super::slot::part;
use super::task::{CURRENT, READY, WOKEN_BY, WOKEN_ON};
use crate::clock::clock_nanos;
use crate::os::{OnceBox, PerProcess};

/// A shorter wait between two polls gets no note, in nanoseconds.
const SHORTEST: u64 = 1_000_000;

/// Runs on the waking thread, with how long the task has waited and whether the thread is in a traced future. It returns the system's
/// number for that thread.
pub type Hook = fn(u64, bool) -> u64;

static HOOK: OnceBox<Hook> = OnceBox::new();
static WATCHERS: PerProcess<AtomicUsize> = PerProcess::new(AtomicUsize::default);

/// Wakes are noted while one of these exists.
pub struct Watcher(());

impl Watcher {
    /// The first `hook` stays.
    pub fn new(hook: Hook) -> Self {
        HOOK.set(hook);
        WATCHERS.get().fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        WATCHERS.get().fetch_sub(1, Relaxed);
    }
}

#[inline]
pub(super) fn are_watched() -> bool {
    WATCHERS.existing().is_some_and(|it| it.load(Relaxed) > 0)
}

#[derive(Debug, Default)]
struct Note {
    /// When the last poll ended, or 0 during one.
    idle_since: AtomicU64,
    /// When the first wake since the begin of that poll came, or 0.
    woken_at: AtomicU64,
    thread: AtomicU64,
    task: AtomicU64,
}

struct Relay {
    waker: Waker,
    note: Arc<Note>,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        thread_local! {
            /// Set while the relay of a future inside this one passes its wake on, having called the hook.
            static THREAD: Cell<u64> = const { Cell::new(0) };
        }
        let (note, now, outer) = (&self.note, clock_nanos(), THREAD.get());
        let idle_since = note.idle_since.load(Relaxed);
        let waited = now.saturating_sub(idle_since);
        if note
            .woken_at
            .compare_exchange(0, now, Relaxed, Relaxed)
            .is_ok()
            && idle_since > 0
            && waited >= SHORTEST
            && let Some(hook) = HOOK.get()
        {
            THREAD.set(if outer > 0 {
                outer
            } else {
                hook(waited, CURRENT.get() > 0)
            });
            note.thread.store(THREAD.get(), Relaxed);
            note.task.store(CURRENT.get(), Relaxed);
        }
        self.waker.wake_by_ref();
        THREAD.set(outer);
    }
}

/// What a future keeps.
#[derive(Debug, Default)]
pub(super) struct Wakes {
    note: Arc<Note>,
    /// Weak, since some executors drop a task when its last waker goes.
    relay: Weak<Relay>,
}

impl Wakes {
    /// Ends a wait. After a long one it returns the parts for the poll that begins.
    pub fn begin_poll(&self) -> Vec<Arg<'static>> {
        let Note {
            idle_since,
            woken_at,
            thread,
            task,
        } = &*self.note;
        let [idle_since, woken_at, thread, task] =
            [idle_since, woken_at, thread, task].map(|it| it.swap(0, Relaxed));
        let now = clock_nanos();
        let is_told = idle_since > 0 && woken_at > 0 && now.saturating_sub(idle_since) >= SHORTEST;
        let ready = now.saturating_sub(woken_at.max(idle_since)).max(1);
        let words = [(READY, ready), (WOKEN_ON, thread), (WOKEN_BY, task)].into_iter();
        let words = words.filter(move |it| is_told && it.1 > 0);
        words
            .map(|(key, word)| Arg(key, Value::Words(part::UINT, [word, 0])))
            .collect()
    }

    /// Gives `poll` a waker that stands for the executor's.
    pub fn relay<T>(&mut self, waker: &Waker, poll: impl FnOnce(&Waker) -> T) -> T {
        let same = self.relay.upgrade().filter(|it| it.waker.will_wake(waker));
        let relay = same.unwrap_or_else(|| {
            Arc::new(Relay {
                waker: waker.clone(),
                note: Arc::clone(&self.note),
            })
        });
        self.relay = Arc::downgrade(&relay);
        let polled = poll(&relay.into());
        self.note.idle_since.store(clock_nanos(), Relaxed);
        polled
    }
}
