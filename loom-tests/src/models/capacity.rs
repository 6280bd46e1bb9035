//! A change of capacity with spans open (rules 2 and 4).

use super::books::{Books, balance};
use super::{join, model, spawn};
use crate::record::local::{self, registry};
use crate::record::ring::{Region, RingConfig, words::Memory};

fn set_capacity(capacity: usize) {
    registry().set_ring_config(RingConfig::in_memory(capacity));
}

fn capacity() -> usize {
    Region::of_this_thread().records().len()
}

#[test]
fn a_span_ends_in_the_next_ring_after_all_that_the_old_one_holds() {
    model(3, || {
        balance(2, |books| {
            books.span(|books| {
                books.counter(1);
                set_capacity(2);
                books.counter(2);
            });
        });
        assert_eq!(capacity(), 2);
        assert_eq!(local::as_it_is(|ring| ring.track().rings()), 1, "not freed");
    });
}

#[test]
fn the_move_waits_until_the_new_ring_can_hold_the_ends() {
    model(6, || {
        balance(1, |books| {
            books.span(|books| {
                books.span(|books| books.span(|_| set_capacity(2)));
                books.counter(1);
            });
        });
        assert_eq!(capacity(), 2);
    });
}

#[test]
fn another_thread_may_change_the_capacity_at_any_moment() {
    model(4, || {
        let reader = spawn(|| {
            set_capacity(2);
            Books::default().after_passes(1)
        });
        let mut done = Books::default();
        done.span(|books| books.span(|books| books.counter(1)));
        let shown = join(reader);
        done.counter(2);
        assert_eq!(shown.after_passes(1), done);
        assert_eq!(capacity(), 2);
    });
}
