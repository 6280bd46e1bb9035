//! A thread that waits for room never misses its wake-up (rule 7).

use super::books::Books;
use super::writer::{Stream, WhenFull};
use super::{join, model, spawn};
use crate::record::local;

#[test]
fn a_waiter_drops_nothing() {
    model(2, || {
        let stream = Stream::start(WhenFull::Wait, None);
        let mut done = Books::default();
        done.counter(1);
        done.span(|books| books.counter(2));
        assert_eq!(done.dropped, 0);
        assert_eq!(stream.stop(), done);
    });
}

#[test]
fn an_event_that_can_never_fit_is_not_waited_for() {
    model(2, || {
        let stream = Stream::start(WhenFull::Wait, None);
        let mut done = Books::default();
        done.span(|books| books.span(|_| ()));
        assert_eq!(done.dropped, 1);
        assert_eq!(stream.stop(), done);
    });
}

#[test]
fn two_waiters_share_one_bell() {
    fn overfill() {
        let mut done = Books::default();
        (0..2).for_each(|_| done.counter(1));
        assert_eq!(done.dropped, 0);
    }
    model(1, || {
        let stream = Stream::start(WhenFull::Wait, None);
        let other = spawn(|| {
            assert!(local::register(2));
            overfill();
            local::end_thread();
        });
        overfill();
        join(other);
        assert_eq!(stream.stop().events.len(), 4);
    });
}
