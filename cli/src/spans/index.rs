//! Numbers for a trace's names and threads.

use std::fmt;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use ringtrace_writer::chrome::DROPPED;

use crate::read::{Event, Field, Id};

/// The number of the missing name.
pub const NO_NAME: u32 = 0;

/// Set in the number of a name whose text was not kept.
const HASHED: u32 = 1 << 31;

/// How many names are kept unless all are asked for. The names of begin events have twice this
/// limit, because `check` prints those that never end.
const MAX_NAMES: usize = 20_000;

/// Span names, numbered from 1 in the order of their first use.
#[derive(Default)]
pub struct Names {
    by_text: HashMap<Box<str>, u32>,
    /// By the JSON text that was read, so that a known name is not decoded again.
    by_spelling: HashMap<Box<[u8]>, u32>,
    texts: Vec<Box<str>>,
    /// Whether every name is kept. If not, a name past the limit is numbered by its hash, which is
    /// enough to pair a begin with its end.
    pub keep_all: bool,
}

impl Names {
    #[inline(always)]
    pub fn number(&mut self, event: &Event<'_>) -> u32 {
        let known = match event.name {
            Field::Json(json) => self.by_spelling.get(json.0),
            Field::Str(text) if !text.is_empty() => self.by_text.get(text),
            Field::Absent | Field::Str(_) => return NO_NAME,
            Field::Typed(_) => None,
        };
        known
            .copied()
            .unwrap_or_else(|| self.add(event.name, event.phase))
    }

    #[cold]
    fn add(&mut self, name: Field<'_>, phase: u8) -> u32 {
        let text = name.text();
        let limit = MAX_NAMES * if phase == b'X' { 1 } else { 2 };
        let number = if text.is_empty() || !name.is_given() {
            NO_NAME
        } else if let Some(number) = self.by_text.get(&*text) {
            *number
        } else if !self.keep_all && self.texts.len() + 1 >= limit {
            return FixedState::default().hash_one(text) as u32 | HASHED;
        } else {
            let number = self.texts.len() as u32 + 1;
            self.by_text.insert((*text).into(), number);
            self.texts.push(text.into());
            number
        };
        if let Field::Json(json) = name {
            self.by_spelling.insert(json.0.into(), number);
        }
        number
    }

    /// The number of a name that was kept.
    pub fn find(&self, text: &str) -> Option<u32> {
        self.by_text.get(text).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(|text| &**text)
    }

    pub fn text(&self, number: u32) -> &str {
        match (number as usize).checked_sub(1) {
            Some(at) => self
                .texts
                .get(at)
                .map_or("[One of too many names]", |text| text),
            // Perfetto's label.
            None => "[No name]",
        }
    }
}

/// An owned `pid` or `tid`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
#[serde(untagged)]
pub enum Key {
    Number(i64),
    Label(String),
}

impl From<Id<'_>> for Key {
    #[inline]
    fn from(id: Id<'_>) -> Self {
        match id {
            Id::Absent => Self::Number(0),
            Id::Number(number) => Self::Number(number),
            Id::Label(label) => Self::Label(label.text().into_owned()),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Label(label) => label.fmt(out),
        }
    }
}

/// What is known of one thread.
pub struct Thread {
    pub pid: Key,
    pub tid: Key,
    pub name: Option<String>,
    /// Whether it has more than metadata.
    pub has_events: bool,
    /// The events that its drop markers count.
    pub dropped: u64,
}

impl fmt::Display for Thread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(out, "{name} ({}:{})", self.pid, self.tid),
            None => write!(out, "{}:{}", self.pid, self.tid),
        }
    }
}

/// Threads, numbered in the order of their first event.
#[derive(Default)]
pub struct Threads {
    pub all: Vec<Thread>,
    by_key: HashMap<(Key, Key), u32>,
    /// The numeric pid and tid of the last event, and that thread's number.
    recent: Option<(i64, i64, u32)>,
}

impl Threads {
    /// The number of the event's thread.
    #[inline(always)]
    pub fn number(&mut self, event: &Event<'_>) -> u32 {
        match (&event.pid, &event.tid, &self.recent) {
            (Id::Number(pid), Id::Number(tid), Some((p, t, number))) if (pid, tid) == (p, t) => {
                *number
            }
            _ => self.find(event),
        }
    }

    /// Like [`Self::number`], once for each event: also records a thread name or a count of drops.
    #[inline(always)]
    pub fn note(&mut self, event: &Event<'_>) -> u32 {
        let number = self.number(event);
        let thread = &mut self.all[number as usize];
        thread.has_events |= event.phase != b'M';
        match event.phase {
            b'M' if event.is_named("thread_name") => {
                let name = event.args.get("name");
                thread.name = Some(name.text().into_owned())
                    .filter(|text| name.is_given() && !text.is_empty());
            }
            b'i' | b'I' if event.is_named(DROPPED) => {
                let count = event.args.get("count").scaled(0).unwrap_or(0);
                thread.dropped = thread.dropped.saturating_add(count.max(0) as u64);
            }
            _ => {}
        }
        number
    }

    fn find(&mut self, event: &Event<'_>) -> u32 {
        let (pid, tid) = event.thread();
        // An event without a `pid` or `tid` finds the recent thread only here, by their defaults.
        if let Some((p, t, number)) = self.recent
            && (pid, tid) == (Id::Number(p), Id::Number(t))
        {
            return number;
        }
        let key = (pid.into(), tid.into());
        let number = self.by_key.entry(key).or_insert_with_key(|key| {
            let (pid, tid) = key.clone();
            self.all.push(Thread {
                pid,
                tid,
                name: None,
                has_events: false,
                dropped: 0,
            });
            self.all.len() as u32 - 1
        });
        if let (Id::Number(pid), Id::Number(tid)) = (pid, tid) {
            self.recent = Some((pid, tid, *number));
        }
        *number
    }

    pub fn get(&self, number: u32) -> &Thread {
        &self.all[number as usize]
    }
}
