//! Our ring against `rtrb`, which is the oracle: both get the same random calls, and must give the same answers.

use super::RingConfig;
use crate::record::slot::Slot;

#[test]
fn the_ring_agrees_with_rtrb() {
    for seed in 0..200 {
        compare(seed);
    }
}

fn compare(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let capacity = random.usize(1..=12);
    let (mut producer, mut consumer) = RingConfig::in_memory(capacity).make(1).unwrap();
    let (mut oracle_producer, mut oracle_consumer) = rtrb::RingBuffer::new(capacity);
    // rtrb publishes as it pushes, so it gets these when our ring publishes.
    let mut unpublished = Vec::new();
    let (mut put, mut released) = (0_usize, 0);

    for step in 0..1000 {
        let at = format!("seed {seed}, step {step}");
        let free = oracle_producer.slots() - unpublished.len();
        let len = oracle_consumer.slots();
        assert_eq!((producer.free(), consumer.len()), (free, len), "{at}");
        let counts = (producer.count(), consumer.released());
        assert_eq!(counts, (put as u64, released as u64), "{at}");

        let records = [(); 3].map(|()| Slot([(); 4].map(|()| random.u64(..))));
        let first = records[0];
        match random.u8(..6) {
            0 if free > 0 => {
                producer.put(first);
                unpublished.push(first);
                put += 1;
            }
            1 if free > 0 => {
                let count = random.usize(1..=free.min(3));
                let fill = |cursor: &mut super::words::Cursor<'_>| {
                    records[..count].iter().for_each(|&slot| cursor.put(slot))
                };
                let taken = producer.try_write(count, fill).is_some();
                // It never wraps, not even when the last record ended exactly at the ring's end.
                let fits = put.saturating_sub(1) / capacity == (put + count - 1) / capacity;
                assert_eq!(taken, fits, "{at}");
                if !taken {
                    producer.write(count, fill);
                }
                unpublished.extend(&records[..count]);
                put += count;
            }
            2 => {
                producer.publish();
                oracle_producer.push_entire_slice(&unpublished).unwrap();
                unpublished.clear();
            }
            3 => {
                let end = random.usize(..=len);
                let skip = random.usize(..=end);
                let mut seen = vec![Slot::default(); end - skip];
                consumer.peek(skip, &mut seen);
                let chunk = oracle_consumer.read_chunk(end).unwrap();
                let (front, back) = chunk.as_slices();
                assert_eq!(seen, [front, back].concat()[skip..], "{at}");
            }
            4 => {
                let count = random.usize(..=len);
                consumer.release(count);
                oracle_consumer.read_chunk(count).unwrap().commit_all();
                released += count;
            }
            _ => producer.touch(),
        }
    }
    assert!(released > 3 * capacity, "seed {seed} hardly wrapped");
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64", not(miri)))]
fn no_ring_has_room_for_an_event_that_must_never_fit() {
    use std::sync::Arc;
    use std::sync::atomic::AtomicU64;

    use super::Region;
    use crate::record::slot::NEVER_FITS;

    struct Unreserved(&'static [AtomicU64]);
    impl AsRef<[AtomicU64]> for Unreserved {
        fn as_ref(&self) -> &[AtomicU64] {
            self.0
        }
    }
    let len = Region::words_for(NEVER_FITS);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new mapping, at an address of the kernel's choice.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), 8 * len, access, flags, -1, 0) };
    if start != libc::MAP_FAILED {
        // SAFETY: the mapping has `len` zeroed words, and is never unmapped.
        let words = unsafe { std::slice::from_raw_parts(start.cast(), len) };
        let region = |capacity| Region::new(Arc::new(Unreserved(words)), capacity);
        assert!(region(NEVER_FITS - 1).is_some());
        assert!(region(NEVER_FITS).is_none());
    }
    assert!(RingConfig::in_memory(NEVER_FITS).make(1).is_none());
}
