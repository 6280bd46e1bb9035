//! The operating system's thread behind a track.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::track_ids;
use crate::clock;

/// The CPU time that a thread had used at some moment.
#[derive(Clone, Copy)]
pub struct CpuReading {
    pub ticks: u64,
    pub cpu_nanos: u64,
}

/// The default is a thread of which nothing is known.
#[derive(Default)]
pub struct OsThread {
    /// The system's number for it, or 0.
    pub id: u64,
    /// When it got its track. The writer meets a thread up to a pass later, and may never meet it alive.
    pub first: Option<CpuReading>,
    /// Relaxed: closing the track publishes it.
    last: [AtomicU64; 2],
}

impl OsThread {
    pub(super) fn current() -> Self {
        Self {
            id: own_id(),
            first: own_reading(),
            last: Default::default(),
        }
    }

    /// The thread calls it before it closes its track.
    pub(super) fn note_end(&self) {
        if let Some(reading) = own_reading() {
            self.last[0].store(reading.ticks, Relaxed);
            self.last[1].store(reading.cpu_nanos, Relaxed);
        }
    }

    /// When it closed its track. Only for a caller that has seen the track closed.
    pub fn last(&self) -> Option<CpuReading> {
        let [ticks, cpu_nanos] = self.last.each_ref().map(|word| word.load(Relaxed));
        (ticks != 0).then_some(CpuReading { ticks, cpu_nanos })
    }
}

/// `None` until a stream has asked for thread states.
fn own_reading() -> Option<CpuReading> {
    let cpu_nanos = track_ids::are_paired().then(own_cpu_nanos)??;
    let ticks = clock::ticks();
    Some(CpuReading { ticks, cpu_nanos })
}

fn own_cpu_nanos() -> Option<u64> {
    #[cfg(target_os = "linux")]
    return crate::os::read_clock(libc::CLOCK_THREAD_CPUTIME_ID);
    #[cfg(not(target_os = "linux"))]
    None
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn own_id() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) }
        .try_into()
        .unwrap_or(0)
}

#[cfg(target_vendor = "apple")]
fn own_id() -> u64 {
    let mut id = 0;
    // SAFETY: 0 means the calling thread, and the pointer is to a live value.
    unsafe { libc::pthread_threadid_np(0, &mut id) };
    id
}

#[cfg(windows)]
fn own_id() -> u64 {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn GetCurrentThreadId() -> u32;
    }
    GetCurrentThreadId().into()
}

#[cfg(not(any(
    target_os = "linux",
    target_os = "android",
    target_vendor = "apple",
    windows
)))]
fn own_id() -> u64 {
    0
}
