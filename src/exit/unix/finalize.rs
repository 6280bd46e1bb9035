//! Running the hooks from a signal handler: this copy's, and those of other copies of the library.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use super::helper::Helper;
use crate::exit::hooks::{self, Ending, PROGRESS, SLOTS};
use crate::os::OnceBox;
use crate::os::action;

/// A copy's [`poll`].
pub(super) type Poll = extern "C" fn(c_int) -> bool;

static WANTED: AtomicBool = AtomicBool::new(false);
/// A thread for each hook, so that one that hangs does not hold up another.
static HELPERS: [Helper; SLOTS] = [const { Helper::new() }; SLOTS];
static GUESTS: [OnceBox<Poll>; 16] = [const { OnceBox::new() }; 16];

/// From now on every hook has a thread.
pub(super) fn prepare() -> io::Result<()> {
    // SeqCst: of this and a racing `register`, at least one sees the other.
    WANTED.store(true, Ordering::SeqCst);
    start_helpers()
}

/// Starts the threads that are missing, if signals are handled at all.
pub(in crate::exit) fn start_helpers() -> io::Result<()> {
    std::sync::atomic::fence(Ordering::SeqCst);
    if !WANTED.load(Ordering::SeqCst) {
        return Ok(());
    }
    let progress = PROGRESS.get();
    hooks::registered().try_for_each(|slot| {
        HELPERS[slot].start(move || {
            hooks::run(slot, Ending::Signal(progress.signal.load(Ordering::SeqCst)));
        })
    })
}

/// Has this copy's handlers wait for another copy's hooks too. False if there is no room.
pub(super) fn admit(guest: Poll) -> bool {
    GUESTS.iter().any(|place| place.set(guest))
}

/// Sets this copy's hooks going, the first time, and says whether they have all finished.
pub(super) extern "C" fn poll(signal: c_int) -> bool {
    let Some(progress) = PROGRESS.existing() else {
        return true;
    };
    let first = (progress.signal).compare_exchange(0, signal, Ordering::SeqCst, Ordering::SeqCst);
    if first.is_ok() {
        HELPERS.iter().for_each(Helper::wake);
    }
    (0..SLOTS).all(|slot| !HELPERS[slot].is_running() || progress.has_finished(slot))
}

/// Runs every copy's hooks side by side, and waits for them until patience runs out. Returns the
/// signal to die of, which is the first that came.
pub(super) fn run_hooks(signal: c_int) -> c_int {
    let mut is_patient = hooks::signal_patience();
    loop {
        let mut finished = poll(signal);
        for guest in GUESTS.iter().filter_map(OnceBox::get) {
            finished &= guest(signal);
        }
        if finished || !is_patient() {
            break;
        }
        action::sleep_a_millisecond();
    }
    let progress = PROGRESS.existing();
    progress.map_or(signal, |progress| progress.signal.load(Ordering::SeqCst))
}
