//! Reads the files of a report.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::links::Links;
use super::states::States;
use crate::join::Joined;
use crate::read::{Event, Input};
use crate::spans::{Spans, Thread, Threads};
use crate::terminal::{counted, say};

/// What a report is about.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub files: &'a [PathBuf],
    /// The threads that count, or none for all.
    pub threads: &'a [String],
    /// The argument that splits rows.
    pub by: Option<&'a str>,
}

impl<'a> Query<'a> {
    pub fn all(files: &'a [PathBuf]) -> Self {
        let (threads, by) = (&[][..], None);
        Self { files, threads, by }
    }
}

pub struct Trace {
    /// What messages call the files.
    pub name: String,
    pub spans: Spans,
    pub links: Links,
    pub states: States,
    /// For each thread, whether it counts.
    pub chosen: Vec<bool>,
}

impl Trace {
    /// Reads the files through `joined` if that is given. Otherwise a single file is read only once.
    pub fn read(query: Query<'_>, joined: Option<&Joined>) -> Result<Self> {
        let (mut spans, mut links, mut states) =
            (Spans::default(), Links::new(query.by), States::default());
        spans.index.names.keep_all = true;
        let is_joined = joined.is_none() && query.files.len() > 1;
        let planned = is_joined
            .then(|| Joined::plan_report(query.files))
            .transpose()?;
        let joined = joined.or(planned.as_ref());
        let (mut position, mut summaries, mut files_read) = (0, 0, 0);
        let mut add = |event: Option<&Event<'_>>| {
            position += 1;
            match event {
                Some(event) if event.is_state() => {
                    spans.add_time(event);
                    states.add(event, &mut spans.index.threads);
                }
                Some(event) if event.is_summary() => summaries += 1,
                Some(event) if spans.add(event, position)? => {
                    links.add(event, position, &mut spans.index.names)
                }
                Some(event) => states.note_row(event, &mut spans.index.threads),
                None => {
                    states.end_file(
                        spans.end_file(joined.and_then(|it| it.earlier_until(files_read))),
                    );
                    files_read += 1;
                }
            }
            Ok(())
        };
        let name = match joined {
            None => {
                let input = Input::once(&query.files[0]);
                let findings = input.read("reading", &mut |event: &Event<'_>| add(Some(event)))?;
                add(None)?;
                findings.flaws.say(&input.name);
                input.name
            }
            Some(joined) => {
                joined.replay(add)?;
                counted(query.files.len() as u64, "file")
            }
        };
        states.finish();
        if summaries > 0 {
            say(&format!(
                "left out {} of clang's, which only sum up the other spans",
                counted(summaries, "`Total` row")
            ));
        }
        if let Some(by) = query.by.filter(|_| !links.has_groups()) {
            say(&format!("no span has an argument called `{by}`"));
        }
        let chosen = choose(&spans.index.threads, query.threads)?;
        Ok(Self {
            name,
            spans,
            links,
            states,
            chosen,
        })
    }
}

fn choose(threads: &Threads, wanted: &[String]) -> Result<Vec<bool>> {
    let is = |thread: &Thread, wanted: &String| {
        thread.name.as_ref() == Some(wanted)
            || thread.tid.to_string() == *wanted
            || format!("{}:{}", thread.pid, thread.tid) == *wanted
    };
    if let Some(missing) = wanted
        .iter()
        .find(|it| !threads.all.iter().any(|one| is(one, it)))
    {
        let busy = threads.all.iter().filter(|thread| thread.has_events);
        let mut known: Vec<_> = busy.take(21).map(Thread::to_string).collect();
        if let Some(last) = known.get_mut(20) {
            *last = "...".to_owned();
        }
        bail!(
            "no thread is called `{missing}`; there are: {}",
            known.join(", ")
        );
    }
    let counts = |thread| wanted.is_empty() || wanted.iter().any(|wanted| is(thread, wanted));
    Ok(threads.all.iter().map(counts).collect())
}

/// How many events the `threads` lack.
pub fn dropped<'a>(threads: impl IntoIterator<Item = &'a Thread>) -> u64 {
    let counts = threads.into_iter().map(|thread| thread.dropped);
    counts.fold(0, u64::saturating_add)
}

pub fn drop_warning(dropped: u64) -> String {
    format!(
        "{} dropped, so counts and times are too low",
        counted(dropped, "event")
    )
}
