//! `report --slowest`: the slowest calls of one name, each explained and compared with the median call.
//!
//! A first walk chooses the calls. A second gathers their `children`, of which `critical_path` picks those that were waited for,
//! and the `timeline` of all that ran meanwhile, in which `cause` looks for the culprit. `overview` sums the causes up, and `print` has the text and the JSON.

mod cause;
mod children;
mod critical_path;
mod overview;
mod print;
mod timeline;

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use ringtrace_trace::TraceEvent;
use ringtrace_trace::calls::{Group, Keep, Role, Split, States, Tasks};
use ringtrace_trace::spans::{Filters, Names, Span, Step};
use ringtrace_trace::spool::Sorter;
use ringtrace_writer::{Link, Object};

use self::cause::{Chain, Scene};
use self::children::Family;
use self::critical_path::Division;
use self::overview::{Incidents, Overview};
use self::timeline::{Timeline, Windows};
use super::query::Query;

pub struct Slowest {
    name: String,
    /// How many calls the traces have.
    count: usize,
    calls: Vec<Call>,
    pub overview: Overview,
    has_states: bool,
    /// Some calls are only a life or a poll, with nothing that ties the two.
    is_partial: bool,
    dropped: u64,
    filters: Filters,
}

struct Call {
    file: String,
    /// In that file's own time.
    ts: i64,
    nanos: u64,
    is_open: bool,
    is_cancelled: bool,
    began_earlier: bool,
    /// If it only seemed to end: how long after its start something that the layer cannot see still held it.
    held_for: Option<u64>,
    /// It is the life of a span whose entries may be the calls.
    is_unsure: bool,
    thread: String,
    args: Object,
    by: Option<(String, String)>,
    /// The duration of the median call, if there is another call to compare with.
    median: Option<u64>,
    /// The time between its polls. `None` if the trace does not have its polls.
    awaiting: Option<u64>,
    split: Split,
    paused: u64,
    /// Its time in which the trace may lack spans.
    unseen: u64,
    inside: Division,
    cause: Chain,
}

impl Slowest {
    /// The `top` slowest calls of `name`; with `--by`, so many for each value.
    pub fn find(query: Query<'_>, name: &str, top: usize) -> Result<Self> {
        let (trace, is_chosen) = query.read(Keep::Named(name.into()))?;
        let (tasks, states, number) = (
            &trace.tasks,
            &trace.states,
            trace.spans.index.names.find(name),
        );
        let (mut groups, mut all) = (HashMap::<Group, Vec<Span>>::default(), Sorter::default());
        let mut extents = vec![None; tasks.all.len()];
        // By position: how long a span that seemed to end was held, and the unknown time in a span and under it.
        let (mut held, mut unseen, mut unseen_inside) =
            (HashMap::default(), HashMap::default(), vec![0]);
        let (index, flaws) = trace.spans.walk(|step, _| {
            if let Step::Leave(span, time, _) = step {
                let nanos = time
                    .unknown()
                    .saturating_add(unseen_inside.pop().unwrap_or(0));
                if let Some(outer) = unseen_inside.last_mut() {
                    *outer = nanos.saturating_add(*outer);
                }
                unseen.extend(
                    (nanos > 0 && Some(span.name) == number).then_some((span.first, nanos)),
                );
            }
            let Step::Enter(as_written, _) = step else {
                return Ok(());
            };
            unseen_inside.push(0);
            let span = &tasks.corrected(as_written);
            if span.is_open() != as_written.is_open() {
                held.insert(span.first, as_written.nanos());
            }
            let (role, group) = tasks.of(span);
            if let Role::Life(task) | Role::UnsureLife(task) | Role::Call(Some(task)) = role {
                extents[task as usize] = Some((span.start, span.end));
            }
            let is_call =
                Some(span.name) == number && !matches!(role, Role::Poll(_) | Role::ReusedLife);
            if is_call && is_chosen[span.thread as usize] {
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
            let names = suggestions(&index.names, name);
            bail!("there is no call of `{name}`{names}");
        }

        let is_unsure = |span: &Span| matches!(tasks.of(span).0, Role::UnsureLife(_));
        let longest = |span: &Span| held.get(&span.first).copied().unwrap_or(span.nanos());
        let rank = |span: &Span| (Reverse(longest(span)), span.first);
        let count = groups
            .values()
            .flatten()
            .filter(|it| !is_unsure(it))
            .count();
        let groups = groups.into_values();
        let ranked = Vec::from_iter(
            groups.map(|it| choose(it, top.max(overview::MAX_SLOW), is_unsure, rank)),
        );
        let mut chosen = Vec::from_iter(ranked.iter().flat_map(|it| it.iter().take(top).copied()));
        chosen.sort_by_key(|(span, _)| rank(span));
        let incidents = Incidents::new(ranked.concat(), &trace.stacks, top);
        let calls = chosen.iter().flat_map(|it| it.1.iter().chain([&it.0]));
        let windows = calls
            .map(|it| (it.start, it.end))
            .chain(incidents.windows());
        let mut timeline = Timeline::new(tasks, Windows::new(windows.collect()));
        let wanted = chosen.iter().flat_map(|it| it.1.iter().chain([&it.0]));
        let (family, mut events) = (
            Family::gather(all, wanted, tasks, &extents, |span| timeline.add(span))?,
            trace.events.into_reader()?,
        );
        let scene = Scene::new(&index, (tasks, states, &trace.stacks), timeline, &extents);
        let call = |(span, median): &(Span, Option<Span>)| {
            let (_, file, shift) = &trace.files[trace
                .files
                .partition_point(|it| it.0 <= span.first)
                .saturating_sub(1)];
            let (event, (role, group)): (TraceEvent<'_>, _) =
                (events.get(span.first)?, tasks.of(span));
            let mut args = Object::default();
            event.args.members(|key, value| {
                if !Link::has_key(key.unquoted()) {
                    args.push(key.text().into_owned(), value.to_value());
                }
            });
            let polls = match role {
                Role::Life(task) => scene.timeline.polls(task),
                _ => &[],
            };
            let longest = polls.iter().max_by_key(|poll| poll.nanos());
            let thread = index.threads.get(longest.unwrap_or(span).thread);
            let (awaiting, split) = divide(span, role, &scene.timeline, tasks, states);
            Ok(Call {
                file: file.clone(),
                ts: span.start - shift,
                nanos: span.nanos(),
                is_open: span.is_open(),
                is_cancelled: event.link().cancelled,
                began_earlier: event.link().began_earlier,
                held_for: held.get(&span.first).copied(),
                is_unsure: is_unsure(span),
                thread: thread.to_string(),
                args,
                by: (tasks.argument(group)).map(|(key, value)| (key.into(), value.into())),
                median: median.map(|median| median.nanos()),
                awaiting,
                split,
                paused: states.paused(Some(&thread.pid), span.start, span.end),
                unseen: unseen
                    .get(&span.first)
                    .map_or(0, |it| span.nanos().min(*it)),
                inside: critical_path::divide(&family, span, median.as_ref(), &index.names),
                cause: scene.explain_call(span, median.as_ref()),
            })
        };
        Ok(Self {
            name: name.to_owned(),
            count,
            calls: chosen.iter().map(call).collect::<Result<_>>()?,
            overview: Overview::new(&incidents, chosen.first().map(|it| &it.0), &scene),
            has_states: !states.is_empty(),
            is_partial: number.is_some_and(|number| tasks.partial.contains(&number)),
            dropped: index.threads.dropped(),
            filters: index.filters,
        })
    }
}

/// The `top` slowest of `calls`, each with the median of those that ended. An unsure one is compared with none.
fn choose(
    mut calls: Vec<Span>,
    top: usize,
    is_unsure: impl Fn(&Span) -> bool,
    rank: impl Fn(&Span) -> (Reverse<u64>, u64),
) -> Vec<(Span, Option<Span>)> {
    calls.sort_unstable_by_key(&rank);
    let ended = || (calls.iter()).filter(|span| !span.is_open() && !is_unsure(span));
    // By nearest rank, as in the table.
    let median = ended().nth(ended().count() / 2).filter(|_| calls.len() > 1);
    let with_median = |span: &Span| (*span, median.copied().filter(|_| !is_unsure(span)));
    calls.iter().take(top).map(with_median).collect()
}

/// The time between the call's polls, and the states of its threads during them.
fn divide(
    span: &Span,
    role: Role,
    timeline: &Timeline<'_>,
    tasks: &Tasks,
    states: &States,
) -> (Option<u64>, Split) {
    let (Role::Life(task) | Role::UnsureLife(task)) = role else {
        return match span.is_async() {
            true => (None, Split::default()),
            false => (Some(0), states.split(span.thread, span.start, span.end)),
        };
    };
    // Where polls overlap, as on two threads at once, the earlier has that time.
    let (mut split, mut polled, mut reached) = (Split::default(), 0, span.start);
    for poll in timeline.polls(task) {
        let (start, end) = (poll.start.max(reached), poll.end.min(span.end));
        if start < end {
            split.add(states.split(poll.thread, start, end));
            (polled, reached) = (polled + end.abs_diff(start), end);
        }
    }
    // The life's own figure also knows of the polls that the trace lacks. Without it, any may be missing
    // before the first.
    let stated = tasks.task(task);
    let between = |polled| span.nanos().saturating_sub(polled);
    let awaiting = match stated.awaiting.or(stated.polled.map(between)) {
        Some(stated) => Some(stated.min(span.nanos() - polled)),
        None => (timeline.polls(task).first())
            .map(|first| span.end.abs_diff(first.start.clamp(span.start, span.end)) - polled),
    };
    (awaiting, split)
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
