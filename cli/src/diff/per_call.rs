//! `--per`: the cost of one call of a function, for a benchmark that makes as many calls as fit in a fixed time.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};

use crate::profile::{Owner, Recording, select};
use crate::terminal::grouped;

pub struct PerCall {
    /// How many calls the figures of both sides are of.
    pub calls: u64,
    pub note: String,
}

/// Keeps only what happens in the calls of `name`, and scales the old side to the new one's number of them.
/// Each side comes with what messages call it.
pub fn restrict(mut sides: [(&str, &mut Recording); 2], name: &str) -> Result<PerCall> {
    let (mut calls, mut inside, mut outside) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let mut counts = [HashMap::new(), HashMap::new()];
    for ((file, recording), counts) in sides.iter_mut().zip(&mut counts) {
        let found =
            find(recording, name).with_context(|| format!("cannot use --per with {file}"))?;
        let functions = &recording.functions;
        calls.push(
            functions
                .iter()
                .zip(&found)
                .filter(|it| *it.1)
                .filter_map(|it| it.0.calls)
                .sum::<u64>(),
        );
        for function in functions {
            *counts.entry(function.name.clone()).or_insert(0) += function.calls.unwrap_or(0);
        }
        recording.stacks.retain_mut(|stack| {
            let start = stack.frames.iter().position(|&it| found[it as usize]);
            let callers = stack.frames.drain(..start.unwrap_or(stack.frames.len()));
            outside.extend(callers.map(|it| functions[it as usize].name.clone()));
            inside.extend(
                stack
                    .frames
                    .iter()
                    .map(|&it| functions[it as usize].name.clone()),
            );
            stack.lines.clear();
            start.is_some()
        });
    }
    for (_, recording) in &mut sides {
        for function in &mut recording.functions {
            // Of a function that no sample shows, only its count tells whether it is called from inside.
            let own = &function.name;
            let is_fixed = calls[0] != calls[1] && counts[0].get(own) == counts[1].get(own);
            let is_outside = outside.contains(own) || is_fixed || function.owner == Owner::Label;
            if is_outside && !inside.contains(own) {
                (function.calls, function.allocations) = (None, None);
            }
        }
        recording.drop_unused_functions();
    }

    let [(_, old), _] = sides;
    let scale = |value: &mut u64| {
        let scaled = u128::from(*value) * u128::from(calls[1]) / u128::from(calls[0]);
        *value = scaled.try_into().unwrap_or(u64::MAX);
    };
    let mut sum = old.stacks.iter().map(|it| it.cpu_nanos).sum();
    scale(&mut sum);
    ensure!(
        sum < u64::MAX,
        "the numbers of calls of `{name}` are too far apart to compare"
    );
    scale(&mut old.run.period_nanos);
    old.stacks
        .iter_mut()
        .for_each(|it| scale(&mut it.cpu_nanos));
    for function in &mut old.functions {
        let allocations = function
            .allocations
            .iter_mut()
            .flat_map(|it| [&mut it.count, &mut it.bytes]);
        allocations.chain(&mut function.calls).for_each(scale);
    }
    let [before, after] = [calls[0], calls[1]].map(grouped);
    let note = format!(
        "figures are for one call of `{name}`, which had {before} calls and now has {after}"
    );
    Ok(PerCall {
        calls: calls[1],
        note,
    })
}

/// For each function, whether it is the one counted path that has the name.
fn find(recording: &Recording, name: &str) -> Result<Vec<bool>> {
    ensure!(
        recording.run.counts_calls,
        "it has no counts; make it with `ringtrace profile --counts`"
    );
    let found = recording
        .functions
        .iter()
        .zip(select::functions(recording, name)?);
    let counted = found.filter(|it| it.1 && it.0.calls.is_some());
    match Vec::from_iter(BTreeSet::from_iter(counted.map(|it| &*it.0.name)))[..] {
        [path] => Ok(recording
            .functions
            .iter()
            .map(|it| it.name == path)
            .collect()),
        [] => {
            bail!("the calls of `{name}` were not counted; for a dependency's, add --count-crate")
        }
        ref paths => bail!("`{name}` can mean {}", paths.join(" or ")),
    }
}
