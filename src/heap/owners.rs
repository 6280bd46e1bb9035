//! The live heap by owner, as the arguments of an event.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use ringtrace_core::heap::Estimate;
use ringtrace_writer::heap::{
    BYTES, DEVIATIONS, OTHERS, OWN_BYTES, OWNERS, PERIOD, SAMPLES, SPANS,
};
use ringtrace_writer::stack::STACK;
use ringtrace_writer::{Arg, Object, Value};

use super::stacks::Names;
use super::table::{self, Spans};

/// The smallest owners beyond these are merged.
const MAX_OWNERS: usize = 2000;

/// An owner's samples, summed by their age.
#[derive(Default)]
struct Held(BTreeMap<u64, Estimate>);

impl Held {
    fn add(&mut self, parts: impl IntoIterator<Item = (u64, Estimate)>) {
        (parts.into_iter()).for_each(|(age, part)| *self.0.entry(age).or_default() += part);
    }

    fn bytes(&self) -> u64 {
        self.0.values().map(|it| it.value).sum()
    }
}

/// Also returns the program's bytes.
pub(super) fn snapshot(names: &Names) -> Option<(u64, [Arg; 4])> {
    let table = table::copy()?;
    let (mut by_stack, mut own) = (HashMap::<_, Held>::new(), 0);
    for sample in table.samples.into_values() {
        let part = (sample.age(table.count), sample.held);
        match sample.is_own {
            true => own += sample.held.value,
            false => by_stack
                .entry((sample.spans, sample.stack))
                .or_default()
                .add([part]),
        }
    }
    // Stacks that differ only within `std` have one text.
    let mut by_text = HashMap::<_, Held>::new();
    for ((spans, stack), held) in by_stack {
        let text = stack.map(|it| table.binaries.text(&it, names));
        by_text.entry((spans, text)).or_default().add(held.0);
    }
    let mut owners = Vec::from_iter(by_text);
    owners.sort_by_cached_key(|(_, held)| Reverse(held.bytes()));
    if let Some(((_, stack), _)) = owners.get(MAX_OWNERS) {
        let others = (
            Spans::Inside(OTHERS.into()),
            stack.as_ref().map(|_| OTHERS.into()),
        );
        let mut merged = Held::default();
        merged.add(owners.drain(MAX_OWNERS..).flat_map(|it| it.1.0));
        owners.push((others, merged));
    }

    let bytes = owners.iter().map(|it| it.1.bytes()).sum();
    let args = [
        (PERIOD, Value::count(table::PACE.longest_used())),
        (SAMPLES, Value::count(table.count)),
        (OWN_BYTES, Value::count(own)),
        (
            OWNERS,
            Value::List(owners.into_iter().map(describe).collect()),
        ),
    ];
    Some((bytes, args.map(|(key, value)| Arg { key, value })))
}

fn describe(((spans, stack), held): ((Spans, Option<String>), Held)) -> Value {
    let mut owner = Object::default();
    owner.push(BYTES, Value::count(held.bytes()));
    let part = |(age, part): (u64, Estimate)| {
        Value::List([age, part.deviation()].map(Value::count).into())
    };
    owner.push(
        DEVIATIONS,
        Value::List(held.0.into_iter().map(part).collect()),
    );
    match spans {
        Spans::Unknown => {}
        Spans::Outside => owner.push(SPANS, ""),
        Spans::Inside(lines) => owner.push(SPANS, &*lines),
    }
    stack
        .into_iter()
        .for_each(|text| owner.push(STACK, Value::Str(text)));
    Value::Map(owner)
}
