//! `--callers`: who calls a function, and what it calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, bail};
use ringtrace::__private::{columns, format_nanos, paragraph, share};

use super::data::Recording;
use super::fold::Folded;
use super::table;
use crate::terminal::counted;

/// A section for each function that `name` matches, with at most `top` callers and callees.
pub fn text(
    recording: &Recording,
    profile: &Folded,
    name: &str,
    top: Option<usize>,
) -> Result<String> {
    let mut found: Vec<_> = (0..profile.rows.len()).collect();
    found.retain(|&row| is_called(profile.rows[row].name, name));
    found.sort_by_key(|&row| Reverse(profile.rows[row].total_nanos));
    if found.is_empty() {
        if recording
            .functions
            .iter()
            .any(|it| is_called(&it.name, name))
        {
            bail!("`{name}` is folded into its callers; add --frames all");
        }
        match close_names(profile, name).join(", ").as_str() {
            "" => bail!("no function in the profile is called `{name}`"),
            close => bail!("no function in the profile is called `{name}`; close names: {close}"),
        }
    }
    let sections = found.iter().map(|&row| section(profile, row as u32, top));
    Ok(Vec::from_iter(sections).join("\n"))
}

/// Whether `name` is the whole path, or its last segments. `<Type as Trait>::method` is also called
/// `Type::method` and `Trait::method`.
fn is_called(path: &str, name: &str) -> bool {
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

/// A few paths that hold `name`, or end in a segment like its last.
fn close_names<'a>(profile: &Folded<'a>, name: &str) -> Vec<&'a str> {
    let name = name.to_lowercase();
    let last = |path: &str| path.rsplit("::").next().unwrap_or(path).to_owned();
    let mut scored = Vec::new();
    for row in profile.ranked() {
        let path = row.name.to_lowercase();
        let likeness = strsim::normalized_damerau_levenshtein(&last(&path), &last(&name));
        if likeness >= 0.6 || path.contains(&name) {
            scored.push((likeness, row.name));
        }
    }
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.dedup();
    scored.iter().take(5).map(|&(_, name)| name).collect()
}

/// The time in the stacks that hold one call.
#[derive(Default)]
struct Edge {
    cpu_nanos: u64,
    wait_nanos: u64,
    /// The last stack that was added. One that recursion takes through this call again counts once.
    last_stack: Option<usize>,
}

fn section(profile: &Folded, function: u32, top: Option<usize>) -> String {
    let (mut callers, mut callees) = (BTreeMap::new(), BTreeMap::new());
    for (index, stack) in profile.stacks.iter().enumerate() {
        let add = |edge: &mut Edge| {
            if edge.last_stack.replace(index) != Some(index) {
                edge.cpu_nanos += stack.cpu_nanos;
                edge.wait_nanos += stack.wait_nanos;
            }
        };
        for call in stack.frames.windows(2) {
            if call[1] == function {
                add(callers.entry(call[0]).or_default());
            }
            if call[0] == function {
                add(callees.entry(call[1]).or_default());
            }
        }
    }

    let row = &profile.rows[function as usize];
    let [own, total, wait] = [row.self_nanos, row.total_nanos, row.wait_nanos].map(format_nanos);
    let mut figures = format!("{own} self, {total} total, {wait} wait");
    if let Some(calls) = row.calls {
        figures += &format!(", {}", counted(calls, "call"));
    }
    let mut text = paragraph(&[table::function(row), figures]);
    for (heading, edges) in [("caller", callers), ("callee", callees)] {
        text.push('\n');
        if edges.is_empty() {
            text += &format!("no sample shows a {heading}\n");
            continue;
        }
        let mut edges = Vec::from_iter(edges);
        edges.sort_by_key(|(_, edge)| Reverse((edge.cpu_nanos, edge.wait_nanos)));
        let mut rows = edges.iter().map(|(other, edge)| {
            vec![
                share(edge.cpu_nanos, row.total_nanos),
                format_nanos(edge.cpu_nanos),
                format_nanos(edge.wait_nanos),
                table::function(&profile.rows[*other as usize]),
            ]
        });
        text += &columns(&["total%", "cpu", "wait", heading], &mut rows, top);
    }
    text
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
