//! The gate: the one word that says whether anything is recorded. Every call loads it first.
//!
//! The low bits say whether the trace and the profiler are on. The high bits are an epoch, which moves whenever something that
//! threads or call sites cache has changed: the kind of ring, the category filter.

use crate::sync::Ordering;
use crate::sync::statics::{AtomicBool, AtomicU32};

/// Events go to the rings.
pub(crate) const TRACE: u32 = 1;
/// Spans go to the call tree.
pub(crate) const PROFILE: u32 = 2;
/// A category filter is set.
pub(crate) const FILTER: u32 = 4;
/// Never set in the gate, so that a cache can hold a value that equals no gate word.
pub(crate) const SPARE: u32 = 8;
pub(crate) const SECOND_SPARE: u32 = 16;
/// [`TRACE`] is on only because of [`lend`].
const LENT: u32 = 32;
/// The program has had [`TRACE`] on since the rings were last emptied for it.
const UNREAD: u32 = 64;
const EPOCH: u32 = 128;

/// False where recording is compiled out or has no clock.
pub const AVAILABLE: bool = !cfg!(any(
    ringtrace_off,
    all(target_family = "wasm", target_os = "unknown")
));

/// Alone on its cache line: every recording thread reads it.
#[repr(align(128))]
struct Word(AtomicU32);

static WORD: Word = Word(AtomicU32::new(0));
static EVER_ON: AtomicBool = AtomicBool::new(false);

/// The gate word at one moment. Only this crate can make one, since a thread's recorder trusts it.
#[derive(Clone, Copy)]
pub struct Gate(pub(crate) u32);

impl Gate {
    /// Whether the trace and the profiler are both off.
    #[inline(always)]
    pub fn is_closed(self) -> bool {
        self.0 & (TRACE | PROFILE) == 0
    }

    /// Whether events go to the rings, and so whether arguments are wanted.
    #[inline(always)]
    pub fn traces(self) -> bool {
        self.0 & TRACE != 0
    }

    #[inline(always)]
    pub fn profiles(self) -> bool {
        self.0 & PROFILE != 0
    }
}

/// The gate word. Relaxed: whoever acts on a new epoch reads the settings under their own lock, or
/// calls `load_acquire`.
#[inline(always)]
pub fn load() -> Gate {
    Gate(if AVAILABLE {
        WORD.0.load(Ordering::Relaxed)
    } else {
        0
    })
}

/// The gate word unless it is closed. The other case is laid out as the one that takes no branch.
#[inline(always)]
pub(crate) fn if_open() -> Option<Gate> {
    let gate = load();
    if gate.is_closed() {
        return None;
    }
    out_of_line();
    Some(gate)
}

/// Moves the branch that calls it out of the straight path.
#[cold]
#[inline(always)]
pub(crate) fn out_of_line() {}

/// The gate word, and with it every setting stored before its epoch began.
pub(crate) fn load_acquire() -> Gate {
    Gate(WORD.0.load(Ordering::Acquire))
}

/// Sets or clears one of the low bits, and returns what it was.
pub(crate) fn set(bit: u32, on: bool) -> bool {
    if !AVAILABLE {
        return false;
    }
    // Release: a thread that sees the bit also sees the clock's origin.
    let before = if on {
        crate::clock::init();
        WORD.0.fetch_or(bit, Ordering::Release)
    } else {
        WORD.0.fetch_and(!bit, Ordering::Release)
    };
    before & bit != 0
}

/// Turns the call trees on or off for every thread.
pub fn set_profiling(on: bool) {
    set(PROFILE, on);
}

/// Makes every thread and call site look at the settings again.
pub fn next_epoch() {
    // Release: publishes the settings stored before this call.
    WORD.0.fetch_add(EPOCH, Ordering::Release);
}

/// Whether the gate has been on at any time.
pub fn was_ever_on() -> bool {
    EVER_ON.load(Ordering::Relaxed)
}

/// Turns recording on or off for every thread, and returns the previous state. This switch is called the
/// *gate*. It starts off.
///
/// A span that is already open still records its end. Starting a stream turns the gate on by itself.
///
/// ```
/// # use ringtrace_core as ringtrace;
/// let was_on = ringtrace::set_enabled(true);
/// ringtrace::instant("recorded");
/// ringtrace::set_enabled(was_on);
/// ```
pub fn set_enabled(on: bool) -> bool {
    EVER_ON.fetch_or(on && AVAILABLE, Ordering::Relaxed);
    if !AVAILABLE {
        return false;
    }
    if on {
        crate::clock::init();
    }
    let before = update(|word| match (on, word & LENT != 0) {
        (true, true) => word & !(LENT | FILTER) | UNREAD,
        (true, false) => word | TRACE | UNREAD,
        (false, true) => word,
        (false, false) => word & !TRACE,
    });
    before & (TRACE | LENT) == TRACE
}

/// Returns the word as it was. Release: a thread that sees [`TRACE`] also sees the clock's origin.
fn update(change: impl Fn(u32) -> u32) -> u32 {
    let mut before = WORD.0.load(Ordering::Relaxed);
    while let Err(now) =
        (WORD.0).compare_exchange(before, change(before), Ordering::Release, Ordering::Relaxed)
    {
        before = now;
    }
    before
}

/// Turns recording on for a client of the socket, unless the program [`has_unread`] events. To the program
/// [`set_enabled`] still says that it is off, and turning it on there ends the loan.
pub fn lend() {
    crate::clock::init();
    update(|word| {
        if word & UNREAD == 0 {
            word | TRACE | LENT
        } else {
            word
        }
    });
}

/// Undoes [`lend`], if that is still to do. Async-signal-safe.
pub fn take_back() {
    update(|word| {
        if word & LENT == 0 {
            word
        } else {
            word & !(TRACE | LENT | FILTER)
        }
    });
}

/// Whether the rings may hold events that the program itself has asked for.
pub fn has_unread() -> bool {
    load().0 & UNREAD != 0
}

/// Says that the rings have been emptied for the program. It counts only while recording is off.
pub fn mark_read() {
    update(|word| {
        if word & TRACE == 0 {
            word & !UNREAD
        } else {
            word
        }
    });
}

/// Whether events are being recorded. It costs one relaxed load.
#[inline]
pub fn is_enabled() -> bool {
    load().traces()
}
