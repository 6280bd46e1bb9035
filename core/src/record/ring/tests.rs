//! Our ring against `rtrb`, which is the oracle: both get the same random calls, and must give the same answers.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::{Consumer, Pool, Producer, Region, RingConfig, words};
use crate::record::slot::Slot;
use crate::record::{DEFAULT_BUFFER_LIMIT, DEFAULT_MEMORY_LIMIT, MAX_TRACKS};

fn new_pool(limit: usize) -> &'static Pool {
    let pool = Box::leak(Box::new(Pool::new()));
    pool.set_limit(limit);
    pool
}

fn chained(capacity: usize, pool: &'static Pool) -> (Producer, Consumer) {
    RingConfig::in_memory(capacity).make(1, pool).unwrap()
}

#[test]
fn the_ring_agrees_with_rtrb() {
    let pool = new_pool(0);
    for seed in 0..if cfg!(miri) { 2 } else { 200 } {
        let mut random = fastrand::Rng::with_seed(seed);
        if seed % 2 == 0 {
            let capacity = random.usize(1..=12);
            let words = Vec::from_iter((0..Region::words_for(capacity)).map(|_| AtomicU64::new(0)));
            compare(
                seed,
                words::new(Region::new(Arc::new(words), capacity).unwrap()),
                3,
            );
        } else {
            let capacity = random.usize(1..=if cfg!(miri) { 70 } else { 3000 });
            compare(seed, chained(capacity, pool), 1 + capacity / 4);
        }
        assert_eq!(pool.used_bytes(), 0, "seed {seed}");
    }
}

/// An event has up to `longest` records.
fn compare(seed: u64, (mut producer, mut consumer): (Producer, Consumer), longest: usize) {
    let (mut random, capacity) = (fastrand::Rng::with_seed(seed), consumer.capacity());
    let (mut oracle_producer, mut oracle_consumer) = rtrb::RingBuffer::new(capacity);
    // rtrb publishes as it pushes, so it gets these when our ring publishes.
    let mut unpublished = Vec::new();
    let (mut put, mut released, mut read) = (0_usize, 0, 0);

    for step in 0..1000 {
        let at = format!("seed {seed}, step {step}");
        let (free, unread) = (
            oracle_producer.slots() - unpublished.len(),
            oracle_consumer.slots() - read,
        );
        assert_eq!(consumer.unread(), unread, "{at}");
        let counts = (producer.count(), consumer.read_count());
        assert_eq!(counts, (put as u64, (released + read) as u64), "{at}");

        match random.u8(..10) {
            way @ 0..3 => {
                let count = if way == 0 {
                    1
                } else {
                    random.usize(1..=longest)
                };
                let room = producer.make_room(count);
                assert!(room <= free && (room >= count) == (free >= count), "{at}");
                if room < count {
                    continue;
                }
                let records =
                    Vec::from_iter((0..count).map(|_| Slot([(); 4].map(|()| random.u64(..)))));
                let fill = |cursor: &mut words::Cursor<'_>| {
                    records.iter().for_each(|&slot| cursor.put(slot))
                };
                if way == 0 {
                    producer.put(records[0]);
                } else if producer.try_write(count, fill).is_none() {
                    producer.write(count, fill);
                }
                unpublished.extend(records);
                put += count;
            }
            3 | 4 => {
                producer.publish();
                oracle_producer.push_entire_slice(&unpublished).unwrap();
                unpublished.clear();
            }
            5 | 6 if unread > 0 => {
                let (most, scratch) = (random.usize(1..=unread), &mut Vec::new());
                let least = random.usize(1..=most);
                let seen = consumer.peek(least, most, scratch);
                assert!((least..=most).contains(&seen.len()), "{at}");
                let chunk = oracle_consumer.read_chunk(read + seen.len()).unwrap();
                let (front, back) = chunk.as_slices();
                assert_eq!(*seen, [front, back].concat()[read..], "{at}");
                let count = random.usize(..=unread);
                consumer.advance(count);
                read += count;
            }
            7 => {
                consumer.release();
                oracle_consumer.read_chunk(read).unwrap().commit_all();
                released += std::mem::take(&mut read);
            }
            8 if random.u8(..4) == 0 => {
                consumer.rewind();
                read = 0;
            }
            _ if random.u8(..8) == 0 => producer.touch(random.usize(..2 * capacity)),
            _ => {}
        }
    }
    assert!(released > 3 * capacity, "seed {seed} hardly wrapped");
}

/// Pushes up to `count` records that hold their numbers, and returns how many had room.
fn push(producer: &mut Producer, count: usize) -> usize {
    let push_one = |_: &usize| {
        let has_room = producer.make_room(1) > 0;
        if has_room {
            producer.put(Slot([producer.count(); 4]));
            producer.publish();
        }
        has_room
    };
    (0..count).take_while(push_one).count()
}

/// Checks and releases what `push` has left.
fn empty(consumer: &mut Consumer) {
    while let unread @ 1.. = consumer.unread() {
        let (first, scratch) = (consumer.read_count(), &mut Vec::new());
        let slots = consumer.peek(1, unread, scratch);
        assert!(
            slots
                .iter()
                .zip(first..)
                .all(|(slot, number)| slot.0 == [number; 4])
        );
        consumer.advance(slots.len());
        consumer.release();
    }
}

#[test]
fn threads_share_a_small_pool_while_it_is_trimmed() {
    let (pool, count) = (new_pool(64 << 10), if cfg!(miri) { 100 } else { 200_000 });
    let (producers, mut consumers): (Vec<_>, Vec<_>) = (0..3).map(|_| chained(5000, pool)).unzip();
    std::thread::scope(|scope| {
        for mut producer in producers {
            scope.spawn(move || {
                while let left @ 1.. = count - producer.count() {
                    push(&mut producer, left as usize);
                    std::thread::yield_now();
                }
            });
        }
        while consumers.iter().any(|it| it.read_count() < count) {
            consumers.iter_mut().for_each(empty);
            assert!(pool.used_bytes() <= 64 << 10);
            pool.trim(0);
            std::thread::yield_now();
        }
    });
    drop(consumers);
    assert_eq!(pool.used_bytes(), 0);
}

#[test]
#[cfg_attr(miri, ignore = "it is too slow there")]
fn full_rings_leave_room_for_others_and_an_event_that_is_too_large_takes_none() {
    const LIMIT: usize = 8 << 20;
    let pool = new_pool(LIMIT);
    let mut rings = Vec::from_iter((0..50).map(|_| chained(DEFAULT_BUFFER_LIMIT, pool)));
    assert_eq!(
        (rings[0].0.make_room(LIMIT / 32), pool.used_bytes()),
        (0, 0)
    );
    let taken = Vec::from_iter(rings.iter_mut().map(|ring| push(&mut ring.0, usize::MAX)));
    assert!(
        taken[0] * 32 > LIMIT * 7 / 10 && taken.iter().all(|it| *it > 400),
        "{taken:?}"
    );
    assert!(pool.used_bytes() <= LIMIT);
    rings.iter_mut().for_each(|ring| empty(&mut ring.1));
    assert!(pool.used_bytes() <= LIMIT / 16);
}

#[test]
#[cfg_attr(miri, ignore = "it is too slow there")]
fn the_blocks_of_idle_rings_never_use_up_the_pool() {
    // A sixty-fourth of the default limit and of the tracks.
    let pool = new_pool(DEFAULT_MEMORY_LIMIT / 64);
    let busy_once = |_| {
        let (mut producer, mut consumer) = chained(DEFAULT_BUFFER_LIMIT, pool);
        assert_eq!(push(&mut producer, 2000), 2000);
        empty(&mut consumer);
        (producer, consumer)
    };
    let _rings = Vec::from_iter((0..MAX_TRACKS / 64).map(busy_once));
    assert!(pool.used_bytes() < DEFAULT_MEMORY_LIMIT / 64 / 2);
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64", not(miri)))]
fn no_ring_has_room_for_an_event_that_must_never_fit() {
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
    assert!(
        RingConfig::in_memory(NEVER_FITS)
            .make(1, new_pool(0))
            .is_none()
    );
}
