//! Lazy state that threads race to set up, and that a forked child makes anew (rule 13).
//!
//! The values hold an atomic, and loom fails a thread that loads one without having seen it made.

use std::ptr;
use std::sync::Arc;

use super::{check, join, spawn};
use crate::os::{AtLeastOnce, OnceBox};
use crate::sync::{AtomicBool, AtomicU32, Ordering};

/// Runs `work` on two threads at once.
fn race<T: Send + 'static>(work: impl Fn() -> T + Clone + Send + 'static) -> [T; 2] {
    let other = spawn(work.clone());
    [work(), join(other)]
}

#[test]
fn threads_that_race_for_a_box_share_one_value_and_drop_the_other() {
    static BOX: OnceBox<(AtomicU32, Arc<()>)> = OnceBox::new();
    check(|| {
        let alive = Arc::new(());
        let token = Arc::clone(&alive);
        let [ours, theirs] = race(move || {
            let value = BOX.get_or_init(|| (AtomicU32::new(7), Arc::clone(&token)));
            assert_eq!(value.0.load(Ordering::Relaxed), 7);
            value
        });
        assert!(ptr::eq(ours, theirs));
        assert_eq!(Arc::strong_count(&alive), 2);
    });
}

#[test]
fn a_thread_that_skips_the_work_sees_it_done() {
    static WORK: AtLeastOnce = AtLeastOnce::new();
    check(|| {
        let done = Arc::new(AtomicBool::new(false));
        race(move || {
            WORK.call(|| done.store(true, Ordering::Relaxed));
            assert!(done.load(Ordering::Relaxed));
        });
    });
}

#[test]
#[cfg(unix)]
fn the_threads_of_each_process_share_a_value_of_its_own() {
    use crate::os::{self, PerProcess};

    static USES: PerProcess<AtomicU32> = PerProcess::new(|| AtomicU32::new(0));
    let use_twice = || {
        race(|| USES.get().fetch_add(1, Ordering::Relaxed));
        assert_eq!(USES.get().load(Ordering::Relaxed), 2);
    };
    check(use_twice);
    check(move || {
        USES.get().store(9, Ordering::Relaxed);
        os::become_child();
        assert!(USES.existing().is_none());
        use_twice();
    });
}
