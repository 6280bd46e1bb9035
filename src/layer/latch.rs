//! A lock for a few nanoseconds of work. A span takes four, and this costs half of what a `Mutex` does:
//! nobody is woken, so letting go is a plain store.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const SPINS: u32 = 100;
/// A sleep, not a yield, so that a holder of lower priority gets to run.
const NAP: Duration = Duration::from_micros(20);

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Latch<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the one `Guard` reaches the value, so it moves between threads and is never shared.
unsafe impl<T: Send> Sync for Latch<T> {}

/// The marker makes it as `Sync` as the value is, and no more.
pub(super) struct Guard<'a, T>(&'a Latch<T>, PhantomData<&'a mut T>);

impl<T> Latch<T> {
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if !self.take() {
            self.wait(|| false);
        }
        Guard(self, PhantomData)
    }

    /// Gives up at `deadline`.
    pub fn lock_before(&self, deadline: Instant) -> Option<Guard<'_, T>> {
        (self.take() || self.wait(|| Instant::now() > deadline)).then(|| Guard(self, PhantomData))
    }

    #[inline(always)]
    fn take(&self) -> bool {
        // Acquire: what the last holder wrote.
        !self.held.swap(true, Ordering::Acquire)
    }

    /// False if it gave up.
    #[cold]
    #[inline(never)]
    fn wait(&self, give_up: impl Fn() -> bool) -> bool {
        loop {
            for _ in 0..SPINS {
                // Relaxed: only a hint, which leaves the cache line with the holder.
                if !self.held.load(Ordering::Relaxed) && self.take() {
                    return true;
                }
                std::hint::spin_loop();
            }
            if give_up() {
                return false;
            }
            std::thread::sleep(NAP);
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: a guard is made only after `take` succeeded, so there is no other.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and this guard is borrowed exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: for the next holder.
        self.0.held.store(false, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holders_take_turns() {
        let latch = Latch::<u32>::default();
        let add = || {
            for _ in 0..200 {
                let mut count = latch.lock();
                let seen = *count;
                std::thread::yield_now();
                *count = seen + 1;
            }
        };
        std::thread::scope(|scope| drop([scope.spawn(add), scope.spawn(add), scope.spawn(add)]));
        assert_eq!(*latch.lock(), 600);
    }

    #[test]
    fn a_reader_gives_up_on_a_holder_that_never_lets_go() {
        let latch = Latch::<u32>::default();
        let held = latch.lock();
        let deadline = Instant::now() + Duration::from_millis(5);
        assert!(latch.lock_before(deadline).is_none());
        assert!(latch.lock_before(deadline).is_none());
        drop(held);
        assert!(latch.lock_before(deadline).is_some());
    }
}
