//! `SIGTERM` and `SIGHUP` as requests to finish, as from `timeout` or when a terminal goes away.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Until it is dropped, those signals only set a flag, however often they come.
#[derive(Default)]
pub struct Termination {
    /// Relaxed: each flag stands alone.
    has_come: Arc<AtomicBool>,
    is_over: Arc<AtomicBool>,
}

impl Termination {
    pub fn catch() -> std::io::Result<Self> {
        let this = Self::default();
        #[cfg(unix)]
        for signal in [libc::SIGTERM, libc::SIGHUP] {
            if !is_ignored(signal) {
                signal_hook::flag::register_conditional_default(signal, Arc::clone(&this.is_over))?;
                signal_hook::flag::register(signal, Arc::clone(&this.has_come))?;
            }
        }
        Ok(this)
    }

    pub fn has_come(&self) -> bool {
        self.has_come.load(Ordering::Relaxed)
    }
}

impl Drop for Termination {
    fn drop(&mut self) {
        // After a first signal the process is about to end, and a late copy must not change its status.
        self.is_over.store(!self.has_come(), Ordering::Relaxed);
    }
}

/// As `SIGHUP` is under `nohup`.
#[cfg(unix)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeroes are a valid action to be filled in, and a null one changes nothing.
    unsafe {
        let mut found: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut found);
        found.sa_sigaction == libc::SIG_IGN
    }
}
