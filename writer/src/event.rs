//! What a sink is given. Times are nanoseconds since the process's origin.

use std::borrow::Cow;
use std::sync::Arc;

pub use ringtrace_core::record::UNTRACKED;
pub use ringtrace_core::record::entry::Text;

use crate::{Object, Value};

/// One argument. An event's keys are distinct.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Arg {
    pub key: &'static str,
    pub value: Value,
}

impl Arg {
    /// Roughly the memory that it takes.
    #[inline]
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.value.heap_size()
    }
}

/// What sort of event it is, with what only that sort has.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Kind {
    /// A closed span. A thread's spans come in the order in which they end.
    Span {
        dur: u64,
        depth: u32,
    },
    /// A span that has not ended.
    Open {
        depth: u32,
    },
    Instant,
    Counter(u64),
    Gauge(f64),
    /// A closed async span, which began on the event's thread and ended on `end_tid`.
    Async {
        id: u64,
        dur: u64,
        end_tid: u32,
    },
    /// An async span that has not ended.
    AsyncOpen {
        id: u64,
    },
    /// An arrow from the slice around the event's thread and time to the one around `to_tid`, `to_ts`.
    Arrow {
        id: u64,
        to_tid: u32,
        to_ts: u64,
    },
    /// A hole: this many events of the thread are missing here. An argument may say how long it is.
    Dropped(u64),
    /// Events of any thread that ended before this time may be missing.
    Gap,
    /// The event's name is the thread's.
    ThreadName(Role),
    /// A stretch of time in one state, which is the event's name, on a row of [`Role::States`]; or in one stack, on
    /// a row of [`Role::Stacks`]. It has no length until it has ended.
    State(Option<u64>),
    /// This many states are missing here.
    LostStates(u64),
    /// A sample of the counter of the heap's live bytes.
    LiveBytes(u64),
    /// The arguments have the live heap by owner.
    Heap,
    /// Any Chrome event, which is written as it is.
    Raw,
    /// The `B` and the `E` of a closed block, each like [`Kind::Raw`].
    Block {
        dur: u64,
        depth: u32,
    },
}

/// What a `tid` stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// A thread, with the system's number for it, or 0.
    Thread(u64),
    /// The states of the thread that has this `tid`; with 0, of the whole process.
    States(u32),
    /// The stacks, or the stalls, of the thread that the system has this number for.
    Stacks(u64),
}

/// One event, or a pair that is written together.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Event<'a> {
    pub kind: Kind,
    pub name: Text<'a>,
    pub cat: Text<'a>,
    pub tid: u32,
    pub ts: u64,
    pub args: &'a [Arg],
    /// For [`Kind::Raw`] and [`Kind::Block`].
    pub raw: &'a [Object],
    /// A minimum duration must not leave it out.
    pub pinned: bool,
    /// For a task's poll, how old the task was when it began. A minimum duration counts that time too.
    pub age_micros: u32,
    /// The name at its call site, where `name` was chosen at run time.
    pub site_name: &'static str,
}

impl<'a> Event<'a> {
    /// An event with no name, category or arguments.
    #[inline]
    pub fn new(kind: Kind, tid: u32, ts: u64) -> Self {
        let empty = Text::Static("");
        Self {
            kind,
            name: empty,
            cat: empty,
            tid,
            ts,
            args: &[],
            raw: &[],
            pinned: false,
            age_micros: 0,
            site_name: "",
        }
    }

    /// The [`Kind::Gap`] that ends at the time `until`.
    pub fn gap(until: u64) -> Self {
        Self::new(Kind::Gap, 0, until)
    }

    /// How many events of the file this counts as.
    #[inline]
    pub fn weight(&self) -> u64 {
        match self.kind {
            Kind::Span { .. } | Kind::Instant | Kind::Counter(_) | Kind::Gauge(_) | Kind::Raw => 1,
            Kind::Async { .. } | Kind::Arrow { .. } | Kind::Block { .. } => 2,
            Kind::Open { .. } | Kind::AsyncOpen { .. } | Kind::Dropped(_) | Kind::ThreadName(_) => {
                0
            }
            Kind::State(_) | Kind::LostStates(_) | Kind::Gap | Kind::LiveBytes(_) | Kind::Heap => 0,
        }
    }

    /// Whether it is about thread states or stacks, which the application did not record and no counter includes.
    #[inline]
    pub fn is_about_states(&self) -> bool {
        matches!(
            self.kind,
            Kind::State(_)
                | Kind::LostStates(_)
                | Kind::ThreadName(Role::States(_) | Role::Stacks(_))
        )
    }

    /// The same for the heap.
    #[inline]
    pub fn is_about_heap(&self) -> bool {
        matches!(self.kind, Kind::LiveBytes(_) | Kind::Heap)
    }

    /// The events that the file cannot account for if this one is lost: its own, or those that it marks.
    #[inline]
    pub(crate) fn accounts_for(&self) -> u64 {
        match self.kind {
            Kind::Dropped(count) | Kind::LostStates(count) => count,
            Kind::State(Some(_)) => 1,
            _ => self.weight(),
        }
    }

    /// Whether a file that leaves out spans under `min_duration` has it.
    #[inline]
    pub fn passes(&self, min_duration: u64) -> bool {
        let age = u64::from(self.age_micros) * 1000;
        let too_short = self
            .duration()
            .is_some_and(|dur| dur.saturating_add(age) < min_duration && !self.pinned);
        // No viewer can draw such a sample.
        !too_short && !matches!(self.kind, Kind::Gauge(value) if !value.is_finite())
    }

    /// The length of a closed span of any sort.
    #[inline]
    pub fn duration(&self) -> Option<u64> {
        match self.kind {
            Kind::Span { dur, .. } | Kind::Async { dur, .. } | Kind::Block { dur, .. } => Some(dur),
            Kind::State(dur) => dur,
            _ => None,
        }
    }
}

/// A closed span with static texts and no arguments, which is nearly every event of a busy trace.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct PlainSpan {
    pub name: &'static str,
    pub cat: &'static str,
    pub ts: u64,
    pub dur: u64,
    pub depth: u32,
}

impl PlainSpan {
    /// The same, as an event of the thread `tid`.
    #[inline]
    pub fn event(self, tid: u32) -> Event<'static> {
        let Self {
            name,
            cat,
            ts,
            dur,
            depth,
        } = self;
        Event {
            name: Text::Static(name),
            cat: Text::Static(cat),
            ..Event::new(Kind::Span { dur, depth }, tid, ts)
        }
    }
}

/// A thread and its name.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct NamedThread<'a> {
    pub tid: u32,
    pub name: Option<&'a str>,
    pub role: Role,
}

impl NamedThread<'_> {
    /// Shows `visit` the event that names it.
    pub fn announce(self, visit: impl FnOnce(&Event<'_>)) {
        let name = self
            .name
            .map_or_else(|| Cow::Owned(format!("thread {}", self.tid)), Cow::Borrowed);
        visit(&Event {
            name: Text::Runtime(&name),
            ..Event::new(Kind::ThreadName(self.role), self.tid, 0)
        });
    }
}

/// What a file says about the process at its start.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// The `pid` of every event but raw ones.
    pub pid: u32,
    /// The program's name.
    pub name: String,
    /// The machine's name, or nothing.
    pub host: String,
    /// The wall-clock time of `ts` 0, in nanoseconds since 1970.
    pub unix_origin: u64,
}

/// What a file says was left out of it on purpose.
#[derive(Clone, Debug, Default)]
pub struct Filters {
    /// Shorter spans were left out.
    pub min_duration: u64,
    /// Every category list that the stream has had.
    pub categories: Arc<[String]>,
}

/// What a `Record` is.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum RecordKind {
    /// The begin of a span or of a `trace_event!` block.
    SpanBegin,
    /// The end of the innermost one.
    SpanEnd,
    /// An instant.
    Instant,
    /// A counter's sample.
    Counter(u64),
    /// A gauge's sample.
    Gauge(f64),
    /// The begin of an async span.
    AsyncBegin,
    /// The end of an async span.
    AsyncEnd,
    /// The start of an arrow.
    FlowStart,
    /// The end of an arrow.
    FlowEnd,
    /// A raw event that is not an instant.
    Raw,
}
