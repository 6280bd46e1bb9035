//! Signals with which an operator asks a running process for something.

use std::ffi::{c_int, c_void};
use std::io::{self, ErrorKind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::fatal::{FAULTS, REQUESTS};
use super::helper::Helper;
use crate::os::action::{self, Action};
use crate::os::{PerProcess, lock};

/// Above the highest signal number.
const SIGNALS: usize = 129;

type Hooks = [Option<fn(i32)>; SIGNALS];

/// Its own thread: a hook that is busy does not delay those of a fatal signal.
static HELPER: Helper = Helper::new();
static HOOKS: PerProcess<Mutex<Hooks>> = PerProcess::new(|| Mutex::new([None; SIGNALS]));
/// SeqCst, and set before the wake-up. Signals that come faster than their hook runs count as one.
static PENDING: [AtomicBool; SIGNALS] = [const { AtomicBool::new(false) }; SIGNALS];

/// Has `hook` run on a thread of the library each time `signal` arrives. The process goes on.
/// A later call for the same signal replaces the hook. A forked child calls this again.
pub(crate) fn on_signal(signal: i32, hook: fn(i32)) -> io::Result<()> {
    let refuse = |kind, reason: &str| {
        let message = format!("cannot take signal {signal}: {reason}");
        Err(io::Error::new(kind, message))
    };
    if [libc::SIGKILL, libc::SIGSTOP].contains(&signal) {
        return refuse(ErrorKind::InvalidInput, "it cannot be caught");
    }
    if FAULTS.contains(&signal) || REQUESTS.contains(&signal) {
        let reason = "it must still end the process; use SIGUSR1 or SIGUSR2";
        return refuse(ErrorKind::InvalidInput, reason);
    }
    let found = Action::of(signal).ok();
    let Some(found) = found.filter(|_| (1..SIGNALS).contains(&(signal as usize))) else {
        return refuse(ErrorKind::InvalidInput, "there is no such signal");
    };
    if found.is_ignored() {
        return refuse(ErrorKind::AlreadyExists, "the application ignores it");
    }
    if !found.is_default() && !found.runs(handler) {
        return refuse(ErrorKind::AlreadyExists, "the application handles it");
    }
    lock(HOOKS.get())[signal as usize] = Some(hook);
    HELPER.start(answer_signals)?;
    Action::handle(handler, []).install(signal)
}

extern "C" fn handler(signal: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    if let Some(pending) = PENDING.get(signal as usize) {
        pending.store(true, Ordering::SeqCst);
        action::keeping_errno(|| HELPER.wake());
    }
}

/// Runs the hooks of the signals that have arrived. It returns only when those that the helper has taken are done too.
pub(crate) fn answer_signals() {
    static TURN: PerProcess<Mutex<()>> = PerProcess::new(Mutex::default);
    let _turn = lock(TURN.get());
    for (signal, pending) in PENDING.iter().enumerate() {
        if pending.swap(false, Ordering::SeqCst) {
            let hook = lock(HOOKS.get())[signal];
            let _ = std::panic::catch_unwind(|| hook.map(|hook| hook(signal as i32)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicI32;
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn the_hook_runs_on_the_helper_thread_for_each_signal() {
        static SEEN: AtomicI32 = AtomicI32::new(0);
        on_signal(libc::SIGWINCH, |_| unreachable!("replaced")).unwrap();
        on_signal(libc::SIGWINCH, |signal| {
            assert!(!crate::os::may_wait(), "not a thread of the library");
            SEEN.store(signal, Ordering::SeqCst);
        })
        .unwrap();
        for _ in 0..3 {
            action::raise(libc::SIGWINCH);
            let start = Instant::now();
            while SEEN.swap(0, Ordering::SeqCst) != libc::SIGWINCH {
                assert!(start.elapsed() < Duration::from_secs(30));
                action::sleep_a_millisecond();
            }
        }
    }

    #[test]
    fn signals_that_are_not_free_are_refused_with_the_reason() {
        extern "C" fn theirs(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
        Action::handle(theirs, []).install(libc::SIGURG).unwrap();
        for (signal, reason) in [
            (libc::SIGKILL, "cannot be caught"),
            (libc::SIGSEGV, "must still end"),
            (libc::SIGTERM, "must still end"),
            (0, "no such signal"),
            (-1, "no such signal"),
            (1000, "no such signal"),
            (libc::SIGPIPE, "ignores it"),
            (libc::SIGURG, "handles it"),
        ] {
            let error = on_signal(signal, |_| {}).unwrap_err().to_string();
            assert!(error.contains(reason), "{signal}: {error}");
        }
    }
}
