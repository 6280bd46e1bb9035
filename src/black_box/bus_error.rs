//! Keeps the process alive when a mapped page loses its place in the side file.
//!
//! The kernel answers an access to such a page with `SIGBUS`: after a truncation, an I/O error, or on a full disk
//! that copies on write. The handler here maps a blank page over it, and the access goes on. The reader counts the
//! records that were lost. Any other `SIGBUS` goes to the action that ours replaced.
//!
//! The program may install its own handler later, and that may pass signals on to ours. So ours goes in front again
//! as another function, each with its own successor, and no chain can become a circle.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use libc::{SIGBUS, siginfo_t};

use crate::os::action::{self, Action, Handler};
use crate::os::{self, OnceBox};

const HANDLERS: [Handler; 6] = [
    handler::<0>,
    handler::<1>,
    handler::<2>,
    handler::<3>,
    handler::<4>,
    handler::<5>,
];
/// The action that each of them replaced.
static REPLACED: [OnceBox<Action>; HANDLERS.len()] = [const { OnceBox::new() }; HANDLERS.len()];
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);
static FIRST: Place = Place::new();

/// A place for one mapping, in a list that only grows. SeqCst, since none of this is hot.
struct Place {
    is_taken: AtomicBool,
    /// Set after `end` and cleared before it, so that a handler never sees a range that is not ours.
    start: AtomicUsize,
    end: AtomicUsize,
    /// The number of its black box.
    owner: AtomicUsize,
    was_hit: AtomicBool,
    next: OnceBox<Place>,
}

impl Place {
    const fn new() -> Self {
        Self {
            is_taken: AtomicBool::new(false),
            start: AtomicUsize::new(usize::MAX),
            end: AtomicUsize::new(0),
            owner: AtomicUsize::new(0),
            was_hit: AtomicBool::new(false),
            next: OnceBox::new(),
        }
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        std::iter::successors(Some(&FIRST), |place| place.next.get())
    }

    fn holds(&self, address: usize) -> bool {
        let start = self.start.load(SeqCst);
        // The second load rules out the start of one mapping with the end of the next.
        (start..self.end.load(SeqCst)).contains(&address) && self.start.load(SeqCst) == start
    }
}

/// Protects a mapping until it is dropped, which must happen before the memory is unmapped.
pub(super) struct Guard(&'static Place);

impl Guard {
    pub fn new(start: *const u8, len: usize, owner: usize) -> Self {
        let mut place = &FIRST;
        while place.is_taken.swap(true, SeqCst) {
            place = place.next.get_or_init(Place::new);
        }
        place.was_hit.store(false, SeqCst);
        place.owner.store(owner, SeqCst);
        place.end.store(start.addr() + len, SeqCst);
        place.start.store(start.addr(), SeqCst);
        Self(place)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.start.store(usize::MAX, SeqCst);
        self.0.is_taken.store(false, SeqCst);
    }
}

/// Whether a page of any mapping of the black box `owner` has been replaced.
pub(super) fn was_hit(owner: usize) -> bool {
    Place::all().any(|place| place.owner.load(SeqCst) == owner && place.was_hit.load(SeqCst))
}

/// A fault kills the process if its thread has the signal blocked, whatever the handler.
pub(super) fn protect_this_thread() {
    action::unblock(SIGBUS);
}

/// Puts our handler in front, unless it is there. Calls must not overlap.
pub(super) fn stay_in_front() {
    let Ok(found) = Action::of(SIGBUS) else {
        return;
    };
    if let Some(ours) = HANDLERS.into_iter().find(|handler| found.runs(*handler)) {
        // A program that saves the handler and puts it back with `signal` loses the flag for its arguments.
        if found.handler_with_info().is_none() {
            let _ = found.with_handler(ours).install(SIGBUS);
        }
        return;
    }
    os::stay_loaded();
    // SAFETY: `sysconf` has no preconditions.
    PAGE_SIZE.store(
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize,
        SeqCst,
    );
    let fits = |place: &OnceBox<Action>| place.get_or_init(|| found).has_same_handler(&found);
    if let Some(index) = REPLACED.iter().position(fits) {
        let _ = found.with_handler(HANDLERS[index]).install(SIGBUS);
    }
}

fn is_ours(action: &Action) -> bool {
    HANDLERS.into_iter().any(|handler| action.runs(handler))
}

extern "C" fn handler<const INDEX: usize>(_: c_int, info: *mut siginfo_t, context: *mut c_void) {
    action::keeping_errno(|| {
        // SAFETY: the kernel, or a handler that passes on what the kernel gave it, gives null or a `siginfo_t`.
        let fault = unsafe { info.as_ref() }.filter(|info| action::is_from_processor(info));
        // SAFETY: a memory fault has an address.
        if !fault.is_some_and(|info| replace_page(unsafe { info.si_addr() }))
            && let Some(replaced) = REPLACED[INDEX].get()
        {
            pass_on(replaced, fault.is_some(), info, context);
        }
    });
}

/// False if the address is not ours, or no page can be had.
fn replace_page(address: *mut c_void) -> bool {
    let Some(place) = Place::all().find(|place| place.holds(address.addr())) else {
        return false;
    };
    place.was_hit.store(true, SeqCst);
    let size = PAGE_SIZE.load(SeqCst);
    let page = address.map_addr(|address| address / size * size);
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the page is part of a live mapping of ours, since this thread was using it. That holds only
    // atomics, which another process could have zeroed as well. `mmap` is a plain system call.
    unsafe { libc::mmap(page, size, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) == page }
}

/// Not inlined: an action is large, and Rust's alternate stack is small.
#[inline(never)]
fn pass_on(replaced: &Action, is_fault: bool, info: *mut siginfo_t, context: *mut c_void) {
    let has_handler = !replaced.is_default() && !replaced.is_ignored();
    if !has_handler && is_fault {
        action::reset(SIGBUS);
        action::raise(SIGBUS);
    } else if !is_fault && Action::of(SIGBUS).is_ok_and(|current| is_ours(&current)) {
        // A signal that was sent is sent again, since a handler may look whether it is the one installed.
        let _ = replaced.install(SIGBUS);
        action::raise(SIGBUS);
    } else {
        // Our handler for fatal signals takes the default action for the sign that the signal is fatal.
        if replaced.is_one_shot() || replaced.is_default() && crate::exit::handles(SIGBUS) {
            action::reset(SIGBUS);
        }
        // SAFETY: it was installed for this signal, and gets the same arguments.
        unsafe { replaced.call(SIGBUS, info, context) };
    }
}
