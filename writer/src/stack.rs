//! A thread's stack in a trace, and what it says about the thread. `docs/format.md` has the events.
//!
//! A stack is text, with a line for each frame, innermost first. Each event has all of its own, so it means the same in any
//! segment or dump.
//!
//! ```text
//! std::sys::sync::mutex::futex::Mutex::lock_contended (system)
//! app::accounts::load at src/accounts.rs:31
//! tokio::runtime::scheduler::multi_thread::worker::Context::run_task
//! ```

use std::fmt::{self, Write};

/// The category of the events.
pub const CATEGORY: &str = "ringtrace.stack";
/// The name of a slice in which an async runtime's worker did not get back to its other tasks.
pub const STALL: &str = "ringtrace.stall";

/// The key of the stack.
pub const STACK: &str = "stack";
/// The key of what the thread was doing: `running`, `blocked` or [`WAKING`].
pub const STATE: &str = "state";
/// The thread ends the wait of another thread, or of a task.
pub const WAKING: &str = "waking";
/// The key of the time that a sample stands for. A sample was taken at its slice's end.
pub const WEIGHT: &str = "weight_ns";
/// The key of the CPU that a thread ran on.
pub const CPU: &str = "cpu";
/// The key of the system call that a thread was blocked in.
pub const CALL: &str = "call";
/// The key of the address that a thread waits on, or wakes.
pub const FUTEX: &str = "futex";

/// The outermost frame of a stack whose start is missing.
pub const TRUNCATED: &str = "[truncated]";

/// The crates that come with the compiler. `__rustc` is its glue for the allocator, which it declares in the user's file.
pub const STD_CRATES: [&str; 7] = [
    "std",
    "core",
    "alloc",
    "proc_macro",
    "test",
    "compiler_builtins",
    "__rustc",
];

/// Crates that only schedule, lock or trace the code that matters. Each also stands for its helpers, as in `tokio_util`.
const PLUMBING: [&str; 26] = [
    "async_executor",
    "async_io",
    "async_lock",
    "async_task",
    "axum",
    "bevy_ecs",
    "bevy_tasks",
    "crossbeam",
    "dashmap",
    "event_listener",
    "flume",
    "futures",
    "hashbrown",
    "hyper",
    "lock_api",
    "mio",
    "once_cell",
    "parking",
    "parking_lot",
    "polling",
    "rayon",
    "ringtrace",
    "scoped_tls",
    "tokio",
    "tower",
    "tracing",
];
const HELPERS: [&str; 14] = [
    "",
    "_channel",
    "_core",
    "_deque",
    "_executor",
    "_http",
    "_lite",
    "_service",
    "_stacks",
    "_stream",
    "_subscriber",
    "_util",
    "_utils",
    "_writer",
];

/// How the functions begin in which an async runtime runs its tasks. An optimized build has some of them inlined.
const EXECUTORS: [&str; 9] = [
    "tokio::runtime::scheduler::multi_thread::worker::run",
    "tokio::runtime::scheduler::multi_thread::worker::Context::run",
    "tokio::runtime::scheduler::current_thread::Context::",
    "tokio::runtime::scheduler::current_thread::CoreGuard::block_on",
    "tokio::runtime::scheduler::current_thread::CoreGuard::enter",
    "tokio::runtime::scheduler::current_thread::CurrentThread::block_on",
    "tokio::runtime::context::scoped::Scoped::set",
    "tokio::task::local::LocalSet::tick",
    "async_task::raw::RawTask::run",
];

/// How many frames of the system are kept at a stack's inner end, and as many of plumbing. They tell what the code was waiting for.
const INNER_FRAMES: usize = 8;
/// Of a deeper stack, the middle is left out.
const MAX_FRAMES: usize = 96;

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin<'a> {
    /// The program's own, at this file and line.
    Own(&'a str),
    /// A dependency's, or anyone's if there is no debug information.
    Other,
    /// That of `std` or of the C runtime.
    System,
}

/// One line of a stack.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Frame<'a> {
    pub name: &'a str,
    pub origin: Origin<'a>,
    pub meaning: Meaning,
}

/// What a frame's name and origin say. Finding that out takes long, so the recorder keeps it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Meaning {
    is_plumbing: bool,
    sign: Option<Sign>,
}

/// A frame of plumbing that says what the thread is about.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sign {
    /// An async runtime runs its tasks here.
    Executor,
    /// It has handed them to another thread.
    HandedOver,
    /// It waits for timers and I/O.
    Driver,
    /// It waits for a task.
    Park,
    Condvar,
    Lock,
}

impl fmt::Display for Frame<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            Origin::Own(place) => write!(out, "{} at {place}", self.name),
            Origin::Other => out.write_str(self.name),
            Origin::System => write!(out, "{} (system)", self.name),
        }
    }
}

impl<'a> Frame<'a> {
    fn parse(line: &'a str) -> Self {
        let (name, origin) = match (line.strip_suffix(" (system)"), line.split_once(" at ")) {
            (Some(name), _) => (name, Origin::System),
            (_, Some((name, place))) => (name, Origin::Own(place)),
            _ => (line, Origin::Other),
        };
        Self::new(name, origin)
    }

    /// A frame with its meaning.
    pub fn new(name: &'a str, origin: Origin<'a>) -> Self {
        let is_plumbing = Meaning::is_plumbing(name, origin);
        let sign = is_plumbing.then(|| Meaning::sign(name)).flatten();
        Self {
            name,
            origin,
            meaning: Meaning { is_plumbing, sign },
        }
    }

    /// Whether it is code that nobody would blame.
    pub fn is_plumbing(&self) -> bool {
        self.meaning.is_plumbing
    }
}

impl Meaning {
    fn is_plumbing(name: &str, origin: Origin<'_>) -> bool {
        let is_of = |name: &str, family| {
            name.strip_prefix(family)
                .is_some_and(|rest| HELPERS.contains(&rest))
        };
        let is_plumbing =
            |name| STD_CRATES.contains(&name) || PLUMBING.into_iter().any(|it| is_of(name, it));
        let mut crates = crates(name).peekable();
        match origin {
            Origin::System => true,
            Origin::Own(_) => false,
            Origin::Other => {
                name == TRUNCATED || crates.peek().is_some() && crates.all(is_plumbing)
            }
        }
    }

    fn sign(name: &str) -> Option<Sign> {
        let name = name.trim_start_matches('<');
        let has = |parts: &[&str]| parts.iter().any(|it| name.contains(it));
        let begins = |starts: &[&str]| starts.iter().any(|it| name.starts_with(it));
        let is_of_runtime = name.starts_with("tokio::runtime::");
        Some(match () {
            _ if is_of_runtime && has(&["block_in_place", "exit_runtime"]) => Sign::HandedOver,
            _ if is_of_runtime && has(&["Driver::"]) || begins(&["mio::poll::"]) => Sign::Driver,
            _ if is_of_runtime && has(&["::park"]) => Sign::Park,
            _ if begins(&EXECUTORS) => Sign::Executor,
            _ if has(&["ondvar", "pthread_cond"]) => Sign::Condvar,
            _ if has(&[
                "Mutex",
                "RwLock",
                "mutex_lock",
                "rwlock_",
                "lll_lock",
                "::once::",
            ]) =>
            {
                Sign::Lock
            }
            _ => return None,
        })
    }
}

/// The crates that a function's path names. `<T as Trait>::f` may have two.
pub fn crates(name: &str) -> impl Iterator<Item = &str> {
    let paths = name.split(|c: char| !(c.is_alphanumeric() || "_:".contains(c)));
    paths
        .filter_map(|path| Some(path.split_once("::")?.0))
        .filter(|it| !it.is_empty())
}

/// What a worker of an async runtime is doing.
#[derive(Clone, Copy, PartialEq)]
pub enum Worker {
    /// It has no task. The one that `drives` waits for the runtime's timers and I/O.
    #[allow(missing_docs)]
    Idle { drives: bool },
    /// It is not free for another task.
    Busy,
}

/// A stack's frames, innermost first.
#[derive(Clone, Default)]
pub struct Stack<'a>(pub Vec<Frame<'a>>);

impl<'a> Stack<'a> {
    /// Reads the text of an event.
    pub fn parse(text: &'a str) -> Self {
        Self(text.lines().map(Frame::parse).collect())
    }

    /// Leaves out repeats, and the plumbing that says nothing.
    pub fn shortened(frames: impl IntoIterator<Item = Frame<'a>>) -> Self {
        let (mut kept, mut signs) = (Vec::<Frame<'a>>::new(), Vec::new());
        // How many more of the system's frames, and of other plumbing, the present run of those may keep.
        let mut room = [INNER_FRAMES; 2];
        let (mut frames, mut is_inner) = (frames.into_iter().peekable(), true);
        while let Some(frame) = frames.next() {
            let is_kept = if frame.is_plumbing() {
                let sign = frame.meaning.sign.filter(|it| !signs.contains(it));
                signs.extend(sign);
                let room = &mut room[usize::from(frame.origin != Origin::System)];
                let has_room = std::mem::replace(room, room.saturating_sub(1)) > 0;
                let is_called = is_inner && frames.peek().is_some_and(|it| !it.is_plumbing());
                has_room || is_called || sign.is_some() || frame.name == TRUNCATED
            } else {
                (room, is_inner) = ([0, 1], false);
                true
            };
            if is_kept && kept.last().is_none_or(|it| it.name != frame.name) {
                kept.push(frame);
            }
        }
        if kept.len() > MAX_FRAMES {
            kept.splice(
                MAX_FRAMES / 2..kept.len() - MAX_FRAMES / 2,
                [Frame::new("...", Origin::System)],
            );
        }
        Self(kept)
    }

    /// The text of an event.
    pub fn text(&self) -> String {
        let mut text = String::with_capacity(self.0.iter().map(|it| it.name.len() + 10).sum());
        self.0
            .iter()
            .for_each(|frame| _ = writeln!(text, "{frame}"));
        text.pop();
        text
    }

    /// The frames that are no plumbing. On a worker, only those of its task.
    pub fn suspects(&self) -> impl DoubleEndedIterator<Item = Frame<'a>> {
        let end = self.find(Sign::Executor).unwrap_or(self.0.len());
        self.0[..end].iter().copied().filter(|it| !it.is_plumbing())
    }

    /// The frame by which a person would name the place.
    pub fn place(&self) -> Option<Frame<'a>> {
        let own = self
            .suspects()
            .find(|it| matches!(it.origin, Origin::Own(_)));
        let frames = || self.0.iter().copied().filter(|it| it.name != TRUNCATED);
        let other = || frames().find(|it| it.origin != Origin::System);
        own.or(self.suspects().next())
            .or_else(other)
            .or(frames().next())
    }

    fn find(&self, sign: Sign) -> Option<usize> {
        self.0.iter().position(|it| it.meaning.sign == Some(sign))
    }

    /// Whether the plumbing at its inner end has this sign.
    fn is_in(&self, sign: Sign) -> bool {
        self.find(sign)
            .is_some_and(|at| self.0[..at].iter().all(Frame::is_plumbing))
    }

    /// Whether a thread that is blocked here waits for a lock, and not for news.
    pub fn is_locking(&self) -> bool {
        self.is_in(Sign::Lock) && !self.is_in(Sign::Condvar)
    }

    /// `None` if the thread is no worker of a runtime that is known, or is not one here.
    pub fn worker(&self, is_blocked: bool) -> Option<Worker> {
        let executor = self.find(Sign::Executor)?;
        if self.find(Sign::HandedOver).is_some_and(|at| at < executor) {
            return None;
        }
        let drives = self.is_in(Sign::Driver);
        let is_idle = is_blocked && (drives || self.is_in(Sign::Park));
        Some(if is_idle {
            Worker::Idle { drives }
        } else {
            Worker::Busy
        })
    }
}

#[test]
fn a_shortened_stack_still_says_what_the_thread_is_about() {
    let layers =
        String::from_iter((0..40).map(|at| format!("tower::layer{at}\ncore::call{at} (system)\n")));
    let short = |inner: &str| {
        let whole = format!(
            "{inner}\n{layers}tokio::runtime::scheduler::multi_thread::worker::run\napp::main at src/main.rs:3"
        );
        Stack::shortened(Stack::parse(&whole).0).text()
    };
    let locking = short(
        "std::Mutex::lock (system)\nserde_json::from_str\napp::f at my at home/f.rs:7\napp::f at f.rs:9",
    );
    let locking = Stack::parse(&locking);
    assert_eq!(locking.0.len(), 6);
    assert!(locking.is_locking() && locking.worker(true) == Some(Worker::Busy));
    assert_eq!(
        locking.place().unwrap().origin,
        Origin::Own("my at home/f.rs:7")
    );

    let idle = short(&format!("{layers}tokio::runtime::io::driver::Driver::turn"));
    let idle = Stack::parse(&idle);
    assert!(idle.0.len() < 20 && idle.worker(true) == Some(Worker::Idle { drives: true }));
    assert_eq!(idle.suspects().count(), 0);
    assert_eq!(
        Stack::parse("tokio_util::f\naxum_demo::f")
            .suspects()
            .count(),
        1
    );
    assert!(
        !Stack::parse("std::Condvar::wait (system)\nstd::Mutex::x (system)\napp::f").is_locking()
    );
}
