//! Cuts a trace down to a stretch of time, or to its longer spans, and has the result say what it lacks.

use anyhow::{Result, bail};
use foldhash::HashMap;
use ringtrace::__private::format_nanos;
use ringtrace_writer::chrome::{FILTER, HAS_SUMS};
use ringtrace_writer::heap::SNAPSHOT;
use ringtrace_writer::link::FILTERED;
use ringtrace_writer::{MinDuration, Object, Value};

use super::{Spans, Step};
use crate::{Field, Id, Input, TraceEvent};

/// In nanoseconds. `from` and `to` count from the trace's first event.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Limits {
    pub from: Option<u64>,
    pub to: Option<u64>,
    pub min_duration: Option<u64>,
}

/// Which events stay. A span's begin and end stay or go together; any other event goes by its own time.
#[derive(Default)]
pub struct Selection {
    limits: Limits,
    /// The times of the trace's first event, the window's start and end, and the last event.
    times: [i64; 4],
    processes: Vec<Id>,
    /// Two bits for each event: whether it belongs to a span, and whether that stays.
    verdicts: Vec<u8>,
    /// By position: the time in the children of a kept span that are too short.
    filtered: HashMap<u64, u64>,
    position: u64,
    pub left_out: u64,
    pub drop_markers_left_out: u64,
}

impl Selection {
    pub fn new(input: &Input, limits: Limits) -> Result<Self> {
        let (mut spans, mut position) = (Spans::default(), 0);
        input.read("surveying", &mut |event: &TraceEvent<'_>| {
            position += 1;
            spans.add(event, position)?;
            match event.extent() {
                Some((ts, _)) if event.phase.is_flow() || event.bind_id.is_given() => {
                    spans.add_point(event, ts, position)
                }
                _ => Ok(()),
            }
        })?;
        let (first, last) = spans.window.range.unwrap_or_default();
        let at = |offset| first.saturating_add_unsigned(offset);
        if let Some(from) = limits.from.filter(|from| at(*from) > last) {
            let (from, length) = (format_nanos(from), format_nanos(spans.window.length()));
            bail!(
                "--from {from} is past the end: {} is {length} long",
                input.name
            );
        }
        let mut this = Self {
            limits,
            times: [
                first,
                limits.from.map_or(first, at),
                limits.to.map_or(last, at),
                last,
            ],
            verdicts: vec![0; position as usize / 4 + 1],
            ..Self::default()
        };
        // For each span that the walk is in, whether it anchors an arrow.
        let (mut pinned, mut sums) = (Vec::new(), MinDuration::default());
        let (index, _) = spans.walk(|step, _| {
            match step {
                Step::Enter(..) => pinned.push(false),
                Step::Point(..) => _ = pinned.last_mut().map(|it| *it = true),
                Step::Leave(span, ..) => {
                    let is_long = pinned.pop() == Some(true)
                        || span.is_open()
                        || Some(span.nanos()) >= limits.min_duration;
                    let is_inside = this.in_window((span.start, span.end));
                    let filtered = sums.end(0, pinned.len(), span.nanos(), is_long || !is_inside);
                    (this.filtered)
                        .extend((is_long && filtered > 0).then_some((span.first, filtered)));
                    for position in [Some(span.first), span.closing()].into_iter().flatten() {
                        this.verdicts[position as usize / 4] |=
                            (2 + u8::from(is_long && is_inside)) << (position % 4 * 2);
                    }
                }
                Step::Rejected(_) => {}
            }
            Ok(())
        })?;
        this.processes = index.threads.all.into_iter().map(|it| it.pid).collect();
        this.processes.sort();
        this.processes.dedup();
        Ok(this)
    }

    fn in_window(&self, (start, end): (i64, i64)) -> bool {
        end >= self.times[1] && start <= self.times[2]
    }

    /// Takes the input's next event, and gives `keep` what stays.
    pub fn apply(
        &mut self,
        event: &TraceEvent<'_>,
        mut keep: impl FnMut(&TraceEvent<'_>) -> Result<()>,
    ) -> Result<()> {
        self.position += 1;
        let verdict = self.verdicts.get(self.position as usize / 4);
        let stays = match verdict.map_or(0, |bits| bits >> (self.position % 4 * 2) & 3) {
            0 if event.is_metadata(SNAPSHOT) => event.ts.is_some_and(|ts| self.in_window((ts, ts))),
            0 => event.extent().is_none_or(|it| self.in_window(it)),
            verdict => verdict == 3,
        };
        if stays {
            return match self.filtered.get(&self.position) {
                Some(nanos) => {
                    event.with_argument(FILTERED, nanos + event.link().filtered.unwrap_or(0), keep)
                }
                None => keep(event),
            };
        }
        self.left_out += 1;
        self.drop_markers_left_out += u64::from(event.dropped().is_some());
        // The limits are stated in place of the first event that they leave out.
        match self.left_out {
            1 => self.state_limits(event.thread(), keep),
            _ => Ok(()),
        }
    }

    fn state_limits(
        &self,
        thread: [Field<'_>; 2],
        mut keep: impl FnMut(&TraceEvent<'_>) -> Result<()>,
    ) -> Result<()> {
        let (
            Limits {
                from,
                to,
                min_duration,
            },
            mut args,
        ) = (self.limits, Object::default());
        for (key, nanos) in [
            ("min_duration_ns", min_duration),
            ("from_ns", from),
            ("to_ns", to),
        ] {
            nanos.inspect(|nanos| args.push(key, Value::count(*nanos)));
        }
        min_duration.inspect(|_| args.push(HAS_SUMS, Value::Bool(true)));
        keep(&TraceEvent::metadata(
            FILTER,
            thread,
            Field::Packed(&Value::Map(args).pack()),
        ))?;
        for gap in self
            .times
            .as_chunks()
            .0
            .iter()
            .filter(|[start, end]| start < end)
        {
            (self.processes.iter())
                .try_for_each(|pid| TraceEvent::of_gap(pid.as_field(), (*gap).into(), &mut keep))?;
        }
        Ok(())
    }
}
