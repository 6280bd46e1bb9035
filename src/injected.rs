//! The functions that code rewritten by `ringtrace run` calls, in the private copy of the library that it builds.
//!
//! That copy is idle until a program starts it, so an instrumented library is harmless in a build
//! script or a procedural macro. It never reads `RINGTRACE` or `RINGTRACE_FILE`, which belong to the
//! project's own copy. Its timeline has these variables:
//!
//! - `RINGTRACE_RUN_TRACE`: the file.
//! - `RINGTRACE_RUN_MIN_NANOS`: shorter calls are left out.
//! - `RINGTRACE_RUN_TICKET`: a file that the first process deletes. Instrumented children inherit the
//!   variables, find it gone, and put their process id in the trace's name.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

pub use crate::__private::Site;
use crate::exit::{self, Ending};
use crate::os::{self, OnceBox, Subsystem, say};
use crate::{__private, Stream, WhenFull, env, pid_path, profile};

const IDLE: u8 = 0;
const REQUESTED: u8 = 1;
const STARTED: u8 = 2;

/// Relaxed throughout: what the start sets up is published by the gate.
static STATE: AtomicU8 = AtomicU8::new(IDLE);
/// The timeline, its file, and the process that writes it.
static TRACE: OnceBox<(Stream, PathBuf, u32)> = OnceBox::new();

/// Times the caller until the result is dropped.
#[inline(always)]
pub fn enter(site: &'static Site) -> impl Sized {
    start_if_requested();
    __private::enter(site)
}

/// Times the polls of an `async fn`'s body.
#[inline(always)]
pub fn traced<F: Future>(site: &'static Site, body: F) -> impl Future<Output = F::Output> {
    start_if_requested();
    __private::traced_at(site, body)
}

#[inline(always)]
fn start_if_requested() {
    if STATE.load(Ordering::Relaxed) == REQUESTED {
        start();
    }
}

/// Starts the profile, and the timeline if one is asked for. Only the first call does anything.
/// Call it from `main` or later: Rust sets up its report of a stack overflow only if it finds no other handler.
#[cold]
pub fn start() {
    if STATE.swap(STARTED, Ordering::Relaxed) == STARTED {
        return;
    }
    if let Some(path) = trace_path() {
        let shortest = env::value("RINGTRACE_RUN_MIN_NANOS");
        let shortest = shortest
            .and_then(|nanos| nanos.to_str()?.parse().ok())
            .unwrap_or(0);
        let stream = Stream::builder(&path).when_full(WhenFull::Wait);
        match stream.min_duration(Duration::from_nanos(shortest)).start() {
            Ok(stream) => {
                TRACE.get_or_init(|| (stream, path, os::pid()));
                // At exit, this subsystem's hook is the last.
                exit::register(Subsystem::Record, announce_trace);
            }
            Err(error) => say(format_args!("no trace is written: {error}")),
        }
    }
    profile::start();
    #[cfg(feature = "signals")]
    if ringtrace_core::gate::load().profiles()
        && let Err(error) = exit::finalize_on_signals()
    {
        say(format_args!("no report after a signal: {error}"));
    }
}

fn announce_trace(_: Ending) {
    exit::wait_for(Subsystem::Stream);
    // A forked child inherits the hook, but not the stream.
    if let Some((stream, path, _)) = TRACE.get().filter(|(.., owner)| *owner == os::pid())
        && stream.error().is_none()
        && let Ok(file) = fs::metadata(path)
    {
        let (path, size) = (path.display(), format_bytes(file.len()));
        say(format_args!("trace written to {path} ({size})"));
    }
}

fn format_bytes(bytes: u64) -> String {
    let units = [("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];
    match units.iter().find(|(_, unit)| bytes as f64 >= *unit) {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => format!("{bytes} bytes"),
    }
}

fn trace_path() -> Option<PathBuf> {
    let path = std::path::absolute(env::value("RINGTRACE_RUN_TRACE")?).ok()?;
    if env::value("RINGTRACE_RUN_TICKET").is_none_or(|ticket| fs::remove_file(ticket).is_ok()) {
        return Some(path);
    }
    Some(pid_path::for_trace(&path))
}

/// Makes the next timed call start the profile.
pub extern "C" fn request_start() {
    let _ = STATE.compare_exchange(IDLE, REQUESTED, Ordering::Relaxed, Ordering::Relaxed);
}

/// For a program whose `main` is not in its root file's text. The loader only requests the start: signal
/// handlers set before `main` would keep `std` from setting its own for stack overflows.
#[macro_export]
macro_rules! start_at_first_call {
    () => {
        const _: () = {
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
            static REQUEST_START: extern "C" fn() = $crate::injected::request_start;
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
