//! Where threads wait for the writer under `WhenFull::Wait` (rule 7).

use std::sync::PoisonError;

use crate::sync::{AtomicBool, Condvar, Mutex, Ordering, lock};

/// Asks the writer for a pass.
pub type WakeWriter = Box<dyn Fn() + Send>;

pub struct Backpressure {
    /// Whether `wake_writer` is set, so that a thread that will not wait need not lock to find out.
    is_on: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    wake_writer: Option<WakeWriter>,
    /// The writer cannot make room for now.
    stalled: bool,
    /// The writer has been woken for a pass that has not begun.
    wake_sent: bool,
    passes_begun: u64,
    passes_ended: u64,
    waiters: usize,
}

impl Backpressure {
    pub(crate) fn new() -> Self {
        Self {
            is_on: AtomicBool::new(false),
            state: Mutex::new(State::default()),
            changed: Condvar::new(),
        }
    }

    /// With a way to wake the writer, threads wait. With none, those that are waiting give up.
    pub fn set_wake_writer(&self, mut wake_writer: Option<WakeWriter>) {
        self.update(|state| {
            // Relaxed: only a hint; the state is read under the lock.
            self.is_on.store(wake_writer.is_some(), Ordering::Relaxed);
            std::mem::swap(&mut state.wake_writer, &mut wake_writer);
            (state.wake_sent, state.stalled) = (false, false);
        });
    }

    pub fn set_stalled(&self, stalled: bool) {
        self.update(|state| state.stalled = stalled);
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    /// Waits until `ready` holds, and says whether it does. Gives up when the stream stops or stalls,
    /// or after `passes` whole passes.
    pub(crate) fn wait(&self, passes: u64, mut ready: impl FnMut() -> bool) -> bool {
        let mut state = lock(&self.state);
        let give_up_at = state.passes_begun.saturating_add(passes);
        // Tested under the lock, which the writer takes after making room: no wake-up is missed.
        while !ready() {
            let hopeful = !state.stalled && state.passes_ended < give_up_at;
            let Some(wake_writer) = state.wake_writer.as_ref().filter(|_| hopeful) else {
                return false;
            };
            if !state.wake_sent {
                wake_writer();
                state.wake_sent = true;
            }
            state.waiters += 1;
            state = self
                .changed
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
            state.waiters -= 1;
        }
        true
    }

    pub fn begin_pass(&self) {
        let mut state = lock(&self.state);
        state.wake_sent = false;
        state.passes_begun += 1;
    }

    /// Tells the waiters that there may be room. It wakes them all for one ring, so a crowd waits for the pass's end.
    pub fn notify(&self) {
        const CROWD: usize = 8;
        if (1..CROWD).contains(&lock(&self.state).waiters) {
            self.changed.notify_all();
        }
    }

    pub fn end_pass(&self) {
        self.update(|state| state.passes_ended = state.passes_begun);
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        let anyone = state.waiters > 0;
        drop(state);
        if anyone {
            self.changed.notify_all();
        }
    }
}
