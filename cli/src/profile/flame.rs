//! Gives a sampled profile to the library's flame graph, and writes such a graph to a file.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ringtrace::__private::{Annotations, Origin, ProfileBuilder, call_paths, command_line};
use ringtrace::profile::{Profile, Row};
use ringtrace_core::heap::Estimate;
use ringtrace_writer::WholeFile;

use super::fold::{Folded, FunctionRow};
use super::{footer, table};
use crate::terminal::{many, say};

/// The call paths that have any of the profile's measure.
pub fn call_tree(profile: &Folded) -> Profile {
    tree_of(profile, |amount| amount.value)
}

/// The sampling variance of the total of each of those paths.
pub fn path_variances(profile: &Folded) -> Vec<f64> {
    // A tree holds whole numbers, and this unit leaves room for the variance of terabytes.
    const UNIT: f64 = 1e6;
    let tree = tree_of(profile, |amount| (amount.variance / UNIT).ceil() as u64);
    call_paths(&tree)
        .iter()
        .map(|it| it.total as f64 * UNIT)
        .collect()
}

fn tree_of(profile: &Folded, figure: fn(Estimate) -> u64) -> Profile {
    let mut builder = ProfileBuilder::<foldhash::fast::RandomState>::default();
    let function =
        |row: &FunctionRow| builder.function(row.name, table::short_file(row.file), row.line);
    let functions: Vec<_> = profile.rows.iter().map(function).collect();
    let amounts = profile
        .stacks
        .iter()
        .map(|it| (it, it.amounts()[profile.measure]));
    for (stack, amount) in amounts.filter(|it| it.1.value > 0) {
        let call = |caller, &frame: &u32| Some(builder.path(caller, functions[frame as usize]));
        if let Some(path) = stack.frames.iter().fold(None, call) {
            builder.add(path, 0, figure(amount));
        }
    }
    builder.finish(profile.measure.origin())
}

/// Turns a graph over: each function's self time is at the bottom, with its callers above it.
pub fn invert(tree: &mut Profile, annotations: &mut Annotations) {
    let mut builder = ProfileBuilder::<foldhash::fast::RandomState>::default();
    let function = |row: &Row| builder.function(&row.name, &row.file, row.line);
    let (functions, paths) = (
        Vec::from_iter(tree.rows().iter().map(function)),
        call_paths(tree),
    );
    let mut own = Vec::from_iter(paths.iter().map(|it| it.total));
    for (path, parent) in paths.iter().filter_map(|it| Some((it, it.parent?))) {
        own[parent] = own[parent].saturating_sub(path.total);
    }
    for (path, nanos) in paths.iter().zip(own).filter(|it| it.1 > 0) {
        let callers = std::iter::successors(Some(path), |it| Some(&paths[it.parent?]));
        let call = |callee, &function| Some(builder.path(callee, function));
        if let Some(path) = callers
            .filter_map(|it| functions.get(it.row))
            .fold(None, call)
        {
            builder.add(path, 0, nanos);
        }
    }
    let (origin, own) = match tree.origin() {
        Origin::Heap => (Origin::Heap, "what a function allocated itself"),
        _ => (Origin::Samples, "a function's self time"),
    };
    *tree = builder.finish(origin);
    (annotations.notes).push(format!(
        "Inverted: {own} is at the bottom, and its callers are above it."
    ));
}

pub(super) fn annotations(profile: &Folded) -> Annotations {
    let (measure, mut notes) = (profile.measure, vec![command_line(&profile.run.command)]);
    match &profile.run.heap {
        Some(heap) => {
            notes.push(format!(
                "The {}: {}",
                measure.noun(),
                measure.spell(profile.sum(measure))
            ));
            notes.extend(heap.notes.clone());
        }
        None => notes.push(format!(
            "CPU time, from {}",
            many(profile.samples(), "sample")
        )),
    }
    Annotations {
        notes,
        warnings: footer::warnings(profile),
        marks: Vec::new(),
    }
}

/// Writes the flame graph, and says so. It is as private as the `inputs`.
pub fn write(
    path: &Path,
    inputs: &[PathBuf],
    profile: &Profile,
    annotations: &Annotations,
) -> Result<()> {
    let mut file = WholeFile::create(path, crate::output::access_of(inputs))?;
    file.write_all(profile.annotated_flame_graph(annotations).as_bytes())?;
    file.commit()?;
    say(&format!("wrote the flame graph to {}", path.display()));
    Ok(())
}
