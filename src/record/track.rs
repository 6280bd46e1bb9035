//! What a recording thread shares with the reading side, besides its ring.

use std::sync::Arc;

use super::ring::Consumer;
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, Ordering, lock};

/// One thread's track.
pub(crate) struct Track {
    pub id: u32,
    /// Events refused, ever.
    dropped: AtomicU64,
    /// When the latest hole began.
    hole_ticks: AtomicU64,
    closed: AtomicBool,
    /// Whether `news` has anything, so that the reader need not lock to find out.
    has_news: AtomicBool,
    news: Mutex<News>,
    /// Rings that the reader has not yet freed.
    rings: AtomicUsize,
}

/// What the thread has for the reader.
#[derive(Default)]
pub(crate) struct News {
    /// Oldest first. The thread pushes only to the last (rule 4).
    pub rings: Vec<Consumer>,
    pub name: Option<Arc<str>>,
}

impl Track {
    pub fn new(id: u32) -> Self {
        Self {
            id,
            dropped: AtomicU64::new(0),
            hole_ticks: AtomicU64::new(0),
            closed: AtomicBool::new(false),
            has_news: AtomicBool::new(false),
            news: Mutex::new(News::default()),
            rings: AtomicUsize::new(0),
        }
    }

    /// Counts refused events, and returns the new total.
    #[inline]
    pub fn count_drops(&self, count: u64) -> u64 {
        // Release: a reader that sees the count also sees the records before the hole (rule 3).
        self.dropped.fetch_add(count, Ordering::Release) + count
    }

    #[inline]
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Acquire)
    }

    pub fn begin_hole(&self, ticks: u64) {
        // Release: as in `count_drops`.
        self.hole_ticks.store(ticks, Ordering::Release);
    }

    pub fn hole_ticks(&self) -> u64 {
        self.hole_ticks.load(Ordering::Acquire)
    }

    pub fn close(&self) {
        // Release: after the thread's last record and last drop (rule 5).
        self.closed.store(true, Ordering::Release);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    pub fn hand_over(&self, ring: Consumer) {
        // Relaxed: the count only bounds memory.
        self.rings.fetch_add(1, Ordering::Relaxed);
        self.tell(|news| news.rings.push(ring));
    }

    pub fn rename(&self, name: Arc<str>) {
        self.tell(|news| news.name = Some(name));
    }

    fn tell(&self, change: impl FnOnce(&mut News)) {
        let mut news = lock(&self.news);
        change(&mut news);
        // Relaxed: the lock orders the news itself.
        self.has_news.store(true, Ordering::Relaxed);
    }

    pub fn take_news(&self) -> Option<News> {
        self.has_news.load(Ordering::Relaxed).then(|| {
            let mut news = lock(&self.news);
            self.has_news.store(false, Ordering::Relaxed);
            std::mem::take(&mut *news)
        })
    }

    pub fn rings(&self) -> usize {
        self.rings.load(Ordering::Relaxed)
    }

    pub fn ring_freed(&self) {
        self.rings.fetch_sub(1, Ordering::Relaxed);
    }
}
