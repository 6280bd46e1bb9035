//! Which functions have their location after their name in the timeline.
//!
//! A trace knows a function only by its name, so those that share one must be told apart there. The program's
//! own crate lists the names that several functions have in the source text. A name that a macro supplies is
//! not in that text: of the functions that have it, the first to be called keeps it.

use std::sync::atomic::Ordering;

use crate::Site;
use crate::os::OnceBox;

/// The first function that was called under a name, in a list of such.
struct Owner {
    site: &'static Site,
    next: OnceBox<Owner>,
}

const BUCKETS: usize = 256;

static OWNERS: [OnceBox<Owner>; BUCKETS] = [const { OnceBox::new() }; BUCKETS];
static SHARED: OnceBox<&[&str]> = OnceBox::new();

/// Takes the sorted names that several functions have.
pub fn set_shared(names: &'static [&'static str]) {
    SHARED.set(names);
}

/// Settles a function's name, at its first call. Threads that race here come to the same answer.
#[inline]
pub fn decide(site: &'static Site) {
    let long_name = &site.long_name;
    // Acquire and Release: a thread that skips the work sees `is_used`.
    if !long_name.is_decided.load(Ordering::Acquire) {
        long_name.is_used.store(is_shared(site), Ordering::Relaxed);
        long_name.is_decided.store(true, Ordering::Release);
    }
}

/// Takes no lock and does not use the global allocator, either of which may be the caller.
#[cold]
fn is_shared(site: &'static Site) -> bool {
    if (SHARED.get()).is_some_and(|names| names.binary_search(&site.name).is_ok()) {
        return true;
    }
    let hash: usize = site.name.bytes().map(usize::from).sum();
    let mut link = &OWNERS[hash % BUCKETS];
    loop {
        let next = OnceBox::new();
        let owner = link.get_or_init(|| Owner { site, next });
        if owner.site.name == site.name {
            return (owner.site.file, owner.site.line) != (site.file, site.line);
        }
        link = &owner.next;
    }
}
