//! Pushing against draining (rules 1 to 3).

use super::books::balance;
use super::model;
use crate::collect::live::NAME;
use crate::gate;
use crate::record::emit;
use crate::record::entry::{Arg, Entry, Text, Value};
use crate::record::slot::{head, part};

#[test]
fn a_full_ring_has_room_for_the_ends_that_it_owes() {
    model(4, || {
        balance(1, |books| {
            books.span(|books| {
                books.span(|books| books.counter(1));
                books.counter(2);
            });
        });
    });
}

#[test]
fn a_hole_is_marked_once_and_in_its_place() {
    model(2, || {
        balance(2, |books| (1..=4).for_each(|value| books.counter(value)));
    });
}

#[test]
fn an_event_of_several_records_is_admitted_or_refused_whole() {
    model(3, || {
        balance(2, |books| {
            for value in 1..=2 {
                let entry = Entry {
                    value,
                    parts: &[Arg(NAME, Value::Words(part::BOOL, [1, 0]))],
                    ..Entry::new(head::COUNTER, Text::Static(NAME), Text::Static(""))
                };
                match emit::record(gate::load(), &entry) {
                    Some(_) => books.add_counter(value),
                    None => books.dropped += 1,
                }
            }
        });
    });
}
