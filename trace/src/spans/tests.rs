//! Random call trees, written in every style and order, must come back as they were.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::{Spans, Step};
use crate::json::read::parse;

/// Calls and self time in nanoseconds, by name.
type Sums = BTreeMap<String, (u64, u64)>;

/// Adds a span with children that starts at `now`, in microseconds. Returns its length.
fn grow(rng: &mut Rng, tid: u8, now: &mut u64, depth: u8, out: &mut (Vec<String>, Sums)) -> u64 {
    let (start, name, mut inner) = (*now, format!("f{}", rng.u8(..4)), 0);
    for _ in 0..rng.u8(..=depth) {
        *now += rng.u64(1..9);
        inner += grow(rng, tid, now, depth - 1, out);
    }
    *now += rng.u64(1..9);
    let (dur, common) = (*now - start, format!(r#""pid":1,"tid":{tid}"#));
    if rng.bool() {
        out.0.push(format!(
            r#"{{"ph":"X","name":"{name}",{common},"ts":{start},"dur":{dur}}}"#
        ));
    } else {
        let key = if rng.bool() { "name" } else { "unknown" };
        out.0.push(format!(
            r#"{{"ph":"B","name":"{name}",{common},"ts":{start}}}"#
        ));
        out.0.push(format!(
            r#"{{"ph":"E","{key}":"{name}",{common},"ts":"{now}e0"}}"#
        ));
    }
    let sum = out.1.entry(name).or_default();
    *sum = (sum.0 + 1, sum.1 + (dur - inner) * 1000);
    dur
}

#[test]
fn shuffled_events_give_the_calls_and_self_times_of_their_tree() {
    for seed in 0..200 {
        let (rng, mut trace) = (&mut Rng::with_seed(seed), Default::default());
        (1..4).for_each(|tid| _ = grow(rng, tid, &mut 0, 4, &mut trace));
        let (mut lines, expected) = trace;
        rng.shuffle(&mut lines);
        let (mut spans, mut sums) = (Spans::default(), Sums::new());
        for (position, line) in (0..).zip(&lines) {
            spans
                .add(&parse(line.as_bytes()).unwrap(), position)
                .unwrap();
        }
        let walked = spans.walk(|step, index| {
            if let Step::Leave(span, time, _) = step {
                let sum = sums
                    .entry(index.names.text(span.name).to_owned())
                    .or_default();
                *sum = (sum.0 + 1, sum.1 + time.own);
            }
            Ok(())
        });
        assert_eq!(walked.unwrap().1.lines().count(), 0, "seed {seed}");
        assert_eq!(sums, expected, "seed {seed}");
    }
}

#[test]
fn names_past_those_that_are_kept_still_pair() {
    let mut spans = Spans::default();
    for position in 0..90_000 {
        let (phase, name) = (["B", "E"][position as usize % 2], position / 2);
        let line = format!(r#"{{"ph":"{phase}","name":"{name}","ts":{position}}}"#);
        spans
            .add(&parse(line.as_bytes()).unwrap(), position)
            .unwrap();
    }
    let (open, index) = spans.into_open().unwrap();
    assert_eq!(open.len(), 0);
    assert_eq!(
        [39_999, 40_000].map(|number| index.names.text(number)),
        ["39998", "[One of too many names]"]
    );
}
