//! What ran under the chosen calls, on their threads and in the tasks that they started.
//!
//! A *unit* is a chosen call, or a task that began during one. Each has a tree of the plain spans inside it,
//! summed by name. A unit hangs under the task that first polls it, or its parent task, or else where it was first found inside another unit.

use anyhow::Result;
use foldhash::HashMap;
use ringtrace_trace::calls::{Role, TaskId, Tasks};
use ringtrace_trace::spans::Span;
use ringtrace_trace::spool::Sorter;

use super::timeline::Windows;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum UnitKey {
    Task(TaskId),
    /// By its position.
    Span(u64),
}

pub struct Unit {
    pub name: u32,
    pub extent: (i64, i64),
    /// The time of its polls that were made inside another unit.
    pub polled_inside: u64,
    pub root: usize,
    /// The end of the chosen call that it is or belongs to. What it does after that is left out.
    until: i64,
    /// The node that it hangs under.
    place: Option<usize>,
}

#[derive(Default)]
pub struct Node {
    pub calls: u64,
    pub nanos: u64,
    /// By name.
    pub children: HashMap<u32, usize>,
    pub units: Vec<UnitKey>,
    is_task: bool,
    /// When each call of its `children` ran, if it has `units` that may have run beside them.
    pub busy: Vec<(i64, i64)>,
}

pub struct Family<'a> {
    tasks: &'a Tasks,
    pub units: HashMap<UnitKey, Unit>,
    pub nodes: Vec<Node>,
}

impl<'a> Family<'a> {
    /// Walks `all` spans again, and shows them to `each`. `extents` has the start and the end of each task.
    pub fn gather<'b>(
        all: Sorter<Span>,
        chosen: impl Iterator<Item = &'b Span>,
        tasks: &'a Tasks,
        extents: &[Option<(i64, i64)>],
        mut each: impl FnMut(&Span),
    ) -> Result<Self> {
        let mut this = Self {
            tasks,
            units: HashMap::default(),
            nodes: Vec::new(),
        };
        let mut windows = Vec::new();
        for span in chosen {
            let key = this.key(span);
            this.add_unit(key, span.name, (span.start, span.end), span.end);
            windows.push((span.start, span.end));
        }
        this.add_tasks(&Windows::new(windows), extents);

        let mut stack: Vec<(Span, Option<(usize, i64)>)> = Vec::new();
        all.drain(|span| {
            each(span);
            while stack.pop_if(|(outer, _)| !outer.holds(span)).is_some() {}
            let outer = stack.last().and_then(|(_, node)| *node);
            stack.push((*span, this.enter(span, outer)));
            Ok(())
        })?;
        this.nodes
            .iter_mut()
            .for_each(|node| node.busy.sort_unstable());
        Ok(this)
    }

    pub fn key(&self, span: &Span) -> UnitKey {
        match self.tasks.of(span).0 {
            Role::Call(None) | Role::ReusedLife => UnitKey::Span(span.first),
            Role::Call(Some(task))
            | Role::Poll(task)
            | Role::Life(task)
            | Role::UnsureLife(task) => UnitKey::Task(task),
        }
    }

    fn add_unit(&mut self, key: UnitKey, name: u32, extent: (i64, i64), until: i64) {
        self.units.entry(key).or_insert_with(|| {
            self.nodes.push(Node {
                is_task: matches!(key, UnitKey::Task(_)),
                ..Node::default()
            });
            let (root, place) = (self.nodes.len() - 1, None);
            Unit {
                name,
                extent,
                polled_inside: 0,
                until,
                root,
                place,
            }
        });
    }

    /// Adds the tasks that began in one of the `windows`, and hangs them under their parents.
    fn add_tasks(&mut self, windows: &Windows, extents: &[Option<(i64, i64)>]) {
        let tasks = (0..)
            .zip(extents)
            .filter_map(|(id, extent)| Some((id, (*extent)?)));
        let until = |(id, extent): (TaskId, (i64, i64))| {
            let window_end = windows.end_of(extent.0, extent.0)?;
            let owners = self
                .tasks
                .ancestors(id)
                .filter_map(|it| self.units.get(&UnitKey::Task(it)));
            let owner_end = owners.map(|owner| owner.until).max();
            Some((id, extent, owner_end.unwrap_or(window_end)))
        };
        let tasks: Vec<_> = tasks.filter_map(until).collect();
        for &(id, extent, until) in &tasks {
            self.add_unit(UnitKey::Task(id), self.tasks.task(id).name, extent, until);
        }
        for (id, ..) in tasks {
            let parent = self.tasks.task(id).parent.map(UnitKey::Task);
            if let Some(parent) = parent.and_then(|parent| self.units.get(&parent)) {
                self.place(UnitKey::Task(id), parent.root);
            }
        }
    }

    fn place(&mut self, key: UnitKey, node: usize) {
        if let Some(unit) = self
            .units
            .get_mut(&key)
            .filter(|unit| unit.place.is_none() && unit.root != node)
        {
            unit.place = Some(node);
            self.nodes[node].units.push(key);
        }
    }

    /// Takes a span that lies directly in the node `outer`. Returns its own node, if it is under any unit. Each
    /// node comes with its unit's `until`.
    fn enter(&mut self, span: &Span, outer: Option<(usize, i64)>) -> Option<(usize, i64)> {
        let key = self.key(span);
        if let Some(unit) = self
            .units
            .get_mut(&key)
            .filter(|unit| span.start <= unit.until)
        {
            let own = (unit.root, unit.until);
            if let Some((outer, _)) = outer.filter(|_| !span.is_async()) {
                // A traced future and a `tracing` span do not know each other as parents.
                let is_new =
                    unit.polled_inside == 0 && self.nodes[outer].is_task && outer != unit.root;
                if let Some(former) = unit.place.take_if(|it| is_new && *it != outer) {
                    self.nodes[former].units.retain(|it| *it != key);
                }
                unit.polled_inside += span.end.min(unit.until).abs_diff(span.start);
            }
            outer.inspect(|(outer, _)| self.place(key, *outer));
            return Some(own);
        }
        // A poll of a task that is older than the call is a child like any other span.
        let (outer, until) = outer.filter(|(_, until)| span.start <= *until)?;
        let nanos = span.end.min(until).abs_diff(span.start);
        if !self.nodes[outer].units.is_empty() {
            self.nodes[outer]
                .busy
                .push((span.start, span.end.min(until)));
        }
        let next = self.nodes.len();
        let node = *self.nodes[outer].children.entry(span.name).or_insert(next);
        self.nodes.resize_with(next.max(node + 1), Node::default);
        let sum = &mut self.nodes[node];
        (sum.calls, sum.nanos) = (sum.calls + 1, sum.nanos.saturating_add(nanos));
        Some((node, until))
    }
}
