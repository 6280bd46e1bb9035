//! The calling thread's recorder, and the guard against re-entering it (rule 6).
//!
//! The recorder is on the heap, where a hook at the thread's very end finds it and closes the track. The
//! thread-local points to it, and has no destructor. If the system resets the thread-local before that hook,
//! the next event asks [`os::thread_state`] for the pointer.

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};

use super::entry::{Arg, Entry, Packed};
use super::recorder::Recorder;
use super::registry::Registry;
use super::ring::Plan;
use super::track::Track;
use super::{DEFAULT_BUFFER_LIMIT, MAX_TRACKS};
use crate::os::{self, Part, PerProcess};
use crate::{clock, gate};

/// Values of `Local::mode` that equal no gate word.
const CAREFUL: u32 = gate::SECOND_SPARE;
const BUSY: u32 = gate::SECOND_SPARE | 1;
/// Added to a gate word in `Local::mode` where a begin has more to do than push: texts to introduce to a
/// black box, or a call tree to enter.
const MORE_TO_DO: u32 = gate::SPARE;

static REGISTRY: PerProcess<Registry> = PerProcess::new(|| {
    // A child must not push to its parent's rings, which a black box shares with it.
    os::in_forked_child(Part::Record, gate::next_epoch);
    Registry::new(Plan::in_memory(DEFAULT_BUFFER_LIMIT), MAX_TRACKS)
});

pub(crate) fn registry() -> &'static Registry {
    REGISTRY.get()
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            mode: Cell::new(CAREFUL),
            state: Cell::new(ptr::null_mut()),
            ended: UnsafeCell::new(ManuallyDrop::new(State::new(true))),
            id: Cell::new(0),
            track: Cell::new(ptr::null()),
            early_drops: Cell::new(0),
            deferred_ends: Cell::new(0),
        }
    };
}

struct Local {
    /// `BUSY` while `state` is borrowed. Else the gate word under which the quick way holds: there is a
    /// recorder, its ring is the planned one, and the clock is the counter. Else `CAREFUL`.
    /// One comparison with the gate thus tests all of that.
    mode: Cell<u32>,
    /// Null until it is needed. Then a box that `end_thread` frees, and after that `ended`.
    state: Cell<*mut State>,
    /// The state of a thread that has ended. It never owns any memory.
    ended: UnsafeCell<ManuallyDrop<State>>,
    /// The track's number, or 0.
    id: Cell<u32>,
    /// The recorder's track, or null: where a re-entrant call is counted.
    track: Cell<*const Track>,
    /// Re-entrant calls from before there was a track.
    early_drops: Cell<u64>,
    /// Spans whose guards were dropped by a re-entrant call.
    deferred_ends: Cell<u32>,
}

/// Aligned so that it shares no cache line with what another thread writes.
#[repr(align(128))]
struct State {
    recorder: Option<Recorder>,
    /// The fork generation that all this belongs to.
    generation: u32,
    /// The thread has ended, and gets no new track.
    ended: bool,
    last_refusal: u64,
    /// From `register_thread`, until there is a recorder to take it.
    name: Option<Arc<str>>,
    formatted: Packed,
}

/// Runs `work` with the recorder if the quick way holds under `gate`. `work` must not panic, allocate
/// or call the application's code.
#[inline(always)]
pub(super) fn quick<T>(gate: u32, work: impl FnOnce(&mut Recorder) -> Option<T>) -> Option<T> {
    with_recorder(gate, MORE_TO_DO, work)
}

/// Like [`quick`], if moreover no text needs introducing and the profiler is off.
#[inline(always)]
pub(super) fn quickest<T>(gate: u32, work: impl FnOnce(&mut Recorder) -> Option<T>) -> Option<T> {
    with_recorder(gate, 0, work)
}

#[inline(always)]
fn with_recorder<T>(
    gate: u32,
    tolerated: u32,
    work: impl FnOnce(&mut Recorder) -> Option<T>,
) -> Option<T> {
    let local = LOCAL.try_with(ptr::from_ref).ok()?;
    // SAFETY: this thread's own thread-local, which has no destructor. Taking its address first keeps
    // `work` out of a closure that might not be inlined.
    let local = unsafe { &*local };
    let mode = local.mode.get();
    if mode & !tolerated != gate {
        return None;
    }
    local.mode.set(BUSY);
    // The fences order `mode` against the work, as a signal handler on this thread would see them.
    compiler_fence(Ordering::SeqCst);
    // SAFETY: `mode` was not `BUSY`, so nothing else borrows the state. It was a gate word, which
    // `Busy::drop` stores only with a state and its recorder in place.
    let outcome = work(unsafe { (*local.state.get()).recorder.as_mut().unwrap_unchecked() });
    compiler_fence(Ordering::SeqCst);
    local.mode.set(mode);
    outcome
}

/// Runs `work` with the thread's state. `None` in a re-entrant call.
#[inline]
fn careful<T>(work: impl FnOnce(&mut Busy<'_>) -> T) -> Option<T> {
    let attempt = |local: &Local| {
        if local.mode.replace(BUSY) == BUSY {
            return None;
        }
        compiler_fence(Ordering::SeqCst);
        if local.state.get().is_null() {
            local.find_state();
        }
        // SAFETY: the pointer is set, and `end_thread` replaces it before it frees the box. `mode` was not
        // `BUSY`, and is now until `Busy` is dropped: this is the only borrow.
        let state = unsafe { &mut *local.state.get() };
        Some(work(&mut Busy {
            local,
            state,
            quick_under: CAREFUL,
        }))
    };
    LOCAL.try_with(attempt).ok().flatten()
}

struct Busy<'a> {
    local: &'a Local,
    state: &'a mut State,
    quick_under: u32,
}

impl State {
    const fn new(ended: bool) -> Self {
        Self {
            recorder: None,
            generation: 0,
            ended,
            last_refusal: 0,
            name: None,
            formatted: Packed::new(),
        }
    }
}

impl Local {
    /// Sets `state` to the one that the thread had before its thread-locals were reset, or else to a new one.
    /// `mode` must be `BUSY`, with nothing borrowed yet.
    #[cold]
    fn find_state(&self) {
        let Some(state) = os::thread_state(Part::Record).or_else(new_state) else {
            return self.state.set(self.ended.get().cast());
        };
        let state = state.cast::<State>();
        self.state.set(state.as_ptr());
        // SAFETY: a box from `new_state` whose hook has not run, and which nothing borrows.
        if let Some(recorder) = unsafe { &state.as_ref().recorder } {
            self.id.set(recorder.track().id);
            self.track.set(Arc::as_ptr(recorder.track()));
        }
    }
}

/// A boxed state that `end_thread` will free. `None` if the thread has ended.
fn new_state() -> Option<NonNull<()>> {
    let state = NonNull::from(Box::leak(Box::new(State::new(false))));
    // SAFETY: the box goes to the hook, which is the only one to free it.
    if unsafe { os::at_thread_end(Part::Record, state.cast(), end_thread) } {
        return Some(state.cast());
    }
    // SAFETY: the box was not taken.
    drop(unsafe { Box::from_raw(state.as_ptr()) });
    None
}

impl Busy<'_> {
    /// Leaks the recorder that was inherited through a fork.
    #[inline]
    fn leave_parent(&mut self) {
        if self.state.generation != os::fork_generation() {
            self.local.track.set(ptr::null());
            std::mem::forget(self.state.recorder.take());
            (self.state.generation, self.state.last_refusal) = (os::fork_generation(), 0);
        }
    }

    /// Brings the recorder up to date with the settings. With `create`, makes one if it can.
    #[inline]
    fn prepare(&mut self, create: bool) {
        // Acquire, and first: the plan is then at least as new as this word.
        let gate = gate::load_acquire();
        self.leave_parent();
        if create && self.state.recorder.is_none() {
            self.register();
        }
        if let Some(recorder) = &mut self.state.recorder
            && recorder.follow_plan()
            && clock::uses_counter()
        {
            let only_pushes = recorder.shares_our_memory() && gate & gate::PROFILE == 0;
            self.quick_under = if only_pushes { gate } else { gate | MORE_TO_DO };
        }
    }

    #[cold]
    fn register(&mut self) {
        let state = &mut *self.state;
        if !state.ended {
            let identity = || (track_id(), state.name.clone().or_else(thread_name));
            state.recorder = Recorder::new(registry(), os::may_wait(), identity);
        }
        match &mut state.recorder {
            Some(recorder) => {
                self.local.track.set(Arc::as_ptr(recorder.track()));
                if state.name.take().is_some() {
                    recorder.touch();
                }
            }
            None => state.last_refusal = registry().count_refusal(state.last_refusal),
        }
    }

    #[cold]
    fn catch_up(&mut self) {
        self.leave_parent();
        let (drops, ends) = (
            self.local.early_drops.take(),
            self.local.deferred_ends.take(),
        );
        match &mut self.state.recorder {
            Some(recorder) => {
                recorder.refuse(drops);
                (0..ends).for_each(|_| recorder.end(clock::ticks(), false));
            }
            None => registry().count_untracked_drops(drops),
        }
    }
}

impl Drop for Busy<'_> {
    #[inline]
    fn drop(&mut self) {
        while self.local.early_drops.get() > 0 || self.local.deferred_ends.get() > 0 {
            self.catch_up();
        }
        compiler_fence(Ordering::SeqCst);
        self.local.mode.set(if self.state.recorder.is_some() {
            self.quick_under
        } else {
            CAREFUL
        });
    }
}

/// The name that `std` has for this thread. Late in the thread's life it has none.
///
/// `thread::current` panics then. A scope does not, and its `Debug` text shows the name. The OS's name for
/// the thread is no substitute: on Linux an unnamed thread has that of the thread that started it.
#[allow(clippy::disallowed_methods, reason = "the scope starts no thread")]
fn thread_name() -> Option<Arc<str>> {
    let shown = std::thread::scope(|scope| format!("{scope:?}"));
    let quoted = shown.split_once("name: Some(\"");
    match quoted.and_then(|(_, rest)| rest.split_once('"')) {
        Some((name, _)) if !name.contains('\\') => Some(name.into()),
        None if shown.contains("name: None") => None,
        // A name with escapes is not "main", which alone outlives the thread's handle. The guard is for a
        // later `std` that shows a scope in another way.
        _ => (std::panic::catch_unwind(|| std::thread::current().name().map(Arc::from)).ok())?,
    }
}

/// Closes the track, and frees the state.
///
/// # Safety
///
/// `state` is this thread's box from `new_state`, and is not used again.
unsafe fn end_thread(state: NonNull<()>) {
    let state = state.cast::<State>().as_ptr();
    let _ = LOCAL.try_with(|local| local.state.set(state));
    careful(|busy| {
        busy.leave_parent();
        busy.local.track.set(ptr::null());
        let ended = busy.local.ended.get().cast::<State>();
        busy.local.state.set(ended);
        // SAFETY: `mode` is `BUSY`, so nothing else borrows `ended`. Then nothing points to the box.
        unsafe {
            busy.state = &mut *ended;
            drop(Box::from_raw(state));
        }
    });
}

/// The number of this thread's track, which it has from the first time that anything asks.
pub(crate) fn track_id() -> u32 {
    static ISSUED: AtomicU32 = AtomicU32::new(0);
    let id = |local: &Local| {
        if local.id.get() == 0 && os::thread_state(Part::Record).is_some() {
            // The thread-local may have been reset. Finding the state brings the number back.
            careful(|_| ());
        }
        if local.id.get() == 0 {
            // Relaxed: only uniqueness matters.
            local.id.set(
                ISSUED.fetch_add(1, Ordering::Relaxed) % (ringtrace_writer::UNTRACKED - 1) + 1,
            );
        }
        local.id.get()
    };
    LOCAL.try_with(id).unwrap_or(ringtrace_writer::UNTRACKED)
}

/// An event that a ring took.
#[derive(Clone, Copy)]
pub(crate) struct Admitted {
    pub ticks: u64,
    pub depth: usize,
}

/// Records any event. `None` if it was refused and counted.
///
/// Always inlined: most of an entry is constant where it is made, and folds away.
#[inline(always)]
pub(crate) fn record(entry: &Entry<'_>) -> Option<Admitted> {
    record_quickly(gate::load(), entry).or_else(|| record_carefully(&{ *entry }))
}

/// Records an event that needs no formatting, if the quick way holds under `gate`. Else it does and
/// counts nothing.
#[inline(always)]
pub(super) fn record_quickly(gate: u32, entry: &Entry<'_>) -> Option<Admitted> {
    quick(
        gate,
        #[inline(always)]
        |recorder| {
            let depth = recorder.depth();
            let ticks = recorder.try_push_entry(entry)?;
            Some(Admitted { ticks, depth })
        },
    )
}

#[inline(never)]
fn record_carefully(entry: &Entry<'_>) -> Option<Admitted> {
    let attempt = |busy: &mut Busy<'_>| {
        let formats = entry.parts.iter().any(Arg::needs_formatting) && !busy.state.ended;
        if formats {
            debug_assert!(entry.packed.is_none());
            busy.state.formatted.clear();
            entry
                .parts
                .iter()
                .for_each(|&arg| busy.state.formatted.push(arg));
        }
        busy.prepare(true);
        let Some(recorder) = &mut busy.state.recorder else {
            registry().count_untracked_drops(entry.weight());
            return None;
        };
        let with_text;
        let entry = if formats {
            with_text = Entry {
                parts: &[],
                packed: Some(&busy.state.formatted),
                ..*entry
            };
            &with_text
        } else {
            entry
        };
        let depth = recorder.depth();
        recorder
            .push(entry, os::may_wait)
            .map(|ticks| Admitted { ticks, depth })
    };
    careful(attempt).unwrap_or_else(|| {
        refuse_reentrant(entry.weight());
        None
    })
}

/// Counts events that are refused before they reach a ring.
#[cold]
pub(crate) fn refuse(count: u64) {
    let attempt = |busy: &mut Busy<'_>| {
        busy.prepare(true);
        match &mut busy.state.recorder {
            Some(recorder) => recorder.refuse(count),
            None => registry().count_untracked_drops(count),
        }
    };
    careful(attempt).unwrap_or_else(|| refuse_reentrant(count));
}

#[cold]
fn refuse_reentrant(count: u64) {
    let _ = LOCAL.try_with(|local| {
        // SAFETY: null, or the track that the recorder holds: it is cleared before the recorder goes.
        match unsafe { local.track.get().as_ref() } {
            Some(track) => drop(track.count_drops(count)),
            None => local.early_drops.set(local.early_drops.get() + count),
        }
    });
}

/// Ends the innermost span at what `ticks` gives, if the quick way holds. The clock is then the counter.
#[inline(always)]
pub(super) fn end_quickly(ticks: impl FnOnce() -> u64, lost_args: bool) -> bool {
    let ended = quick(
        gate::load(),
        #[inline(always)]
        |recorder| {
            recorder.end(ticks(), lost_args);
            Some(())
        },
    );
    ended.is_some()
}

/// Ends the innermost span.
#[inline(always)]
pub(crate) fn end(ticks: u64, lost_args: bool) {
    if !end_quickly(|| ticks, lost_args) {
        end_carefully(ticks, lost_args);
    }
}

#[inline(never)]
fn end_carefully(ticks: u64, lost_args: bool) {
    let ended = careful(|busy| {
        busy.prepare(false);
        if let Some(recorder) = &mut busy.state.recorder {
            recorder.end(ticks, lost_args);
        }
    });
    if ended.is_none() {
        let _ = LOCAL.try_with(|local| local.deferred_ends.set(local.deferred_ends.get() + 1));
        // If it was the quick way that was interrupted, the next event has to go the careful one to see this.
        gate::next_epoch();
    }
}

/// Names this thread's track, and allocates and touches its ring now, so that its first events meet
/// neither the allocator nor a page fault. Optional: a thread gets a track, with the thread's own name,
/// at its first event. It works with the gate off.
///
/// ```
/// std::thread::spawn(|| {
///     ringtrace::register_thread("audio");
///     let _span = ringtrace::span("mix");
/// });
/// ```
pub fn register_thread(name: &str) {
    if gate::AVAILABLE {
        clock::init();
        careful(|busy| {
            busy.state.name = (!busy.state.ended).then(|| name.into());
            busy.prepare(true);
            if let Some(recorder) = &mut busy.state.recorder
                && let Some(name) = busy.state.name.take()
            {
                recorder.rename(name);
                recorder.touch();
            }
        });
    }
}
