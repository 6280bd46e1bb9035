//! The handler for signals that end the process.
//!
//! A process may hold several copies of the library, and only the first installs handlers. A later one
//! knows them by their [`mark`], and calls one with [`JOIN`] to have its own hooks run too.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGSEGV, SIGTERM, siginfo_t};

use super::finalize::{self, Poll};
use super::mark;
use crate::os::action::{self, Action};
use crate::os::{self, OnceBox, PerProcess, lock};

/// Taken only where they are at their default.
pub(super) const REQUESTS: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGABRT];
/// Taken in front of any earlier handler, which still decides whether the fault is fatal.
pub(super) const FAULTS: [c_int; 4] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE];

/// In place of a signal number: the context is a [`Join`].
const JOIN: c_int = -0x7274;

#[repr(C)]
struct Join {
    guest: Poll,
    admitted: bool,
}

/// What each of the `FAULTS` did before.
static EARLIER: [OnceBox<Action>; FAULTS.len()] = [const { OnceBox::new() }; FAULTS.len()];

/// An earlier handler has given up on a fault. Relaxed: it publishes nothing.
static DYING: AtomicBool = AtomicBool::new(false);

pub(in crate::exit) fn arm() -> io::Result<()> {
    static TURN: PerProcess<Mutex<()>> = PerProcess::new(Mutex::default);
    /// Set last, so that a child that is forked halfway finishes the job. Relaxed: the lock orders it.
    static ARMED: AtomicBool = AtomicBool::new(false);

    os::stay_loaded();
    let _turn = lock(TURN.get());
    finalize::prepare()?;
    if !ARMED.load(Ordering::Relaxed) && !join_another_copy() {
        install_handlers()?;
    }
    ARMED.store(true, Ordering::Relaxed);
    Ok(())
}

fn install_handlers() -> io::Result<()> {
    let ours = mark::marked(handler);
    for signal in REQUESTS {
        if Action::of(signal)?.is_default() {
            ours.install(signal)?;
        }
    }
    for (signal, earlier) in FAULTS.into_iter().zip(&EARLIER) {
        let found = Action::of(signal)?;
        if !found.is_ignored() && !found.runs(handler) {
            earlier.set(found);
            ours.install(signal)?;
        }
    }
    Ok(())
}

fn join_another_copy() -> bool {
    let signals = FAULTS.into_iter().rev().chain(REQUESTS);
    let is_host = |action: &Action| mark::is_marked(action) && !action.runs(handler);
    let mut join = Join {
        guest: finalize::poll,
        admitted: false,
    };
    if let Some(host) = signals.flat_map(Action::of).find(is_host) {
        // SAFETY: the mark says that this is `handler` in another copy, which expects a `Join` here.
        // Zeroes are a valid `siginfo_t`.
        unsafe { host.call(JOIN, &mut std::mem::zeroed(), (&raw mut join).cast()) };
    }
    join.admitted
}

extern "C" fn handler(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    if signal == JOIN {
        // SAFETY: only `join_another_copy` passes this number.
        let join = unsafe { &mut *context.cast::<Join>() };
        join.admitted = finalize::admit(join.guest);
        return;
    }
    action::keeping_errno(|| match FAULTS.iter().position(|&fault| fault == signal) {
        Some(index) => on_fault(signal, EARLIER[index].get(), info, context),
        // A later handler may call this one as a courtesy. The signal is then the application's.
        None if is_installed(signal) => die(signal),
        None => {}
    });
}

/// Not inlined, like the next two: an action is large, and Rust's alternate stack is small.
#[inline(never)]
pub(crate) fn is_installed(signal: c_int) -> bool {
    Action::of(signal).is_ok_and(|action| action.runs(handler))
}

#[inline(never)]
fn is_default(signal: c_int) -> bool {
    Action::of(signal).is_ok_and(|action| action.is_default())
}

#[inline(never)]
fn reinstall(signal: c_int) {
    let _ = mark::marked(handler).install(signal);
}

fn die(signal: c_int) {
    let first = finalize::run_hooks(signal);
    action::reset(first);
    action::raise(first);
}

fn on_fault(signal: c_int, earlier: Option<&Action>, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel, or a handler that passes on what the kernel gave it, gives null or a `siginfo_t`.
    let fault = unsafe { info.as_ref() }.filter(|info| action::is_from_processor(info));
    if fault.is_none() && !is_installed(signal) {
        return;
    }
    let may_recover = |earlier: &&Action| !earlier.is_default() && !DYING.load(Ordering::Relaxed);
    let Some(earlier) = earlier.filter(may_recover) else {
        return die(signal);
    };
    if signal != SIGILL && signal != SIGFPE && fault.is_some_and(|info| is_overflow(info, context))
    {
        // Rust's handler will print its message and abort. The alternate stack may have no room for a
        // second signal, and by then Rust holds a lock that keeps threads from starting or ending. So
        // the hooks run first.
        finalize::run_hooks(signal);
        if is_installed(SIGABRT) {
            action::reset(SIGABRT);
        }
    }
    if earlier.is_one_shot() {
        action::reset(signal);
    }
    // SAFETY: it was installed for this signal, and gets the same arguments.
    unsafe { earlier.call(signal, info, context) };
    // A handler that gives up puts the default back. Any other has dealt with the fault.
    if is_default(signal) {
        // Under the default, the same fault on another thread would cut the hooks short.
        DYING.store(true, Ordering::Relaxed);
        reinstall(signal);
        die(signal);
    }
}

/// Whether the access that failed was next to the stack pointer.
fn is_overflow(info: &siginfo_t, context: *mut c_void) -> bool {
    const NEAR: usize = 64 * 1024;
    // SAFETY: a memory fault has an address, and its context is null or a `ucontext_t`.
    let (address, stack) = unsafe { (info.si_addr().addr(), stack_pointer(context)) };
    stack.is_some_and(|stack| stack.abs_diff(address) < NEAR)
}

/// `None` on a system whose layout is not known here. Its overflows are caught as aborts.
///
/// # Safety
///
/// `context` is null, or the third argument of a running handler.
#[allow(unreachable_code, unused_variables, unused_unsafe)]
unsafe fn stack_pointer(context: *mut c_void) -> Option<usize> {
    if context.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        let machine = &raw const (*context.cast::<libc::ucontext_t>()).uc_mcontext;
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        return Some((*machine).gregs[libc::REG_RSP as usize] as usize);
        #[cfg(all(target_os = "linux", target_arch = "aarch64"))]
        return Some((*machine).sp as usize);
        #[cfg(all(target_os = "macos", target_arch = "x86_64"))]
        return Some((**machine).__ss.__rsp as usize);
        #[cfg(all(target_os = "macos", target_arch = "aarch64"))]
        return Some((**machine).__ss.__sp as usize);
    }
    None
}
