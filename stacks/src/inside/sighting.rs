//! What the sampler tells of a thread.

use std::sync::Arc;

use libc::pid_t;

use crate::unwind::Unwound;

#[derive(Clone)]
pub struct Sighting {
    pub tid: pid_t,
    /// The system's name for the thread.
    pub thread: Arc<str>,
    /// On the monotonic clock, in nanoseconds.
    pub time: u64,
    pub seen: Seen,
}

#[derive(Clone)]
pub enum Seen {
    /// A sample, which stands for this much CPU time.
    Running(Arc<Unwound>, u64, Cpu),
    /// A sample of a thread whose waits are too short to be seen one by one, which stands for this much time.
    Napping(Arc<Unwound>, u64, Call),
    /// It has not run since, until it is `Unblocked`.
    Blocked(Arc<Unwound>, Call),
    /// It was still blocked, and had run again this much later.
    Unblocked(u64),
    /// It wakes a thread that waits on this address, or else a task.
    Waking(Arc<Unwound>, Option<u64>),
    Ended,
}

pub type Cpu = i32;

/// The system call that a thread is blocked in.
#[derive(Clone, Copy)]
pub struct Call {
    pub name: &'static str,
    /// The address that it waits on.
    pub futex: Option<u64>,
}
