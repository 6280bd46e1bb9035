//! Numbers for a trace's names and threads.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use foldhash::quality::FixedState;
use hashbrown::HashTable;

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
    numbers: HashTable<u32>,
    /// All texts, one after another, and where each ends.
    texts: String,
    ends: Vec<usize>,
    /// Whether every name is kept. If not, a name past the limit is numbered by its hash, which is
    /// enough to pair a begin with its end.
    pub keep_all: bool,
}

#[inline(always)]
fn hash(key: impl Hash) -> u64 {
    foldhash::fast::FixedState::default().hash_one(key)
}

#[inline(always)]
fn range(ends: &[usize], number: u32) -> Range<usize> {
    let at = number as usize - 1;
    at.checked_sub(1).map_or(0, |before| ends[before])..ends[at]
}

impl Names {
    #[inline(always)]
    pub fn number(&mut self, event: &Event<'_>) -> u32 {
        // Without an escape, the spelling is the text.
        let spelling = event.name.unquoted();
        let is_plain = event.name.is_string()
            && !spelling
                .iter()
                .fold(false, |any, byte| any | (*byte == b'\\'));
        let known = is_plain.then(|| self.find_bytes(spelling)).flatten();
        known.unwrap_or_else(|| self.add(event.name, event.phase))
    }

    #[cold]
    fn add(&mut self, name: Field<'_>, phase: u8) -> u32 {
        let text = name.text();
        let limit = MAX_NAMES * if phase == b'X' { 1 } else { 2 };
        if text.is_empty() || !name.is_given() {
            NO_NAME
        } else if let Some(number) = self.find(&text) {
            number
        } else if !self.keep_all && self.ends.len() + 1 >= limit {
            FixedState::default().hash_one(text) as u32 | HASHED
        } else {
            self.texts += &text;
            self.ends.push(self.texts.len());
            let number = self.ends.len() as u32;
            let hash_of = |number: &u32| hash(&self.texts.as_bytes()[range(&self.ends, *number)]);
            self.numbers
                .insert_unique(hash_of(&number), number, hash_of);
            number
        }
    }

    #[inline(always)]
    fn find_bytes(&self, text: &[u8]) -> Option<u32> {
        let is_it = |number: &u32| self.texts.as_bytes()[range(&self.ends, *number)] == *text;
        self.numbers.find(hash(text), is_it).copied()
    }

    /// The number of a name that was kept.
    pub fn find(&self, text: &str) -> Option<u32> {
        self.find_bytes(text.as_bytes())
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        (1..=self.ends.len() as u32).map(|number| self.text(number))
    }

    pub fn text(&self, number: u32) -> &str {
        match number {
            // Perfetto's label.
            NO_NAME => "[No name]",
            _ if number as usize > self.ends.len() => "[One of too many names]",
            _ => &self.texts[range(&self.ends, number)],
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
    numbers: HashTable<u32>,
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
            b'i' | b'I' => {
                thread.dropped = thread.dropped.saturating_add(event.dropped().unwrap_or(0))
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
        let key = (&Key::from(pid), &Key::from(tid));
        let key_of = |number: &u32| {
            let thread = &self.all[*number as usize];
            (&thread.pid, &thread.tid)
        };
        let entry = (self.numbers).entry(hash(key), |it| key_of(it) == key, |it| hash(key_of(it)));
        let number = *entry.or_insert(self.all.len() as u32).get();
        if number as usize == self.all.len() {
            self.all.push(Thread {
                pid: key.0.clone(),
                tid: key.1.clone(),
                name: None,
                has_events: false,
                dropped: 0,
            });
        }
        if let (Id::Number(pid), Id::Number(tid)) = (pid, tid) {
            self.recent = Some((pid, tid, number));
        }
        number
    }

    pub fn get(&self, number: u32) -> &Thread {
        &self.all[number as usize]
    }
}
