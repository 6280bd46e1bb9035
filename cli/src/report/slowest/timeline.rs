//! The spans in the times that are to be explained: each task's polls, and what each thread was in.

use foldhash::HashMap;
use ringtrace_trace::calls::{Role, TaskId, Tasks};
use ringtrace_trace::spans::Span;

/// A shorter span that is no poll explains nothing, in nanoseconds.
const SHORTEST: u64 = 1_000_000;

/// Stretches of time. Each has the latest end of those that have begun by then.
pub struct Windows(Vec<(i64, i64)>);

impl Windows {
    pub fn new(mut windows: Vec<(i64, i64)>) -> Self {
        windows.sort_unstable();
        for at in 1..windows.len() {
            windows[at].1 = windows[at].1.max(windows[at - 1].1);
        }
        Self(windows)
    }

    /// The latest end of those that reach into this time.
    pub fn end_of(&self, start: i64, end: i64) -> Option<i64> {
        let begun = &self.0[..self.0.partition_point(|window| window.0 <= end)];
        begun
            .last()
            .map(|window| window.1)
            .filter(|until| start <= *until)
    }
}

pub struct Timeline<'a> {
    tasks: &'a Tasks,
    windows: Windows,
    polls: HashMap<TaskId, Vec<Span>>,
    /// By their start, each with the index of the one around it.
    on_thread: HashMap<u32, Vec<(Span, Option<usize>)>>,
}

impl<'a> Timeline<'a> {
    pub fn new(tasks: &'a Tasks, windows: Windows) -> Self {
        Self {
            tasks,
            windows,
            polls: HashMap::default(),
            on_thread: HashMap::default(),
        }
    }

    /// A thread's spans come in the order of their starts.
    pub fn add(&mut self, span: &Span) {
        if span.is_async() || self.windows.end_of(span.start, span.end).is_none() {
            return;
        }
        match self.task_of(span) {
            Some(task) => self.polls.entry(task).or_default().push(*span),
            None if span.nanos() < SHORTEST => return,
            None => {}
        }
        let spans = self.on_thread.entry(span.thread).or_default();
        let outer = std::iter::successors(spans.len().checked_sub(1), |at| spans[*at].1)
            .find(|at| spans[*at].0.holds(span));
        spans.push((*span, outer));
    }

    pub fn finish(&mut self) {
        self.polls
            .values_mut()
            .for_each(|polls| polls.sort_by_key(|poll| poll.start));
    }

    /// The task that it is a poll of.
    pub fn task_of(&self, span: &Span) -> Option<TaskId> {
        match self.tasks.of(span).0 {
            Role::Poll(task) | Role::Call(Some(task)) => Some(task),
            _ => None,
        }
    }

    pub fn polls(&self, task: TaskId) -> &[Span] {
        self.polls.get(&task).map_or(&[], |it| it)
    }

    /// The task in whose poll the first poll of this one is.
    pub fn poller(&self, task: TaskId) -> Option<TaskId> {
        let first = self.polls(task).first()?;
        let around = self.around(first.thread, first.start, first.end);
        around
            .filter_map(|it| self.task_of(it))
            .find(|it| *it != task)
    }

    fn of_thread(&self, thread: u32) -> &[(Span, Option<usize>)] {
        self.on_thread.get(&thread).map_or(&[], |it| it)
    }

    /// The spans that a thread was in all through this time, innermost first.
    pub fn around(&self, thread: u32, start: i64, end: i64) -> impl Iterator<Item = &Span> {
        let spans = self.of_thread(thread);
        let last = spans
            .partition_point(|it| it.0.start <= start)
            .checked_sub(1);
        let outwards = std::iter::successors(last, |at| spans[*at].1).map(|at| &spans[at].0);
        outwards.filter(move |span| end <= span.end)
    }

    /// The spans of a thread that begin in this time.
    pub fn beginning(&self, thread: u32, start: i64, end: i64) -> impl Iterator<Item = &Span> {
        let spans = self.of_thread(thread);
        let later = spans[spans.partition_point(|it| it.0.start < start)..].iter();
        later
            .map(|it| &it.0)
            .take_while(move |span| span.start <= end)
    }
}
