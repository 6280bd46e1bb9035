//! What ran under the chosen calls, on their threads and in the tasks that they started.
//!
//! A *unit* is a chosen call, or a task that began during one. Each has a tree of the plain spans inside it,
//! summed by name. A unit hangs under its parent task, or else where it was first found inside another unit.

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use crate::report::links::{Links, Role, TaskId};
use crate::spans::{Names, Span};
use crate::spool::Sorter;

/// Levels of children below this are left out.
const MAX_DEPTH: usize = 32;

/// The calls of one name directly under some parent, which took longer than under the median call.
pub struct Child {
    pub name: String,
    pub calls: u64,
    pub nanos: u64,
    pub median_calls: u64,
    pub median_nanos: u64,
    pub children: Vec<Child>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum UnitKey {
    Task(TaskId),
    /// By its position.
    Span(u64),
}

struct Unit {
    name: u32,
    extent: (i64, i64),
    /// The end of the chosen call that it is or belongs to. What it does after that is left out.
    until: i64,
    root: usize,
    is_placed: bool,
}

#[derive(Default)]
struct Node {
    calls: u64,
    nanos: u64,
    /// By name.
    children: HashMap<u32, usize>,
    units: Vec<UnitKey>,
}

/// The children of one name: their sum, and the nodes that hold their own children.
#[derive(Default)]
struct Sum {
    calls: u64,
    nanos: u64,
    nodes: Vec<usize>,
}

pub struct Family<'a> {
    links: &'a Links,
    units: HashMap<UnitKey, Unit>,
    nodes: Vec<Node>,
    /// Of the chosen tasks, by their start.
    polls: HashMap<TaskId, Vec<Span>>,
}

impl<'a> Family<'a> {
    /// Walks `all` spans again. `extents` has the start and the end of each task.
    pub fn gather<'b>(
        all: Sorter<Span>,
        chosen: impl Iterator<Item = &'b Span>,
        links: &'a Links,
        extents: &[Option<(i64, i64)>],
    ) -> Result<Self> {
        let mut this = Self {
            links,
            units: HashMap::default(),
            nodes: Vec::new(),
            polls: HashMap::default(),
        };
        let mut windows = Vec::new();
        for span in chosen {
            let key = this.key(span);
            this.add_unit(key, span.name, (span.start, span.end), span.end);
            windows.push((span.start, span.end));
            if let UnitKey::Task(task) = key {
                this.polls.insert(task, Vec::new());
            }
        }
        this.add_tasks(windows, extents);

        let mut stack: Vec<(Span, Option<(usize, i64)>)> = Vec::new();
        all.drain(|span| {
            while stack.pop_if(|(outer, _)| !outer.holds(span)).is_some() {}
            let outer = stack.last().and_then(|(_, node)| *node);
            stack.push((*span, this.enter(span, outer)));
            Ok(())
        })?;
        (this.polls.values_mut()).for_each(|polls| polls.sort_by_key(|poll| poll.start));
        Ok(this)
    }

    fn key(&self, span: &Span) -> UnitKey {
        match self.links.of(span).0 {
            Role::Call(None) => UnitKey::Span(span.first),
            Role::Call(Some(task)) | Role::Poll(task) | Role::Life(task) => UnitKey::Task(task),
        }
    }

    fn add_unit(&mut self, key: UnitKey, name: u32, extent: (i64, i64), until: i64) {
        self.units.entry(key).or_insert_with(|| {
            self.nodes.push(Node::default());
            let (root, is_placed) = (self.nodes.len() - 1, false);
            Unit {
                name,
                extent,
                until,
                root,
                is_placed,
            }
        });
    }

    /// Adds the tasks that began in one of the `windows`, and hangs them under their parents.
    fn add_tasks(&mut self, mut windows: Vec<(i64, i64)>, extents: &[Option<(i64, i64)>]) {
        windows.sort_unstable();
        for at in 1..windows.len() {
            windows[at].1 = windows[at].1.max(windows[at - 1].1);
        }
        let window_end = |time: i64| {
            let begun = &windows[..windows.partition_point(|window| window.0 <= time)];
            begun
                .last()
                .map(|window| window.1)
                .filter(|end| time <= *end)
        };
        let tasks = (0..)
            .zip(extents)
            .filter_map(|(id, extent)| Some((id, (*extent)?)));
        let until = |(id, extent): (TaskId, (i64, i64))| {
            let window_end = window_end(extent.0)?;
            let owners = self
                .links
                .ancestors(id)
                .filter_map(|it| self.units.get(&UnitKey::Task(it)));
            let owner_end = owners.map(|owner| owner.until).max();
            Some((id, extent, owner_end.unwrap_or(window_end)))
        };
        let tasks: Vec<_> = tasks.filter_map(until).collect();
        for &(id, extent, until) in &tasks {
            self.add_unit(UnitKey::Task(id), self.links.task(id).name, extent, until);
        }
        for (id, ..) in tasks {
            let parent = self.links.task(id).parent.map(UnitKey::Task);
            if let Some(parent) = parent.and_then(|parent| self.units.get(&parent)) {
                self.place(UnitKey::Task(id), parent.root);
            }
        }
    }

    fn place(&mut self, key: UnitKey, node: usize) {
        if let Some(unit) = self
            .units
            .get_mut(&key)
            .filter(|unit| !unit.is_placed && unit.root != node)
        {
            unit.is_placed = true;
            self.nodes[node].units.push(key);
        }
    }

    /// Takes a span that lies directly in the node `outer`. Returns its own node, if it is under any unit. Each
    /// node comes with its unit's `until`.
    fn enter(&mut self, span: &Span, outer: Option<(usize, i64)>) -> Option<(usize, i64)> {
        let key = self.key(span);
        if let (UnitKey::Task(task), false) = (key, span.is_async())
            && let Some(polls) = self.polls.get_mut(&task)
        {
            polls.push(*span);
        }
        let unit = self.units.get(&key).filter(|unit| span.start <= unit.until);
        if let Some(own) = unit.map(|unit| (unit.root, unit.until)) {
            outer.inspect(|(outer, _)| self.place(key, *outer));
            return Some(own);
        }
        // A poll of a task that is older than the call is a child like any other span.
        let (outer, until) = outer.filter(|(_, until)| span.start <= *until)?;
        let nanos = span.end.min(until).abs_diff(span.start);
        let next = self.nodes.len();
        let node = *self.nodes[outer].children.entry(span.name).or_insert(next);
        self.nodes.resize_with(next.max(node + 1), Node::default);
        let sum = &mut self.nodes[node];
        (sum.calls, sum.nanos) = (sum.calls + 1, sum.nanos.saturating_add(nanos));
        Some((node, until))
    }

    pub fn polls(&self, task: TaskId) -> &[Span] {
        &self.polls[&task]
    }

    /// The children of `call` that took longer than in `median`, by at least a hundredth of its own excess.
    pub fn slower_children(&self, call: &Span, median: Option<&Span>, names: &Names) -> Vec<Child> {
        let side = |span: &Span| Side {
            end: span.end,
            met: HashSet::from_iter([self.key(span)]),
        };
        let root = |span: &Span| vec![self.units[&self.key(span)].root];
        let excess = call.nanos().saturating_sub(median.map_or(0, Span::nanos));
        let mut comparison = Comparison {
            family: self,
            names,
            sides: [side(call), side(median.unwrap_or(call))],
            least: (excess / 100).max(1),
        };
        comparison.children([&root(call), &median.map_or(Vec::new(), root)], 0)
    }
}

/// One of the two calls that are compared.
struct Side {
    /// A task that outlasts the call counts up to here.
    end: i64,
    /// The units that have been counted. A damaged file may have them in a circle.
    met: HashSet<UnitKey>,
}

struct Comparison<'a> {
    family: &'a Family<'a>,
    names: &'a Names,
    sides: [Side; 2],
    /// The smallest excess that is shown.
    least: u64,
}

impl Comparison<'_> {
    /// The children of all of `parents`, by name.
    fn sums(&mut self, side: usize, parents: &[usize]) -> HashMap<u32, Sum> {
        let (Family { nodes, units, .. }, Side { end, met }) = (self.family, &mut self.sides[side]);
        let mut sums = HashMap::<u32, Sum>::default();
        for parent in parents.iter().map(|parent| &nodes[*parent]) {
            let plain = parent.children.iter();
            let plain =
                plain.map(|(name, node)| (*name, nodes[*node].calls, nodes[*node].nanos, *node));
            let own = parent
                .units
                .iter()
                .filter(|key| met.insert(**key))
                .map(|key| &units[key]);
            let own = own.filter(|unit| unit.extent.0 <= *end);
            let own = own.map(|unit| {
                (
                    unit.name,
                    1,
                    unit.extent.1.min(*end).abs_diff(unit.extent.0),
                    unit.root,
                )
            });
            for (name, calls, nanos, node) in plain.chain(own) {
                let sum = sums.entry(name).or_default();
                (sum.calls, sum.nanos) = (sum.calls + calls, sum.nanos.saturating_add(nanos));
                sum.nodes.push(node);
            }
        }
        sums
    }

    fn children(&mut self, parents: [&[usize]; 2], depth: usize) -> Vec<Child> {
        let mut usual = self.sums(1, parents[1]);
        let mut children = Vec::new();
        for (name, slow) in self.sums(0, parents[0]) {
            let usual = usual.remove(&name).unwrap_or_default();
            if slow.nanos.saturating_sub(usual.nanos) >= self.least && depth < MAX_DEPTH {
                children.push(Child {
                    name: self.names.text(name).to_owned(),
                    calls: slow.calls,
                    nanos: slow.nanos,
                    median_calls: usual.calls,
                    median_nanos: usual.nanos,
                    children: self.children([&slow.nodes, &usual.nodes], depth + 1),
                });
            }
        }
        children.sort_by_cached_key(|child| {
            (
                Reverse(child.nanos - child.median_nanos),
                child.name.clone(),
            )
        });
        children
    }
}
