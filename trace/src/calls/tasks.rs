//! What spans' arguments say about them: the task that each belongs to, and its value for `--by`.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use ringtrace_writer::Link;
use ringtrace_writer::chrome::FIRST_LAYER_ID;

use crate::spans::{Index, Span};
use crate::{Field, Id, Phase, TraceEvent};

/// A slice's time may be this many nanoseconds from what its life says: no two of a thread's are the same, and
/// recovery rounds them anew.
const TIE_SLACK: i64 = 16;

/// An index into [`Tasks::all`].
pub type TaskId = u32;

/// A value of the `--by` argument, numbered from 1. 0 is for spans that lack it.
pub type Group = u32;

/// What the trace has of a task's life.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Life {
    #[default]
    Absent,
    /// It is one call, and its slices are polls. With any other, each slice is a call.
    OneCall,
    MaybeReused,
    Reused,
}

/// A future, or a `tracing` span that has a number.
#[derive(Clone, Copy, Default)]
pub struct Task {
    /// In its process.
    pub number: u64,
    pub name: u32,
    pub group: Group,
    pub parent: Option<TaskId>,
    pub life: Life,
    pub slices: u32,
    /// The time between its polls, as its life states it.
    pub awaiting: Option<u64>,
    /// The time in its polls, as an open life states it.
    pub polled: Option<u64>,
    /// It is older than the recording, so its life was longer than it is shown.
    pub began_earlier: bool,
}

/// What led to a poll after a long wait.
#[derive(Clone, Copy)]
pub struct Wake {
    /// How long before the poll it came.
    pub ready: u64,
    /// The system's number for the thread that it came from.
    pub os_tid: Option<u64>,
    pub by: Option<TaskId>,
}

/// What a span is.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A whole call. If it is all that there is of a task, others can have it as their parent.
    Call(Option<TaskId>),
    Poll(TaskId),
    Life(TaskId),
    /// The life of a span whose entries are counted as calls, though it may be one call.
    UnsureLife(TaskId),
    /// The life of a span that is used again and again, which is no call.
    ReusedLife,
}

#[derive(Default)]
pub struct Tasks {
    by: Option<String>,
    pub all: Vec<Task>,
    /// By process and number.
    task_ids: HashMap<(Id, u64), TaskId>,
    /// For each begin that has either, in the order of their positions.
    notes: Vec<(u64, Option<TaskId>, Group)>,
    /// The first slices that lack their task's number, by thread and start.
    plain_slices: BTreeMap<(u32, i64), TaskId>,
    /// The lengths of lives that are open only because a child holds them, by position.
    pub ended: HashMap<u64, u64>,
    /// By the position of their polls.
    pub wakes: HashMap<u64, Wake>,
    groups: HashMap<String, Group>,
    values: Vec<String>,
    /// The names that have async spans for only some of their calls, as in the layer's threads style.
    pub partial: HashSet<u32>,
}

impl Tasks {
    pub const PARTIAL: &str = "some async spans cover only the calls that were slow, or open when a file was written; \
        for all of them use LayerStyle::Tasks";
    /// What follows the name of a [`Role::UnsureLife`].
    pub const WHOLE_LIFE: &str = "[whole life]";
    pub const UNSURE: &str = "a [whole life] may be one call, or a span that is used again and again, so its entries \
        are shown as calls too; the layer's .style(LayerStyle::Tasks) or .style(LayerStyle::Threads) says which";

    pub const HELD: &str = "a span that seemed to end was still held by something that the layer's filter may hide; \
        it counts to its last exit, but may be stuck, and --slowest shows both";

    pub fn new(by: Option<&str>) -> Self {
        let by = by.map(str::to_owned);
        Self {
            by,
            ..Self::default()
        }
    }

    /// Takes a span, or an end of one.
    #[inline]
    pub fn add(&mut self, event: &TraceEvent<'_>, position: u64, index: &mut Index) {
        if event.phase == Phase::AsyncBegin
            || event.phase.is_begin() && (event.args.may_link() || self.by.is_some())
        {
            self.add_begin(event, position, index);
        }
    }

    fn add_begin(&mut self, event: &TraceEvent<'_>, position: u64, index: &mut Index) {
        let (mut link, mut value) = (Link::default(), Field::Absent);
        event.args.members(|key, item| {
            if !link.take(key.unquoted(), || item.count())
                && self.by.as_ref().is_some_and(|by| key.text() == *by)
            {
                value = item;
            }
        });
        let group = value.is_given().then(|| self.group(&value.text()));
        let group = group.unwrap_or(0);
        let (is_life, process) = (event.phase == Phase::AsyncBegin, || event.process());
        let id = link.number().map(|number| self.task_id(process(), number));
        if let Some(id) = id {
            let parent = link.parent.map(|parent| self.task_id(process(), parent));
            let task = &mut self.all[id as usize];
            task.name = index.names.number(event);
            task.parent = parent.filter(|parent| *parent != id).or(task.parent);
            // The life has the final values.
            if group != 0 && (is_life || task.life == Life::Absent) {
                task.group = group;
            }
            task.slices += u32::from(!is_life);
            if is_life {
                self.add_life(event, id, link, index);
            }
        } else if is_life
            && (FIRST_LAYER_ID..2 * FIRST_LAYER_ID).contains(&event.id2.get("local").id())
        {
            self.partial.insert(index.names.number(event));
        }
        if let Some(ready) = link.ready {
            let (os_tid, by) = (
                link.woken_on,
                link.woken_by.map(|number| self.task_id(process(), number)),
            );
            self.wakes.insert(position, Wake { ready, os_tid, by });
        }
        self.ended.extend(link.ended.map(|nanos| (position, nanos)));
        if id.is_some() || group != 0 {
            self.notes.push((position, id, group));
        }
    }

    fn add_life(&mut self, event: &TraceEvent<'_>, id: TaskId, link: Link, index: &mut Index) {
        let task = &mut self.all[id as usize];
        task.life = match (link.reused, link.maybe_reused) {
            (true, _) => Life::Reused,
            (_, true) => Life::MaybeReused,
            _ => Life::OneCall,
        };
        task.awaiting = task.awaiting.or(link.awaiting);
        task.polled = task.polled.max(link.polled);
        task.began_earlier |= link.began_earlier;
        if let (Some(ts), Some(offset), Some(tid)) =
            (event.ts, link.first_entry, link.first_entry_tid)
        {
            let thread = index
                .threads
                .number([event.thread()[0], Field::Int(tid.cast_signed())]);
            (self.plain_slices).insert((thread, ts.saturating_add_unsigned(offset)), id);
        }
    }

    /// Comes after the last event. The layer records a call site's first spans before it knows what they are, so
    /// a name that has one sure task has only tasks.
    pub fn finish(&mut self) {
        let sure = self.all.iter().filter(|task| task.life == Life::OneCall);
        let names = HashSet::from_iter(sure.map(|task| task.name));
        for task in &mut self.all {
            if task.life != Life::Absent && names.contains(&task.name) {
                task.life = Life::OneCall;
            }
        }
    }

    fn task_id(&mut self, process: Id, number: u64) -> TaskId {
        *self.task_ids.entry((process, number)).or_insert_with(|| {
            self.all.push(Task {
                number,
                ..Task::default()
            });
            self.all.len() as TaskId - 1
        })
    }

    fn group(&mut self, value: &str) -> Group {
        self.groups.get(value).copied().unwrap_or_else(|| {
            self.values.push(value.to_owned());
            self.groups
                .insert(value.to_owned(), self.values.len() as Group);
            self.values.len() as Group
        })
    }

    pub fn has_groups(&self) -> bool {
        !self.values.is_empty()
    }

    /// The argument and its value.
    pub fn argument(&self, group: Group) -> Option<(&str, &str)> {
        Some((
            self.by.as_deref()?,
            self.values.get(group.checked_sub(1)? as usize)?,
        ))
    }

    pub fn task(&self, id: TaskId) -> &Task {
        &self.all[id as usize]
    }

    /// The span, closed at its true end if only a child kept it open.
    #[inline]
    pub fn corrected(&self, span: &Span) -> Span {
        let length = span.is_open().then(|| self.ended.get(&span.first));
        length
            .flatten()
            .map_or(*span, |nanos| span.closed_after(*nanos))
    }

    #[inline]
    pub fn of(&self, span: &Span) -> (Role, Group) {
        let found = self.notes.binary_search_by_key(&span.first, |note| note.0);
        let (_, id, group) = found.map_or((0, None, 0), |at| self.notes[at]);
        let Some(id) = id.or_else(|| self.task_of_plain_slice(span)) else {
            return (Role::Call(None), group);
        };
        let task = self.task(id);
        match (task.life, span.is_async()) {
            (Life::OneCall, false) => (Role::Poll(id), task.group),
            (Life::Absent, false) => (Role::Call((task.slices == 1).then_some(id)), group),
            (_, false) => (Role::Call(None), group),
            (Life::MaybeReused, true) => (Role::UnsureLife(id), task.group),
            (Life::Reused, true) => (Role::ReusedLife, 0),
            (_, true) => (Role::Life(id), task.group),
        }
    }

    #[inline]
    fn task_of_plain_slice(&self, span: &Span) -> Option<TaskId> {
        if self.plain_slices.is_empty() || span.is_async() {
            return None;
        }
        let [from, to] =
            [-TIE_SLACK, TIE_SLACK].map(|it| (span.thread, span.start.saturating_add(it)));
        let near = self
            .plain_slices
            .range(from..=to)
            .filter(|(_, id)| self.task(**id).name == span.name);
        near.min_by_key(|((_, ts), _)| ts.abs_diff(span.start))
            .map(|(_, id)| *id)
    }

    /// Its parent, and that one's, as far as the trace has them. A damaged file's circle is cut.
    pub fn ancestors(&self, id: TaskId) -> impl Iterator<Item = TaskId> {
        const MAX_DEPTH: usize = 256;
        let parent = |id: &TaskId| {
            let is_there = |parent: &TaskId| match self.task(*parent).life {
                Life::Absent => self.task(*parent).slices > 0,
                life => life == Life::OneCall,
            };
            self.task(*id).parent.filter(is_there)
        };
        std::iter::successors(parent(&id), parent).take(MAX_DEPTH)
    }
}
