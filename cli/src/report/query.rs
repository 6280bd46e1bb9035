//! What a report is about.

use std::path::PathBuf;

use anyhow::{Result, bail};
use ringtrace_trace::calls::{Keep, Trace};
use ringtrace_trace::spans::ThreadInfo;

use super::debug_files;
use super::heap;
use crate::profile::Recording;
use crate::terminal::{counted, say};

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub files: &'a [PathBuf],
    /// The threads that count, or none for all.
    pub threads: &'a [String],
    /// The argument that splits rows.
    pub by: Option<&'a str>,
    /// They name the stacks of a stripped program.
    pub debug_files: &'a [PathBuf],
}

impl<'a> Query<'a> {
    pub fn all(files: &'a [PathBuf]) -> Self {
        Self {
            files,
            threads: &[],
            by: None,
            debug_files: &[],
        }
    }

    /// The heap by call path.
    pub fn heap(self) -> Result<Recording> {
        let (trace, _) = self.read(Keep::None)?;
        heap::paths(&trace.heaps, &trace.name)
    }

    /// The trace, and for each of its threads whether that counts.
    pub(super) fn read(self, keep: Keep) -> Result<(Trace, Vec<bool>)> {
        let mut trace = Trace::new(self.by, keep).read(self.files)?;
        let stacks = trace
            .stacks
            .texts
            .iter_mut()
            .chain(trace.heaps.stacks_mut());
        debug_files::apply(self.debug_files, stacks)?;
        if let Some(by) = self.by.filter(|_| !trace.tasks.has_groups()) {
            say(&format!("no span has an argument called `{by}`"));
        }
        let (all, wanted) = (&trace.spans.index.threads.all, self.threads);
        let is = |thread: &ThreadInfo, wanted: &String| {
            // A thread without spans has only the row of its stacks.
            thread
                .name
                .as_deref()
                .is_some_and(|it| it.strip_suffix(": stacks").unwrap_or(it) == wanted)
                || thread.tid.to_string() == *wanted
                || format!("{}:{}", thread.pid, thread.tid) == *wanted
        };
        if let Some(missing) = wanted.iter().find(|it| !all.iter().any(|one| is(one, it))) {
            let busy = all.iter().filter(|thread| thread.has_events);
            let mut known: Vec<_> = busy.take(21).map(ThreadInfo::to_string).collect();
            known
                .iter_mut()
                .skip(20)
                .for_each(|last| *last = "...".to_owned());
            let known = known.join(", ");
            bail!("no thread is called `{missing}`; there are: {known}");
        }
        let counts = |thread| wanted.is_empty() || wanted.iter().any(|wanted| is(thread, wanted));
        let chosen = all.iter().map(counts).collect();
        Ok((trace, chosen))
    }
}

pub(super) fn drop_warning(dropped: u64) -> Option<String> {
    let events = counted(dropped, "event");
    (dropped > 0).then(|| format!("{events} dropped, so counts and times are too low"))
}
