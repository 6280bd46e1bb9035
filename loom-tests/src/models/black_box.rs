//! Write, checkpoint, release (rule 12).

use std::sync::Arc;

use super::books::Books;
use super::model;
use super::writer::{Stream, WhenFull};
use crate::black_box::BlackBox;
use crate::record::ring::{Consumer, Region};
use crate::sync::lock;

/// The counters that a kill at this moment would leave: the good part of the trace, then the ring.
fn recover(stream: &Stream, black_box: &BlackBox) -> Books {
    let checkpoint = *lock(&black_box.latest);
    let mut books = Books::of_trace(&stream.file.bytes()[..checkpoint.len]);
    let ring = Consumer::resume(Region::of_this_thread(), checkpoint.read);
    let held = super::ring::unread(&ring);
    assert!(held.len() <= ring.capacity(), "overwritten while held");
    held.iter().for_each(|slot| books.add_counter(slot.value()));
    books
}

#[test]
fn a_kill_at_any_moment_leaves_each_admitted_event_once() {
    for when_full in [WhenFull::Drop, WhenFull::Wait] {
        model(2, move || {
            let black_box = Arc::new(BlackBox::default());
            let stream = Stream::start(when_full, Some(Arc::clone(&black_box)));
            stream.tick();
            let mut done = Books::default();
            for value in 1..=3 {
                done.counter(value);
                assert_eq!(recover(&stream, &black_box).events, done.events);
            }
            assert!(when_full == WhenFull::Drop || done.dropped == 0);
            assert_eq!(stream.stop(), done);
        });
    }
}

#[test]
fn without_a_checkpoint_nothing_is_released_and_a_waiter_gives_up() {
    model(2, || {
        let black_box = Arc::new(BlackBox {
            full: true,
            ..BlackBox::default()
        });
        let stream = Stream::start(WhenFull::Wait, Some(Arc::clone(&black_box)));
        let mut done = Books::default();
        (1..=3).for_each(|value| done.counter(value));
        assert_eq!(done.dropped, 1);
        assert_eq!(recover(&stream, &black_box).events, done.events);
        assert_eq!(stream.stop(), done);
    });
}
