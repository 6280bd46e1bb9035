//! Has a thread that ends a long wait leave a copy of its stack.
//!
//! `std`, parking_lot and crossbeam wake a thread by a `futex` call through libc's `syscall`, which a program can replace with
//! [`syscall`]. The sampler lists the addresses that it has seen threads blocked on, so any other wake costs a few loads.
//! All orderings are Relaxed, since the words publish nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ringtrace_core::os::own_stack;

use super::copies::{self, Occasion};

/// Each has an address, and in the two bits below it how many more copies it may cause until the sampler's next look.
static WATCHED: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; _];
const COUNT: u64 = 3;
const COPIES_FOR_ADDRESS: u64 = 2;

/// The same count for all wakes of tasks, and how long a task must have waited.
static FOR_TASKS: AtomicU64 = AtomicU64::new(0);
const COPIES_FOR_TASKS: u64 = 3;
const SHORTEST_TASK_WAIT: u64 = 20_000_000;

/// The places that an address may have.
fn places(address: u64) -> impl Iterator<Item = usize> {
    let first = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52) as usize;
    (0..4).map(move |step| first ^ step)
}

/// The sampler's side of the list.
#[derive(Default)]
pub struct Watched(Vec<usize>);

impl Watched {
    /// An address that stays on the list is never off it meanwhile.
    pub fn replace(&mut self, addresses: impl Iterator<Item = u64>) {
        let holds = |at: &usize, address| WATCHED[*at].load(Relaxed) & !COUNT == address;
        let place = |address: u64| {
            let own = places(address).find(|at| holds(at, address));
            let at = own.or_else(|| places(address).find(|at| holds(at, 0)))?;
            WATCHED[at].store(address | COPIES_FOR_ADDRESS, Relaxed);
            Some(at)
        };
        let mut taken = Vec::from_iter(addresses.filter_map(place));
        taken.sort_unstable();
        for at in self.0.iter().filter(|at| taken.binary_search(at).is_err()) {
            WATCHED[*at].store(0, Relaxed);
        }
        self.0 = taken;
        FOR_TASKS.store(COPIES_FOR_TASKS, Relaxed);
    }

    /// Also forgets what the parent of a forked process had listed.
    pub fn new() -> Self {
        let listed = (0..WATCHED.len()).filter(|at| WATCHED[*at].load(Relaxed) != 0);
        Self(listed.collect())
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.replace(std::iter::empty());
    }
}

/// Takes one from the count of `entry`, if that is of `address`.
fn spend(entry: &AtomicU64, address: u64) -> bool {
    let less = |word: u64| (word & !COUNT == address && word & COUNT > 0).then(|| word - 1);
    entry.fetch_update(Relaxed, Relaxed, less).is_ok()
}

/// What libc's function of this name does.
///
/// # Safety
///
/// As for the system call.
#[inline(always)]
pub unsafe fn syscall(number: i64, arguments: [usize; 6]) -> i64 {
    use libc::{FUTEX_CMP_REQUEUE, FUTEX_REQUEUE, FUTEX_WAKE, FUTEX_WAKE_BITSET, FUTEX_WAKE_OP};
    let (address, operation) = (
        arguments[0] as u64,
        arguments[1] as i32 & libc::FUTEX_CMD_MASK,
    );
    if number == libc::SYS_futex
        && matches!(
            operation,
            FUTEX_WAKE | FUTEX_WAKE_BITSET | FUTEX_WAKE_OP | FUTEX_REQUEUE | FUTEX_CMP_REQUEUE
        )
        && places(address).any(|at| spend(&WATCHED[at], address))
    {
        // Before the wake, so that the copy is there when the other thread has ended its span.
        copies::leave_from_here(Occasion::Wake(Some(address)));
    }
    // SAFETY: the caller answers for the call. `errno` is the thread's own.
    unsafe {
        match own_stack::syscall(number, arguments) {
            error @ -4095..0 => {
                *libc::__errno_location() = -error as i32;
                -1
            }
            result => result,
        }
    }
}

/// For a thread that wakes a task which has `waited` so many nanoseconds. Returns the thread's id.
pub fn task_is_woken(waited: u64, is_in_task: bool) -> u64 {
    // A task that is traced is known without its stack, so it leaves the last copy to others.
    let is_wanted = !is_in_task || FOR_TASKS.load(Relaxed) > 1;
    if waited >= SHORTEST_TASK_WAIT && is_wanted && spend(&FOR_TASKS, 0) {
        copies::leave_from_here(Occasion::Wake(None));
    }
    copies::own_tid() as u64
}
