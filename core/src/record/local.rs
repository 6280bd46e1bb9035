//! The calling thread's recorder, and the guard against re-entering it (rule 6).
//!
//! The recorder is on the heap, where a hook at the thread's very end finds it and closes the track. The
//! thread-local points to it, and has no destructor. If the system resets the thread-local before that hook,
//! the next event asks `os::thread_state` for the pointer.

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};

use super::entry::PartBuffer;
use super::recorder::Recorder;
use super::registry::Registry;
use super::ring::RingConfig;
use super::track::Track;
use super::{DEFAULT_BUFFER_LIMIT, MAX_TRACKS, UNTRACKED, cleanup, track_ids};
use crate::clock;
use crate::gate::{self, Gate};
use crate::os::{self, PerProcess, Subsystem};

/// Values of `Local::mode` that equal no gate word.
const SLOW: u32 = gate::SECOND_SPARE;
const BUSY: u32 = gate::SECOND_SPARE | 1;
/// Added to a gate word in `Local::mode` where the inline path does not apply, because a begin has a call
/// tree to enter.
const NOT_INLINE: u32 = gate::SPARE;

static REGISTRY: PerProcess<Registry> = PerProcess::new(|| {
    // A child must not push to its parent's rings, which a black box shares with it.
    os::in_forked_child(Subsystem::Record, gate::next_epoch);
    Registry::new(RingConfig::in_memory(DEFAULT_BUFFER_LIMIT), MAX_TRACKS)
});

#[inline]
pub fn registry() -> &'static Registry {
    REGISTRY.get()
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            mode: Cell::new(SLOW),
            state: Cell::new(ptr::null_mut()),
            ended: UnsafeCell::new(ManuallyDrop::new(State::new(true))),
            recorder: Cell::new(NonNull::dangling()),
            id: Cell::new(0),
            track: Cell::new(ptr::null()),
            early_drops: Cell::new(0),
            deferred_ends: Cell::new(0),
        }
    };
}

struct Local {
    /// `BUSY` while `state` is borrowed. Else the gate word under which the fast path applies: there is a
    /// recorder, its ring is the configured one, and the clock is the counter. Else `SLOW`.
    /// One comparison with the gate thus tests all of that.
    mode: Cell<u32>,
    /// Null until it is needed. Then a box that `end_thread` frees, and after that `ended`.
    state: Cell<*mut State>,
    /// The state of a thread that has ended. It never owns any memory.
    ended: UnsafeCell<ManuallyDrop<State>>,
    /// The one in `state`, while `mode` is a gate word.
    recorder: Cell<NonNull<Recorder>>,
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
pub(super) struct State {
    pub recorder: Option<Recorder>,
    /// The fork generation that all this belongs to.
    generation: u32,
    /// The thread has ended, and gets no new track.
    pub ended: bool,
    last_refusal: u64,
    /// From `register_thread`, until there is a recorder to take it.
    name: Option<Arc<str>>,
    pub formatted: PartBuffer,
}

/// The thread-local, for the time of one call. It has no destructor, so it outlives any call on its thread.
#[inline(always)]
fn local<'a>() -> Option<&'a Local> {
    // SAFETY: see above. The reference cannot leave the thread, since `Local` is not `Sync`.
    LOCAL
        .try_with(ptr::from_ref)
        .ok()
        .map(|local| unsafe { &*local })
}

/// The recorder, if the inline path applies under `gate`.
#[inline(always)]
pub(super) fn borrow_inline<'a>(gate: Gate) -> Option<FastBorrow<'a>> {
    FastBorrow::new(gate, 0)
}

/// The recorder, if the fast path applies under `gate`.
#[inline(always)]
pub(super) fn borrow_fast<'a>(gate: Gate) -> Option<FastBorrow<'a>> {
    FastBorrow::new(gate, NOT_INLINE)
}

/// Its holder must not allocate or call the application's code.
pub(super) struct FastBorrow<'a> {
    local: &'a Local,
    recorder: &'a mut Recorder,
    mode: u32,
}

impl FastBorrow<'_> {
    #[inline(always)]
    fn new(gate: Gate, tolerated: u32) -> Option<Self> {
        let local = local()?;
        let mode = local.mode.get();
        if mode & !tolerated != gate.0 {
            return None;
        }
        local.mode.set(BUSY);
        // The fences order `mode` against the work, as a signal handler on this thread would see them.
        compiler_fence(Ordering::SeqCst);
        // SAFETY: `mode` was not `BUSY`, so nothing else borrows the state. It was a gate word, which
        // `SlowBorrow::drop` stores only after it has pointed to the recorder.
        let recorder = unsafe { local.recorder.get().as_mut() };
        Some(Self {
            local,
            recorder,
            mode,
        })
    }
}

impl Deref for FastBorrow<'_> {
    type Target = Recorder;

    #[inline(always)]
    fn deref(&self) -> &Recorder {
        self.recorder
    }
}

impl DerefMut for FastBorrow<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Recorder {
        self.recorder
    }
}

impl Drop for FastBorrow<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(Ordering::SeqCst);
        self.local.mode.set(self.mode);
    }
}

/// The thread's state. `None` in a re-entrant call.
#[inline]
pub(super) fn borrow_slow<'a>() -> Option<SlowBorrow<'a>> {
    let local = local().filter(|local| local.mode.replace(BUSY) != BUSY)?;
    compiler_fence(Ordering::SeqCst);
    if local.state.get().is_null() {
        local.find_state();
    }
    Some(SlowBorrow {
        local,
        // SAFETY: the pointer is set, and `end_thread` replaces it before it frees the box. `mode` was not
        // `BUSY`, and is now until this is dropped: it is the only borrow.
        state: unsafe { &mut *local.state.get() },
        next_mode: SLOW,
    })
}

pub(super) struct SlowBorrow<'a> {
    local: &'a Local,
    pub state: &'a mut State,
    next_mode: u32,
}

impl State {
    const fn new(ended: bool) -> Self {
        Self {
            recorder: None,
            generation: 0,
            ended,
            last_refusal: 0,
            name: None,
            formatted: PartBuffer::new(),
        }
    }
}

impl Local {
    /// Sets `state` to the one that the thread had before its thread-locals were reset, or else to a new one.
    /// `mode` must be `BUSY`, with nothing borrowed yet.
    #[cold]
    fn find_state(&self) {
        let Some(state) = os::thread_state(Subsystem::Record).or_else(new_state) else {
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
    if unsafe { os::at_thread_end(Subsystem::Record, state.cast(), end_thread) } {
        return Some(state.cast());
    }
    // SAFETY: the box was not taken.
    drop(unsafe { Box::from_raw(state.as_ptr()) });
    None
}

impl SlowBorrow<'_> {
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
    pub fn prepare(&mut self, create: bool) {
        // Acquire, and first: the ring configuration is then at least as new as this word.
        let gate = gate::load_acquire().0;
        self.leave_parent();
        if create && self.state.recorder.is_none() {
            self.register();
        }
        if let Some(recorder) = &mut self.state.recorder
            && recorder.follow_config()
            && clock::uses_counter()
            && !cleanup::is_due()
        {
            let only_pushes = gate & gate::PROFILE == 0;
            self.next_mode = if only_pushes { gate } else { gate | NOT_INLINE };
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

impl Drop for SlowBorrow<'_> {
    #[inline]
    fn drop(&mut self) {
        while self.local.early_drops.get() > 0 || self.local.deferred_ends.get() > 0 {
            self.catch_up();
        }
        match &mut self.state.recorder {
            Some(recorder) => self.local.recorder.set(recorder.into()),
            None => self.next_mode = SLOW,
        }
        compiler_fence(Ordering::SeqCst);
        self.local.mode.set(self.next_mode);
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
    // On Windows the hook's own thread-local may be destroyed after this, when the track is closed.
    if cfg!(windows) {
        cleanup::run();
    }
    let Some(mut thread) = borrow_slow() else {
        return;
    };
    thread.leave_parent();
    thread.local.track.set(ptr::null());
    let ended = thread.local.ended.get().cast::<State>();
    thread.local.state.set(ended);
    // SAFETY: `mode` is `BUSY`, so nothing else borrows `ended`. Then nothing points to the box.
    unsafe {
        thread.state = &mut *ended;
        drop(Box::from_raw(state));
    }
}

/// The number of this thread's track, which it has from the first time that anything asks.
#[inline]
pub fn track_id() -> u32 {
    #[cold]
    fn issue(local: &Local) -> u32 {
        if os::thread_state(Subsystem::Record).is_some() {
            // The thread-local may have been reset. Finding the state brings the number back.
            drop(borrow_slow());
        }
        if local.id.get() == 0 {
            local.id.set(track_ids::issue());
        }
        local.id.get()
    }
    local().map_or(UNTRACKED, |local| match local.id.get() {
        0 => issue(local),
        id => id,
    })
}

/// How many spans this thread has open in its ring. `None` in a re-entrant call.
pub fn open_spans() -> Option<usize> {
    let thread = borrow_slow()?;
    Some(thread.state.recorder.as_ref().map_or(0, Recorder::depth))
}

/// Whether the thread is within the recorder, as its allocator may find it.
pub fn is_recording() -> bool {
    local().is_some_and(|local| local.mode.get() == BUSY)
}

/// Gives `work` the thread's recorder, if it has one that is not borrowed. It neither allocates nor locks.
pub(super) fn with_recorder<T>(work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    local().filter(|local| !local.state.get().is_null())?;
    let mut thread = borrow_slow()?;
    thread.leave_parent();
    thread.state.recorder.as_mut().map(work)
}

/// Counts the events of a re-entrant call.
#[cold]
pub(super) fn refuse_reentrant(count: u64) {
    let Some(local) = local() else { return };
    // SAFETY: null, or the track that the recorder holds: it is cleared before the recorder goes.
    match unsafe { local.track.get().as_ref() } {
        Some(track) => drop(track.count_drops(count)),
        None => local.early_drops.set(local.early_drops.get() + count),
    }
}

/// Leaves the end of a span, which came in a re-entrant call, to the call that it interrupted.
#[cold]
pub(super) fn defer_end() {
    let Some(local) = local() else { return };
    local.deferred_ends.set(local.deferred_ends.get() + 1);
    // If that call is on the fast path, the next one has to take the slow path to see this.
    gate::next_epoch();
}

/// Names this thread's *track*, the row that a viewer shows for it, and prepares its ring now, so that its first events, up to 1,000 spans, meet
/// neither the allocator nor a page fault. Optional: a thread gets a track, with the thread's own name,
/// at its first event. It works with the gate off.
///
/// ```
/// # use ringtrace_core as ringtrace;
/// std::thread::spawn(|| {
///     ringtrace::register_thread("audio");
///     let _span = ringtrace::span("mix");
/// });
/// ```
pub fn register_thread(name: &str) {
    if !gate::AVAILABLE {
        return;
    }
    clock::init();
    let Some(mut thread) = borrow_slow() else {
        return;
    };
    thread.state.name = (!thread.state.ended).then(|| name.into());
    thread.prepare(true);
    if let Some(recorder) = &mut thread.state.recorder
        && let Some(name) = thread.state.name.take()
    {
        recorder.rename(name);
        recorder.touch();
    }
}
