//! Folds the frames that `--frames` hides into their callers, and sums the figures of each function.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::data::{Allocations, Function, Owner, Recording, Run, Stack};

/// Which functions keep their own time.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frames {
    /// Fold std and system libraries into their callers
    #[default]
    Crates,
    /// Fold dependencies too, except functions that are counted
    Workspace,
    /// Fold nothing
    All,
}

impl Frames {
    pub fn keeps(self, function: &Function) -> bool {
        let is_counted = function.calls.is_some() || function.allocations.is_some();
        match function.owner {
            Owner::Workspace | Owner::Label => true,
            Owner::Dependency => is_counted || self != Self::Workspace,
            Owner::System => is_counted || self == Self::All,
        }
    }

    /// The row for the stacks of which no frame is kept.
    fn remainder(self) -> Row<'static> {
        let name = match self {
            Self::Workspace => "[dependencies and system]",
            Self::Crates | Self::All => "[system]",
        };
        Row {
            name,
            ..Row::default()
        }
    }
}

/// A function's figures after folding.
#[derive(Debug, Default)]
pub struct Row<'a> {
    pub name: &'a str,
    pub file: &'a str,
    pub line: u32,
    pub self_nanos: u64,
    pub total_nanos: u64,
    /// The time blocked with this as the innermost function.
    pub wait_nanos: u64,
    pub calls: Option<u64>,
    pub allocations: Option<Allocations>,
}

impl<'a> Row<'a> {
    fn new(function: &'a Function, run: &Run) -> Self {
        let made_none = run.counts_allocations && function.calls.is_some();
        Self {
            name: &function.name,
            file: &function.file,
            line: function.line,
            calls: function.calls,
            allocations: function
                .allocations
                .or(made_none.then(Allocations::default)),
            ..Self::default()
        }
    }
}

pub struct Folded<'a> {
    pub run: &'a Run,
    pub rows: Vec<Row<'a>>,
    /// Their frames are indices of rows. Two may have the same frames.
    pub stacks: Vec<Stack>,
}

impl<'a> Folded<'a> {
    pub fn new(recording: &'a Recording, frames: Frames) -> Self {
        let run = &recording.run;
        let mut rows = Vec::new();
        let mut add = |row| {
            rows.push(row);
            rows.len() as u32 - 1
        };
        let row_of = |function| frames.keeps(function).then(|| add(Row::new(function, run)));
        let row_of: Vec<_> = recording.functions.iter().map(row_of).collect();
        let mut remainder = None;
        let fold = |stack: &Stack| {
            let kept = stack.frames.iter().filter_map(|&it| row_of[it as usize]);
            let mut kept: Vec<_> = kept.collect();
            if kept.is_empty() {
                kept.push(*remainder.get_or_insert_with(|| add(frames.remainder())));
            }
            Stack {
                frames: kept,
                ..*stack
            }
        };
        let stacks: Vec<_> = recording.stacks.iter().map(fold).collect();

        // The last stack that added to each row's total, so that recursion counts once.
        let mut last_stack = vec![usize::MAX; rows.len()];
        for (index, stack) in stacks.iter().enumerate() {
            for &frame in &stack.frames {
                if std::mem::replace(&mut last_stack[frame as usize], index) != index {
                    rows[frame as usize].total_nanos += stack.cpu_nanos;
                }
            }
            let innermost = &mut rows[stack.frames[stack.frames.len() - 1] as usize];
            innermost.self_nanos += stack.cpu_nanos;
            innermost.wait_nanos += stack.wait_nanos;
        }
        Self { run, rows, stacks }
    }

    /// The rows, the largest self time first.
    pub fn ranked(&self) -> Vec<&Row<'a>> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|row| {
            let figures = (row.self_nanos, row.total_nanos, row.wait_nanos, row.calls);
            (Reverse(figures), row.name, row.file, row.line)
        });
        rows
    }

    /// The sum of the self times, which leaves out the counters' time.
    pub fn cpu_nanos(&self) -> u64 {
        self.rows.iter().map(|row| row.self_nanos).sum()
    }

    pub fn wait_nanos(&self) -> u64 {
        self.rows.iter().map(|row| row.wait_nanos).sum()
    }

    pub fn samples(&self) -> u64 {
        self.stacks.iter().map(|stack| stack.samples).sum()
    }
}
