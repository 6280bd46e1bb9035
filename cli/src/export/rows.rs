//! One trace's spans and points as rows.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use ringtrace::__private::black_box::hash;
use ringtrace_trace::calls::{Role, States, Tasks, Trace};
use ringtrace_trace::spans::{Account, Coverage, Index, Span, Step, Time};
use ringtrace_trace::{Field, Id, Phase, TraceEvent};
use serde::{Deserialize, Serialize};

use super::file::{ParquetFile, ParquetRow};
use super::source::Source;
use super::stack_rows;

/// What one part of a recording passes on to the next.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Carried {
    #[serde(flatten)]
    pub coverage: Coverage,
    /// By id, the spans that it leaves open: how their time divides so far, and their rows.
    pub open: BTreeMap<i64, (Account, serde_json::Value)>,
    /// Version 1 has only this of them: the time in their children that have ended.
    in_children: BTreeMap<i64, u64>,
}

impl Carried {
    pub fn open_ids(&self) -> HashSet<i64> {
        self.open
            .keys()
            .chain(self.in_children.keys())
            .copied()
            .collect()
    }
}

/// What the earlier parts of a recording have left.
#[derive(Default)]
pub struct Earlier {
    /// From the latest of them, which has this number.
    pub carried: Carried,
    pub number: u64,
    /// The [`identity`] of each row that a dump may have again.
    pub rows: HashSet<u64>,
}

/// What a row has in each dump that gives it.
pub fn identity(row: &ParquetRow<'_>) -> u64 {
    let of_point = || FixedState::default().hash_one((row.kind, row.tid, row.ts_ns, row.name));
    row.id.map_or_else(of_point, i64::cast_unsigned)
}

/// Writes the rows that no earlier part has.
pub fn write(
    mut trace: Trace,
    source: &Source,
    earlier: &mut Earlier,
    file: &mut ParquetFile,
) -> Result<Carried> {
    let (mut before, mut carried) = (std::mem::take(&mut earlier.carried), Carried::default());
    let is_next = !source.is_dump && earlier.number > 0 && earlier.number + 1 == source.key.number;
    before
        .coverage
        .add(&trace.spans.window, &source.input.path, is_next);
    trace.finish(&before.coverage);
    let (anchor, mut events) = (trace.anchor(), trace.events.into_reader()?);
    let rows = RowMaker {
        source,
        anchor,
        tasks: &trace.tasks,
        states: &trace.states,
        processes: &trace.processes,
    };
    let mut push =
        |row: &ParquetRow<'_>| match source.is_dump && !earlier.rows.insert(identity(row)) {
            true => Ok(()),
            false => file.push(row),
        };
    // The ids of the spans that the walk is in. Spans that begin together on one track are told apart by their order.
    let (mut stack, mut last_place, mut ties) = (Vec::new(), 0, 0);
    let (index, flaws) = trace.spans.walk(|step, index| match step {
        Step::Enter(span, account) => {
            let place = mix(
                rows.seeds(span, index).1 ^ span.async_id(),
                span.start.cast_unsigned(),
            );
            ties = if std::mem::replace(&mut last_place, place) == place {
                ties + 1
            } else {
                0
            };
            let id = to_id(mix(place, ties));
            account.in_other_children = before.in_children.get(&id).copied().unwrap_or(0);
            *account = before.open.remove(&id).map_or(*account, |it| it.0);
            stack.push(id);
            Ok(())
        }
        Step::Leave(span, time, account) => {
            let (id, mut of_end) = (stack.pop(), None);
            if let Some(position) = span.closing().filter(|it| *it != span.first) {
                let end: TraceEvent<'_> = events.get(position)?;
                of_end = end.args.is_given().then(|| end.args.to_value().pack());
            }
            let mut event: TraceEvent<'_> = events.get(span.first)?;
            let merged = of_end.map(|it| event.args.merged_with(Field::Packed(&it)).pack());
            event.args = merged.as_deref().map_or(event.args, Field::Packed);
            let texts = Texts::of(&event);
            let row = ParquetRow {
                id,
                ..rows.common(span, &stack, index, &texts)
            };
            let row = rows.span(row, span, time, &event, index);
            if span.is_open() {
                carried
                    .open
                    .extend(id.zip(Some((*account, serde_json::to_value(row)?))));
            }
            let is_held_back = span.is_open() && source.goes_on;
            row.filter(|_| !is_held_back)
                .map_or(Ok(()), |row| push(&row))
        }
        Step::Point(point, _) => {
            let event = events.get(point.first)?;
            point_rows(
                rows.common(point, &stack, index, &Texts::of(&event)),
                &event,
                &mut push,
            )
        }
        Step::Rejected(_) => Ok(()),
    })?;
    flaws.say(&trace.name);
    for it in stack_rows::all(&trace.stacks).filter(|it| !(it.is_open && source.goes_on)) {
        push(&ParquetRow {
            kind: Some(it.kind),
            name: Some(&it.name),
            dur_ns: Some(it.end.saturating_sub(it.start)),
            open: Some(it.is_open),
            thread: Some(&trace.stacks.name(it.thread, &index.threads)),
            args: it.args.as_deref(),
            ..rows.at(it.thread, it.start, &index)
        })?;
    }
    // These ended between the two parts, and last until they were last seen.
    for (_, row) in before.open.values() {
        Option::<ParquetRow<'_>>::deserialize(row)?.map_or(Ok(()), |row| push(&row))?;
    }
    carried.coverage = before.coverage;
    Ok(carried)
}

/// SplitMix64's finalizer, on two numbers. Ids must not change between releases, as a hasher's results may.
fn mix(seed: u64, more: u64) -> u64 {
    let mut bits = seed.wrapping_add(more).wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

fn to_id(bits: u64) -> i64 {
    (bits >> 1).cast_signed()
}

/// An event's category, and its arguments as JSON.
struct Texts<'a>([Cow<'a, str>; 2]);

impl<'a> Texts<'a> {
    #[inline]
    fn of(event: &TraceEvent<'a>) -> Self {
        let args = event.args.is_given().then(|| event.args.to_json().into());
        Self([event.cat.or(Field::Absent).text(), args.unwrap_or_default()])
    }
}

struct RowMaker<'a> {
    source: &'a Source,
    anchor: Option<i64>,
    tasks: &'a Tasks,
    states: &'a States,
    processes: &'a HashMap<Id, [Option<String>; 2]>,
}

impl RowMaker<'_> {
    /// What the ids in the span's process are made from, and those on its thread. Both are the same in each segment.
    #[inline]
    fn seeds(&self, span: &Span, index: &Index) -> (u64, u64) {
        let thread = index.threads.get(span.thread);
        let [pid, tid] = [&thread.pid, &thread.tid].map(|id| match id {
            Id::Number(number) => number.cast_unsigned(),
            Id::Label(label) => hash(label.as_bytes()),
        });
        let of_process = mix(self.source.seed, pid);
        (of_process, mix(of_process, tid))
    }

    /// What the rows of spans and points have. `stack` has the ids of the spans around it.
    #[inline]
    fn common<'r>(
        &'r self,
        span: &Span,
        stack: &[i64],
        index: &'r Index,
        texts: &'r Texts<'_>,
    ) -> ParquetRow<'r> {
        let [category, args] =
            (texts.0.each_ref()).map(|it| Some(&**it).filter(|it| !matches!(*it, "" | "{}")));
        ParquetRow {
            category,
            depth: Some(stack.len() as i64),
            parent_id: stack.last().copied(),
            open: Some(span.is_open()),
            args,
            ..self.at(span.thread, span.start, index)
        }
    }

    /// What says where and when a row is.
    #[inline]
    fn at<'r>(&'r self, thread: u32, start: i64, index: &'r Index) -> ParquetRow<'r> {
        let thread = index.threads.get(thread);
        let process = self.processes.get(&thread.pid);
        let [(pid, pid_label), (tid, tid_label)] = [&thread.pid, &thread.tid].map(|id| match id {
            Id::Number(number) => (Some(*number), None),
            Id::Label(label) => (None, Some(&**label)),
        });
        ParquetRow {
            ts_ns: Some(start),
            unix_ns: self.anchor.and_then(|it| it.checked_add(start)),
            pid,
            tid,
            process: process.and_then(|[name, _]| name.as_deref()).or(pid_label),
            thread: thread.name.as_deref().or(tid_label),
            host: process.and_then(|[_, host]| host.as_deref()),
            file: Some(&self.source.input.name),
            ..ParquetRow::default()
        }
    }

    /// `None` for the life of a reused span, which is no call.
    #[inline]
    fn span<'r>(
        &self,
        mut row: ParquetRow<'r>,
        span: &Span,
        time: Time,
        event: &TraceEvent<'_>,
        index: &'r Index,
    ) -> Option<ParquetRow<'r>> {
        let (span, link) = (&self.tasks.corrected(span), event.link());
        let (kind, number) = match self.tasks.of(span).0 {
            Role::ReusedLife => return None,
            Role::UnsureLife(task) => ("life", Some(self.tasks.task(task).number)),
            Role::Poll(task) => ("span", Some(self.tasks.task(task).number)),
            _ => (if span.is_async() { "async" } else { "span" }, None),
        };
        let task_id = |number| to_id(mix(!self.seeds(span, index).0, number));
        let nanos = |nanos: u64| i64::try_from(nanos.min(span.nanos())).ok();
        (row.kind, row.name, row.open) = (
            Some(kind),
            Some(index.names.text(span.name)),
            Some(span.is_open()),
        );
        (row.dur_ns, row.task_id) = (nanos(span.nanos()), number.or(link.task).map(task_id));
        row.parent_task_id = row.task_id.and(link.parent).map(task_id);
        // A task's self time is that of its polls.
        if !(span.is_async() && row.task_id.is_some()) {
            (row.self_ns, row.unknown_ns) = (nanos(time.own), nanos(time.unknown()));
        }
        let split = self.states.split(span.thread, span.start, span.end);
        if !span.is_async() && split.known() > 0 {
            [row.running_ns, row.blocked_ns, row.preempted_ns] = split.nanos.map(nanos);
            row.state_resolution_ns = split.resolution.try_into().ok();
        }
        Some(row)
    }
}

/// An instant or a drop marker is a row, and so is each series of a counter.
fn point_rows(
    row: ParquetRow<'_>,
    event: &TraceEvent<'_>,
    mut push: impl FnMut(&ParquetRow<'_>) -> Result<()>,
) -> Result<()> {
    let (name, mut samples) = (event.name.or(Field::Absent).text(), Vec::new());
    let mut row = ParquetRow {
        name: Some(&name),
        ..row
    };
    if event.phase != Phase::Counter {
        row.value = event.dropped().map(|count| count as f64);
        row.kind = Some(row.value.map_or("instant", |_| "dropped"));
        return push(&row);
    }
    event.args.members(|series, value| match &*series.text() {
        "value" => samples.push((name.to_string(), value)),
        series => samples.push((format!("{name} {series}"), value)),
    });
    for (name, value) in &samples {
        (row.kind, row.name, row.args) = (Some("counter"), Some(name.as_str()), None);
        row.value = value.text().parse().ok();
        push(&row)?;
    }
    Ok(())
}
