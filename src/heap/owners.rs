//! The live heap by owner, as the arguments of an event.

use std::cmp::Reverse;
use std::collections::HashMap;

use ringtrace_core::heap::Estimate;
use ringtrace_writer::heap::{BYTES, DEVIATION, OTHERS, OWN_BYTES, OWNERS, PERIOD, SPANS};
use ringtrace_writer::stack::STACK;
use ringtrace_writer::{Arg, Object, Value};

use super::stacks::Names;
use super::table::{self, Sample, Spans};

/// The smallest owners beyond these are merged.
const MAX_OWNERS: usize = 2000;

/// Also returns the program's bytes.
pub(super) fn snapshot(names: &Names) -> Option<(u64, [Arg; 3])> {
    let (samples, binaries) = table::copy()?;
    let (mut by_stack, mut own) = (HashMap::<_, Estimate>::new(), Estimate::default());
    for Sample {
        held,
        is_own,
        spans,
        stack,
        ..
    } in samples
    {
        match is_own {
            true => own += held,
            false => *by_stack.entry((spans, stack)).or_default() += held,
        }
    }
    // Stacks that differ only within `std` have one text.
    let mut by_text = HashMap::<_, Estimate>::new();
    for ((spans, stack), held) in by_stack {
        let text = stack.map(|it| binaries.text(&it, names));
        *by_text.entry((spans, text)).or_default() += held;
    }
    let mut owners = Vec::from_iter(by_text);
    owners.sort_by_key(|(_, held)| Reverse(held.value));
    if let Some(rest @ [((_, stack), _), ..]) = owners.get(MAX_OWNERS..) {
        let others = (
            Spans::Inside(OTHERS.into()),
            stack.as_ref().map(|_| OTHERS.into()),
        );
        let merged = (others, rest.iter().map(|it| it.1).sum());
        owners.splice(MAX_OWNERS.., [merged]);
    }

    let bytes = owners.iter().map(|it| it.1.value).sum();
    let describe = |((spans, stack), held): ((Spans, Option<String>), Estimate)| {
        let mut owner = Object::default();
        owner.push(BYTES, Value::count(held.value));
        owner.push(DEVIATION, Value::count(held.deviation()));
        match spans {
            Spans::Unknown => {}
            Spans::Outside => owner.push(SPANS, ""),
            Spans::Inside(lines) => owner.push(SPANS, &*lines),
        }
        stack
            .into_iter()
            .for_each(|text| owner.push(STACK, Value::Str(text)));
        Value::Map(owner)
    };
    let args = [
        (PERIOD, Value::count(table::PACE.longest_used())),
        (OWN_BYTES, Value::count(own.value)),
        (
            OWNERS,
            Value::List(owners.into_iter().map(describe).collect()),
        ),
    ];
    Some((bytes, args.map(|(key, value)| Arg { key, value })))
}
