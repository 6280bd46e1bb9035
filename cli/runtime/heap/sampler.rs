//! What runs around every allocation and every `free`. The thread is paused meanwhile, so an allocator that calls `malloc` counts once.

use crate::from_core::heap::countdown::{self, Pause};
use crate::from_core::heap::{Addresses, Limits, Pace, now};
use crate::layout::Message;
use crate::{queue, total};

static ADDRESSES: Addresses = Addresses::new();
static PACE: Pace = Pace::new(Limits {
    shortest: 16,
    longest: 512 << 10,
    parts: 50,
    max_debt: 2_000_000_000,
    doubling: 2048,
});

/// `taken` says how many bytes an allocation takes, as `free` will be told.
#[inline(always)]
pub fn allocate(
    size: usize,
    taken: impl FnOnce(*mut u8) -> usize,
    inner: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    let pause = Pause::begin();
    let memory = inner();
    if pause.is_some() && !memory.is_null() {
        allocated(memory, size, taken(memory));
    }
    memory
}

/// The same for `malloc` itself, which calls no other of ours and so needs no pause.
#[inline(always)]
pub fn after_malloc(memory: *mut u8, size: usize, taken: impl FnOnce(*mut u8) -> usize) {
    if !Pause::is_on() && !memory.is_null() {
        allocated(memory, size, taken(memory));
    }
}

#[inline(always)]
pub fn before_free(memory: *mut u8, taken: impl FnOnce(*mut u8) -> usize) {
    if !Pause::is_on() && !memory.is_null() {
        freeing(memory, taken(memory));
    }
}

/// The whole of the new `size` is the caller's. If that fails, the old one is. `taken` is told which of the two it is asked about.
#[inline(always)]
pub fn reallocate(
    memory: *mut u8,
    size: usize,
    taken: impl Fn(*mut u8, bool) -> usize,
    inner: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    let Some(_pause) = Pause::begin() else {
        return inner();
    };
    let before = (!memory.is_null()).then(|| taken(memory, false));
    before.inspect(|before| freeing(memory, *before));
    let moved = inner();
    match before {
        _ if !moved.is_null() => allocated(moved, size, taken(moved, true)),
        // In C, a size of 0 frees.
        Some(before) if size > 0 => allocated(memory, before, before),
        _ => {}
    }
    moved
}

#[inline(always)]
fn allocated(memory: *mut u8, size: usize, taken: usize) {
    if !(countdown::is_due(size) && sample(memory.addr(), size, taken)) {
        total::add(taken.cast_signed());
    }
}

/// It comes before the real `free`, after which another thread may get the address.
#[inline(always)]
fn freeing(memory: *mut u8, taken: usize) {
    if !(ADDRESSES.may_contain(memory.addr()) && end_sample(memory.addr(), taken)) {
        total::add(-taken.cast_signed());
    }
}

/// Says whether it is a sample. If so, the queue has added it to the total.
#[cold]
#[inline(never)]
fn sample(address: usize, size: usize, taken: usize) -> bool {
    let start = now();
    let period = countdown::next(size, PACE.period(ADDRESSES.count(), start), start);
    let Some(period) = period.filter(|_| queue::is_open() && ADDRESSES.add(address).is_some())
    else {
        return false;
    };
    let message = Message {
        address: address as u64,
        period,
        size: size as u64,
        ..Message::default()
    };
    queue::send(message, taken.cast_signed());
    PACE.charge(start);
    true
}

/// The same for a `free`.
#[cold]
#[inline(never)]
fn end_sample(address: usize, taken: usize) -> bool {
    let Some(cell) = ADDRESSES.find(address) else {
        return false;
    };
    ADDRESSES.remove(cell);
    let message = Message {
        address: address as u64,
        ..Message::default()
    };
    queue::send(message, -taken.cast_signed());
    true
}
