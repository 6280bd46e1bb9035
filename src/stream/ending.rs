//! What becomes of the stream when the process exits, dies of a signal, or forks.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use std::io;

use super::dumps;
use super::running::{self, Running};
use super::worker::exit_deadline;
use crate::exit::{self, Ending, STALL};
use crate::os::{self, PerProcess, Subsystem};
use ringtrace_core::gate;
use ringtrace_core::record::categories;

const NO_STREAM: u8 = 0;
const WAS_OFF: u8 = 1;
const WAS_ON: u8 = 2;

/// What the gate was before the stream; a restart keeps the first one's. These two are plain atomics
/// because a forked child reads them, and SeqCst because nothing here is hot.
static GATE_BEFORE: AtomicU8 = AtomicU8::new(NO_STREAM);
/// Null, or the current stream.
static STREAM: AtomicPtr<Running> = AtomicPtr::new(ptr::null_mut());

/// A start and the end of the process each set their own flag, and then read the other's. SeqCst, so
/// that at least one sees the other.
#[derive(Default)]
struct UnderWay {
    start: AtomicBool,
    end: AtomicBool,
}

static UNDER_WAY: PerProcess<UnderWay> = PerProcess::new(UnderWay::default);

thread_local! {
    /// This thread is running the exit handlers, so the process lives until they return.
    static IS_EXITING: Cell<bool> = const { Cell::new(false) };
}

/// Runs the part of a start that changes files, so that the end of the process falls before or after it.
///
/// It gets a thread of the library, since a signal could stop the caller halfway. If the end has begun,
/// it fails, but only after the process has had time to be gone: the caller may well panic on an error.
pub(super) fn uninterrupted<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    os::in_forked_child(Subsystem::Stream, abandon);
    exit::register(Subsystem::Stream, finalize);
    let (under_way, is_exiting) = (UNDER_WAY.get(), IS_EXITING.get());
    os::on_own_thread(move || {
        under_way.start.store(true, Ordering::SeqCst);
        if under_way.end.load(Ordering::SeqCst) && !is_exiting {
            under_way.start.store(false, Ordering::SeqCst);
            sleep(2 * STALL);
            return Err(io::Error::other(
                "cannot start a stream: the process is exiting",
            ));
        }
        let outcome = work();
        under_way.start.store(false, Ordering::SeqCst);
        outcome
    })
}

/// Notes the new stream and the state of the gate, for a stop or a fork. Call it before turning the gate on.
pub(super) fn watch(running: &Arc<Running>) {
    let gate = if gate::is_enabled() { WAS_ON } else { WAS_OFF };
    if !running.is_for_clients {
        let _ = GATE_BEFORE.compare_exchange(NO_STREAM, gate, Ordering::SeqCst, Ordering::SeqCst);
    }
    STREAM.store(Arc::as_ptr(running).cast_mut(), Ordering::SeqCst);
}

/// Comes before the stream ceases to be the current one.
pub(super) fn unwatch() {
    STREAM.store(ptr::null_mut(), Ordering::SeqCst);
}

/// Undoes what the stream did to the gate, if that is still to do. Async-signal-safe.
pub(super) fn restore_gate() {
    gate::take_back();
    let before = GATE_BEFORE.swap(NO_STREAM, Ordering::SeqCst);
    if before != NO_STREAM {
        gate::set_enabled(before == WAS_ON);
        categories::remove();
    }
}

/// It takes none of the locks that a start, a stop or a flush holds while it waits.
fn finalize(ending: Ending) {
    IS_EXITING.set(true);
    let under_way = UNDER_WAY.get();
    under_way.end.store(true, Ordering::SeqCst);
    let is_starting = || under_way.start.load(Ordering::SeqCst);
    let was_starting = is_starting();
    let deadline = exit_deadline();
    os::never_waiting(|| {
        if finish_current(ending, deadline) && was_starting {
            let since = Instant::now();
            while is_starting() && since.elapsed() < STALL {
                sleep(Duration::from_millis(1));
            }
            finish_current(ending, deadline);
        }
    });
}

/// False if the stream's sink hangs.
fn finish_current(ending: Ending, deadline: Instant) -> bool {
    let Some(running) = running::current() else {
        return true;
    };
    restore_gate();
    match ending {
        Ending::Signal(_) => dumps::on_fatal_signal(deadline),
        Ending::Exit => dumps::settle_by(deadline),
    }
    running.ask_to_stop();
    let finished = running.finishes_by(deadline);
    if !finished {
        os::say("the trace's sink is not taking writes, so the trace is left unfinished");
    } else if let Err(error) = running.join() {
        os::say(error);
    }
    finished
}

/// In a forked child, the stream is over. Closing the file gives up the child's share of its lock.
fn abandon() {
    restore_gate();
    gate::mark_read();
    // SAFETY: null, or alive: `unwatch` comes before the stream is let go of, and the child has only this thread.
    let running = unsafe { STREAM.swap(ptr::null_mut(), Ordering::SeqCst).as_ref() };
    for status in running.iter().flat_map(|running| &running.statuses) {
        // SAFETY: this hook runs only in a forked child.
        unsafe { super::host::close_inherited(&status.descriptor, &status.fingerprint) };
    }
}
