//! The black box's ring by itself (rule 1).

use super::{join, model, spawn};
use crate::record::ring::{Consumer, Region, words};
use crate::record::slot::Slot;

fn pair(number: u64) -> [Slot; 2] {
    [Slot([number; 4]), Slot([!number; 4])]
}

pub fn unread(consumer: &Consumer) -> Vec<Slot> {
    match consumer.unread() {
        0 => Vec::new(),
        count => consumer.peek(count, count, &mut Vec::new()).to_vec(),
    }
}

#[test]
fn events_arrive_whole_and_in_order_across_the_wrap() {
    model(2, || {
        let (mut producer, mut consumer) = words::new(Region::new(3));
        let pusher = spawn(move || {
            let mut pushed = Vec::new();
            for event in (1..=3).map(pair) {
                if producer.make_room(event.len()) >= event.len() {
                    event.into_iter().for_each(|slot| producer.put(slot));
                    producer.publish();
                    pushed.extend(event);
                }
            }
            pushed
        });
        let mut taken = Vec::new();
        for _ in 0..2 {
            let slots = unread(&consumer);
            assert!(slots.len().is_multiple_of(2), "half an event");
            consumer.advance(slots.len());
            consumer.release();
            taken.extend(slots);
        }
        let pushed = join(pusher);
        taken.extend(unread(&consumer));
        assert_eq!(taken, pushed);
    });
}
