//! `--callers`: who calls a function, and what it calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use ringtrace::__private::{columns, format_nanos, share};

use super::fold::Folded;
use super::{select, table};

/// A section for each function that `name` matches, with at most `top` callers and callees.
pub fn text(profile: &Folded, name: &str, top: Option<usize>) -> Result<String> {
    let sections = select::rows(profile, name)?
        .into_iter()
        .map(|row| section(profile, row, top));
    Ok(Vec::from_iter(sections).join("\n"))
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
    let mut text = table::heading(profile, row);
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
                table::wait(profile, edge.wait_nanos),
                table::function(&profile.rows[*other as usize]),
            ]
        });
        text += &columns(&["total%", "cpu", "wait", heading], &mut rows, top);
    }
    text
}
