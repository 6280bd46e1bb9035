//! The functions that rewritten code calls.
//!
//! They do nothing until a program starts the runtime, so an instrumented library is harmless in a
//! build script or a procedural macro.

use std::sync::atomic::{AtomicU8, Ordering};

use ringtrace_core::{gate, record};

use crate::os::say;
use crate::{Site, exit, names, profile, timeline};

const IDLE: u8 = 0;
const STARTED: u8 = 1;
/// From here up, a call has something to do before it is timed.
const REQUESTED: u8 = 2;
const TRACING: u8 = 3;

/// Relaxed throughout: what the start sets up is published by the gate.
static STATE: AtomicU8 = AtomicU8::new(IDLE);

/// Times the caller until the result is dropped.
#[inline(always)]
pub fn enter(site: &'static Site) -> impl Sized {
    prepare(site);
    record::span::enter(site)
}

/// Times the polls of an `async fn`'s body.
#[inline(always)]
pub fn traced<F: Future>(site: &'static Site, body: F) -> impl Future<Output = F::Output> {
    prepare(site);
    record::future::traced_at(site, body)
}

#[inline(always)]
fn prepare(site: &'static Site) {
    #[inline(never)]
    fn out_of_line(site: &'static Site) {
        if STATE.load(Ordering::Relaxed) == REQUESTED {
            start_once();
        }
        names::decide(site);
    }
    if STATE.load(Ordering::Relaxed) >= REQUESTED {
        out_of_line(site);
    }
}

/// Starts the profile, and the timeline if one is asked for. Only the first call does anything.
/// Call it from `main` or later: Rust sets up its report of a stack overflow only if it finds no other handler.
pub fn start(shared_names: &'static [&'static str]) {
    names::set_shared(shared_names);
    start_once();
}

#[cold]
fn start_once() {
    let begin = |state| matches!(state, IDLE | REQUESTED).then_some(TRACING);
    if (STATE.fetch_update(Ordering::Relaxed, Ordering::Relaxed, begin)).is_err() {
        return;
    }
    timeline::start();
    if !gate::load().traces() {
        STATE.store(STARTED, Ordering::Relaxed);
    }
    profile::start();
    if gate::load().profiles()
        && let Err(error) = exit::finalize_on_signals()
    {
        say(format_args!("no report after a signal: {error}"));
    }
}

/// Makes the next timed call start the profile.
pub fn request_start(shared_names: &'static [&'static str]) {
    names::set_shared(shared_names);
    let _ = STATE.compare_exchange(IDLE, REQUESTED, Ordering::Relaxed, Ordering::Relaxed);
}

/// For a program whose `main` is not in its root file's text. The loader only requests the start: signal
/// handlers set before `main` would keep `std` from setting its own for stack overflows.
#[macro_export]
macro_rules! start_at_first_call {
    ($shared_names:expr) => {
        const _: () = {
            extern "C" fn request_start() {
                $crate::request_start($shared_names)
            }
            #[used]
            #[cfg_attr(
                target_vendor = "apple",
                unsafe(link_section = "__DATA,__mod_init_func")
            )]
            #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
            #[cfg_attr(
                not(any(target_vendor = "apple", windows)),
                unsafe(link_section = ".init_array")
            )]
            static REQUEST_START: extern "C" fn() = request_start;
        };
    };
}

/// Whether a function that a macro names is among those excluded.
pub const fn is_among(name: &str, names: &[&str]) -> bool {
    const fn equal(a: &[u8], b: &[u8]) -> bool {
        match (a, b) {
            ([], []) => true,
            ([x, a @ ..], [y, b @ ..]) => *x == *y && equal(a, b),
            _ => false,
        }
    }
    match names {
        [] => false,
        [first, rest @ ..] => equal(name.as_bytes(), first.as_bytes()) || is_among(name, rest),
    }
}
