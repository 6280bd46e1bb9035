//! A flush as a barrier (rule 11), and a stop against recording (rule 7).

use std::sync::Arc;

use super::books::Books;
use super::writer::{Stream, WhenFull};
use super::{join, model, spawn};
use crate::record::local;
use crate::sync::{AtomicBool, Ordering};

#[test]
fn a_flush_covers_what_a_pass_under_way_has_missed() {
    model(3, || {
        let stream = Stream::start(WhenFull::Drop, None);
        stream.tick();
        let mut done = Books::default();
        done.span(|books| books.counter(1));
        done.counter(2);
        assert_eq!(stream.flush(), done);
        assert_eq!(stream.stop(), done);
    });
}

#[test]
fn a_flush_covers_the_first_event_of_another_thread() {
    model(2, || {
        let stream = Stream::start(WhenFull::Drop, None);
        let recorded = Arc::new(AtomicBool::new(false));
        let other = spawn({
            let recorded = Arc::clone(&recorded);
            move || {
                let mut done = Books::default();
                assert!(local::register(2));
                done.counter(1);
                // Release and Acquire: this is what makes the event come before the flush.
                recorded.store(true, Ordering::Release);
                local::end_thread();
                done
            }
        });
        let before_the_flush = recorded.load(Ordering::Acquire);
        let flushed = stream.flush();
        let done = join(other);
        assert!(!before_the_flush || flushed == done, "{flushed:?}");
        assert_eq!(stream.stop(), done);
    });
}

/// Each event is in the file, or marked as dropped there, or left for the next reader.
fn stop_against_record(when_full: WhenFull) {
    model(2, move || {
        let stream = Stream::start(when_full, None);
        let mut done = Books::default();
        done.counter(1);
        let stopper = spawn(|| stream.stop());
        done.counter(2);
        done.span(|_| ());
        let in_file = join(stopper);
        assert_eq!(in_file.events.first(), done.events.first());
        assert_eq!(in_file.after_passes(1), done);
    });
}

#[test]
fn a_stop_loses_nothing_of_a_thread_that_drops() {
    stop_against_record(WhenFull::Drop);
}

#[test]
fn a_stop_loses_nothing_of_a_thread_that_waits_and_lets_it_go() {
    stop_against_record(WhenFull::Wait);
}
