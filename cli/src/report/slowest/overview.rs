//! What the stacks say beyond single calls: the slow calls grouped by cause, and the stalls of workers.

use std::cmp::Reverse;

use foldhash::HashMap;
use ringtrace::__private::format_nanos;
use ringtrace_trace::calls::{Activity, Stacks, Stall};
use ringtrace_trace::spans::Span;
use serde_json::{Value, json};

use super::cause::{Chain, Scene};
use crate::report::debug_files;
use crate::report::stack_flame::Flame;
use crate::terminal::counted;

/// A call is slow if it takes this many times as long as the median. The summary is of so many of those at most.
const SLOW: u64 = 3;
pub const MAX_SLOW: usize = 1000;
/// Such a call is in the summary from this length on, in nanoseconds, however slow the slowest is.
const NOTICEABLE: u64 = 20_000_000;
/// How many causes and stalls the text has.
const SHOWN_CAUSES: usize = 10;
const SHOWN_STALLS: usize = 5;

/// What is to be explained.
pub struct Incidents {
    /// Each with its median.
    slow: Vec<(Span, Option<Span>)>,
    stalls: Vec<Stall>,
}

impl Incidents {
    pub fn new(mut calls: Vec<(Span, Option<Span>)>, stacks: &Stacks, top: usize) -> Self {
        calls.sort_by_key(|(span, _)| (Reverse(span.nanos()), span.first));
        let least = calls
            .first()
            .map_or(0, |it| it.0.nanos() / 20)
            .min(NOTICEABLE);
        calls.retain(|(span, median)| {
            span.nanos() >= least && median.is_some_and(|it| span.nanos() / SLOW > it.nanos())
        });
        calls.truncate(MAX_SLOW);
        let mut stalls = stacks.stalls.clone();
        stalls.sort_by_key(|it| Reverse(it.end.abs_diff(it.start)));
        stalls.truncate(top);
        Self {
            slow: calls,
            stalls,
        }
    }

    pub fn windows(&self) -> impl Iterator<Item = (i64, i64)> {
        let calls = self.slow.iter().map(|(it, _)| (it.start, it.end));
        calls.chain(self.stalls.iter().map(|it| (it.start, it.end)))
    }
}

pub struct Overview {
    /// Each with how many slow calls have it, and their time. The costliest is first.
    causes: Vec<(String, usize, u64)>,
    /// How long the shortest of those calls took.
    shortest: u64,
    /// The longest, each with its thread's name; and how many there are.
    stalls: Vec<(Stall, String, Chain)>,
    stall_count: usize,
    /// The stacks of the first call.
    pub flame: Flame,
    pub has_stacks: bool,
    /// Some thread was seen to end another's wait.
    pub has_wakes: bool,
    pub advice_on_names: Option<&'static str>,
}

impl Overview {
    pub fn new(incidents: &Incidents, first: Option<&Span>, scene: &Scene<'_>) -> Self {
        let (stacks, mut sums) = (scene.stacks, HashMap::<String, (usize, u64)>::default());
        for (call, median) in &incidents.slow {
            let (count, nanos) = sums
                .entry(scene.explain_call(call, median.as_ref()).summary())
                .or_default();
            (*count, *nanos) = (*count + 1, nanos.saturating_add(call.nanos()));
        }
        let mut causes = Vec::from_iter(
            sums.into_iter()
                .map(|(summary, (count, nanos))| (summary, count, nanos)),
        );
        causes.sort_by(|a, b| (b.2, &a.0).cmp(&(a.2, &b.0)));
        let threads = &scene.index.threads;
        let stall = |it: &Stall| {
            (
                *it,
                format!(
                    "{} ({}:{})",
                    stacks.name(it.thread, threads),
                    threads.get(it.thread).pid,
                    threads.get(it.thread).tid
                ),
                scene.explain_stall(it),
            )
        };
        Self {
            causes,
            shortest: incidents.slow.last().map_or(0, |it| it.0.nanos()),
            stalls: incidents.stalls.iter().map(stall).collect(),
            stall_count: stacks.stalls.len(),
            flame: Flame::of_call(first.into_iter().flat_map(|it| scene.picture(it)), stacks),
            has_stacks: !stacks.is_empty(),
            has_wakes: stacks
                .all()
                .any(|it| it.activity == Activity::Waking && it.futex.is_some()),
            advice_on_names: debug_files::advice(&stacks.texts),
        }
    }

    pub fn summary_lines(&self) -> Vec<String> {
        let (mut lines, slow) = (Vec::new(), self.causes.iter().map(|it| it.1).sum::<usize>());
        if self.has_stacks && slow > 0 {
            let (calls, shortest, width) = (
                counted(slow as u64, "slow call"),
                format_nanos(self.shortest),
                slow.to_string().len(),
            );
            lines.extend([
                String::new(),
                format!("{calls} of {shortest} or more, by cause:"),
            ]);
            for (cause, count, nanos) in self.causes.iter().take(SHOWN_CAUSES) {
                lines.push(format!(
                    "   {count:width$} of {slow}: {cause} ({} in all)",
                    format_nanos(*nanos)
                ));
            }
            if let count @ 1.. = self
                .causes
                .iter()
                .skip(SHOWN_CAUSES)
                .map(|it| it.1)
                .sum::<usize>()
            {
                lines.push(format!("   {count:width$} of {slow}: other causes"));
            }
        }
        let stalls = counted(self.stall_count as u64, "stall");
        lines.extend(
            (self.stall_count > 0)
                .then(|| format!("Workers had {stalls}; the longest are at the end.")),
        );
        lines
    }

    pub fn stall_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (stall, thread, cause) in self.stalls.iter().take(SHOWN_STALLS) {
            if lines.is_empty() {
                lines.extend(["", "Stalls of a worker, in which calls may have queued unseen before they began:"].map(String::from));
            }
            let (length, seconds) = (
                format_nanos(stall.end.abs_diff(stall.start)),
                stall.start as f64 / 1e9,
            );
            let open = if stall.is_open {
                " and still going"
            } else {
                ""
            };
            lines.push(format!(
                "   {length}{open} at {seconds:.3} s, on thread {thread}"
            ));
            lines.extend(cause.lines().iter().map(|line| format!("      {line}")));
        }
        lines
    }

    pub fn add_to(&self, report: &mut Value) {
        let stall = |(it, thread, cause): &(Stall, String, Chain)| json!({ "ts_ns": it.start, "dur_ns": it.end.abs_diff(it.start), "open": it.is_open, "thread": thread, "cause": cause.json() });
        report["stalls"] = self.stalls.iter().map(stall).collect();
        report["causes"] = self
            .causes
            .iter()
            .map(|(summary, calls, nanos)| json!({ "summary": summary, "calls": calls, "dur_ns": nanos }))
            .collect();
    }
}
