//! How long the process has run, on the clock and on the CPU. The loader notes the start, before `main`.

use std::time::{Duration, Instant};

use crate::os::{self, OnceBox};
use ringtrace_core::{clock, tree};

static LOADED: OnceBox<Start> = OnceBox::new();

struct Start {
    at: Instant,
    pid: u32,
    /// What an earlier program used in this process, as cargo does before it runs `exec`.
    cpu_time: Duration,
}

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
        LOADED.set(Start {
            at: Instant::now(),
            pid: os::pid(),
            cpu_time: os::cpu_time().unwrap_or_default(),
        });
    }
    on_load
};

/// The time since the process started or forked. Like calls, it is measured in ticks from the clock's start
/// on, so that a suspend counts for both or for neither.
pub(super) fn nanos(nanos_per_tick: f64) -> u64 {
    let Some((origin_ticks, origin)) = clock::start() else {
        return 0;
    };
    let since = |ticks| (clock::ticks().saturating_sub(ticks) as f64 * nanos_per_tick) as u64;
    match tree::forked_at() {
        None => {
            let before = origin.duration_since(LOADED.get().map_or(origin, |start| start.at));
            before.as_nanos() as u64 + since(origin_ticks)
        }
        Some(forked) => since(forked),
    }
}

/// The CPU time since the program started or forked, if the system tells it.
pub(super) fn cpu_nanos() -> Option<u64> {
    let start = LOADED.get().filter(|start| start.pid == os::pid());
    let before = start.map_or(Duration::ZERO, |start| start.cpu_time);
    Some(os::cpu_time()?.saturating_sub(before).as_nanos() as u64)
}
