//! Recording from end to end within this crate, small enough for Miri. It is the only test here that turns the gate on.

use crate::record::categories::Filter;
use crate::record::local::registry;
use crate::record::slot::{Slot, head, part_slots};
use crate::{gate, instant, register_thread, set_enabled, span, tree};

const THREADS: usize = 3;
const CALLS: usize = 8;
/// The profiler has no categories, so it counts two spans for each call.
const ALL_CALLS: usize = THREADS * (1 + 2 * CALLS);

fn work(number: usize) {
    if number == 0 {
        register_thread("registered");
    }
    let _outer = span("outer");
    for call in 0..CALLS {
        let _inner = span!("inner", call, text = "x".repeat(call * 150));
        drop(span!("turned away", cat = "unwanted"));
        instant!("formatted", value = ?Some(call));
    }
}

/// The tags of the events in a track's records.
fn heads(mut slots: &[Slot]) -> Vec<u8> {
    let mut tags = Vec::new();
    while let Some(slot) = slots.first() {
        tags.extend((!slot.is_part()).then(|| slot.tag()));
        slots = &slots[if slot.is_part() {
            part_slots(slot.text_len())
        } else {
            1
        }..];
    }
    tags
}

#[test]
fn threads_record_and_end_while_their_rings_and_trees_are_read() {
    Filter::parse("-unwanted").unwrap().install();
    set_enabled(true);
    gate::set_profiling(true);
    let threads =
        Vec::from_iter((0..THREADS).map(|number| std::thread::spawn(move || work(number))));
    let calls = || {
        let trees = tree::pool().into_iter().flat_map(tree::Pool::trees);
        (trees.flat_map(tree::Tree::nodes))
            .map(tree::Node::calls)
            .sum::<u64>()
    };
    let (mut tracks, mut ended) = (Vec::new(), 0);
    while ended < THREADS {
        let new_tracks = registry().take_new_tracks().into_iter();
        tracks.extend(
            new_tracks.map(|it| (it.take_updates().unwrap().rings.remove(0), it, Vec::new())),
        );
        tracks.retain_mut(|(ring, track, seen)| {
            let is_closed = track.is_closed();
            while let unread @ 1.. = ring.unread() {
                let before = seen.len();
                seen.extend_from_slice(ring.peek(1, unread, &mut Vec::new()));
                ring.advance(seen.len() - before);
                ring.release();
            }
            if is_closed {
                let inner = [head::BEGIN, head::INSTANT, head::END].repeat(CALLS);
                assert_eq!(
                    heads(seen),
                    [&[head::BEGIN], &inner[..], &[head::END]].concat()
                );
                registry().retire(track, 0);
                ended += 1;
            }
            !is_closed
        });
        assert!(calls() as usize <= ALL_CALLS);
        registry().pool.trim(0);
        std::thread::yield_now();
    }
    threads
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
    assert_eq!(calls() as usize, ALL_CALLS);
    assert_eq!(
        (registry().total_drops(), registry().pool.used_bytes()),
        (0, 0)
    );
}
