//! Finds the functions that a user means by a name, and the stacks that go through them.

use anyhow::{Result, bail, ensure};
use ringtrace::__private::share;
use ringtrace_core::heap::Estimate;

use super::data::Recording;
use super::fold::Folded;

/// Whether `name` is the whole path, or its last segments. `<Type as Trait>::method` is also called
/// `Type::method` and `Trait::method`.
pub fn is_called(path: &str, name: &str) -> bool {
    if let Some((first, rest)) = path.split_once(" or ") {
        return path == name || is_called(first, name) || is_called(rest, name);
    }
    let ends_in_name = |path: &str| {
        let start = path.strip_suffix(name);
        start.is_some_and(|start| start.is_empty() || start.ends_with("::"))
    };
    let of_impl = || {
        let (owners, method) = path.strip_prefix('<')?.rsplit_once(">::")?;
        Some(
            owners
                .split(" as ")
                .any(|owner| ends_in_name(&format!("{owner}::{method}"))),
        )
    };
    ends_in_name(path) || of_impl() == Some(true)
}

/// For each function, whether it has the name. It is an error if none has.
pub fn functions(recording: &Recording, name: &str) -> Result<Vec<bool>> {
    let found = Vec::from_iter(
        recording
            .functions
            .iter()
            .map(|it| is_called(&it.name, name)),
    );
    if !found.contains(&true) {
        match close_names(recording, name).join(", ").as_str() {
            "" => bail!("no function in the profile is called `{name}`"),
            close => bail!("no function in the profile is called `{name}`; close names: {close}"),
        }
    }
    Ok(found)
}

/// The rows that have the name, the largest total first. It is an error if none has.
pub fn rows(profile: &Folded, name: &str) -> Result<Vec<u32>> {
    let row = |index: &u32| &profile.rows[*index as usize];
    let mut found =
        Vec::from_iter((0..profile.rows.len() as u32).filter(|it| is_called(row(it).name, name)));
    found.sort_by_key(|it| std::cmp::Reverse(row(it).total[profile.measure].value));
    if found.is_empty() {
        functions(profile.recording, name)?;
        bail!("`{name}` is folded into its callers; add --frames all");
    }
    Ok(found)
}

/// A few paths that hold `name`, or end in a segment like its last.
fn close_names<'a>(recording: &'a Recording, name: &str) -> Vec<&'a str> {
    let name = name.to_lowercase();
    let last = |path: &str| path.rsplit("::").next().unwrap_or(path).to_owned();
    let mut scored = Vec::new();
    for function in &recording.functions {
        let path = function.name.to_lowercase();
        let likeness = strsim::normalized_damerau_levenshtein(&last(&path), &last(&name));
        if likeness >= 0.6 || path.contains(&name) {
            scored.push((
                likeness,
                function.owner == super::Owner::Workspace,
                &*function.name,
            ));
        }
    }
    scored.sort_by(|a, b| b.1.cmp(&a.1).then(b.0.total_cmp(&a.0)));
    scored.dedup();
    scored.iter().take(5).map(|it| it.2).collect()
}

/// `--focus`: only the stacks that go through a function of this name, and the functions in them.
pub fn focus(recording: &Recording, name: &str) -> Result<Recording> {
    let (found, mut focused) = (functions(recording, name)?, recording.clone());
    focused
        .stacks
        .retain(|stack| stack.frames.iter().any(|&it| found[it as usize]));
    ensure!(
        !focused.stacks.is_empty(),
        "no sample has `{name}` in its stack"
    );
    let is_sampled = focused.sampled_functions();
    for (function, _) in focused
        .functions
        .iter_mut()
        .zip(is_sampled)
        .filter(|it| !it.1)
    {
        (function.calls, function.allocations) = (None, None);
    }
    focused.drop_unused_functions();

    let measure = recording.run.measures()[0];
    let amounts = |it: &Recording| {
        it.stacks
            .iter()
            .map(|it| it.amounts()[measure])
            .sum::<Estimate>()
    };
    let [part, whole] = [&focused, recording].map(|it| amounts(it).value);
    let run = &mut focused.run;
    let counts = if run.counts_calls {
        "; counts are of the whole run"
    } else {
        ""
    };
    let share = share(part, whole);
    run.warnings.insert(
        0,
        format!(
            "only the stacks through `{name}` are shown, which have {share} of the {}{counts}",
            measure.noun()
        ),
    );
    (run.counter_nanos, run.sampler_nanos) = (0, 0);
    Ok(focused)
}

#[test]
fn a_trait_method_answers_to_its_type_and_its_trait() {
    let path = "<app::Lexer as core::iter::Iterator>::next";
    let names = [
        "Lexer::next",
        "Iterator::next",
        "next",
        "exer::next",
        "Lexer",
    ];
    assert_eq!(
        names.map(|name| is_called(path, name)),
        [true, true, true, false, false]
    );
}
