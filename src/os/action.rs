//! `sigaction` and the few other calls that a handler makes. All of it is async-signal-safe.
#![cfg_attr(not(feature = "signals"), allow(dead_code))]

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr;

pub(crate) type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// What happens when a signal arrives.
#[derive(Clone, Copy)]
pub(crate) struct Action(libc::sigaction);

impl Action {
    fn new(handler: usize, flags: c_int, blocked: impl IntoIterator<Item = c_int>) -> Self {
        // SAFETY: zeroes are a valid `sigaction`, and its mask is valid for writes.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (handler, flags as _);
            libc::sigemptyset(&mut action.sa_mask);
            for signal in blocked {
                libc::sigaddset(&mut action.sa_mask, signal);
            }
            Self(action)
        }
    }

    /// Runs `handler` with these signals blocked, on the thread's alternate stack if it has one.
    pub fn handle(handler: Handler, blocked: impl IntoIterator<Item = c_int>) -> Self {
        let flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        Self::new(handler as usize, flags, blocked)
    }

    /// The same action with another handler, which is never reset.
    pub fn with_handler(mut self, handler: Handler) -> Self {
        let flags = self.0.sa_flags as c_int & !libc::SA_RESETHAND | libc::SA_SIGINFO;
        (self.0.sa_sigaction, self.0.sa_flags) = (handler as usize, flags as _);
        self
    }

    pub fn has_same_handler(&self, other: &Self) -> bool {
        self.0.sa_sigaction == other.0.sa_sigaction
    }

    pub fn of(signal: c_int) -> io::Result<Self> {
        let mut action = Self::new(libc::SIG_DFL, 0, []);
        // SAFETY: the action is valid for writes, and a null one changes nothing.
        check(unsafe { libc::sigaction(signal, ptr::null(), &mut action.0) })?;
        Ok(action)
    }

    pub fn install(&self, signal: c_int) -> io::Result<()> {
        // SAFETY: an `Action` holds the default, or a handler with the signature that its flags declare.
        check(unsafe { libc::sigaction(signal, &self.0, ptr::null_mut()) })
    }

    pub fn is_default(&self) -> bool {
        self.0.sa_sigaction == libc::SIG_DFL
    }

    pub fn is_ignored(&self) -> bool {
        self.0.sa_sigaction == libc::SIG_IGN
    }

    pub fn runs(&self, handler: Handler) -> bool {
        self.0.sa_sigaction == handler as usize
    }

    /// The address of its handler, if it has one of three arguments.
    pub fn handler_with_info(&self) -> Option<usize> {
        let takes_info = self.0.sa_flags as c_int & libc::SA_SIGINFO != 0;
        (takes_info && !self.is_default() && !self.is_ignored()).then_some(self.0.sa_sigaction)
    }

    pub fn blocks(&self, signal: c_int) -> bool {
        // SAFETY: the mask is initialized.
        unsafe { libc::sigismember(&self.0.sa_mask, signal) == 1 }
    }

    /// Whether the kernel would put the default back as it ran the handler.
    pub fn is_one_shot(&self) -> bool {
        self.0.sa_flags as c_int & libc::SA_RESETHAND != 0
    }

    /// Calls the handler, if there is one.
    ///
    /// # Safety
    ///
    /// The arguments are what that handler expects.
    pub unsafe fn call(&self, signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        if self.is_default() || self.is_ignored() {
            return;
        }
        let address = self.0.sa_sigaction;
        // SAFETY: the flag says which of the two signatures the handler has.
        unsafe {
            if self.0.sa_flags as c_int & libc::SA_SIGINFO != 0 {
                std::mem::transmute::<usize, Handler>(address)(signal, info, context);
            } else {
                std::mem::transmute::<usize, extern "C" fn(c_int)>(address)(signal);
            }
        }
    }
}

fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// False for a signal that a process sent. On macOS the code does not tell, so each counts as a fault.
pub(crate) fn is_from_processor(info: &libc::siginfo_t) -> bool {
    // The codes of `kill` and its kin are at most 0 on Linux, and above 0x10000 on FreeBSD.
    cfg!(target_vendor = "apple") || (1..0x1_0000).contains(&info.si_code)
}

/// Lets this thread take `signal`.
pub(crate) fn unblock(signal: c_int) {
    let only = Action::new(libc::SIG_DFL, 0, [signal]).0.sa_mask;
    // SAFETY: the set is initialized, and the old one is not asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, ptr::null_mut()) };
}

/// Puts a signal's default action back.
pub(crate) fn reset(signal: c_int) {
    let _ = Action::new(libc::SIG_DFL, 0, []).install(signal);
}

/// Sends this thread a signal. In a handler that blocks it, it arrives as the handler returns.
pub(crate) fn raise(signal: c_int) {
    // SAFETY: `raise` has no preconditions.
    unsafe { libc::raise(signal) };
}

pub(crate) fn sleep_a_millisecond() {
    // SAFETY: with no descriptors, `poll` reads nothing.
    unsafe { libc::poll(ptr::null_mut(), 0, 1) };
}

/// Runs `work` and puts `errno` back, for the code that the signal interrupted.
pub(crate) fn keeping_errno(work: impl FnOnce()) {
    #[cfg(any(target_os = "solaris", target_os = "illumos"))]
    use libc::___errno as errno;
    #[cfg(any(target_os = "android", target_os = "netbsd", target_os = "openbsd"))]
    use libc::__errno as errno;
    #[cfg(not(any(
        target_vendor = "apple",
        target_os = "freebsd",
        target_os = "android",
        target_os = "netbsd",
        target_os = "openbsd",
        target_os = "solaris",
        target_os = "illumos"
    )))]
    use libc::__errno_location as errno;
    #[cfg(any(target_vendor = "apple", target_os = "freebsd"))]
    use libc::__error as errno;

    // SAFETY: it points to this thread's `errno`, for as long as the thread lives.
    let before = unsafe { *errno() };
    work();
    // SAFETY: as above.
    unsafe { *errno() = before };
}
