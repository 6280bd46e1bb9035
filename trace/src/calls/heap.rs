//! The snapshots of the live heap that a trace has.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ringtrace_core::heap::Estimate;
use ringtrace_writer::Value;
use ringtrace_writer::heap::{
    BYTES, DEVIATIONS, OWN_BYTES, OWNERS, PERIOD, SAMPLES, SNAPSHOT, SPANS,
};
use ringtrace_writer::json::spell;
use ringtrace_writer::stack::STACK;

use crate::{Field, Id, TraceEvent};

#[derive(Clone)]
pub struct HeapOwner {
    pub held: Estimate,
    /// The variance of that in parts, each with the least age of its samples.
    variances: Vec<(u64, f64)>,
    /// A line each, innermost first. `None` if they are not known.
    pub spans: Option<String>,
    pub stack: Option<String>,
}

#[derive(Clone)]
pub struct HeapSnapshot {
    pub ts: i64,
    /// The longest that a sample had.
    pub period: u64,
    /// How many samples there had ever been. An age is counted in those.
    samples: u64,
    /// What the recorder held.
    pub own_bytes: u64,
    pub owners: Vec<HeapOwner>,
}

fn number(value: &Value) -> u64 {
    let json = spell::to_string(value);
    Field::Json(json.as_bytes()).count().unwrap_or(0)
}

fn items(value: &Value) -> &[Value] {
    match value {
        Value::List(items) => items,
        _ => &[],
    }
}

impl HeapSnapshot {
    /// `None` if the event is something else.
    pub fn of(event: &TraceEvent<'_>) -> Option<Self> {
        let args = event.is_metadata(SNAPSHOT).then(|| event.args.to_value())?;
        let owner = |it: &Value| {
            let part = |part| match items(part) {
                [age, deviation] => Some((number(age), (number(deviation) as f64).powi(2))),
                _ => None,
            };
            let variances = Vec::from_iter(items(it.get(DEVIATIONS)).iter().filter_map(part));
            HeapOwner {
                held: Estimate {
                    value: number(it.get(BYTES)),
                    variance: variances.iter().map(|it| it.1).sum(),
                },
                variances,
                spans: it.get(SPANS).as_str().map(String::from),
                stack: it.get(STACK).as_str().map(String::from),
            }
        };
        Some(Self {
            ts: event.ts?,
            period: number(args.get(PERIOD)),
            samples: number(args.get(SAMPLES)),
            own_bytes: number(args.get(OWN_BYTES)),
            owners: items(args.get(OWNERS)).iter().map(owner).collect(),
        })
    }

    pub fn total(&self) -> Estimate {
        self.owners.iter().map(|it| it.held).sum()
    }

    fn cancel_shared(&mut self, later: &mut Self) {
        let between = later.samples - self.samples;
        let owners = self.owners.iter_mut();
        let mut earlier =
            HashMap::from_iter(owners.map(|it| ((&it.spans, &it.stack), &mut it.held)));
        for owner in &mut later.owners {
            if let Some(held) = earlier.get_mut(&(&owner.spans, &owner.stack)) {
                let older = owner.variances.iter().filter(|it| it.0 >= between);
                let shared = older.map(|it| it.1).sum::<f64>().min(held.variance);
                held.variance -= shared;
                owner.held.variance = (owner.held.variance - shared).max(0.0);
            }
        }
    }
}

#[derive(Default)]
pub struct Heaps {
    /// Each process's largest snapshot, and its last.
    pub by_process: BTreeMap<Id, [HeapSnapshot; 2]>,
    /// How many there were.
    pub count: u64,
    /// The trace's last time, and the Unix time of its `ts` 0.
    pub end: i64,
    pub(super) anchor: Option<i64>,
}

impl Heaps {
    pub(super) fn add(&mut self, event: &TraceEvent<'_>) {
        let Some(snapshot) = HeapSnapshot::of(event) else {
            return;
        };
        self.count += 1;
        let kept = self.by_process.entry(event.process());
        let [largest, last] = kept.or_insert_with(|| [snapshot.clone(), snapshot.clone()]);
        if snapshot.total().value > largest.total().value {
            *largest = snapshot.clone();
        }
        if snapshot.ts > last.ts {
            *last = snapshot;
        }
    }

    /// For a comparison: where both have the same process, takes the samples that its last snapshots share out of their variances.
    pub fn cancel_shared(&mut self, other: &mut Self) {
        let is_same_run = self.anchor.is_some() && self.anchor == other.anchor;
        for (process, [_, own]) in self.by_process.iter_mut().filter(|_| is_same_run) {
            match other.by_process.get_mut(process) {
                Some([_, other]) if own.samples <= other.samples => own.cancel_shared(other),
                Some([_, other]) => other.cancel_shared(own),
                None => {}
            }
        }
    }

    /// The text of each stack.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let snapshots = self.by_process.values_mut().flatten();
        snapshots
            .flat_map(|it| &mut it.owners)
            .flat_map(|it| &mut it.stack)
    }
}
