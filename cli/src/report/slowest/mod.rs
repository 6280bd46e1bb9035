//! `report --slowest`: the slowest calls of one name, each explained and compared with the median call.
//!
//! A first walk chooses the calls. A second gathers their polls and their `children`, and the files are read
//! once more for their arguments. `print` has the text and the JSON.

mod children;
mod print;

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use ringtrace_core::record::task::{AWAITING, PARENT, POLLED, TASK};
use ringtrace_writer::Object;

use self::children::{Child, Family};
use super::links::{Group, Links, Role};
use super::states::{Split, States};
use super::trace::{self, Query, Trace, drop_warning};
use crate::join::Joined;
use crate::spans::{Filters, Index, Names, Span, Step};
use crate::spool::Sorter;

pub struct Slowest {
    name: String,
    /// How many calls the traces have.
    count: usize,
    calls: Vec<Call>,
    has_states: bool,
    /// Some calls are only a life or a poll, with nothing that ties the two.
    is_partial: bool,
    warnings: Vec<String>,
    filters: Filters,
}

struct Call {
    file: String,
    /// In that file's own time.
    ts: i64,
    nanos: u64,
    is_open: bool,
    thread: String,
    args: Object,
    by: Option<(String, String)>,
    /// The duration of the median call, if there is another call to compare with.
    median: Option<u64>,
    /// The time between its polls. `None` if the trace does not have its polls.
    awaiting: Option<u64>,
    split: Split,
    paused: u64,
    children: Vec<Child>,
}

impl Slowest {
    /// The `top` slowest calls of `name`; with `--by`, so many for each value.
    pub fn find(query: Query<'_>, name: &str, top: usize) -> Result<Self> {
        let joined = Joined::plan_report(query.files)?;
        let trace = Trace::read(query, Some(&joined))?;
        let (links, states) = (&trace.links, &trace.states);
        let number = trace.spans.index.names.find(name);
        let (mut groups, mut all) = (HashMap::<Group, Vec<Span>>::default(), Sorter::default());
        let mut extents = vec![None; links.tasks.len()];
        let (mut index, flaws) = trace.spans.walk(|step, _| {
            let Step::Enter(span) = step else {
                return Ok(());
            };
            let (role, group) = links.of(span);
            if let Role::Life(task) | Role::Call(Some(task)) = role {
                extents[task as usize] = Some((span.start, span.end));
            }
            let is_call = Some(span.name) == number && !matches!(role, Role::Poll(_));
            if is_call && trace.chosen[span.thread as usize] {
                groups.entry(group).or_default().push(*span);
            }
            all.push(*span)
        })?;
        flaws.say(&trace.name);
        if groups.is_empty() {
            ensure!(
                number.is_none() || query.threads.is_empty(),
                "no call of `{name}` began on that thread; a task begins where its span is made"
            );
            bail!(
                "there is no call of `{name}`{}",
                suggestions(&index.names, name)
            );
        }

        let count = groups.values().map(Vec::len).sum();
        let mut chosen: Vec<_> = groups
            .into_values()
            .flat_map(|calls| choose(calls, top))
            .collect();
        chosen.sort_by_key(|(span, _)| (Reverse(span.nanos()), span.first));
        let wanted = chosen
            .iter()
            .flat_map(|(span, median)| median.iter().chain([span]));
        let family = Family::gather(all, wanted, links, &extents)?;
        let args = read_arguments(&joined, chosen.iter().map(|(span, _)| span), &mut index)?;
        let calls = chosen.iter().zip(args).map(|((span, median), args)| {
            let (input, shift) = joined.file(index.file_at(span.first));
            let (role, group) = links.of(span);
            let polls = match role {
                Role::Life(task) => family.polls(task),
                _ => &[],
            };
            let longest = polls.iter().max_by_key(|poll| poll.nanos());
            let thread = index.threads.get(longest.unwrap_or(span).thread);
            let (awaiting, split) = divide(span, role, &family, links, states);
            Call {
                file: input.name.clone(),
                ts: span.start - shift,
                nanos: span.nanos(),
                is_open: span.is_open(),
                thread: thread.to_string(),
                args,
                by: links
                    .argument(group)
                    .map(|(key, value)| (key.into(), value.into())),
                median: median.map(|median| median.nanos()),
                awaiting,
                split,
                paused: states.paused(Some(&thread.pid), span.start, span.end),
                children: family.slower_children(span, median.as_ref(), &index.names),
            }
        });
        let dropped = trace::dropped(&index.threads.all);
        Ok(Self {
            name: name.to_owned(),
            count,
            calls: calls.collect(),
            has_states: !states.is_empty(),
            is_partial: number.is_some_and(|number| links.partial.contains(&number)),
            warnings: Vec::from_iter((dropped > 0).then(|| drop_warning(dropped))),
            filters: index.filters,
        })
    }
}

/// The `top` slowest of `calls`, each with the median of those that ended.
fn choose(mut calls: Vec<Span>, top: usize) -> Vec<(Span, Option<Span>)> {
    calls.sort_unstable_by_key(|span| (Reverse(span.nanos()), span.first));
    let ended = || calls.iter().filter(|span| !span.is_open());
    // By nearest rank, as in the table.
    let median = ended().nth(ended().count() / 2).filter(|_| calls.len() > 1);
    calls
        .iter()
        .take(top)
        .map(|span| (*span, median.copied()))
        .collect()
}

/// The time between the call's polls, and the states of its threads during them.
fn divide(
    span: &Span,
    role: Role,
    family: &Family<'_>,
    links: &Links,
    states: &States,
) -> (Option<u64>, Split) {
    let Role::Life(task) = role else {
        return match span.is_async() {
            true => (None, Split::default()),
            false => (Some(0), states.split(span.thread, span.start, span.end)),
        };
    };
    // Where polls overlap, as on two threads at once, the earlier has that time.
    let (mut split, mut polled, mut reached) = (Split::default(), 0, span.start);
    for poll in family.polls(task) {
        let (start, end) = (poll.start.max(reached), poll.end.min(span.end));
        if start < end {
            split.add(states.split(poll.thread, start, end));
            (polled, reached) = (polled + end.abs_diff(start), end);
        }
    }
    // The life's own figure also knows of the polls that the trace lacks. Without it, any may be missing
    // before the first.
    let stated = links.task(task);
    let between = |polled| span.nanos().saturating_sub(polled);
    let awaiting = match stated.awaiting.or(stated.polled.map(between)) {
        Some(stated) => Some(stated.min(span.nanos() - polled)),
        None => (family.polls(task).first())
            .map(|first| span.end.abs_diff(first.start.clamp(span.start, span.end)) - polled),
    };
    (awaiting, split)
}

/// The arguments of each span, without those that only link it to others.
fn read_arguments<'a>(
    joined: &Joined,
    spans: impl Iterator<Item = &'a Span>,
    index: &mut Index,
) -> Result<Vec<Object>> {
    let keys: Vec<_> = spans
        .map(|span| (span.start, span.thread, span.name, span.is_async()))
        .collect();
    let mut found: HashMap<_, _> = keys.iter().map(|key| (*key, Object::default())).collect();
    joined.replay(|event| {
        if let Some(event) = event.filter(|event| matches!(event.phase, b'X' | b'B' | b'b'))
            && let Some(ts) = event.ts.filter(|_| event.args.is_given())
            && let key = (
                ts,
                index.threads.number(event),
                index.names.number(event),
                event.phase == b'b',
            )
            && let Some(args) = found.get_mut(&key).filter(|args| args.0.is_empty())
        {
            event.args.members(|key, value| {
                if ![TASK, PARENT, AWAITING, POLLED].contains(&&*key.text()) {
                    args.push(key.text().into_owned(), value.to_value());
                }
            });
        }
        Ok(())
    })?;
    Ok(keys.iter().map(|key| found[key].clone()).collect())
}

/// The end of the message for a name that no call has.
fn suggestions(names: &Names, wanted: &str) -> String {
    const SHOWN: usize = 12;
    let wanted = wanted.to_lowercase();
    let mut names: Vec<_> = names.all().collect();
    names.sort_by_cached_key(|name| !name.to_lowercase().contains(&wanted));
    let more = if names.len() > SHOWN { ", ..." } else { "" };
    names.truncate(SHOWN);
    match names.is_empty() {
        true => ": there are no spans".into(),
        false => format!("; the names are: {}{more}", names.join(", ")),
    }
}
