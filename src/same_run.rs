//! Keeps the processes of one run from replacing each other's traces.
//!
//! A run is a process and all that it starts or becomes. A trace is the run's if it has been written since the run
//! began. The first process notes that time as it is loaded, and leaves it to the others in its environment.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ringtrace_writer::Series;

use crate::profile::model::nanos;
use crate::{env, os, pid_path};

/// When the run began, in nanoseconds since 1970.
const VARIABLE: &str = "RINGTRACE_STARTED";
/// How early the system's stamp on a file can be; and where it keeps only seconds.
const STAMP_ERROR: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(2)];

/// When this program was loaded, or 0. Relaxed: it is set before any other code of the library runs.
static LOADED: AtomicU64 = AtomicU64::new(0);

/// It only reads the clock.
#[cfg(any(unix, windows))]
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
static AT_LOAD: extern "C" fn() = {
    extern "C" fn note_time() {
        loaded();
    }
    note_time
};

fn loaded() -> u64 {
    if LOADED.load(Ordering::Relaxed) == 0 {
        let now = nanos(UNIX_EPOCH.elapsed().unwrap_or_default());
        LOADED.store(now, Ordering::Relaxed);
    }
    LOADED.load(Ordering::Relaxed)
}

fn inherited() -> Option<u64> {
    env::value(VARIABLE)?.to_str()?.parse().ok()
}

/// Has every process that this one starts or becomes know that it is part of this run.
pub(crate) fn tell_descendants() {
    if inherited().is_none() {
        os::add_variable(VARIABLE, &loaded().to_string());
    }
}

/// Whether the trace at `path`, or if it `rotates` its newest segment, is of this run.
fn is_taken(path: &Path, rotates: bool) -> bool {
    let file = match rotates {
        true => Series::new(path).ok().and_then(|series| series.newest()),
        false => Some(path.to_owned()),
    };
    let about = file.and_then(|file| file.metadata().ok());
    // An empty file holds no trace. The program may have made it, to choose who can read it.
    let about = about.filter(|about| about.is_file() && about.len() > 0);
    let Some(written) = about.and_then(|about| about.modified().ok()) else {
        return false;
    };
    let has_fraction = (written.duration_since(UNIX_EPOCH)).is_ok_and(|it| it.subsec_nanos() > 0);
    let error = STAMP_ERROR[usize::from(!has_fraction)];
    // In doubt, a run's first process replaces the file, since it may be the same program again. A later one keeps it.
    let began = UNIX_EPOCH + Duration::from_nanos(inherited().unwrap_or_else(loaded));
    let earliest = if inherited().is_some() {
        began.checked_sub(error).unwrap_or(began)
    } else {
        began
    };
    (earliest..SystemTime::now() + STAMP_ERROR[1]).contains(&written)
}

/// `path`, unless it has a trace of this run. Call it before [`tell_descendants`].
pub(crate) fn free_path(path: &Path, rotates: bool) -> PathBuf {
    match is_taken(path, rotates) {
        true => path_beside(path, rotates),
        false => path.to_owned(),
    }
}

/// `trace-PID.json` for `trace.json`; or `trace-PID-2.json` and so on, since an `exec` keeps the id.
pub(crate) fn path_beside(path: &Path, rotates: bool) -> PathBuf {
    let mut candidates = (1..).map(|attempt| pid_path::for_trace(path, attempt));
    (candidates.find(|path| !is_taken(path, rotates))).expect("an endless supply")
}
