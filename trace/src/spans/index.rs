//! Numbers for a trace's names and threads.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use foldhash::quality::FixedState;
use hashbrown::HashTable;

use crate::{Field, Id, Phase, TraceEvent};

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
    has_backslash: bool,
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
    pub fn number(&mut self, event: &TraceEvent<'_>) -> u32 {
        // Without an escape, the spelling is the text. With one, it can only be mistaken for a text with a backslash.
        let spelling = event.name.unquoted();
        let is_plain = event.name.is_string() && !(self.has_backslash && spelling.contains(&b'\\'));
        let known = is_plain.then(|| self.find_bytes(spelling)).flatten();
        known.unwrap_or_else(|| self.add(event.name, event.phase))
    }

    #[cold]
    fn add(&mut self, name: Field<'_>, phase: Phase) -> u32 {
        let text = name.text();
        let limit = MAX_NAMES * if phase == Phase::Complete { 1 } else { 2 };
        if text.is_empty() || !name.is_given() {
            NO_NAME
        } else if let Some(number) = self.find(&text) {
            number
        } else if !self.keep_all && self.ends.len() + 1 >= limit {
            FixedState::default().hash_one(text) as u32 | HASHED
        } else {
            self.texts += &text;
            self.has_backslash |= text.contains('\\');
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

/// What is known of one thread.
pub struct ThreadInfo {
    pub pid: Id,
    pub tid: Id,
    pub name: Option<String>,
    /// Whether it has more than metadata.
    pub has_events: bool,
    /// The events that its drop markers count.
    pub dropped: u64,
}

impl fmt::Display for ThreadInfo {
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
    pub all: Vec<ThreadInfo>,
    numbers: HashTable<u32>,
    /// The numeric pid and tid of the last event, and that thread's number.
    recent: Option<(i64, i64, u32)>,
}

impl Threads {
    /// The number of the thread with this `pid` and `tid`.
    #[inline(always)]
    pub fn number(&mut self, thread: [Field<'_>; 2]) -> u32 {
        match (thread, self.recent) {
            ([Field::Int(pid), Field::Int(tid)], Some((p, t, number))) if (pid, tid) == (p, t) => {
                number
            }
            _ => self.find(thread.map(Id::from)),
        }
    }

    /// The same for an event, once: it also records a thread name or a count of drops.
    #[inline(always)]
    pub fn note(&mut self, event: &TraceEvent<'_>) -> u32 {
        let number = self.number(event.thread());
        let thread = &mut self.all[number as usize];
        thread.has_events |= event.phase != Phase::Metadata;
        thread.dropped = thread.dropped.saturating_add(event.dropped().unwrap_or(0));
        if event.is_metadata("thread_name") {
            let name = event.args.get("name").or(Field::Absent).text();
            thread.name = (!name.is_empty()).then(|| name.into_owned());
        }
        number
    }

    fn find(&mut self, [pid, tid]: [Id; 2]) -> u32 {
        let key_of = |number: &u32| {
            let thread = &self.all[*number as usize];
            (&thread.pid, &thread.tid)
        };
        let key = (&pid, &tid);
        let entry = (self.numbers).entry(hash(key), |it| key_of(it) == key, |it| hash(key_of(it)));
        let number = *entry.or_insert(self.all.len() as u32).get();
        if let (Id::Number(pid), Id::Number(tid)) = key {
            self.recent = Some((*pid, *tid, number));
        }
        if number as usize == self.all.len() {
            let (name, has_events, dropped) = Default::default();
            self.all.push(ThreadInfo {
                pid,
                tid,
                name,
                has_events,
                dropped,
            });
        }
        number
    }

    pub fn get(&self, number: u32) -> &ThreadInfo {
        &self.all[number as usize]
    }

    /// How many events they lack.
    pub fn dropped(&self) -> u64 {
        (self.all.iter()).fold(0, |sum, thread| sum.saturating_add(thread.dropped))
    }
}
