//! The hooks, each of which runs once however many ways the process is ending.
#![cfg_attr(
    not(any(unix, windows)),
    allow(dead_code, reason = "nothing ends a process there")
)]

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::os::{OnceBox, PerProcess, Subsystem};

/// How long a dying process waits for hooks that get nothing done...
pub(crate) const STALL: Duration = Duration::from_secs(2);
/// ...and for those that are merely slow.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
/// One for each `Subsystem`.
pub(super) const SLOTS: usize = crate::os::SUBSYSTEMS;

/// Why the process is ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Exit,
    #[cfg_attr(not(feature = "signals"), allow(dead_code))]
    Signal(i32),
}

static HOOKS: [OnceBox<fn(Ending)>; SLOTS] = [const { OnceBox::new() }; SLOTS];
pub(super) static PROGRESS: PerProcess<Progress> = PerProcess::new(Progress::default);

/// SeqCst throughout: none of it is hot, and an exit may race a signal.
#[derive(Default)]
pub(super) struct Progress {
    /// The first fatal signal, or 0.
    pub signal: AtomicI32,
    started: [AtomicBool; SLOTS],
    finished: [AtomicBool; SLOTS],
}

impl Progress {
    #[cfg(feature = "signals")]
    pub fn has_finished(&self, slot: usize) -> bool {
        self.finished[slot].load(Ordering::SeqCst)
    }
}

/// How often a hook has said that it got something done. Relaxed: it publishes nothing.
static STEPS: AtomicU32 = AtomicU32::new(0);

/// Has a signal wait for another [`STALL`].
pub(crate) fn note_step() {
    STEPS.fetch_add(1, Ordering::Relaxed);
}

/// A test of whether a signal that comes now is still waiting for the hooks. Async-signal-safe.
pub(super) fn signal_patience() -> impl FnMut() -> bool {
    let start = Instant::now();
    let (mut steps, mut stepped) = (STEPS.load(Ordering::Relaxed), start);
    move || {
        let now = STEPS.load(Ordering::Relaxed);
        if std::mem::replace(&mut steps, now) != now {
            stepped = Instant::now();
        }
        start.elapsed() < PATIENCE && stepped.elapsed() < STALL
    }
}

pub(super) fn set(subsystem: Subsystem, hook: fn(Ending)) {
    HOOKS[subsystem as usize].set(hook);
    watch_exit();
}

/// Waits until a subsystem's hook has run. For a signal the hooks run side by side.
#[cfg(ringtrace_injected)]
pub(crate) fn wait_for(subsystem: Subsystem) {
    while !PROGRESS.get().has_finished(subsystem as usize) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The slots that hold a hook.
pub(super) fn registered() -> impl DoubleEndedIterator<Item = usize> {
    (0..SLOTS).filter(|&slot| HOOKS[slot].get().is_some())
}

/// Runs a hook, unless another thread has begun to.
pub(super) fn run(slot: usize, ending: Ending) {
    let progress = PROGRESS.get();
    if let Some(hook) = HOOKS[slot].get()
        && !progress.started[slot].swap(true, Ordering::SeqCst)
    {
        let _ = std::panic::catch_unwind(|| hook(ending));
        progress.finished[slot].store(true, Ordering::SeqCst);
    }
}

pub(super) extern "C" fn at_exit() {
    #[cfg(windows)]
    if !super::exit_process::may_run_hooks() {
        return;
    }
    // The stream goes first: its wait is bounded, and a report may wait on a pager for ever.
    registered().rev().for_each(|slot| run(slot, Ending::Exit));
    // A signal that came first decides the exit status. Its handler is about to end the process.
    if PROGRESS.get().signal.load(Ordering::SeqCst) != 0 {
        let mut is_waiting = signal_patience();
        while is_waiting() {
            std::thread::sleep(STALL / 20);
        }
        std::thread::sleep(STALL);
    }
}

#[cfg(any(unix, windows))]
pub(super) fn watch_exit() {
    unsafe extern "C" {
        safe fn atexit(callback: extern "C" fn()) -> std::ffi::c_int;
    }

    static WATCHING: crate::os::AtLeastOnce = crate::os::AtLeastOnce::new();
    WATCHING.call(|| {
        crate::os::stay_loaded();
        atexit(at_exit);
        #[cfg(windows)]
        super::exit_process::intercept();
    });
}

#[cfg(not(any(unix, windows)))]
pub(super) fn watch_exit() {}
