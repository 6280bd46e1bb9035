//! The calling thread's recorder.

use std::cell::RefCell;

use super::MAX_TRACKS;
use super::entry::Entry;
use super::recorder::Recorder;
use super::registry::Registry;
use super::ring::RingConfig;
use crate::gate::Gate;
use crate::os;

loom::lazy_static! {
    static ref REGISTRY: Registry = Registry::new(RingConfig::in_memory(2), MAX_TRACKS);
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

/// The recorder as the fast path finds it.
pub(crate) fn as_it_is<T>(work: impl FnOnce(&mut Recorder) -> T) -> T {
    RECORDER.with(|local| work(local.borrow_mut().as_mut().expect("a registered thread")))
}

/// The recorder, brought up to date with the ring configuration.
pub(crate) fn with_recorder<T>(work: impl FnOnce(&mut Recorder) -> T) -> T {
    as_it_is(|recorder| {
        recorder.follow_config();
        work(recorder)
    })
}

pub(crate) fn record(_: Gate, entry: &Entry<'_>) -> Option<u64> {
    with_recorder(|recorder| recorder.push(entry, os::may_wait))
}

pub(crate) fn refuse(count: u64) {
    with_recorder(|recorder| recorder.refuse(count));
}
