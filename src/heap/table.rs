//! The live samples.
//!
//! Its locks are taken only under a `Pause`, so what their holder allocates or frees never comes back here. Unlike the rest of the library's
//! state, a forked child keeps it, since the child has the memory that it describes. So the locks are held across a fork, as `malloc`'s are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use ringtrace_core::gate;
use ringtrace_core::heap::countdown::{self, Pause};
use ringtrace_core::heap::{Addresses, CELL_BITS, Estimate, Limits, Pace, now};
use ringtrace_core::record::{emit, local};

use super::stacks::{Binaries, Stack, Unwinder, registers};
use crate::collect::frame::{CUT_LABEL_BYTES, Frame};
use crate::os;
#[cfg(unix)]
use crate::os::action::keeping_errno;
use crate::os::spin_lock::{Guard, SpinLock};

/// A sample keeps this many of its innermost spans.
const MAX_SPANS: usize = 16;

/// A fork that holds the locks for more nanoseconds may be waiting, in another handler, for a thread that waits for them.
const LONGEST_FORK: u64 = 100_000_000;

pub(super) static ADDRESSES: Addresses = Addresses::new();
pub(super) static PACE: Pace = Pace::new(Limits {
    shortest: 16 << 10,
    longest: 4 << 20,
    parts: 150,
    max_debt: 200_000_000,
    doubling: 1024,
});

/// It has a lock of its own, which no reader takes: a thread whose stack overflows is likely to die holding it.
static UNWINDER: SpinLock<Unwinder> = SpinLock::new(Unwinder::NEW);
static TABLE: SpinLock<Table> = SpinLock::new(Table {
    samples: BTreeMap::new(),
    count: 0,
    binaries: Binaries::NEW,
});

/// The program's bytes, and their most since a reader last asked. Relaxed: they change under the table's lock, and publish nothing.
static LIVE_BYTES: AtomicU64 = AtomicU64::new(0);
static HIGHEST: AtomicU64 = AtomicU64::new(0);

/// When the fork that is under way began, or 0. Relaxed: it only ends a wait.
static FORKING_SINCE: AtomicU64 = AtomicU64::new(0);
/// A sample has left `ADDRESSES`, and could not leave the table. It is set with Release and taken with Acquire.
static HAS_STALE: AtomicBool = AtomicBool::new(false);

#[derive(Clone)]
pub(super) struct Table {
    /// By their cell in `ADDRESSES`.
    pub samples: BTreeMap<usize, Sample>,
    /// How many there have ever been.
    pub count: u64,
    pub binaries: Binaries,
}

impl Table {
    fn lock() -> Option<Guard<'static, Self>> {
        let mut table = TABLE.lock_unless(is_fork_stuck)?;
        if HAS_STALE.swap(false, Acquire) {
            let stale = table
                .samples
                .extract_if(.., |cell, _| !ADDRESSES.is_taken(*cell));
            stale.for_each(|(_, sample)| sample.end());
        }
        Some(table)
    }
}

fn is_fork_stuck() -> bool {
    let since = FORKING_SINCE.load(Relaxed);
    since != 0 && now().abs_diff(since) > LONGEST_FORK
}

#[derive(Clone)]
pub(super) struct Sample {
    /// Its cell, and above those bits its place in the order of all samples.
    number: u64,
    pub held: Estimate,
    /// The library allocated it.
    pub is_own: bool,
    pub spans: Spans,
    pub stack: Option<Stack>,
}

impl Sample {
    /// How many samples came after it, if there have been `count`, rounded down to a power of two.
    pub fn age(&self, count: u64) -> u64 {
        (count - (self.number >> CELL_BITS))
            .checked_ilog2()
            .map_or(0, |it| 1 << it)
    }

    fn end(self) {
        if !self.is_own {
            LIVE_BYTES.fetch_sub(self.held.value, Relaxed);
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Spans {
    /// Nothing was being recorded, or the reader has not got that far in the thread's ring.
    Unknown,
    Outside,
    /// A line for each, innermost first.
    Inside(Arc<str>),
}

/// Whether a `Heap` has had an allocation.
pub(crate) fn is_in_use() -> bool {
    PACE.longest_used() > 0
}

pub(super) fn live_bytes() -> u64 {
    LIVE_BYTES.load(Relaxed)
}

/// The most live bytes since the last call, or 0 if there were never more than then.
pub(super) fn take_highest() -> u64 {
    HIGHEST.swap(0, Relaxed)
}

/// Runs `work`, which may take the locks, unless the thread is in such work already.
fn paused<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _pause = Pause::begin().filter(|_| !os::other_threads_are_dead())?;
    let mut outcome = None;
    // The wrapped allocator may record.
    keeping_errno(|| outcome = Some(os::never_waiting(work)));
    outcome
}

#[cfg(not(unix))]
fn keeping_errno(work: impl FnOnce()) {
    work();
}

/// Takes an allocation that was due. Its `address` is 0 if it failed.
#[inline(never)]
pub(super) fn allocated(address: usize, size: usize) {
    let is_own = !os::may_wait() || local::is_recording();
    let registers = registers();
    let sample = || {
        #[cfg(unix)]
        fork::watch();
        let start = now();
        let period = countdown::next(size, PACE.period(ADDRESSES.count(), start), start);
        if let Some(period) = period.filter(|_| address != 0) {
            add(
                address,
                Estimate::of_sample(size as u64, period),
                is_own,
                &registers,
            );
            PACE.charge(start);
        }
    };
    paused(sample).unwrap_or_else(countdown::forget);
    // This frame must outlast the unwinding, so that is no tail call.
    std::hint::black_box(());
}

fn add(address: usize, held: Estimate, is_own: bool, registers: &[u64; 3]) -> Option<()> {
    let is_traced = !is_own && gate::load().traces();
    let is_in_span = is_traced && emit::is_in_span();
    let mut unwinder = if is_own {
        None
    } else {
        Some(UNWINDER.lock_unless(is_fork_stuck)?)
    };
    let stack = unwinder.as_mut().and_then(|it| it.unwind(*registers));
    let mut table = Table::lock()?;
    unwinder
        .into_iter()
        .for_each(|it| table.binaries.follow(&it));

    let cell = ADDRESSES.add(address)?;
    table.count += 1;
    let number = table.count << CELL_BITS | cell as u64;
    let sample = Sample {
        number,
        held,
        is_own,
        spans: if is_traced && !is_in_span {
            Spans::Outside
        } else {
            Spans::Unknown
        },
        stack,
    };
    table
        .samples
        .insert(cell, sample)
        .into_iter()
        .for_each(Sample::end);
    if is_in_span {
        // First, so that a reader which sees the bytes will find their spans.
        emit::heap_sample(number);
    }
    if !is_own {
        HIGHEST.fetch_max(
            LIVE_BYTES.fetch_add(held.value, Relaxed) + held.value,
            Relaxed,
        );
    }
    Some(())
}

/// Takes an address that is about to be freed, and may be a sample's.
#[inline(never)]
pub(super) fn freed(address: usize) {
    let Some(cell) = ADDRESSES.find(address) else {
        return;
    };
    let remove = || {
        let sample = Table::lock()?.samples.remove(&cell);
        sample.map(Sample::end)
    };
    let has_left = paused(remove).flatten().is_some();
    ADDRESSES.remove(cell);
    if !has_left {
        HAS_STALE.store(true, Release);
    }
}

/// Gives the sample with this `number` the spans that were open around it, if it is still live.
pub(crate) fn place(number: u64, open: &[Frame]) {
    paused(|| {
        let (mut table, cell) = (Table::lock()?, number as usize % (1 << CELL_BITS));
        let sample = table
            .samples
            .get_mut(&cell)
            .filter(|it| it.number == number)?;
        let line = |frame: &Frame| {
            let name = frame.name();
            name[..name.floor_char_boundary(CUT_LABEL_BYTES)].replace('\n', " ")
        };
        let lines = Vec::from_iter(open.iter().rev().take(MAX_SPANS).map(line));
        sample.spans = Spans::Inside(lines.join("\n").into());
        Some(())
    });
}

pub(super) fn copy() -> Option<Table> {
    paused(|| Some(Table::lock()?.clone()))?
}

#[cfg(unix)]
mod fork {
    use std::cell::Cell;
    use std::mem::ManuallyDrop;

    use super::*;

    type Held = (Guard<'static, Table>, Guard<'static, Unwinder>, Pause);

    thread_local! {
        static HELD: Cell<Option<ManuallyDrop<Held>>> = const { Cell::new(None) };
    }

    /// The first call follows one of the wrapped allocator, so a fork takes our locks before it takes those.
    pub fn watch() {
        static WATCHING: os::AtLeastOnce = os::AtLeastOnce::new();
        WATCHING.call(|| {
            os::stay_loaded();
            // SAFETY: the handlers have the required signature, and stay loaded.
            unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
        });
    }

    extern "C" fn before() {
        if let Some(pause) = Pause::begin() {
            let unwinder = UNWINDER.lock();
            HELD.set(Some(ManuallyDrop::new((TABLE.lock(), unwinder, pause))));
            FORKING_SINCE.store(now(), Relaxed);
        }
    }

    extern "C" fn after() {
        if let Some(held) = HELD.take() {
            FORKING_SINCE.store(0, Relaxed);
            // Or all children would take their first sample at the same byte.
            countdown::forget();
            drop(ManuallyDrop::into_inner(held));
        }
    }
}
