//! The calling thread's recorder.

use std::cell::RefCell;

use super::MAX_TRACKS;
use super::entry::Entry;
use super::recorder::Recorder;
use super::registry::Registry;
use super::ring::Plan;
use crate::os;

loom::lazy_static! {
    static ref REGISTRY: Registry = Registry::new(Plan { capacity: 2 }, MAX_TRACKS);
}

loom::thread_local! {
    static RECORDER: RefCell<Option<Recorder>> = RefCell::new(None);
}

pub(crate) fn registry() -> &'static Registry {
    &REGISTRY
}

/// Asks for the track `id`, and says whether this thread got it.
pub(crate) fn register(id: u32) -> bool {
    let recorder = Recorder::new(registry(), os::may_wait(), || (id, None));
    let placed = recorder.is_some();
    RECORDER.with(|local| local.replace(recorder));
    placed
}

pub(crate) fn end_thread() {
    drop(RECORDER.with(RefCell::take));
}

/// The recorder as the quick way finds it.
pub(crate) fn quick<T>(work: impl FnOnce(&mut Recorder) -> T) -> T {
    RECORDER.with(|local| work(local.borrow_mut().as_mut().expect("a registered thread")))
}

/// The recorder, brought up to date with the plan.
pub(crate) fn careful<T>(work: impl FnOnce(&mut Recorder) -> T) -> T {
    quick(|recorder| {
        recorder.follow_plan();
        work(recorder)
    })
}

pub(crate) fn record(entry: &Entry<'_>) -> Option<u64> {
    careful(|recorder| recorder.push(entry, os::may_wait))
}

pub(crate) fn refuse(count: u64) {
    careful(|recorder| recorder.refuse(count));
}
