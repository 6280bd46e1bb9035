//! What one run of `ringtrace profile` measured, as plain data. Nothing is folded yet.

use std::collections::BTreeMap;

use ringtrace_core::heap::Estimate;
use serde::{Deserialize, Serialize};

use super::measure::{Amounts, Measure};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub run: Run,
    /// No two have the same name, file and line. Each is in a stack, or has calls or allocations.
    pub functions: Vec<Function>,
    /// No two have the same frames, lines and run.
    pub stacks: Vec<Stack>,
    /// Those that have a [`Line`] of a function which is defined in another.
    pub files: Vec<String>,
}

impl Recording {
    /// For each function, whether it is in a stack.
    pub fn sampled_functions(&self) -> Vec<bool> {
        let mut is_sampled = vec![false; self.functions.len()];
        for &function in self.stacks.iter().flat_map(|it| &it.frames) {
            is_sampled[function as usize] = true;
        }
        is_sampled
    }

    /// Leaves out the functions that are in no stack and have no counts.
    pub fn drop_unused_functions(&mut self) {
        let is_sampled = self.sampled_functions();
        let mut moved_to = Vec::new();
        for (function, is_sampled) in std::mem::take(&mut self.functions)
            .into_iter()
            .zip(is_sampled)
        {
            moved_to.push(self.functions.len() as u32);
            self.functions
                .extend((is_sampled || function.is_counted()).then_some(function));
        }
        for frame in self.stacks.iter_mut().flat_map(|it| &mut it.frames) {
            *frame = moved_to[*frame as usize];
        }
    }
}

/// The most runs in one recording.
pub const MAX_RUNS: u32 = 1000;

/// Facts about the run. Times are nanoseconds, and of several runs they are the mean.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The program's file name, then its arguments.
    pub command: Vec<String>,
    pub wall_nanos: u64,
    pub sampler: Sampler,
    /// How many more times the program was run after the first.
    pub repeats: u32,
    /// When timers took over from perf events and why, as a line for the user.
    pub handover: Option<String>,
    /// The time between two samples of a running thread.
    pub period_nanos: u64,
    /// The CPU time that the threads took to start their timers. It is in no stack.
    pub sampler_nanos: u64,
    /// The CPU time of samples that landed on the call counters. It is in no stack.
    pub counter_nanos: u64,
    pub counts_calls: bool,
    /// If so, a function with calls and no `allocations` made none.
    pub counts_allocations: bool,
    /// The counts are from a run of their own, and the times from the untouched build.
    pub is_counted_apart: bool,
    /// The CRC-32 of each of the workspace's files that has a sampled line.
    pub sources: BTreeMap<String, u32>,
    /// What limits the result, each as a line for the user.
    pub warnings: Vec<String>,
    /// If it is a profile of the heap. It then has no times and no counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heap: Option<Heap>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Heap {
    /// The longest period that a sample had: the mean number of bytes between two.
    pub period: u64,
    /// One snapshot from a trace has none.
    pub has_peak: bool,
    /// What the figures are of, each as a line for the user.
    pub notes: Vec<String>,
}

impl Run {
    /// What the profile has. The first is shown unless another is asked for.
    pub fn measures(&self) -> &'static [Measure] {
        match &self.heap {
            None => &[Measure::Cpu, Measure::Wait],
            Some(Heap { has_peak: true, .. }) => &[Measure::Peak, Measure::Live],
            Some(_) => &[Measure::Live],
        }
    }

    pub fn runs(&self) -> u64 {
        u64::from(self.repeats) + 1
    }

    /// The program's CPU time that is ours.
    pub fn overhead_nanos(&self) -> u64 {
        self.counter_nanos.saturating_add(self.sampler_nanos)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sampler {
    /// `perf_event_open`, with samples in the kernel too. Their innermost frame is `[kernel]`.
    PerfEvents,
    /// The same, in user code only. Kernel time is one stack, of the one label `[kernel]`.
    PerfEventsUserOnly,
    /// Perf events were denied, so timers on the threads' CPU time stopped them. Kernel time
    /// counts for the function that entered the kernel.
    Timer,
    /// Another profiler made the file. It has no waits and no counts.
    Foreign,
    /// Both were denied, or the heap was sampled instead. No function has CPU time.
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

impl Function {
    pub fn is_counted(&self) -> bool {
        self.calls.is_some() || self.allocations.is_some()
    }
}

/// Whose code a function is, which decides what `--frames` does with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Owner {
    #[default]
    Workspace,
    Dependency,
    /// `std`, the C runtime and the kernel.
    System,
    /// No function, but a name in brackets for time that has none: `[kernel]`, `[not sampled]`,
    /// `[truncated]` at the base of a cut stack, or `[sh]` at the base of another program's. It is
    /// always a stack's outermost frame, and is never folded.
    Label,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allocations {
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stack {
    /// Indices of functions, outermost first, inlined ones too. Never empty.
    pub frames: Vec<u32>,
    /// Where each frame is in its function. Empty if that is known of none.
    pub lines: Vec<Line>,
    /// Which run it is of, from 0. Its amounts are divided by the number of runs, so that their sum is the mean.
    pub run: u32,
    /// How many samples gave `cpu_nanos`. It is 0 where the kernel's accounting did.
    pub samples: u64,
    pub cpu_nanos: u64,
    /// The time for which a thread was blocked here.
    pub wait_nanos: u64,
    /// The bytes that were allocated here, and held at the heap's peak and at the end.
    pub held: [Estimate; 2],
}

impl Stack {
    pub fn amounts(&self) -> Amounts {
        Amounts::new(self.cpu_nanos, self.wait_nanos, self.held)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Line {
    /// An index of [`Recording::files`], for a line from a macro. `None` for the function's own file.
    pub file: Option<u32>,
    /// 0 if it is not known.
    pub number: u32,
}
