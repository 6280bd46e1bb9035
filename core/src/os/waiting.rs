//! Which threads may block until the writer has made room in a ring (rule 7).

use std::cell::Cell;

thread_local! {
    static MAY_WAIT: Cell<bool> = const { Cell::new(true) };
}

/// Whether this thread may block until the writer has made room.
#[inline]
pub fn may_wait() -> bool {
    MAY_WAIT.get()
}

/// Marks this thread as one of the library's own.
pub fn never_wait() {
    MAY_WAIT.set(false);
}

/// Runs `work`, during which a full ring refuses whatever the stream's policy. The work may hold what
/// the writer needs, and a global allocator may record in the middle of it. What it allocates counts as the library's own.
pub fn never_waiting<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            MAY_WAIT.set(self.0);
        }
    }
    let _restore = Restore(MAY_WAIT.replace(false));
    work()
}
