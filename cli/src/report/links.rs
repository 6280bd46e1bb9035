//! What spans' arguments say about them: the task that each belongs to, and its value for `--by`.

use foldhash::{HashMap, HashSet};
use ringtrace_core::record::task::{AWAITING, PARENT, POLLED, TASK};
use ringtrace_writer::chrome::FIRST_LAYER_ID;

use crate::read::{Event, Field};
use crate::spans::{Key, Names, Span};

/// An index into [`Links::tasks`].
pub type TaskId = u32;

/// A value of the `--by` argument, numbered from 1. 0 is for spans that lack it.
pub type Group = u32;

/// A future, or a `tracing` span in the tasks style.
#[derive(Clone, Copy, Default)]
pub struct Task {
    pub name: u32,
    pub group: Group,
    pub parent: Option<TaskId>,
    /// Whether the trace has its life. Without one, its slices are ordinary calls.
    pub has_life: bool,
    pub slices: u32,
    /// The time between its polls, as its life states it.
    pub awaiting: Option<u64>,
    /// The time in its polls, as an open life states it.
    pub polled: Option<u64>,
}

/// What a span is.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A whole call. If it is all that there is of a task, others can have it as their parent.
    Call(Option<TaskId>),
    Poll(TaskId),
    Life(TaskId),
}

#[derive(Default)]
pub struct Links {
    by: Option<String>,
    pub tasks: Vec<Task>,
    /// By process and number.
    task_ids: HashMap<(Key, u64), TaskId>,
    /// For each begin that has either, in the order of their positions.
    notes: Vec<(u64, Option<TaskId>, Group)>,
    groups: HashMap<String, Group>,
    values: Vec<String>,
    /// The names that have async spans for only some of their calls, as in the layer's threads style.
    pub partial: HashSet<u32>,
}

impl Links {
    pub const PARTIAL: &str = "some async spans cover only the calls that were slow, or open when a file was written; \
        for all of them use LayerStyle::Tasks";

    pub fn new(by: Option<&str>) -> Self {
        let by = by.map(str::to_owned);
        Self {
            by,
            ..Self::default()
        }
    }

    /// Takes a span, or an end of one.
    #[inline]
    pub fn add(&mut self, event: &Event<'_>, position: u64, names: &mut Names) {
        if event.phase == b'b' || (event.args.is_given() && matches!(event.phase, b'X' | b'B')) {
            self.add_begin(event, position, names);
        }
    }

    fn add_begin(&mut self, event: &Event<'_>, position: u64, names: &mut Names) {
        let (mut numbers, mut value) = ([None; 4], Field::Absent);
        event.args.members(|key, item| {
            let is = |wanted: &str| key.unquoted() == wanted.as_bytes();
            if let Some(at) = [TASK, PARENT, AWAITING, POLLED].into_iter().position(is) {
                numbers[at] = item.scaled(0).and_then(|number| u64::try_from(number).ok());
            } else if self.by.as_ref().is_some_and(|by| key.text() == *by) {
                value = item;
            }
        });
        let [number, parent, awaiting, polled] = numbers;
        let group = if value.is_given() {
            self.group(&value.text())
        } else {
            0
        };
        let (is_life, process) = (event.phase == b'b', || Key::from(event.thread().0));
        let id = number.map(|number| self.task_id(process(), number));
        if let Some(id) = id {
            let parent = parent.map(|parent| self.task_id(process(), parent));
            let task = &mut self.tasks[id as usize];
            (task.name, task.parent) = (names.number(event), parent.filter(|parent| *parent != id));
            // The life has the final values.
            if group != 0 && (is_life || !task.has_life) {
                task.group = group;
            }
            task.has_life |= is_life;
            task.slices += u32::from(!is_life);
            task.awaiting = task.awaiting.or(awaiting);
            task.polled = task.polled.max(polled);
        } else if is_life
            && (FIRST_LAYER_ID..2 * FIRST_LAYER_ID).contains(&event.id2.get("local").id())
        {
            self.partial.insert(names.number(event));
        }
        if id.is_some() || group != 0 {
            self.notes.push((position, id, group));
        }
    }

    fn task_id(&mut self, process: Key, number: u64) -> TaskId {
        *self.task_ids.entry((process, number)).or_insert_with(|| {
            self.tasks.push(Task::default());
            self.tasks.len() as TaskId - 1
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
        &self.tasks[id as usize]
    }

    #[inline]
    pub fn of(&self, span: &Span) -> (Role, Group) {
        let found = self.notes.binary_search_by_key(&span.first, |note| note.0);
        match found.map(|at| self.notes[at]) {
            Ok((_, Some(id), group)) => match self.task(id) {
                task if span.is_async() => (Role::Life(id), task.group),
                task if task.has_life => (Role::Poll(id), task.group),
                task => (Role::Call((task.slices == 1).then_some(id)), group),
            },
            Ok((_, None, group)) => (Role::Call(None), group),
            Err(_) => (Role::Call(None), 0),
        }
    }

    /// Its parent, and that one's, as far as the trace has them. A damaged file's circle is cut.
    pub fn ancestors(&self, id: TaskId) -> impl Iterator<Item = TaskId> {
        const MAX_DEPTH: usize = 256;
        let parent = |id: &TaskId| {
            let is_there =
                |parent: &TaskId| self.task(*parent).has_life || self.task(*parent).slices > 0;
            self.task(*id).parent.filter(is_there)
        };
        std::iter::successors(parent(&id), parent).take(MAX_DEPTH)
    }
}
