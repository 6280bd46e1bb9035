//! A thread's last event against the reclaiming of its track (rule 5).

use super::books::{Books, balance};
use super::writer::{Stream, WhenFull};
use super::{join, model, spawn};
use crate::collect::live;
use crate::record::local::{self, registry};

#[test]
fn the_last_event_and_the_last_drop_outlive_the_thread() {
    for last in [1, 3] {
        model(2, move || {
            let mut dropped = 0;
            balance(2, |books| {
                (1..=last).for_each(|value| books.counter(value));
                local::end_thread();
                dropped = books.dropped;
            });
            assert!(live::collector().readers().is_empty(), "not reclaimed");
            assert_eq!(live::collector().reported_drops(), dropped);
            assert_eq!(registry().total_drops(), dropped);
        });
    }
}

#[test]
fn a_track_that_comes_and_goes_during_a_pass_is_read() {
    model(2, || {
        balance(2, |books| {
            local::end_thread();
            assert!(local::register(2));
            books.counter(1);
            local::end_thread();
        });
        let places = [(); 3].map(|()| registry().reserve_track());
        assert_eq!(places, [true, true, false]);
    });
}

#[test]
fn a_waiting_thread_gets_the_place_of_one_that_has_ended() {
    model(2, || {
        assert!(registry().reserve_track(), "the only other place");
        let mut done = Books::default();
        done.counter(1);
        local::end_thread();
        let stream = Stream::start(WhenFull::Wait, None);
        stream.tick();
        let done = join(spawn(move || {
            assert!(local::register(2), "turned away");
            done.counter(2);
            local::end_thread();
            done
        }));
        assert_eq!(stream.stop(), done);
    });
}
