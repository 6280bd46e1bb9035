//! The snapshots of the live heap that a trace has.

use std::collections::BTreeMap;

use ringtrace_core::heap::Estimate;
use ringtrace_writer::Value;
use ringtrace_writer::heap::{BYTES, DEVIATION, OWN_BYTES, OWNERS, PERIOD, SNAPSHOT, SPANS};
use ringtrace_writer::stack::STACK;

use crate::{Id, TraceEvent};

#[derive(Clone)]
pub struct HeapOwner {
    pub held: Estimate,
    /// A line each, innermost first. `None` if they are not known.
    pub spans: Option<String>,
    pub stack: Option<String>,
}

#[derive(Clone)]
pub struct HeapSnapshot {
    pub ts: i64,
    /// The longest that a sample had.
    pub period: u64,
    /// What the recorder held.
    pub own_bytes: u64,
    pub owners: Vec<HeapOwner>,
}

impl HeapSnapshot {
    /// `None` if the event is something else.
    pub fn of(event: &TraceEvent<'_>) -> Option<Self> {
        let args = event.is_metadata(SNAPSHOT).then(|| event.args.to_value())?;
        let Value::List(owners) = args.get(OWNERS) else {
            return None;
        };
        let number = |value: &Value| match *value {
            Value::Int(number) => number.max(0).cast_unsigned(),
            _ => 0,
        };
        let owner = |it: &Value| HeapOwner {
            held: Estimate::with_deviation(number(it.get(BYTES)), number(it.get(DEVIATION))),
            spans: it.get(SPANS).as_str().map(String::from),
            stack: it.get(STACK).as_str().map(String::from),
        };
        Some(Self {
            ts: event.ts?,
            period: number(args.get(PERIOD)),
            own_bytes: number(args.get(OWN_BYTES)),
            owners: owners.iter().map(owner).collect(),
        })
    }

    pub fn total(&self) -> Estimate {
        self.owners.iter().map(|it| it.held).sum()
    }
}

#[derive(Default)]
pub struct Heaps {
    /// Each process's largest snapshot, and its last.
    pub by_process: BTreeMap<Id, [HeapSnapshot; 2]>,
    /// How many there were.
    pub count: u64,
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

    /// The text of each stack.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let snapshots = self.by_process.values_mut().flatten();
        snapshots
            .flat_map(|it| &mut it.owners)
            .flat_map(|it| &mut it.stack)
    }
}
