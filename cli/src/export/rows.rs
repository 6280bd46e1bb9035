//! One trace's events as rows.

use std::collections::BTreeMap;
use std::iter::zip;

use anyhow::Result;
use foldhash::HashMap;
use ringtrace::__private::black_box::hash;
use ringtrace_core::record::task::{PARENT, TASK};
use ringtrace_writer::Buffer;
use ringtrace_writer::chrome::HOST;
use serde::{Deserialize, Serialize};

use super::file::{ParquetFile, Row};
use super::source::Source;
use crate::read::{AnchorKey, Event, Field, Member, UNIX_SIZED, Visitor};
use crate::report::States;
use crate::spans::{Index, Key, Span, Spans, Step};
use crate::spool::{Spool, SpoolReader};
use crate::write::respell;

/// What a segment passes on to the next.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Carried {
    /// The recording's last time so far.
    last: Option<i64>,
    /// For the id of each open span: the time so far in its children that have ended.
    in_children: BTreeMap<i64, u64>,
}

/// Follows an event's phase, category and name in the spool, before its arguments. UTF-8 never has it.
const SEPARATOR: u8 = 0xff;

/// In place of a drop marker's phase.
const DROPPED: u8 = b'!';

/// A file that has been read.
#[derive(Default)]
pub struct Trace {
    name: String,
    seed: u64,
    spans: Spans,
    /// An event's position is its place here.
    details: Spool,
    piece: Buffer,
    about: About,
    anchor: Option<i64>,
    anchor_key: AnchorKey,
    /// The end of its first event.
    start: Option<i64>,
    pub is_dump: bool,
}

/// What rows are looked up in.
#[derive(Default)]
struct About {
    states: States,
    /// The name and the host of each.
    processes: HashMap<Key, [Option<String>; 2]>,
}

impl Visitor for Trace {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let position = self.details.position();
        if event.is_state() {
            self.spans.add_time(event);
            self.about.states.add(event, &mut self.spans.index.threads);
            return Ok(());
        } else if event.is_summary() {
            return Ok(());
        }
        let is_span = self.spans.add(event, position)?;
        match event.extent() {
            Some((_, end)) if is_span => _ = self.start.get_or_insert(end),
            Some((ts, _)) if event.is_instant() || matches!(event.phase, b'n' | b'C') => {
                self.start.get_or_insert(ts);
                self.spans.add_point(event, ts, position)?;
            }
            Some(_) => return Ok(()),
            None => {
                self.add_metadata(event);
                return Ok(());
            }
        }
        let piece = &mut self.piece;
        piece.truncate(0);
        piece.put(&[if event.dropped().is_some() {
            DROPPED
        } else {
            event.phase
        }]);
        for text in [event.cat, if is_span { Field::Absent } else { event.name }] {
            if text.is_given() && !text.unquoted().is_empty() {
                piece.put(text.text().as_bytes());
            }
            piece.put(&[SEPARATOR]);
        }
        if event.args.is_given() {
            respell::field(piece, event.args);
        }
        self.details.push(piece).map(drop)
    }

    fn member(&mut self, member: Member<'_>) -> Result<()> {
        self.anchor_key.take(member);
        Ok(())
    }
}

impl Trace {
    fn read(source: &Source) -> Result<Self> {
        let mut this = Self {
            name: source.input.name.clone(),
            seed: source.seed,
            ..Self::default()
        };
        this.spans.index.names.keep_all = true;
        source
            .input
            .read("converting", &mut this)?
            .flaws
            .say(&this.name);
        let is_unix_time = this
            .spans
            .range
            .is_some_and(|(first, _)| first >= UNIX_SIZED);
        this.anchor = this
            .anchor
            .or(is_unix_time.then_some(0))
            .or(this.anchor_key.unix_nanos);
        Ok(this)
    }

    /// Shows `each` the sources in order, by their indices, with their traces. Another thread reads one ahead.
    pub fn read_each(
        sources: &[Source],
        mut each: impl FnMut(usize, Result<Self>) -> Result<()>,
    ) -> Result<()> {
        std::thread::scope(|scope| {
            let (traces, inbox) = std::sync::mpsc::sync_channel(0);
            crate::read::thread().spawn_scoped(scope, move || {
                sources
                    .iter()
                    .all(|source| traces.send(Self::read(source)).is_ok())
            })?;
            inbox
                .into_iter()
                .enumerate()
                .try_for_each(|(at, trace)| each(at, trace))
        })
    }

    fn add_metadata(&mut self, event: &Event<'_>) {
        self.anchor = self.anchor.or(event.anchor());
        self.is_dump |= event.dump_time().is_some();
        self.about
            .states
            .note_row(event, &mut self.spans.index.threads);
        if event.is_named("process_name") {
            let text =
                |key| Some(event.args.get(key).text().into_owned()).filter(|text| !text.is_empty());
            self.about
                .processes
                .insert(event.thread().0.into(), ["name", HOST].map(text));
        }
    }

    /// Of several, the first by name.
    pub fn host(&self) -> Option<&str> {
        self.about
            .processes
            .values()
            .filter_map(|[_, host]| host.as_deref())
            .min()
    }

    pub fn unix_start(&self) -> Option<i64> {
        self.anchor?.checked_add(self.start.unwrap_or(0))
    }

    /// If it `goes_on` in a later segment, its open spans get their rows there.
    pub fn write(
        mut self,
        file: &mut ParquetFile,
        earlier: &Carried,
        goes_on: bool,
    ) -> Result<Carried> {
        let last = self.spans.end_file(earlier.last);
        self.about.states.end_file(last);
        self.about.states.finish();
        let mut rows = Rows {
            file,
            name: &self.name,
            seed: self.seed,
            anchor: self.anchor,
            details: self.details.into_reader(16 << 10)?,
            about: &self.about,
            thread: None,
            stack: Vec::new(),
            last: (0, 0),
        };
        let mut in_children = BTreeMap::new();
        let (_, flaws) = self.spans.walk(|step, index| match step {
            Step::Enter(span) => {
                rows.enter(span, index);
                Ok(())
            }
            Step::Leave(span, own) => {
                let (id, in_open_child) = rows.leave(span);
                let earlier = earlier.in_children.get(&id).copied().unwrap_or(0);
                if span.is_open() && !self.is_dump {
                    in_children.insert(
                        id,
                        (span.nanos() - own)
                            .saturating_sub(in_open_child)
                            .saturating_add(earlier),
                    );
                    if goes_on {
                        return Ok(());
                    }
                }
                rows.span(span, id, own.saturating_sub(earlier), index)
            }
            Step::Point(point, _) => rows.point(point, index),
            Step::Rejected(_) => Ok(()),
        })?;
        flaws.say(&self.name);
        Ok(Carried {
            in_children,
            last: Some(last),
        })
    }
}

/// SplitMix64's finalizer, on two numbers. Ids must not change between releases, as a hasher's results may.
fn mix(seed: u64, more: u64) -> u64 {
    let mut bits = seed.wrapping_add(more).wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

fn id(bits: u64) -> i64 {
    (bits >> 1).cast_signed()
}

/// What is the same for all rows of a thread.
struct OfThread<'a> {
    number: u32,
    process_seed: u64,
    seed: u64,
    process: Option<&'a [Option<String>; 2]>,
}

struct Rows<'a> {
    file: &'a mut ParquetFile,
    name: &'a str,
    seed: u64,
    anchor: Option<i64>,
    details: SpoolReader,
    about: &'a About,
    thread: Option<OfThread<'a>>,
    /// The id of each span that the walk is in, and the length of its child that never ended.
    stack: Vec<(i64, u64)>,
    /// What the last span's id was made from, and how many before it had the same.
    last: (u64, u64),
}

/// An event's phase, category, name and arguments.
fn split(piece: &[u8]) -> (u8, [&str; 3]) {
    let mut parts = piece[1..].split(|byte| *byte == SEPARATOR);
    (
        piece[0],
        [(); 3].map(|()| {
            parts
                .next()
                .and_then(|part| str::from_utf8(part).ok())
                .unwrap_or("")
        }),
    )
}

impl<'a> Rows<'a> {
    #[inline]
    fn of_thread(&mut self, number: u32, index: &Index) -> &OfThread<'a> {
        self.thread.take_if(|known| known.number != number);
        self.thread.get_or_insert_with(|| {
            let thread = index.threads.get(number);
            let [pid, tid] = [&thread.pid, &thread.tid].map(|id| match id {
                Key::Number(number) => number.cast_unsigned(),
                Key::Label(label) => hash(label.as_bytes()),
            });
            let process_seed = mix(self.seed, pid);
            let (seed, process) = (
                mix(process_seed, tid),
                self.about.processes.get(&thread.pid),
            );
            OfThread {
                number,
                process_seed,
                seed,
                process,
            }
        })
    }

    /// A span's id comes from what is the same in each segment that has it.
    fn enter(&mut self, span: &Span, index: &Index) {
        let track = self.of_thread(span.thread, index).seed ^ span.async_id();
        let place = mix(track, span.start.cast_unsigned());
        self.last = (
            place,
            if self.last.0 == place {
                self.last.1 + 1
            } else {
                0
            },
        );
        self.stack.push((id(mix(place, self.last.1)), 0));
    }

    fn leave(&mut self, span: &Span) -> (i64, u64) {
        let level = self
            .stack
            .pop()
            .expect("the walk enters a span before it leaves it");
        if let Some((_, in_open_child)) = self.stack.last_mut().filter(|_| span.is_open()) {
            *in_open_child = span.nanos();
        }
        level
    }

    /// What every kind of row has.
    #[inline]
    fn common<'r>(&mut self, span: &Span, index: &'r Index) -> Row<'r>
    where
        'a: 'r,
    {
        let (thread, process) = (
            index.threads.get(span.thread),
            self.of_thread(span.thread, index).process,
        );
        let [(pid, pid_label), (tid, tid_label)] = [&thread.pid, &thread.tid].map(|id| match id {
            Key::Number(number) => (Some(*number), None),
            Key::Label(label) => (None, Some(&**label)),
        });
        Row {
            ts_ns: Some(span.start),
            unix_ns: self
                .anchor
                .and_then(|anchor| anchor.checked_add(span.start)),
            depth: Some(self.stack.len() as i64),
            parent_id: self.stack.last().map(|(id, _)| *id),
            open: Some(span.is_open()),
            pid,
            tid,
            process: process.and_then(|[name, _]| name.as_deref()).or(pid_label),
            thread: thread.name.as_deref().or(tid_label),
            host: process.and_then(|[_, host]| host.as_deref()),
            file: Some(self.name),
            ..Row::default()
        }
    }

    fn span(&mut self, span: &Span, id: i64, own: u64, index: &Index) -> Result<()> {
        let mut row = self.common(span, index);
        let process_seed = self.of_thread(span.thread, index).process_seed;
        let mut of_end = String::new();
        if let Some(position) = span.closing().filter(|position| *position != span.first) {
            of_end = split(self.details.get(position)?).1[2].to_owned();
        }
        let (_, [category, _, mut args]) = split(self.details.get(span.first)?);
        if !of_end.is_empty() && of_end != args {
            of_end = ringtrace_writer::json::spell::to_string(
                &Field::of_json(args).merged_with(Field::of_json(&of_end)),
            );
            args = &of_end;
        }
        let task = |key| {
            let number = Some(args)
                .filter(|args| args.contains(key))
                .and_then(|args| Field::of_json(args).get(key).scaled(0));
            number.map(|number| self::id(mix(!process_seed, number.cast_unsigned())))
        };
        let nanos = |nanos: u64| i64::try_from(nanos).ok();
        (row.name, row.id, row.task_id) = (Some(index.names.text(span.name)), Some(id), task(TASK));
        (row.dur_ns, row.self_ns) = (nanos(span.nanos()), nanos(own));
        row.kind = Some(if span.is_async() { "async" } else { "span" });
        if row.task_id.is_some() {
            // A task's self time is that of its polls.
            (row.self_ns, row.parent_task_id) =
                (row.self_ns.filter(|_| !span.is_async()), task(PARENT));
        }
        if !span.is_async() && !self.about.states.is_empty() {
            let split = self.about.states.split(span.thread, span.start, span.end);
            let columns = [
                &mut row.running_ns,
                &mut row.blocked_ns,
                &mut row.preempted_ns,
                &mut row.state_resolution_ns,
            ];
            for (column, time) in zip(columns, split.nanos.into_iter().chain([split.resolution])) {
                *column = nanos(time).filter(|_| split.known() > 0);
            }
        }
        self.file.push(&with_texts(row, category, args))
    }

    fn point(&mut self, point: &Span, index: &Index) -> Result<()> {
        let row = self.common(point, index);
        let (phase, [category, name, args]) = split(self.details.get(point.first)?);
        let number = |value: Field<'_>| value.text().parse().ok();
        let row = Row {
            name: Some(name),
            ..row
        };
        if phase != b'C' {
            let (kind, value) = match phase {
                DROPPED => ("dropped", number(Field::of_json(args).get("count"))),
                _ => ("instant", None),
            };
            return self.file.push(&with_texts(
                Row {
                    kind: Some(kind),
                    value,
                    ..row
                },
                category,
                args,
            ));
        }
        let mut samples = Vec::new();
        Field::of_json(args).members(|series, value| samples.push((series.text(), number(value))));
        samples.into_iter().try_for_each(|(series, value)| {
            let name = if series == "value" {
                name.to_owned()
            } else {
                format!("{name} {series}")
            };
            let row = Row {
                kind: Some("counter"),
                name: Some(&name),
                value,
                ..row
            };
            self.file.push(&with_texts(row, category, ""))
        })
    }
}

#[inline]
fn with_texts<'a>(row: Row<'a>, category: &'a str, args: &'a str) -> Row<'a> {
    let [category, args] =
        [category, args].map(|text| Some(text).filter(|text| !matches!(*text, "" | "{}")));
    Row {
        category,
        args,
        ..row
    }
}
