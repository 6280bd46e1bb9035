//! Where a thread leaves a copy of its own stack, for the sampler to unwind.
//!
//! All that the thread does here is safe in a signal handler, and leaves `errno` alone. Beyond reading the clock, it
//! makes only the system calls of `own_stack`.

use std::io;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU8, AtomicU64, Ordering};

use libc::pid_t;
use ringtrace_core::os::own_stack;

use crate::procfs;
use crate::system::{nanos, read_clock};
use crate::unwind::Registers;

/// A slot takes memory only as far as it has been written, and the first free one is used.
const SLOTS: usize = 128;
const SLOT_BYTES: usize = 256 << 10;

const FREE: u8 = 0;
const TAKEN: u8 = 1;
const FULL: u8 = 2;

/// Why a copy was made.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// The thread's timer fired, after this many periods.
    Timer { periods: u32, cpu: i32 },
    /// It is about to wake a thread that waits on this address, or else a task.
    Wake(Option<u64>),
}

#[derive(Clone, Copy)]
pub struct Header {
    pub tid: pid_t,
    /// On the monotonic clock.
    pub time: u64,
    pub occasion: Occasion,
    pub registers: Registers,
    length: usize,
}

#[repr(C)]
struct Slot {
    header: Header,
    stack: [u8; SLOT_BYTES - size_of::<Header>()],
}

/// Never unmapped, since a handler may run at any time.
static MEMORY: AtomicPtr<Slot> = AtomicPtr::new(null_mut());
/// Whoever moves one to `TAKEN` with Acquire owns the slot, until it stores another state with Release.
static STATES: [AtomicU8; SLOTS] = [const { AtomicU8::new(FREE) }; SLOTS];
/// The thread that has the first stack, and the top of that. A forked process goes on with any stack, and has 0.
static MAIN_THREAD: AtomicI32 = AtomicI32::new(0);
static MAIN_TOP: AtomicU64 = AtomicU64::new(0);
/// Copies for which no slot was free.
pub static LOST: AtomicU64 = AtomicU64::new(0);

/// Two calls must not overlap.
pub fn prepare(pid: pid_t) -> io::Result<()> {
    if MEMORY.load(Ordering::Relaxed).is_null() {
        let (access, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
        );
        // SAFETY: a new mapping, at an address of the kernel's choice. The advice only keeps its pages small.
        let memory = unsafe {
            let memory = libc::mmap(null_mut(), SLOTS * size_of::<Slot>(), access, flags, -1, 0);
            if memory == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            libc::madvise(memory, SLOTS * size_of::<Slot>(), libc::MADV_NOHUGEPAGE);
            memory
        };
        MEMORY.store(memory.cast(), Ordering::Release);
    }
    note_main_thread(pid);
    // Those of an earlier sampler. After a fork, a slot that a thread of the parent was writing stays taken.
    drain(|_, _| {});
    Ok(())
}

/// It must come before the first [`depth`].
pub fn note_main_thread(pid: pid_t) {
    MAIN_TOP.store(own_stack::first_top(), Ordering::Relaxed);
    MAIN_THREAD.store(
        if procfs::is_forked(pid) { 0 } else { pid },
        Ordering::Relaxed,
    );
}

/// The calling thread's id, with no system call.
pub fn own_tid() -> pid_t {
    let mut clock = 0;
    // SAFETY: the thread is alive, and `clock` is valid for writes. The id of its CPU clock holds its own.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    !(clock >> 3)
}

/// [`own_stack::depth`] for the calling thread.
pub fn depth(sp: u64, proven: &mut u64) -> u64 {
    let is_first = own_tid() == MAIN_THREAD.load(Ordering::Relaxed);
    own_stack::depth(sp, MAIN_TOP.load(Ordering::Relaxed), is_first, proven)
}

fn take(from: u8) -> impl Iterator<Item = (&'static AtomicU8, *mut Slot)> {
    let memory = MEMORY.load(Ordering::Acquire);
    let is_won = move |state: &AtomicU8| {
        state.load(Ordering::Relaxed) == from
            && state
                .compare_exchange(from, TAKEN, Ordering::Acquire, Ordering::Relaxed)
                .is_ok()
    };
    let all = STATES
        .iter()
        .enumerate()
        .take(if memory.is_null() { 0 } else { SLOTS });
    all.filter(move |(_, state)| is_won(state))
        .map(move |(at, state)| (state, memory.wrapping_add(at)))
}

/// Leaves a copy of the calling thread's stack from `registers` on, which are those of a caller or of the interrupted code.
#[inline(never)]
pub fn leave(occasion: Occasion, registers: Registers) {
    let Some((state, slot)) = take(FREE).next() else {
        LOST.fetch_add(1, Ordering::Relaxed);
        return;
    };
    let (tid, time) = (own_tid(), nanos(read_clock(libc::CLOCK_MONOTONIC)));
    let length =
        (depth(registers.sp, &mut { u64::MAX }) as usize).min(SLOT_BYTES - size_of::<Header>());
    // SAFETY: the slot is ours and has room. The source is part of this thread's stack, which stays mapped.
    unsafe {
        (&raw mut (*slot).header).write(Header {
            tid,
            time,
            occasion,
            registers,
            length,
        });
        own_stack::copy(registers.sp, (&raw mut (*slot).stack).cast(), length);
    }
    state.store(FULL, Ordering::Release);
}

/// The same from here on.
#[inline(never)]
pub fn leave_from_here(occasion: Occasion) {
    leave(occasion, own_stack::registers().into());
    // This frame must outlast the copy, so that is no tail call.
    std::hint::black_box(());
}

/// Shows `each` the copies that have been left, in no order, and frees their slots.
pub fn drain(mut each: impl FnMut(Header, &[u8])) {
    for (state, slot) in take(FULL) {
        // SAFETY: the slot is ours, and was filled before it became `FULL`.
        let slot = unsafe { &*slot };
        each(slot.header, &slot.stack[..slot.header.length]);
        state.store(FREE, Ordering::Release);
    }
}
