//! Folds the frames that `--frames` hides into their callers, and sums the figures of each function.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Result, bail};
use ringtrace_core::heap::Estimate;
use serde::{Deserialize, Serialize};

use super::data::{Allocations, Function, Line, Owner, Recording, Run, Stack};
use super::measure::{Amounts, Measure};
use super::memory;
use crate::column::Column;

/// Where `std` reads the program's debug information for a backtrace, and the row for that. It keeps tens of MB, which would
/// else seem to be held by the function that panicked or ran out of memory.
const SYMBOLIZER: &str = "std::backtrace_rs::symbolize::";
const SYMBOLIZER_ROW: &str = "[symbols for a backtrace]";

/// Which functions keep their own time.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frames {
    /// Fold std and the C runtime into their callers
    #[default]
    Crates,
    /// The same, but with a row each for malloc, free, memcpy and drops
    Memory,
    /// Fold dependencies too, except functions that are counted
    Workspace,
    /// Fold nothing
    All,
}

impl Frames {
    pub fn keeps(self, function: &Function) -> bool {
        let is_counted = function.is_counted();
        match function.owner {
            Owner::Workspace | Owner::Label => true,
            Owner::Dependency => is_counted || self != Self::Workspace,
            Owner::System => is_counted || self == Self::All,
        }
    }

    /// The row for the stacks of which no frame is kept.
    fn remainder(self) -> &'static str {
        match self {
            Self::Workspace => "[dependencies and system]",
            _ => "[system]",
        }
    }
}

/// A function's figures after folding.
#[derive(Debug, Default)]
pub struct FunctionRow<'a> {
    pub name: &'a str,
    pub file: &'a str,
    pub line: u32,
    /// Of the stacks in which it is the innermost function, and of all that it is in.
    pub own: Amounts,
    pub total: Amounts,
    pub calls: Option<u64>,
    pub allocations: Option<Allocations>,
}

impl<'a> FunctionRow<'a> {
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
    pub recording: &'a Recording,
    pub run: &'a Run,
    pub frames: Frames,
    /// What shares, orders and the flame graph go by.
    pub measure: Measure,
    pub rows: Vec<FunctionRow<'a>>,
    /// Their frames are indices of rows, and each has a line. Two may have the same frames.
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
        let row_of = |function| match frames.keeps(function) {
            true => Ok(add(FunctionRow::new(function, run))),
            false if function.name.starts_with(SYMBOLIZER) => Err(Some(SYMBOLIZER_ROW)),
            false => Err(memory::kind(&function.name).filter(|_| frames == Frames::Memory)),
        };
        // A function's own row, or else the name of one that it shares.
        let row_of: Vec<_> = recording.functions.iter().map(row_of).collect();
        let mut shared = HashMap::new();
        let mut shared = |name| {
            *shared.entry(name).or_insert_with(|| {
                add(FunctionRow {
                    name,
                    ..FunctionRow::default()
                })
            })
        };
        let fold = |stack: &Stack| {
            let (mut kept, mut lines) = (Vec::new(), Vec::new());
            for (at, &frame) in stack.frames.iter().enumerate() {
                let (row, line) = match row_of[frame as usize] {
                    Ok(row) => (row, stack.lines.get(at).copied().unwrap_or_default()),
                    Err(Some(name)) if kept.last() != Some(&shared(name)) => {
                        (shared(name), Line::default())
                    }
                    Err(_) => continue,
                };
                kept.push(row);
                lines.push(line);
                if row_of[frame as usize] == Err(Some(SYMBOLIZER_ROW)) {
                    break;
                }
            }
            if kept.is_empty() {
                kept.push(shared(frames.remainder()));
                lines.push(Line::default());
            }
            Stack {
                frames: kept,
                lines,
                ..*stack
            }
        };
        let stacks: Vec<_> = recording.stacks.iter().map(fold).collect();

        // The last stack that added to each row's total, so that recursion counts once.
        let mut last_stack = vec![usize::MAX; rows.len()];
        for (index, stack) in stacks.iter().enumerate() {
            for &frame in &stack.frames {
                if std::mem::replace(&mut last_stack[frame as usize], index) != index {
                    rows[frame as usize].total += stack.amounts();
                }
            }
            rows[stack.frames[stack.frames.len() - 1] as usize].own += stack.amounts();
        }
        Self {
            recording,
            run,
            frames,
            measure: run.measures()[0],
            rows,
            stacks,
        }
    }

    /// Goes by the measure of this column, if the profile has one for it.
    pub fn measured_by(mut self, column: Option<Column>) -> Self {
        if column == Some(Column::Live) && self.run.heap.is_some() {
            self.measure = Measure::Live;
        }
        self
    }

    /// The measures that a function has both an own and a total amount of.
    pub fn main_measures(&self) -> impl Iterator<Item = Measure> + Clone + use<> {
        self.run
            .measures()
            .iter()
            .copied()
            .filter(|it| *it != Measure::Wait)
    }

    /// The rows, the largest own amount first.
    pub fn ranked(&self) -> Vec<&FunctionRow<'a>> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|row| {
            let [own, total] = [row.own, row.total].map(|it| it[self.measure].value);
            let others = [Measure::Wait, Measure::Live, Measure::Peak].map(|it| row.own[it].value);
            let figures = (own, total, others, row.calls);
            (Reverse(figures), row.name, row.file, row.line)
        });
        rows
    }

    /// The same, by any column that the table has.
    pub fn sorted(&self, column: Column) -> Result<Vec<&FunctionRow<'a>>> {
        let (mut rows, run) = (self.ranked(), self.run);
        let (measure, has) = (self.measure, |it| run.measures().contains(&it));
        let figure: &dyn Fn(&FunctionRow) -> Option<u64> = match column {
            Column::Own => return Ok(rows),
            Column::Peak if has(Measure::Peak) => return Ok(rows),
            Column::Live if has(Measure::Live) => return Ok(rows),
            Column::Function => {
                rows.sort_by_key(|row| row.name);
                return Ok(rows);
            }
            Column::Total => &|row| Some(row.total[measure].value),
            _ if run.heap.is_some() => {
                bail!("cannot sort by {column}: this heap has no such column")
            }
            Column::Peak | Column::Live => {
                bail!("cannot sort by {column}: the profile was made without --heap")
            }
            Column::Wait => &|row| Some(row.own[Measure::Wait].value),
            Column::Calls if run.counts_calls => &|row| row.calls,
            Column::Allocs if run.counts_allocations => &|row| Some(row.allocations?.count),
            Column::Bytes if run.counts_allocations => &|row| Some(row.allocations?.bytes),
            Column::Calls => bail!("cannot sort by calls: the profile was made without --counts"),
            Column::Allocs | Column::Bytes => {
                bail!("cannot sort by {column}: the profile was made without --allocations")
            }
            _ => bail!("cannot sort by {column}: only a trace has that column"),
        };
        rows.sort_by_key(|row| Reverse(figure(row)));
        Ok(rows)
    }

    /// The sum of the rows, which leaves out the counters' time.
    pub fn sum(&self, measure: Measure) -> Estimate {
        self.rows.iter().map(|row| row.own[measure]).sum()
    }

    pub fn cpu_nanos(&self) -> u64 {
        self.sum(Measure::Cpu).value
    }

    pub fn wait_nanos(&self) -> u64 {
        self.sum(Measure::Wait).value
    }

    pub fn samples(&self) -> u64 {
        self.stacks.iter().map(|stack| stack.samples).sum()
    }
}
