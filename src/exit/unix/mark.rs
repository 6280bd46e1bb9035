//! How one copy of the library knows the fatal-signal handler of another: by the signals that it blocks.
//!
//! A fixed set would not do, since a program often reads an action, puts its own handler in, and installs
//! it with our mask. So part of the set spells a hash of the handler's address.

use std::ffi::c_int;

use libc::{SIGHUP, SIGINT, SIGTERM};

use crate::os::action::{Action, Handler};

/// These keep the handler from interrupting itself.
const FIXED: [c_int; 3] = [SIGINT, SIGTERM, SIGHUP];

/// A signal for each bit of the hash. These real-time signals are clear of those that libc and valgrind keep.
#[cfg(any(target_os = "linux", target_os = "android"))]
const HASH_BITS: std::ops::Range<c_int> = 42..64;
#[cfg(not(any(target_os = "linux", target_os = "android")))]
const HASH_BITS: [c_int; 14] = {
    use libc::*;
    [
        SIGQUIT, SIGPIPE, SIGALRM, SIGTSTP, SIGCONT, SIGCHLD, SIGTTOU, SIGIO, SIGXCPU, SIGXFSZ,
        SIGPROF, SIGWINCH, SIGUSR1, SIGUSR2,
    ]
};

fn mask(handler: usize) -> impl Iterator<Item = c_int> {
    // The high bits of the product depend on the whole address. One is always set.
    let hash = (handler as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1 << 63;
    let set = move |(bit, signal)| ((hash << bit) >> 63 == 1_u64).then_some(signal);
    (FIXED.into_iter()).chain((0..u64::BITS).zip(HASH_BITS).filter_map(set))
}

/// The action that runs `handler`, and that [`is_marked`]. Async-signal-safe.
pub(super) fn marked(handler: Handler) -> Action {
    Action::handle(handler, mask(handler as usize))
}

pub(super) fn is_marked(action: &Action) -> bool {
    action.handler_with_info().is_some_and(|handler| {
        ((1..32).chain(HASH_BITS))
            .all(|signal| action.blocks(signal) == mask(handler).any(|wanted| wanted == signal))
    })
}
