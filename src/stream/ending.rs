//! What becomes of the stream when the process exits, dies of a signal, or forks.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering};

use ringtrace_writer::Status;

use super::{dumps, running};
use crate::exit::{self, Ending};
use crate::gate::{self, TRACE};
use crate::os::{self, Part};
use crate::record::categories;

const NO_STREAM: u8 = 0;
const WAS_OFF: u8 = 1;
const WAS_ON: u8 = 2;

/// What the gate was before the stream; a restart keeps the first one's. These two are plain atomics
/// because a forked child reads them, and SeqCst because nothing here is hot.
static GATE_BEFORE: AtomicU8 = AtomicU8::new(NO_STREAM);
/// Null, or the status of the current stream, which keeps it alive.
static STATUS: AtomicPtr<Status> = AtomicPtr::new(ptr::null_mut());

/// Looks after a stream that has just become the current one, before it turns the gate on.
pub(super) fn watch(status: &Arc<Status>) {
    let gate = if gate::is_enabled() { WAS_ON } else { WAS_OFF };
    let _ = GATE_BEFORE.compare_exchange(NO_STREAM, gate, Ordering::SeqCst, Ordering::SeqCst);
    STATUS.store(Arc::as_ptr(status).cast_mut(), Ordering::SeqCst);
    os::in_forked_child(Part::Stream, abandon);
    exit::register(Part::Stream, finalize);
}

/// Comes before the stream ceases to be the current one.
pub(super) fn unwatch() {
    STATUS.store(ptr::null_mut(), Ordering::SeqCst);
}

/// Undoes what the stream did to the gate, if that is still to do. Async-signal-safe.
pub(super) fn restore_gate() {
    let before = GATE_BEFORE.swap(NO_STREAM, Ordering::SeqCst);
    if before != NO_STREAM {
        gate::set(TRACE, before == WAS_ON);
        categories::remove();
    }
}

/// It takes none of the locks that a start, a stop or a flush holds while it waits.
fn finalize(ending: Ending) {
    let Some(running) = running::current() else {
        return;
    };
    os::never_waiting(|| {
        restore_gate();
        if let Ending::Signal(_) = ending {
            dumps::on_fatal_signal();
        }
        running.ask_to_stop();
        if !running.finishes_soon() {
            exit::say("the trace's sink is not taking writes, so the trace is left unfinished");
        } else if let Err(error) = running.join() {
            exit::say(error);
        }
    });
}

/// In a forked child, the stream is over. Closing the file gives up the child's share of its lock.
fn abandon() {
    restore_gate();
    // SAFETY: null, or alive: `unwatch` comes before the stream is let go of, and the child has only this thread.
    let status = unsafe { STATUS.swap(ptr::null_mut(), Ordering::SeqCst).as_ref() };
    #[cfg(unix)]
    if let Some(descriptor) = status
        .map(|status| status.descriptor.load(Ordering::SeqCst))
        .filter(|&fd| fd >= 0)
    {
        // SAFETY: its owner is the writer thread, which the child does not have: nothing else closes or uses it.
        unsafe { libc::close(descriptor) };
    }
    let _ = status;
}
