//! A thread's access to its call tree: a fast path for a call path that exists, and a slow path for the rest.

use std::cell::Cell;
use std::sync::atomic::{Ordering, compiler_fence};

use super::edges::Callee;
use super::pool::{Pool, TreeGuard, WriterState};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// It has a tree, and every open call has a path.
    Fast,
    Slow,
    /// In the middle of an update (rule 4).
    Busy,
}

/// What a cursor calls when it has no tree.
pub(super) trait AcquireTree: FnOnce() -> Option<TreeGuard> {}

impl<F: FnOnce() -> Option<TreeGuard>> AcquireTree for F {}

pub(super) struct Cursor {
    mode: Cell<Mode>,
    /// An update takes it out, and puts it back.
    guard: Cell<Option<TreeGuard>>,
}

impl Cursor {
    pub const fn new() -> Self {
        Self {
            mode: Cell::new(Mode::Slow),
            guard: Cell::new(None),
        }
    }

    /// The fences make sure that a signal handler sees `Busy` for the whole of an update.
    #[inline(always)]
    fn set_mode(&self, mode: Mode) {
        compiler_fence(Ordering::SeqCst);
        self.mode.set(mode);
        compiler_fence(Ordering::SeqCst);
    }

    /// Opens a call. False if it is not recorded.
    #[inline(always)]
    pub fn enter(&self, callee: Callee, count: u64, ticks: u64, acquire: impl AcquireTree) -> bool {
        let entered = self.update_fast(
            #[inline(always)]
            |writer| {
                let node = writer.edges.find(Some(writer.stack.current), callee);
                node.is_some_and(|node| writer.stack.push(node, count, ticks))
            },
        );
        entered || self.enter_slow(callee, count, ticks, acquire)
    }

    /// Closes the innermost call.
    #[inline(always)]
    pub fn leave(&self, ticks: u64, acquire: impl AcquireTree) {
        let left = self.update_fast(
            #[inline(always)]
            |writer| {
                writer.stack.pop(ticks);
                true
            },
        );
        if !left {
            self.update_slow(acquire, move |guard| guard.writer().stack.pop_any(ticks));
        }
    }

    /// How many calls are open. 0 within an update.
    #[inline]
    pub fn open_calls(&self) -> usize {
        let mut open = 0;
        let mut read = |writer: &mut WriterState| {
            open = writer.stack.len();
            true
        };
        if !self.update_fast(&mut read) {
            self.update_slow(|| None, |guard| read(guard.writer()));
        }
        open
    }

    /// Closes the calls that are still open, and gives the tree back.
    pub fn finish(&self, ticks: u64, acquire: impl AcquireTree) {
        self.update_slow(acquire, |guard| {
            let writer = guard.writer();
            while !writer.stack.is_empty() {
                writer.stack.pop_any(ticks);
            }
            writer.release_when_idle = true;
        });
    }

    /// Forgets the tree without touching it.
    pub fn abandon(&self) {
        self.guard.set(None);
        self.set_mode(Mode::Slow);
    }

    #[inline(always)]
    fn update_fast(&self, update: impl FnOnce(&mut WriterState) -> bool) -> bool {
        if self.mode.get() != Mode::Fast {
            return false;
        }
        self.set_mode(Mode::Busy);
        let mut guard = self.guard.take();
        let done = match &mut guard {
            Some(guard) => update(guard.writer()),
            None => false,
        };
        self.guard.set(guard);
        self.set_mode(Mode::Fast);
        done
    }

    /// Out of line, so that the fast path does not have to build the closure.
    #[cold]
    #[inline(never)]
    fn enter_slow(
        &self,
        callee: Callee,
        count: u64,
        ticks: u64,
        acquire: impl AcquireTree,
    ) -> bool {
        self.update_slow(acquire, |guard| guard.open_call(callee, count, ticks)) == Some(true)
    }

    /// `None` if it interrupts another update, or gets no tree.
    #[cold]
    #[inline(never)]
    fn update_slow<T>(
        &self,
        acquire: impl AcquireTree,
        update: impl FnOnce(&mut TreeGuard) -> T,
    ) -> Option<T> {
        if self.mode.get() == Mode::Busy {
            return None;
        }
        self.set_mode(Mode::Busy);
        let Some(mut guard) = self.guard.take().or_else(acquire) else {
            self.set_mode(Mode::Slow);
            return None;
        };
        let outcome = update(&mut guard);

        let writer = guard.writer();
        let fast = !writer.release_when_idle && writer.stack.all_have_paths();
        if writer.release_when_idle && writer.stack.is_empty() {
            guard.release();
        } else {
            self.guard.set(Some(guard));
        }
        self.set_mode(if fast { Mode::Fast } else { Mode::Slow });
        Some(outcome)
    }
}

/// Writes to a tree of any pool as one thread would, at the times that it is given.
pub struct PoolWriter {
    cursor: Cursor,
    pool: &'static Pool,
}

impl PoolWriter {
    pub fn new(pool: &'static Pool) -> Self {
        let cursor = Cursor::new();
        Self { cursor, pool }
    }

    #[inline]
    pub fn enter(&self, callee: Callee, ticks: u64) -> bool {
        self.cursor.enter(callee, 1, ticks, || self.pool.acquire())
    }

    #[inline]
    pub fn leave(&self, ticks: u64) {
        self.cursor.leave(ticks, || None);
    }

    /// Closes the calls that are open, and gives the tree back.
    pub fn finish(&self, ticks: u64) {
        self.cursor.finish(ticks, || None);
    }
}
