//! The seam between the protocol and the two rings. A producer pushes; a consumer peeks, then releases.

mod heap;
mod mapped;
pub(crate) mod words;

use std::sync::Arc;

pub(crate) use mapped::{Region, RegionSupply};

use super::slot::Slot;

/// The ring that a thread should have.
#[derive(Clone)]
pub(crate) struct Plan {
    pub capacity: usize,
    /// The black box, if rings are to live in one.
    pub supply: Option<Arc<dyn RegionSupply>>,
}

impl PartialEq for Plan {
    fn eq(&self, other: &Self) -> bool {
        let supply = |plan: &Self| {
            plan.supply
                .as_ref()
                .map(|supply| Arc::as_ptr(supply).addr())
        };
        self.capacity == other.capacity && supply(self) == supply(other)
    }
}

impl Plan {
    pub fn on_heap(capacity: usize) -> Self {
        Self {
            capacity,
            supply: None,
        }
    }

    /// A new ring for the track `tid`. `None` if memory has run out. A black box that cannot grow
    /// reports that itself, and the thread records on the heap.
    pub fn make(&self, tid: u32) -> Option<(Producer, Consumer)> {
        if let Some(region) = self.supply.as_ref().and_then(|supply| supply.region(tid)) {
            let (producer, consumer) = mapped::new(region);
            return Some((
                Producer::Mapped(Box::new(producer)),
                Consumer::Mapped(consumer),
            ));
        }
        let (producer, consumer) = heap::new(self.capacity)?;
        Some((Producer::Heap(producer), Consumer::Heap(consumer)))
    }
}

pub(crate) enum Producer {
    Heap(heap::Producer),
    Mapped(Box<mapped::Producer>),
}

impl Producer {
    /// The free records. This loads the reader's index, so the hot path keeps its own count.
    #[inline]
    pub fn free(&mut self) -> usize {
        match self {
            Self::Heap(ring) => ring.free(),
            Self::Mapped(ring) => ring.ring.free(),
        }
    }

    /// Whether records can point to texts without [`Producer::introduce`].
    #[inline(always)]
    pub fn shares_our_memory(&self) -> bool {
        matches!(self, Self::Heap(_))
    }

    /// Makes `text` known to whoever will read the ring. False if there is no room for it.
    #[inline(always)]
    pub fn introduce(&mut self, text: &'static str) -> bool {
        match self {
            Self::Heap(_) => true,
            Self::Mapped(ring) => text.is_empty() || ring.introduce(text),
        }
    }

    /// Pushes one record, for which the caller knows there is room.
    #[inline(always)]
    pub fn push(&mut self, slot: Slot) {
        match self {
            Self::Heap(ring) => ring.push(slot),
            Self::Mapped(ring) => ring.ring.push_all(1, |emit| emit(slot)),
        }
    }

    /// Pushes the `count` records that `fill` emits, as one. The caller knows there is room.
    #[inline(always)]
    pub fn push_all(&mut self, count: usize, fill: impl FnOnce(&mut dyn FnMut(Slot))) {
        match self {
            Self::Heap(ring) => ring.push_all(count, fill),
            Self::Mapped(ring) => ring.ring.push_all(count, fill),
        }
    }

    /// Takes the page faults of the free records now.
    pub fn touch(&mut self) {
        match self {
            Self::Heap(ring) => ring.touch(),
            Self::Mapped(ring) => ring.ring.touch(),
        }
    }

    /// Tells a ring that outlives the process its track's drop count.
    #[inline]
    pub fn note_drops(&mut self, total: u64) {
        if let Self::Mapped(ring) = self {
            ring.note_drops(total);
        }
    }

    /// Tells a new ring that outlives the process how many spans are open.
    pub fn note_depth(&mut self, depth: usize) {
        if let Self::Mapped(ring) = self {
            ring.note_depth(depth);
        }
    }

    /// Tells a ring that outlives the process its thread's name.
    pub fn note_name(&mut self, name: &str) {
        if let Self::Mapped(ring) = self {
            ring.note_name(name);
        }
    }
}

pub(crate) enum Consumer {
    Heap(heap::Consumer),
    Mapped(mapped::Consumer),
}

impl Consumer {
    pub fn capacity(&self) -> usize {
        match self {
            Self::Heap(ring) => ring.capacity(),
            Self::Mapped(ring) => ring.capacity(),
        }
    }

    /// The records that are pushed and not released.
    pub fn len(&self) -> usize {
        match self {
            Self::Heap(ring) => ring.len(),
            Self::Mapped(ring) => ring.len(),
        }
    }

    /// Copies the records after the first `skip` into `out`. All of them are within `len`.
    pub fn peek(&mut self, skip: usize, out: &mut [Slot]) {
        match self {
            Self::Heap(ring) => ring.peek(skip, out),
            Self::Mapped(ring) => ring.peek(skip, out),
        }
    }

    /// Gives the first `count` records back to the producer.
    pub fn release(&mut self, count: usize) {
        match self {
            Self::Heap(ring) => ring.release(count),
            Self::Mapped(ring) => ring.release(count),
        }
    }

    /// For a ring in a black box: its serial number, and the records ever released from it.
    pub fn position(&self) -> Option<(u64, u64)> {
        match self {
            Self::Heap(_) => None,
            Self::Mapped(ring) => Some((ring.memory().serial(), ring.released())),
        }
    }
}
