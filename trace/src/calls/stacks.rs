//! The threads' stacks and stalls, by thread and in the order of time.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ringtrace_writer::chrome::OS_TID;
use ringtrace_writer::chrome::state::{BLOCKED, RESOLUTION, RUNNING, STACKS_OF};
use ringtrace_writer::stack::{CALL, CPU, FUTEX, STACK, STALL, STATE, Stack, WAKING, WEIGHT};

use crate::spans::Threads;
use crate::{Id, Phase, TraceEvent};

/// The number of a stack's text, or of a system call's name.
pub type TextId = u32;

/// What a thread was found doing.
#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    /// A sample at the sighting's end, which stands for `weight`.
    Running {
        weight: u64,
        cpu: Option<u64>,
    },
    /// The same, of waits that are too short to be seen one by one.
    Napping {
        weight: u64,
        call: TextId,
    },
    /// All through the sighting, and up to `resolution` beyond each end.
    Blocked {
        resolution: u64,
        call: TextId,
    },
    Waking,
}

#[derive(Clone, Copy)]
pub struct Sighting {
    pub thread: u32,
    pub start: i64,
    pub end: i64,
    /// It lasts until the trace's end.
    pub is_open: bool,
    pub activity: Activity,
    pub stack: TextId,
    /// The address that it waits on, or wakes.
    pub futex: Option<u64>,
}

/// A time in which a worker of an async runtime did not get back to its other tasks.
#[derive(Clone, Copy)]
pub struct Stall {
    pub thread: u32,
    pub start: i64,
    pub end: i64,
    pub is_open: bool,
}

/// A thread's number is that of its track, or else of its first row.
#[derive(Default)]
pub struct Stacks {
    /// By the number of their row until the last event has come.
    pub by_thread: BTreeMap<u32, Vec<Sighting>>,
    pub stalls: Vec<Stall>,
    pub texts: Vec<String>,
    numbers: HashMap<String, TextId>,
    /// The process and the system's number that each row is of.
    rows: BTreeMap<u32, (Id, u64)>,
    threads: HashMap<(Id, u64), u32>,
    /// The system's names.
    names: HashMap<u32, String>,
}

impl Stacks {
    /// Takes a metadata event, which may say which thread of the system a row or a track is of.
    pub(super) fn note_row(&mut self, event: &TraceEvent<'_>, threads: &mut Threads) {
        if let Some(os_tid) = event.args.get(STACKS_OF).count() {
            self.rows
                .insert(threads.number(event.thread()), (event.process(), os_tid));
        } else if let Some(os_tid) = event.args.get(OS_TID).count() {
            self.threads
                .insert((event.process(), os_tid), threads.number(event.thread()));
        }
    }

    pub(super) fn add(&mut self, event: &TraceEvent<'_>, threads: &mut Threads) {
        let Some((start, end)) = event.extent() else {
            return;
        };
        let (thread, is_open) = (threads.number(event.thread()), event.phase == Phase::Begin);
        let end = match is_open {
            true => start.saturating_add_unsigned(event.link().seen_for.unwrap_or(u64::MAX)),
            false => end,
        };
        let (args, number) = (event.args, |key| event.args.get(key).count());
        if event.is_named(STALL) && !args.get(STACK).is_given() {
            return self.stalls.push(Stall {
                thread,
                start,
                end,
                is_open,
            });
        }
        let activity = match (&*args.get(STATE).text(), number(WEIGHT)) {
            (RUNNING, Some(weight)) => Activity::Running {
                weight,
                cpu: number(CPU),
            },
            (BLOCKED, weight) => match (weight, self.number(&args.get(CALL).text())) {
                (Some(weight), call) => Activity::Napping { weight, call },
                (None, call) => Activity::Blocked {
                    resolution: number(RESOLUTION).unwrap_or(0),
                    call,
                },
            },
            (WAKING, _) => Activity::Waking,
            _ => return,
        };
        let (stack, futex) = (self.number(&args.get(STACK).text()), number(FUTEX));
        let sighting = Sighting {
            thread,
            start,
            end,
            is_open,
            activity,
            stack,
            futex,
        };
        self.by_thread.entry(thread).or_default().push(sighting);
    }

    fn number(&mut self, text: &str) -> TextId {
        self.numbers.get(text).copied().unwrap_or_else(|| {
            self.texts.push(text.to_owned());
            self.numbers
                .insert(text.to_owned(), self.texts.len() as TextId - 1);
            self.texts.len() as TextId - 1
        })
    }

    /// What is still open lasts until the time `last`.
    pub(super) fn finish(&mut self, last: i64, threads: &Threads) {
        self.numbers = HashMap::default();
        let mut owners = HashMap::default();
        for (row, key) in &self.rows {
            let thread = *self.threads.entry(key.clone()).or_insert(*row);
            owners.insert(*row, thread);
            let name = threads
                .get(*row)
                .name
                .as_ref()
                .and_then(|it| it.rsplit_once(": "));
            self.names
                .extend(name.map(|(name, _)| (thread, name.to_owned())));
        }
        let owner = |row| owners.get(&row).copied().unwrap_or(row);
        for (row, mut sightings) in std::mem::take(&mut self.by_thread) {
            sightings
                .iter_mut()
                .for_each(|it| (it.thread, it.end) = (owner(row), it.end.min(last).max(it.start)));
            self.by_thread
                .entry(owner(row))
                .or_default()
                .append(&mut sightings);
        }
        // One dump may have open what the next has whole.
        for sightings in self.by_thread.values_mut() {
            sightings.sort_by_key(|it| (it.start, it.is_open, std::cmp::Reverse(it.end)));
            sightings.dedup_by_key(|it| it.start);
            for at in 1..sightings.len() {
                let next = sightings[at].start;
                let before = &mut sightings[at - 1];
                (before.end, before.is_open) = (before.end.min(next), false);
            }
        }
        self.stalls.iter_mut().for_each(|it| {
            (it.thread, it.end) = (owner(it.thread), it.end.min(last).max(it.start))
        });
        self.stalls
            .sort_by_key(|it| (it.thread, it.start, it.is_open, std::cmp::Reverse(it.end)));
        self.stalls.dedup_by_key(|it| (it.thread, it.start));
    }

    pub fn is_empty(&self) -> bool {
        self.by_thread.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = &Sighting> {
        self.by_thread.values().flatten()
    }

    /// Those of a thread that reach into this time. Samples are there only if they were taken in it.
    pub fn between(
        &self,
        thread: u32,
        start: i64,
        end: i64,
    ) -> impl DoubleEndedIterator<Item = &Sighting> {
        let all = self.by_thread.get(&thread).map_or(&[][..], |it| it);
        let later = &all[all.partition_point(|it| it.end <= start)..];
        let during = later[..later.partition_point(|it| it.start < end)].iter();
        during.filter(move |it| it.end <= end || matches!(it.activity, Activity::Blocked { .. }))
    }

    pub fn text(&self, number: TextId) -> &str {
        &self.texts[number as usize]
    }

    pub fn stack(&self, number: TextId) -> Stack<'_> {
        Stack::parse(self.text(number))
    }

    /// The thread that the system has this number for.
    pub fn thread(&self, process: &Id, os_tid: u64) -> Option<u32> {
        self.threads.get(&(process.clone(), os_tid)).copied()
    }

    pub fn has_spans(&self, thread: u32) -> bool {
        !self.rows.contains_key(&thread)
    }

    /// The program's name for a thread, or else the system's.
    pub fn name(&self, thread: u32, threads: &Threads) -> String {
        let info = threads.get(thread);
        let is_given =
            |name: &&String| self.has_spans(thread) && **name != format!("thread {}", info.tid);
        let name = info
            .name
            .as_ref()
            .filter(is_given)
            .or(self.names.get(&thread));
        name.cloned().unwrap_or_else(|| info.tid.to_string())
    }
}
