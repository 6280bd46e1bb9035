//! A trace as calls: its spans, with the `tasks` that they belong to, their threads' `states` and `stacks`, and the `heap`.
//!
//! From those, the `profiler` sums up `rows` by name.

mod durations;
mod heap;
mod profiler;
mod rows;
mod stacks;
mod states;
mod tasks;

use std::path::PathBuf;

use anyhow::Result;
use foldhash::HashMap;
use ringtrace::__private::counted;
use ringtrace_writer::chrome::HOST;

pub use self::heap::{HeapOwner, HeapSnapshot, Heaps};
pub use self::profiler::Totals;
pub use self::rows::{RowStats, Table, label};
pub use self::stacks::{Activity, Sighting, Stacks, Stall, TextId};
pub use self::states::{Split, States};
pub use self::tasks::{Group, Role, TaskId, Tasks, Wake};
use crate::console::say;
use crate::json::AnchorKey;
use crate::spans::{Coverage, Spans};
use crate::spool::Spool;
use crate::{Id, Input, Joined, Member, Phase, TraceEvent, Visitor};

/// Which events are kept, to be looked up by their positions.
#[derive(Clone, Default)]
pub enum Keep {
    #[default]
    None,
    /// The spans of this name.
    Named(String),
    /// All spans. Instants and samples too, which become points.
    All,
}

#[derive(Default)]
pub struct Trace {
    /// What messages call the files.
    pub name: String,
    pub spans: Spans,
    pub tasks: Tasks,
    pub states: States,
    pub stacks: Stacks,
    pub heaps: Heaps,
    pub events: Spool,
    /// The name and the host of each.
    pub processes: HashMap<Id, [Option<String>; 2]>,
    /// Each file's name, and what was added to its times; with the position from which on the events are its own.
    pub files: Vec<(u64, String, i64)>,
    keep: Keep,
    position: u64,
    anchor_key: AnchorKey,
    summaries: u64,
}

impl Visitor for Trace {
    #[inline(always)]
    fn event(&mut self, event: &TraceEvent<'_>) -> Result<()> {
        if event.is_state() {
            self.spans.window.note(event);
            match event.is_stack() {
                true => self.stacks.add(event, &mut self.spans.index.threads),
                false => self.states.add(event, &mut self.spans.index.threads),
            }
            return Ok(());
        } else if event.is_summary() {
            self.summaries += 1;
            return Ok(());
        }
        self.position = match &self.keep {
            Keep::None => self.position + 1,
            Keep::Named(name) if event.name.text() != **name => {
                self.events.push(&TraceEvent::default())?
            }
            _ => self.events.push(event)?,
        };
        if self.spans.add(event, self.position)? {
            self.tasks.add(event, self.position, &mut self.spans.index);
        } else if event.phase == Phase::Metadata {
            self.states.note_row(event, &mut self.spans.index.threads);
            self.stacks.note_row(event, &mut self.spans.index.threads);
            self.heaps.add(event);
            if event.is_named("process_name") {
                let text =
                    |key| Some(event.args.get(key).text().into_owned()).filter(|it| !it.is_empty());
                self.processes
                    .insert(event.process(), ["name", HOST].map(text));
            }
        } else if let (Keep::All, Some(ts)) = (&self.keep, event.ts)
            && (event.phase.is_instant()
                || matches!(event.phase, Phase::AsyncInstant | Phase::Counter))
        {
            self.spans.add_point(event, ts, self.position)?;
        }
        Ok(())
    }

    fn member(&mut self, member: Member<'_>) -> Result<()> {
        self.anchor_key.take(member);
        Ok(())
    }
}

impl Trace {
    /// `by` is the argument whose values split rows.
    pub fn new(by: Option<&str>, keep: Keep) -> Self {
        let (mut this, tasks) = (Self::default(), Tasks::new(by));
        (this.spans.index.names.keep_all, this.tasks, this.keep) = (true, tasks, keep);
        this
    }

    /// Reads the files. A single one is read only once.
    pub fn read(mut self, paths: &[PathBuf]) -> Result<Self> {
        let mut coverage = Coverage::default();
        if let [path] = paths {
            self = self.read_part(&Input::once(path))?;
            coverage.add(&self.spans.window, path, false);
        } else {
            self.name = counted(paths.len() as u64, "file");
            Joined::plan(paths)?.replay(|event, input, shift| {
                if self
                    .files
                    .last()
                    .is_none_or(|(_, name, _)| *name != input.name)
                {
                    self.files
                        .push((self.position + 1, input.name.clone(), shift));
                }
                self.event(event)
            })?;
        }
        if self.summaries > 0 {
            let rows = counted(self.summaries, "`Total` row");
            say(&format!(
                "left out {rows} of clang's, which only sum up the other spans"
            ));
        }
        self.finish(&coverage);
        Ok(self)
    }

    /// Reads one file of a recording by itself. [`Self::finish`] must follow.
    pub fn read_part(mut self, input: &Input) -> Result<Self> {
        input.read("reading", &mut self)?.flaws.say(&input.name);
        self.files.push((0, input.name.clone(), 0));
        self.name = input.name.clone();
        Ok(self)
    }

    /// `coverage` is that of the recording up to and with this part.
    pub fn finish(&mut self, coverage: &Coverage) {
        self.spans.set_coverage(coverage);
        self.states.finish(self.spans.window.last());
        self.stacks
            .finish(self.spans.window.last(), &self.spans.index.threads);
        self.tasks.finish();
        (self.heaps.end, self.heaps.anchor) = (self.spans.window.last(), self.anchor());
    }

    /// The Unix time of `ts` 0.
    pub fn anchor(&self) -> Option<i64> {
        self.spans.window.anchor(self.anchor_key.unix_nanos)
    }
}
