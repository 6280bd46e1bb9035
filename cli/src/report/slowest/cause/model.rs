//! A part of some time, with what it went on.

use foldhash::HashMap;
use ringtrace_trace::calls::{Stacks, TaskId, TextId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Running,
    /// It ran where no samples are taken.
    InKernel,
    /// It could run, and had no CPU.
    Preempted,
    /// In this system call, which is no wait for another thread.
    Blocked(TextId),
    Lock,
    /// For a lock, until the end, while another thread waits for another.
    Deadlock,
    /// For news from another thread: a channel, a condition variable or a join.
    Thread,
    /// For another task, as for an async lock or a place in a pool.
    Task,
    /// For a timer, for I/O or for something else, while a worker was free.
    Awaiting,
    /// It was ready, and no worker took it.
    Ready,
    /// No worker was free. Whether it was ready is not known.
    NoWorker,
    Paused,
    Unknown,
}

impl Kind {
    /// What follows an amount of time.
    pub fn doing(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::InKernel => "in the kernel or otherwise unsampled",
            Self::Preempted => "waiting for a CPU",
            Self::Blocked(_) => "blocked",
            Self::Lock | Self::Deadlock => "waiting for a lock",
            Self::Thread => "waiting for another thread",
            Self::Task => "waiting for another task",
            Self::Awaiting => "awaiting",
            Self::Ready => "ready, with no worker",
            Self::NoWorker => "with no worker free",
            Self::Paused => "with the whole process paused",
            Self::Unknown => "of unknown cause",
        }
    }
}

/// Where some of a cause's time was seen.
#[derive(Clone, Copy, Default)]
pub struct Spot {
    pub thread: Option<u32>,
    /// The names of the innermost span, and of the task that was followed there.
    pub span: Option<u32>,
    pub task: Option<u32>,
    pub stack: Option<TextId>,
    /// Its weight among the cause's spots.
    pub nanos: u64,
    pub is_sample: bool,
}

/// Who was waited for, from one time to another. The spot is where they ended the wait.
#[derive(Clone, Copy)]
pub struct Lead {
    pub who: Who,
    pub start: i64,
    pub end: i64,
    pub spot: Spot,
}

#[derive(Clone, Copy)]
pub enum Who {
    Thread(u32),
    Task(TaskId),
    /// Only the spot is known, and that this is what happened there.
    Seen(Kind),
}

#[derive(Clone)]
pub struct Cause {
    pub kind: Kind,
    pub nanos: u64,
    pub spots: Vec<Spot>,
    pub leads: Vec<Lead>,
}

impl Cause {
    pub fn new(kind: Kind, nanos: u64, spot: Spot) -> Self {
        Self {
            kind,
            nanos,
            spots: vec![Spot { nanos, ..spot }],
            leads: Vec::new(),
        }
    }

    /// Adds up those of one kind, and for a wait of one place. The largest is first.
    pub fn merged(causes: Vec<Self>, stacks: &Stacks) -> Vec<Self> {
        let (mut places, mut indices, mut sums) =
            (HashMap::default(), HashMap::default(), Vec::<Self>::new());
        for mut cause in causes.into_iter().filter(|it| it.nanos > 0) {
            let spot = cause.spots.first().copied().unwrap_or_default();
            let place = match (cause.kind, spot.stack) {
                (Kind::Running | Kind::Preempted | Kind::Ready | Kind::NoWorker, _) => (None, None),
                (_, Some(stack)) => (
                    *places
                        .entry(stack)
                        .or_insert_with(|| Some(stacks.stack(stack).place()?.name)),
                    None,
                ),
                (_, None) => (None, spot.span),
            };
            let is_blind = cause.leads.is_empty() && cause.kind != Kind::Preempted;
            let at = *indices
                .entry((cause.kind, place, is_blind))
                .or_insert(sums.len());
            match sums.get_mut(at) {
                Some(sum) => {
                    sum.nanos = sum.nanos.saturating_add(cause.nanos);
                    sum.spots.append(&mut cause.spots);
                    sum.leads.append(&mut cause.leads);
                }
                None => sums.push(cause),
            }
        }
        sums.sort_by_key(|it| std::cmp::Reverse(it.nanos));
        sums
    }
}

/// How much of one stretch of time is in another.
pub fn overlap(one: (i64, i64), other: (i64, i64)) -> u64 {
    one.1
        .min(other.1)
        .saturating_sub(one.0.max(other.0))
        .max(0)
        .cast_unsigned()
}
