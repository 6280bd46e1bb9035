//! What one run of `ringtrace profile` measured, as plain data. Nothing is folded yet.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub run: Run,
    /// No two have the same name, file and line. Each is in a stack, or has calls or allocations.
    pub functions: Vec<Function>,
    /// No two have the same frames.
    pub stacks: Vec<Stack>,
}

/// Facts about the run. Times are nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The program's file name, then its arguments.
    pub command: Vec<String>,
    pub wall_nanos: u64,
    pub sampler: Sampler,
    /// The time between two samples of a running thread.
    pub period_nanos: u64,
    /// The CPU time of samples that landed on the call counters. It is in no stack.
    pub counter_nanos: u64,
    pub counts_calls: bool,
    /// If so, a function with calls and no `allocations` made none.
    pub counts_allocations: bool,
    /// What limits the result, each as a line for the user.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sampler {
    /// `perf_event_open`, with samples in the kernel too. Their innermost frame is `[kernel]`.
    PerfEvents,
    /// The same, in user code only. Kernel time is one stack, of the one label `[kernel]`.
    PerfEventsUserOnly,
    /// Perf events were denied, so a timer stopped the running threads with `ptrace`. Kernel time
    /// counts for the function that entered the kernel.
    Timer,
    /// Both were denied. There are counts, and no function has CPU time.
    #[default]
    None,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// Its path without generic arguments, as `app::lexer::Lexer::next` or `app::main::{{closure}}`.
    pub name: String,
    /// Where it is defined: from the workspace's root if it is in there. Empty if that is not known.
    pub file: String,
    pub line: u32,
    pub owner: Owner,
    /// `None` if it is not counted. Never 0.
    pub calls: Option<u64>,
    /// Those made while it was the innermost counted function.
    pub allocations: Option<Allocations>,
}

/// Whose code a function is, which decides what `--frames` does with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Owner {
    #[default]
    Workspace,
    Dependency,
    /// `std`, system libraries, the kernel, and code with no debug information.
    System,
    /// No function, but a name in brackets for time that has none: `[kernel]`, `[not sampled]`,
    /// `[truncated]` at the base of a cut stack, or `[sh]` at the base of another program's. It is
    /// always a stack's outermost frame, and is never folded.
    Label,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allocations {
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stack {
    /// Indices of functions, outermost first, inlined ones too. Never empty.
    pub frames: Vec<u32>,
    /// How many samples gave `cpu_nanos`. It is 0 where the kernel's accounting did.
    pub samples: u64,
    pub cpu_nanos: u64,
    /// The time for which a thread was blocked here.
    pub wait_nanos: u64,
}
