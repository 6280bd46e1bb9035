//! Which of a call's children it waited for, and how much longer each took than under the median call.
//!
//! A plain child runs inside its parent, so all of its time counts. Tasks can run side by side. Going back from the parent's
//! end, the one that ended last was waited for, and before its start the one that had ended last by then.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use ringtrace_trace::spans::{Names, Span};

use super::children::{Family, Node, Unit, UnitKey};

/// Levels of children below this are left out.
const MAX_DEPTH: usize = 32;

/// How the time of a call, or of a child, divides.
#[derive(Default)]
pub struct Division {
    /// Those that took longer than under the median call, the largest excess first.
    pub children: Vec<Child>,
    /// The time in no child, and the same in the median call.
    pub own_nanos: [u64; 2],
    /// Whether that is longer by enough to show.
    pub is_own_slower: bool,
    /// The tasks that ran meanwhile and delayed nothing, though they too were slower. The longest is first.
    pub beside: Vec<Beside>,
}

/// The calls of one name that a parent waited for.
pub struct Child {
    pub name: String,
    pub calls: u64,
    pub nanos: u64,
    pub median_calls: u64,
    pub median_nanos: u64,
    pub inside: Division,
}

pub struct Beside {
    pub name: String,
    pub calls: u64,
    pub longest_nanos: u64,
}

/// Divides the time of `call`. An excess is shown if it is at least a hundredth of the call's own.
pub fn divide(family: &Family<'_>, call: &Span, median: Option<&Span>, names: &Names) -> Division {
    let whole = |span: &Span| Sum {
        calls: 1,
        nanos: span.nanos(),
        nodes: vec![(family.units[&family.key(span)].root, span.end)],
    };
    let excess = call.nanos().saturating_sub(median.map_or(0, Span::nanos));
    let mut comparison = Comparison {
        family,
        names,
        met: [call, median.unwrap_or(call)].map(|it| HashSet::from_iter([family.key(it)])),
        least: (excess / 100).max(1),
    };
    comparison.divide([&whole(call), &median.map(whole).unwrap_or_default()], 0)
}

/// The children of one name.
#[derive(Default)]
struct Sum {
    calls: u64,
    nanos: u64,
    /// The nodes that hold their own children, each with the time at which it has ended.
    nodes: Vec<(usize, i64)>,
}

/// The children of some parents, by name.
#[derive(Default)]
struct Children {
    waited: HashMap<u32, Sum>,
    /// How many were not waited for, and the longest of them.
    beside: HashMap<u32, (u64, u64)>,
}

struct Comparison<'a> {
    family: &'a Family<'a>,
    names: &'a Names,
    /// For each of the two calls, the units that have been counted. A damaged file may have them in a circle.
    met: [HashSet<UnitKey>; 2],
    /// The smallest excess that is shown.
    least: u64,
}

impl Comparison<'_> {
    fn children(&mut self, side: usize, parents: &Sum) -> Children {
        let (Family { nodes, units, .. }, mut all) = (self.family, Children::default());
        let mut add = |name, calls, nanos, node| {
            let sum = all.waited.entry(name).or_default();
            (sum.calls, sum.nanos) = (sum.calls + calls, sum.nanos.saturating_add(nanos));
            sum.nodes.push(node);
        };
        for &(parent, end) in &parents.nodes {
            let parent = &nodes[parent];
            for (&name, &at) in &parent.children {
                add(name, nodes[at].calls, nodes[at].nanos, (at, end));
            }
            let tasks = parent
                .units
                .iter()
                .filter(|key| self.met[side].insert(**key));
            let mut tasks =
                Vec::from_iter(tasks.map(|key| &units[key]).filter(|it| it.extent.0 <= end));
            tasks.sort_by_key(|task| (Reverse(task.extent.1), task.extent.0));
            let mut reached = end;
            for task in tasks {
                let (start, until) = (task.extent.0, task.extent.1.min(end));
                let nanos = if task.extent.1 <= reached {
                    reached = start;
                    time_alone(task, parent)
                } else if task.extent.1 > end {
                    // It outlasts its parent, which therefore waited only for the polls that it made itself.
                    task.polled_inside
                } else {
                    0
                };
                if nanos > 0 {
                    add(task.name, 1, nanos, (task.root, until));
                } else {
                    let (calls, longest) = all.beside.entry(task.name).or_default();
                    (*calls, *longest) = (*calls + 1, until.abs_diff(start).max(*longest));
                }
            }
        }
        all
    }

    /// `parents` are under the slow call, and under the median one.
    fn divide(&mut self, parents: [&Sum; 2], depth: usize) -> Division {
        let [slow, usual] = [0, 1].map(|side| self.children(side, parents[side]));
        let own = |parent: &Sum, children: &Children| {
            let inside = children.waited.values().map(|it| it.nanos);
            inside.fold(parent.nanos, u64::saturating_sub)
        };
        let (least, none) = (self.least, Sum::default());
        let is_slower = |slow: u64, usual: u64| slow.saturating_sub(usual) >= least;
        let own_nanos = [own(parents[0], &slow), own(parents[1], &usual)];
        let mut division = Division {
            own_nanos,
            is_own_slower: is_slower(own_nanos[0], own_nanos[1]),
            ..Division::default()
        };
        for (name, slow) in &slow.waited {
            let usual = usual.waited.get(name).unwrap_or(&none);
            if is_slower(slow.nanos, usual.nanos) && depth < MAX_DEPTH {
                division.children.push(Child {
                    name: self.names.text(*name).to_owned(),
                    calls: slow.calls,
                    nanos: slow.nanos,
                    median_calls: usual.calls,
                    median_nanos: usual.nanos,
                    inside: self.divide([slow, usual], depth + 1),
                });
            }
        }
        for (name, &(calls, longest_nanos)) in &slow.beside {
            let waited = usual
                .waited
                .get(name)
                .map_or(0, |it| it.nanos / it.calls.max(1));
            if is_slower(
                longest_nanos,
                usual.beside.get(name).map_or(0, |it| it.1).max(waited),
            ) {
                let name = self.names.text(*name).to_owned();
                division.beside.push(Beside {
                    name,
                    calls,
                    longest_nanos,
                });
            }
        }
        (division.children)
            .sort_by_cached_key(|it| (Reverse(it.nanos - it.median_nanos), it.name.clone()));
        (division.beside).sort_by_cached_key(|it| (Reverse(it.longest_nanos), it.name.clone()));
        division
    }
}

/// The part of a task's life in which its parent was in no plain child.
fn time_alone(task: &Unit, parent: &Node) -> u64 {
    let (start, end) = task.extent;
    let first = parent
        .busy
        .partition_point(|busy| busy.0 < start)
        .saturating_sub(1);
    let during = parent.busy[first..].iter().take_while(|busy| busy.0 < end);
    let overlaps = during.map(|busy| busy.1.min(end).saturating_sub(busy.0.max(start)).max(0));
    overlaps.fold(end.abs_diff(start), |rest, it| {
        rest.saturating_sub(it.cast_unsigned())
    })
}
