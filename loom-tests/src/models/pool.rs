//! Rings that are chains of the pool's blocks (rules 1, 2 and 15). A block holds two records here.

use super::books::{Books, balance};
use super::ring::unread;
use super::writer::{Stream, WhenFull};
use super::{join, model, spawn};
use crate::record::local::{self, registry};
use crate::record::ring::{Producer, Region, RingConfig, words};
use crate::record::slot::Slot;

const UNIT_BYTES: usize = 3 * 32;

/// Like [`model`], with a chain for a ring, and a pool of so many blocks.
fn chained(blocks: usize, body: impl Fn() + Copy + Send + Sync + 'static) {
    model(2, move || {
        registry().pool.set_limit(blocks * UNIT_BYTES);
        let (capacity, is_chained) = (100, true);
        registry().set_ring_config(RingConfig {
            capacity,
            is_chained,
        });
        local::with_recorder(|_| ());
        drop(Books::default().after_passes(1));
        body();
        local::end_thread();
        drop(Books::default().after_passes(1));
        assert_eq!(
            registry().pool.used_bytes(),
            0,
            "a block was not given back"
        );
    });
}

/// Pushes as many of these numbers as there is room for, together, and returns their records.
fn push(producer: &mut Producer, numbers: &[u64]) -> Vec<Slot> {
    let room = producer.make_room(numbers.len());
    let slots = Vec::from_iter(numbers.iter().take(room).map(|it| Slot([*it; 4])));
    producer.write(slots.len(), |cursor| {
        slots.iter().for_each(|it| cursor.put(*it))
    });
    producer.publish();
    slots
}

#[test]
fn a_block_goes_from_one_ring_to_another_and_to_the_system_without_a_race() {
    chained(4, || {
        let pool = &registry().pool;
        let [(mut first, mut read_first), (mut second, read_second)] =
            [(); 2].map(|()| words::new(Region::chained(pool, 100)));
        let early = push(&mut first, &[1, 2, 3]);
        let pusher = spawn(move || push(&mut second, &[4, 5, 6]));
        assert_eq!(unread(&read_first), early);
        read_first.advance(early.len());
        read_first.release();
        pool.trim(0);
        let late = join(pusher);
        assert_eq!(unread(&read_second), late);
    });
}

#[test]
fn a_span_has_its_end_while_blocks_come_and_go() {
    chained(2, || {
        balance(1, |books| {
            books.span(|books| (1..=3).for_each(|value| books.counter(value)));
        });
    });
}

#[test]
fn a_waiter_drops_nothing_when_the_pool_is_full() {
    chained(2, || {
        let mut done = Books::default();
        (1..=2).for_each(|value| done.counter(value));
        let stream = Stream::start(WhenFull::Wait, None);
        (3..=5).for_each(|value| done.counter(value));
        assert_eq!(done.dropped, 0);
        assert_eq!(stream.stop(), done);
    });
}
