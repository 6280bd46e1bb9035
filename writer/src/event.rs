//! What an encoder is given. Times are nanoseconds since the process's origin.

pub use ringtrace_core::record::UNTRACKED;
pub use ringtrace_core::record::entry::Text;

/// An argument's value.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Value {
    Bool(bool),
    Int(i64),
    /// May be NaN or infinite.
    Float(f64),
    /// Integers beyond `i64` come as their decimal text, since viewers misread them.
    Str(String),
}

/// One argument. An event's keys are distinct.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Arg {
    pub key: &'static str,
    pub value: Value,
}

/// What sort of event it is, with what only that sort has.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Kind<'a> {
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
    /// A hole: this many events of the thread are missing here.
    Dropped(u64),
    /// The event's name is the thread's.
    ThreadName,
    /// Any Chrome event, as one JSON object on one line. It is written as it is.
    Raw(&'a str),
    /// The `B` and the `E` of a closed block, each like [`Kind::Raw`].
    Block {
        begin: &'a str,
        end: &'a str,
        dur: u64,
    },
}

/// One event, or a pair that is written together.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Event<'a> {
    pub kind: Kind<'a>,
    pub name: Text<'a>,
    pub cat: Text<'a>,
    pub tid: u32,
    pub ts: u64,
    pub args: &'a [Arg],
    /// A minimum duration must not leave it out.
    pub pinned: bool,
}

impl<'a> Event<'a> {
    /// An event with no name, category or arguments.
    #[inline]
    pub fn new(kind: Kind<'a>, tid: u32, ts: u64) -> Self {
        let empty = Text::Static("");
        Self {
            kind,
            name: empty,
            cat: empty,
            tid,
            ts,
            args: &[],
            pinned: false,
        }
    }

    /// The event that names a thread.
    pub fn thread_name(thread: Thread<'a>) -> Self {
        Self {
            name: Text::Runtime(thread.name),
            ..Self::new(Kind::ThreadName, thread.tid, 0)
        }
    }

    /// How many events of the file this counts as.
    #[inline]
    pub fn weight(&self) -> u64 {
        match self.kind {
            Kind::Span { .. }
            | Kind::Instant
            | Kind::Counter(_)
            | Kind::Gauge(_)
            | Kind::Raw(_) => 1,
            Kind::Async { .. } | Kind::Arrow { .. } | Kind::Block { .. } => 2,
            Kind::Open { .. } | Kind::AsyncOpen { .. } | Kind::Dropped(_) | Kind::ThreadName => 0,
        }
    }

    /// The length of a closed span of any sort.
    #[inline]
    pub fn duration(&self) -> Option<u64> {
        match self.kind {
            Kind::Span { dur, .. } | Kind::Async { dur, .. } | Kind::Block { dur, .. } => Some(dur),
            _ => None,
        }
    }

    /// False for what no viewer can show, which is counted as filtered.
    #[inline]
    pub fn is_writable(&self) -> bool {
        !matches!(self.kind, Kind::Gauge(value) if !value.is_finite())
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
pub struct Thread<'a> {
    pub tid: u32,
    pub name: &'a str,
}

/// What a file says about the process at its start.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// The `pid` of every event but raw ones.
    pub pid: u32,
    /// The program's name.
    pub name: String,
    /// The wall-clock time of `ts` 0, in nanoseconds since 1970.
    pub unix_origin: u64,
}
