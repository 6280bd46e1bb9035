//! The nodes of a call tree, which any thread may read. Rules 1 and 2 of the parent module apply.

use std::iter::successors;

use crate::clock;
use crate::sync::{AtomicU64, Ordering};

/// Adds to a word that only this thread writes, so no read-modify-write is needed. Returns the old value.
///
/// Relaxed, as are the loads of these words: each stands alone, and publishes nothing.
#[inline(always)]
pub(super) fn add(word: &AtomicU64, amount: u64) -> u64 {
    let old = word.load(Ordering::Relaxed);
    word.store(old.wrapping_add(amount), Ordering::Relaxed);
    old
}

/// A sum of intervals, the last of which may be open, in one word: a reader cannot see it torn.
///
/// Stopped, it holds the sum. Running, it holds the sum plus `RUNNING` minus the start.
pub(super) struct ElapsedTicks(AtomicU64);

impl ElapsedTicks {
    const RUNNING: u64 = 1 << 63;

    pub fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline(always)]
    pub fn start(&self, ticks: u64) {
        add(&self.0, (ticks ^ Self::RUNNING).wrapping_neg());
    }

    #[inline(always)]
    pub fn stop(&self, ticks: u64) {
        add(&self.0, ticks ^ Self::RUNNING);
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

/// The name and location of a function or span.
#[derive(Default)]
pub struct Label {
    pub name: &'static str,
    pub file: &'static str,
    pub line: u32,
    /// The address of the site, or 0.
    pub site: usize,
}

/// A call path, the root, or a function. A function's node counts its pathless calls: those that got no path
/// because a limit was reached.
pub struct Node {
    pub(super) calls: AtomicU64,
    /// Entries that went on with an earlier call, as a future's later polls do.
    resumes: AtomicU64,
    /// Runs while this is the innermost call. The root is no call, and its reading means nothing.
    pub(super) self_time: ElapsedTicks,
    /// For a path, runs during the pathless calls from it. For a function, runs during its outermost call,
    /// if that is pathless.
    pub(super) pathless_time: ElapsedTicks,
    /// For a function, how many of its pathless calls are open. Only the writer uses it.
    pub(super) open_calls: AtomicU64,
    pub label: &'static Label,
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
    pub(super) fn new(label: &'static Label) -> Self {
        Self {
            calls: AtomicU64::new(0),
            resumes: AtomicU64::new(0),
            self_time: ElapsedTicks::new(),
            pathless_time: ElapsedTicks::new(),
            open_calls: AtomicU64::new(0),
            label,
            parent: None,
            older: None,
            index: 0,
            depth: 0,
            outermost: true,
        }
    }

    /// This node and its ancestors.
    pub(super) fn ancestors(&'static self) -> impl Iterator<Item = &'static Node> {
        successors(Some(self), |node| node.parent)
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Ordering::Relaxed)
    }

    pub fn resumes(&self) -> u64 {
        self.resumes.load(Ordering::Relaxed)
    }

    /// Counts an entry that is `calls` new calls.
    #[inline(always)]
    pub(super) fn count(&self, calls: u64) {
        match calls {
            0 => add(&self.resumes, 1),
            _ => add(&self.calls, calls),
        };
    }

    pub fn self_ticks(&self) -> u64 {
        self.self_time.read(clock::ticks)
    }

    pub fn pathless_ticks(&self) -> u64 {
        self.pathless_time.read(clock::ticks)
    }
}
