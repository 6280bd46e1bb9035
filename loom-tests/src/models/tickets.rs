//! Async spans and arrows, whose halves meet in the reader (rule 9). There is one ticket.

use super::books::{Books, Seen, read_during};
use super::writer::{Stream, WhenFull};
use super::{join, model, spawn};
use crate::collect::live::NAME;
use crate::record::cross_thread::{async_span, flow};
use crate::record::local::{self, registry};

fn assert_ticket_is_back() {
    let tickets = &registry().tickets;
    assert!(!tickets.any_stored_end());
    assert_eq!(tickets.stored_end(tickets.take().expect("a leak")), None);
}

#[test]
fn an_end_that_the_ring_refuses_reaches_the_reader_once() {
    // A begin takes two records, so its end is stored unless the reader has made room.
    model(2, || {
        let shown = read_during(2, || drop(async_span(NAME)));
        assert_eq!((&*shown.events, shown.dropped), (&[Seen::Async][..], 0));
        assert_ticket_is_back();
    });
}

#[test]
fn the_next_holder_of_a_ticket_does_not_inherit_its_end() {
    model(2, || {
        drop(async_span(NAME));
        let mut second = None;
        let shown = read_during(2, || second = Some(async_span(NAME)));
        assert_eq!(shown.events, [Seen::Async], "the second is still open");
        drop(second);
        let shown = shown.after_passes(1);
        assert_eq!(2 * shown.events.len() as u64 + shown.dropped, 4);
        assert_ticket_is_back();
    });
}

#[test]
fn a_parked_end_survives_the_clearing_of_the_one_before() {
    model(2, || {
        drop(async_span(NAME));
        let shown = read_during(1, || drop(async_span(NAME)));
        assert_eq!(2 * shown.events.len() as u64 + shown.dropped, 4);
        assert_ticket_is_back();
    });
}

#[test]
fn an_end_may_be_read_before_its_begin() {
    model(2, || {
        let shown = read_during(1, || {
            let span = join(spawn(|| {
                assert!(local::register(2));
                let span = async_span(NAME);
                local::end_thread();
                span
            }));
            drop(span);
        });
        assert_eq!(shown.events, [Seen::Async]);
        assert_ticket_is_back();
    });
}

#[test]
fn an_arrow_is_drawn_or_both_of_its_events_are_counted() {
    model(4, || {
        let shown = read_during(1, || Books::default().span(|_| flow(NAME).finish()));
        match *shown.events {
            [Seen::Arrow, Seen::Span] => assert_eq!((shown.dropped, shown.filtered), (0, 0)),
            [Seen::Span] => assert_eq!((shown.dropped, shown.filtered), (1, 1)),
            _ => panic!("{shown:?}"),
        }
        assert_ticket_is_back();
    });
}

#[test]
fn a_waiter_gets_a_ticket_that_a_pass_can_return() {
    model(8, || {
        let stream = Stream::start(WhenFull::Wait, None);
        let first = async_span(NAME);
        stream.tick();
        // Costs no preemption, which leaves enough for a pass that just misses the first end.
        loom::thread::yield_now();
        drop(first);
        drop(async_span(NAME));
        assert_eq!(stream.stop().events, [Seen::Async; 2]);
    });
}
