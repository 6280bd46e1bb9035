//! The ordinary ring: `rtrb`.

use crate::record::slot::{SLOT_BYTES, Slot};

/// From this many records on, the allocation is tried first: `rtrb` would abort if it failed.
const LARGE: usize = 1 << 18;
const PAGE: usize = 4096;

pub(crate) struct Producer(rtrb::Producer<Slot>);
pub(crate) struct Consumer(rtrb::Consumer<Slot>);

pub(super) fn new(capacity: usize) -> Option<(Producer, Consumer)> {
    if capacity >= LARGE {
        let mut trial = Vec::<Slot>::new();
        trial.try_reserve_exact(capacity).ok()?;
        std::hint::black_box(&trial);
    }
    let (producer, consumer) = rtrb::RingBuffer::new(capacity);
    Some((Producer(producer), Consumer(consumer)))
}

impl Producer {
    #[inline]
    pub fn free(&self) -> usize {
        self.0.slots()
    }

    #[inline(always)]
    pub fn push(&mut self, slot: Slot) {
        let pushed = self.0.push(slot);
        debug_assert!(pushed.is_ok(), "room was reserved");
    }

    #[inline(always)]
    pub fn push_all(&mut self, count: usize, fill: impl FnOnce(&mut dyn FnMut(Slot))) {
        let Ok(mut chunk) = self.0.write_chunk_uninit(count) else {
            return debug_assert!(false, "room was reserved");
        };
        let (first, second) = chunk.as_mut_slices();
        let mut written = 0;
        fill(&mut |slot| {
            let place = if written < first.len() {
                first.get_mut(written)
            } else {
                second.get_mut(written - first.len())
            };
            if let Some(place) = place {
                place.write(slot);
            }
            written += 1;
        });
        debug_assert_eq!(written, count);
        if written == count {
            // SAFETY: the closure wrote each of the chunk's `count` places, in order.
            unsafe { chunk.commit_all() };
        }
    }

    pub fn touch(&mut self) {
        if let Ok(mut chunk) = self.0.write_chunk_uninit(self.free()) {
            let (first, second) = chunk.as_mut_slices();
            for place in first.iter_mut().chain(second).step_by(PAGE / SLOT_BYTES) {
                std::hint::black_box(place.write(Slot::default()));
            }
        }
    }
}

impl Consumer {
    pub fn capacity(&self) -> usize {
        self.0.buffer().capacity()
    }

    pub fn len(&self) -> usize {
        self.0.slots()
    }

    pub fn peek(&mut self, skip: usize, out: &mut [Slot]) {
        // A chunk that is dropped without a commit releases nothing.
        let Ok(chunk) = self.0.read_chunk(skip + out.len()) else {
            debug_assert!(false, "peeked past the end");
            return out.fill(Slot::default());
        };
        let (first, second) = chunk.as_slices();
        let second = &second[skip.saturating_sub(first.len())..];
        let first = &first[skip.min(first.len())..];
        let (front, back) = out.split_at_mut(first.len());
        front.copy_from_slice(first);
        back.copy_from_slice(second);
    }

    pub fn release(&mut self, count: usize) {
        if let Ok(chunk) = self.0.read_chunk(count) {
            chunk.commit_all();
        }
    }
}
