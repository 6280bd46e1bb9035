//! All that a trace says about the times that are to be explained, with the tables to look it up in.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use ringtrace_trace::Id;
use ringtrace_trace::calls::{Activity, Sighting, Stacks, States, TaskId, Tasks};
use ringtrace_trace::spans::Index;
use ringtrace_writer::stack::Worker;

use super::model::Spot;
use crate::report::slowest::timeline::Timeline;

pub struct Scene<'a> {
    pub index: &'a Index,
    pub(super) tasks: &'a Tasks,
    pub(super) states: &'a States,
    pub stacks: &'a Stacks,
    pub timeline: Timeline<'a>,
    /// The start and the end of each task.
    pub(super) extents: &'a [Option<(i64, i64)>],
    /// The task that polls each, or else the one that started it.
    parents: HashMap<TaskId, TaskId>,
    /// Those of each task, the last to end first.
    pub(super) children: HashMap<TaskId, Vec<TaskId>>,
    /// For each stack: what a worker is doing that runs there, and one that is blocked there.
    roles: Vec<[Option<Worker>; 2]>,
    /// The threads that have been seen in an async runtime.
    pub(super) workers: HashSet<u32>,
    /// By process and address, in the order of time.
    pub(super) wakes: HashMap<(&'a Id, u64), Vec<&'a Sighting>>,
}

impl<'a> Scene<'a> {
    pub fn new(
        index: &'a Index,
        (tasks, states, stacks): (&'a Tasks, &'a States, &'a Stacks),
        timeline: Timeline<'a>,
        extents: &'a [Option<(i64, i64)>],
    ) -> Self {
        let role = |number| {
            let stack = stacks.stack(number as u32);
            [false, true].map(|is_blocked| stack.worker(is_blocked))
        };
        let mut this = Self {
            index,
            tasks,
            states,
            stacks,
            timeline,
            extents,
            parents: HashMap::default(),
            children: HashMap::default(),
            roles: (0..stacks.texts.len()).map(role).collect(),
            workers: HashSet::default(),
            wakes: HashMap::default(),
        };
        this.timeline.finish();
        for (id, task) in (0..).zip(&tasks.all) {
            let parent = this.timeline.poller(id).or(task.parent);
            this.parents.extend(parent.map(|it| (id, it)));
            if let Some(parent) = parent.filter(|_| !this.timeline.polls(id).is_empty()) {
                this.children.entry(parent).or_default().push(id);
            }
        }
        this.children
            .values_mut()
            .for_each(|all| all.sort_by_key(|id| Reverse(extents[*id as usize].map(|it| it.1))));
        for sighting in stacks.all() {
            this.workers
                .extend(this.role(sighting).map(|_| sighting.thread));
            if let (Activity::Waking, Some(address)) = (sighting.activity, sighting.futex) {
                this.wakes
                    .entry((this.process(sighting.thread), address))
                    .or_default()
                    .push(sighting);
            }
        }
        this.wakes
            .values_mut()
            .for_each(|all| all.sort_by_key(|it| it.end));
        this
    }

    /// Whether `task` is `elder`, or is under it. A damaged file's circle is cut.
    pub(super) fn descends(&self, task: TaskId, elder: TaskId) -> bool {
        std::iter::successors(Some(task), |it| self.parents.get(it).copied())
            .take(256)
            .any(|it| it == elder)
    }

    pub(super) fn process(&self, thread: u32) -> &'a Id {
        &self.index.threads.get(thread).pid
    }

    /// The other threads of its process that have stacks.
    pub(super) fn others(&self, thread: u32) -> impl Iterator<Item = u32> {
        let all = self.stacks.by_thread.keys().copied();
        all.filter(move |it| *it != thread && self.process(*it) == self.process(thread))
    }

    pub(super) fn role(&self, sighting: &Sighting) -> Option<Worker> {
        let is_blocked = matches!(
            sighting.activity,
            Activity::Blocked { .. } | Activity::Napping { .. }
        );
        self.roles[sighting.stack as usize][usize::from(is_blocked)]
    }

    /// The name of the innermost span that a thread was in all through this time.
    pub(super) fn span_around(&self, thread: u32, start: i64, end: i64) -> Option<u32> {
        self.timeline
            .around(thread, start, end)
            .next()
            .map(|span| span.name)
    }

    pub(super) fn spot(&self, sighting: &Sighting, nanos: u64) -> Spot {
        let (time, is_sample) = match sighting.activity {
            Activity::Blocked { .. } => (sighting.start.midpoint(sighting.end), false),
            activity => (sighting.end, activity != Activity::Waking),
        };
        let (thread, span) = (
            Some(sighting.thread),
            self.span_around(sighting.thread, time, time),
        );
        Spot {
            thread,
            span,
            task: None,
            stack: Some(sighting.stack),
            nanos,
            is_sample,
        }
    }
}
