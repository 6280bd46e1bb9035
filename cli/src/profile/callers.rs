//! `--callers`: who calls a function, and what it calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use ringtrace::__private::{columns, share};

use super::fold::Folded;
use super::{Amounts, select, table};

/// A section for each function that `name` matches, with at most `top` callers and callees.
pub fn text(profile: &Folded, name: &str, top: Option<usize>) -> Result<String> {
    let sections = select::rows(profile, name)?
        .into_iter()
        .map(|row| section(profile, row, top));
    Ok(Vec::from_iter(sections).join("\n"))
}

/// The sum of the stacks that hold one call.
#[derive(Default)]
struct Edge {
    amounts: Amounts,
    /// The last stack that was added. One that recursion takes through this call again counts once.
    last_stack: Option<usize>,
}

fn section(profile: &Folded, function: u32, top: Option<usize>) -> String {
    let (mut callers, mut callees) = (BTreeMap::new(), BTreeMap::new());
    for (index, stack) in profile.stacks.iter().enumerate() {
        let add = |edge: &mut Edge| {
            if edge.last_stack.replace(index) != Some(index) {
                edge.amounts += stack.amounts();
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
    let mut text = table::heading(profile, row);
    for (heading, edges) in [("caller", callers), ("callee", callees)] {
        text.push('\n');
        if edges.is_empty() {
            text += &format!("no sample shows a {heading}\n");
            continue;
        }
        let mut edges = Vec::from_iter(edges);
        let (measures, main) = (profile.run.measures(), profile.measure);
        edges.sort_by_key(|(_, it)| {
            Reverse([main, measures[measures.len() - 1]].map(|by| it.amounts[by].value))
        });
        let mut rows = edges.iter().map(|(other, edge)| {
            let mut cells = vec![share(edge.amounts[main].value, row.total[main].value)];
            cells.extend(
                measures
                    .iter()
                    .map(|it| table::cell(profile, *it, edge.amounts)),
            );
            cells.push(table::function(&profile.rows[*other as usize]));
            cells
        });
        let names = measures.iter().map(|it| it.name());
        let headings = Vec::from_iter(["total%"].into_iter().chain(names).chain([heading]));
        text += &columns(&headings, &mut rows, top);
    }
    text
}
