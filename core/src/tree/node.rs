//! What a reader sees of a call tree. Rules 1 and 2 of the parent module apply to all of it.

use std::iter::successors;

use crate::clock;
use crate::sync::{AtomicU64, Ordering};

/// A sum of intervals, the last of which may be open, in one word: a reader cannot see it torn.
///
/// Stopped, it holds the sum. Running, it holds the sum plus `RUNNING` minus the start.
/// Relaxed throughout: the word stands alone, and has one writer.
pub(super) struct Stopwatch(AtomicU64);

impl Stopwatch {
    const RUNNING: u64 = 1 << 63;

    pub fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline(always)]
    pub fn start(&self, ticks: u64) {
        let word = self.0.load(Ordering::Relaxed);
        let word = word.wrapping_sub(ticks ^ Self::RUNNING);
        self.0.store(word, Ordering::Relaxed);
    }

    #[inline(always)]
    pub fn stop(&self, ticks: u64) {
        let word = self.0.load(Ordering::Relaxed);
        let word = word.wrapping_add(ticks ^ Self::RUNNING);
        self.0.store(word, Ordering::Relaxed);
    }

    /// The ticks so far.
    pub fn read(&self, now: impl FnOnce() -> u64) -> u64 {
        let word = self.0.load(Ordering::Relaxed);
        // Sums stay far below 2^60, and counters below 2^63 - 2^60, so the two states cannot be confused.
        let running = (word as i64).unsigned_abs() >= 1 << 60;
        let sum = if running {
            word.wrapping_add(now() ^ Self::RUNNING)
        } else {
            word
        };
        // Counters on two cores may disagree by a few ticks.
        (sum as i64).max(0) as u64
    }
}

/// Who is called.
pub struct Label<'a> {
    pub name: &'a str,
    pub file: &'static str,
    pub line: u32,
    /// The address of the site, or 0.
    pub site: usize,
}

/// A call path; or the root; or a function, which stands for all of its calls that have no path.
pub struct Node {
    calls: AtomicU64,
    /// Runs while this is the innermost call. The root is no call, and its reading means nothing.
    pub(super) own: Stopwatch,
    /// Of a path: runs during the calls from it that have no path. Of a function: runs during its
    /// outermost call, if that has no path.
    pub(super) merged: Stopwatch,
    /// Of a function: how many of its calls without a path are open. Only the writer looks.
    pub(super) open: AtomicU64,
    pub label: &'static Label<'static>,
    /// `None` for the root and for a function.
    pub parent: Option<&'static Node>,
    /// The node made before this one.
    pub(super) older: Option<&'static Node>,
    /// How many nodes are older. The root is 0.
    pub index: u32,
    pub(super) depth: u16,
    /// No ancestor has this label.
    pub(super) outermost: bool,
}

impl Node {
    pub(super) fn new(label: &'static Label<'static>) -> Self {
        Self {
            calls: AtomicU64::new(0),
            own: Stopwatch::new(),
            merged: Stopwatch::new(),
            open: AtomicU64::new(0),
            label,
            parent: None,
            older: None,
            index: 0,
            depth: 0,
            outermost: true,
        }
    }

    #[inline(always)]
    pub(super) fn count(&self, calls: u64) {
        // Relaxed, and no read-modify-write: there is one writer.
        let sum = self.calls.load(Ordering::Relaxed).wrapping_add(calls);
        self.calls.store(sum, Ordering::Relaxed);
    }

    /// This node and its ancestors.
    pub(super) fn lineage(&'static self) -> impl Iterator<Item = &'static Node> {
        successors(Some(self), |node| node.parent)
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Ordering::Relaxed)
    }

    pub fn own_ticks(&self) -> u64 {
        self.own.read(clock::ticks)
    }

    pub fn merged_ticks(&self) -> u64 {
        self.merged.read(clock::ticks)
    }
}
