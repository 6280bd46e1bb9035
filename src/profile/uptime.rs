//! How long the process has run. The loader notes the start, before `main`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::gate;
use crate::os::OnceBox;

static LOADED: OnceBox<Instant> = OnceBox::new();
/// When this process was forked, in nanoseconds after `LOADED`.
/// Relaxed: it changes only while the process has one thread.
static FORKED: AtomicU64 = AtomicU64::new(0);

#[cfg(all(any(unix, windows), not(ringtrace_off)))]
#[used]
// SAFETY: the loader calls each function in these sections once. This one needs no runtime.
#[cfg_attr(
    target_vendor = "apple",
    unsafe(link_section = "__DATA,__mod_init_func")
)]
#[cfg_attr(
    all(unix, not(target_vendor = "apple")),
    unsafe(link_section = ".init_array")
)]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        since_load();
    }
    on_load
};

fn since_load() -> u64 {
    if gate::AVAILABLE {
        LOADED.get_or_init(Instant::now).elapsed().as_nanos() as u64
    } else {
        0
    }
}

/// Makes this moment the start. For a forked child.
pub(super) fn restart() {
    FORKED.store(since_load(), Ordering::Relaxed);
}

pub(super) fn nanos() -> u64 {
    since_load().saturating_sub(FORKED.load(Ordering::Relaxed))
}
