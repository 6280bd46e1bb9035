//! What ends a process on Windows in place of signals: Ctrl-C, the closing of its console, and an exception that
//! nothing handles. The process's other threads still run then.

use std::ffi::c_void;
use std::io;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Condvar, Mutex};
use std::thread::sleep;
use std::time::Duration;

use super::hooks::{self, Ending, PROGRESS};
use crate::os::{self, lock};

/// The C library's numbers, which stand for these endings.
const SIGINT: i32 = 2;
const SIGSEGV: i32 = 11;
const SIGTERM: i32 = 15;

type Filter = unsafe extern "system" fn(exception: *const c_void) -> i32;

#[link(name = "kernel32")]
unsafe extern "system" {
    fn SetConsoleCtrlHandler(handler: extern "system" fn(event: u32) -> i32, add: i32) -> i32;
    fn SetUnhandledExceptionFilter(filter: Filter) -> *mut c_void;
}

/// Whether the handlers are in place. The helper thread waits on it for a signal.
static ARMED: Mutex<bool> = Mutex::new(false);
static ENDING: Condvar = Condvar::new();
/// Null, or the filter that was there before ours. SeqCst, since it is not hot.
static EARLIER_FILTER: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

pub(super) fn arm() -> io::Result<()> {
    let mut armed = lock(&ARMED);
    if *armed {
        return Ok(());
    }
    os::spawn(c"ringtrace-exit", start_hooks_when_told)?;
    *armed = true;
    // SAFETY: both functions have the required signatures, and `spawn` has pinned their module.
    unsafe {
        EARLIER_FILTER.store(SetUnhandledExceptionFilter(on_exception), Ordering::SeqCst);
        if SetConsoleCtrlHandler(on_console_event, 1) == 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// A thread that has crashed may have neither the stack nor a sound heap to start others with.
fn start_hooks_when_told() {
    let signal = || PROGRESS.get().signal.load(Ordering::SeqCst);
    drop(ENDING.wait_while(lock(&ARMED), |_| signal() == 0));
    let ending = Ending::Signal(signal());
    for slot in hooks::registered() {
        let _ = os::spawn(c"ringtrace-exit", move || hooks::run(slot, ending));
    }
}

/// Has the hooks run, and waits for them.
fn finish(signal: i32) {
    let (progress, mut is_patient) = (PROGRESS.get(), hooks::signal_patience());
    let _ = (progress.signal).compare_exchange(0, signal, Ordering::SeqCst, Ordering::SeqCst);
    while is_patient() && !hooks::registered().all(|slot| progress.has_finished(slot)) {
        // Again and again, since the lock is not taken, and so one may come before the wait.
        ENDING.notify_one();
        sleep(Duration::from_millis(1));
    }
}

/// It leaves every event to the handlers that were there before. The last is the system's, which ends the process.
extern "system" fn on_console_event(event: u32) -> i32 {
    const CTRL_C_EVENT: u32 = 0;
    const CTRL_BREAK_EVENT: u32 = 1;
    const CTRL_CLOSE_EVENT: u32 = 2;
    match event {
        CTRL_C_EVENT | CTRL_BREAK_EVENT if !has_ctrlc_handler() => {
            finish(SIGINT);
            // One of those handlers may keep the process alive, and its exit is then not to be held up.
            let signal = &PROGRESS.get().signal;
            let _ = signal.compare_exchange(SIGINT, 0, Ordering::SeqCst, Ordering::SeqCst);
        }
        // The process ends whatever a handler says.
        CTRL_CLOSE_EVENT => finish(SIGTERM),
        _ => {}
    }
    0
}

/// Whether the application has set one with the `ctrlc` crate. Windows has no way to ask for others. That crate tells
/// only by refusing a second handler, so it is asked this late, and ours does what the system's would.
fn has_ctrlc_handler() -> bool {
    #[cfg(not(ringtrace_injected))]
    return matches!(
        ctrlc::try_set_handler(|| std::process::exit(0xC000_013A_u32.cast_signed())),
        Err(ctrlc::Error::MultipleHandlers)
    );
    // The runtime of `ringtrace run` sets its handler before the program can.
    #[cfg(ringtrace_injected)]
    false
}

/// The application's filter goes first, since it may mend the fault.
unsafe extern "system" fn on_exception(exception: *const c_void) -> i32 {
    const CONTINUE_EXECUTION: i32 = -1;
    const CONTINUE_SEARCH: i32 = 0;
    // SAFETY: null, or what the system gave as a filter; and it gets what the system gave us.
    let verdict = unsafe {
        let earlier: Option<Filter> = std::mem::transmute(EARLIER_FILTER.load(Ordering::SeqCst));
        earlier.map_or(CONTINUE_SEARCH, |earlier| earlier(exception))
    };
    if verdict != CONTINUE_EXECUTION {
        finish(SIGSEGV);
    }
    verdict
}
