//! What only the trace's last trailer has: the `tracing` spans that were open but not entered, which no ring holds,
//! the stacks of blocked threads, and the time that a minimum duration had left out of the open spans.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use ringtrace_trace::Phase;
use ringtrace_trace::input::follow::json_lines;
use ringtrace_writer::chrome::FIRST_LAYER_ID;
use ringtrace_writer::{Event, Kind, MinDuration, Object, Sink, TraceFile};

/// Passes events on to the trace, and takes the spans that they end out of `open`.
pub struct Trailer {
    pub trace: TraceFile,
    /// Their times and their begins, by id.
    pub open: BTreeMap<u64, (Option<u64>, Object)>,
    /// The open stacks, with the threads' names, which tie them to their tracks.
    pub stacks: Vec<Object>,
}

impl Trailer {
    /// Reads the file at `path` from the byte `start` on.
    pub fn read(
        path: &Path,
        start: u64,
        mut trace: TraceFile,
        min_duration: u64,
    ) -> io::Result<Self> {
        let (mut file, mut bytes, mut open) = (File::open(path)?, Vec::new(), BTreeMap::new());
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut bytes)?;
        let (mut filter, mut depths) = (MinDuration::new(min_duration), BTreeMap::new());
        let (mut stacks, mut has_stacks) = (Vec::new(), false);
        json_lines(&bytes, &mut |event, in_trailer| {
            let (id, tid) = (event.id2.get("local").id(), event.tid.id() as u32);
            if event.phase == Phase::AsyncBegin
                && (FIRST_LAYER_ID..2 * FIRST_LAYER_ID).contains(&id)
            {
                open.insert(id, (event.ts.map(i64::cast_unsigned), event.to_object()));
            } else if in_trailer && (event.is_stack() || event.is_metadata("thread_name")) {
                has_stacks |= event.is_stack();
                stacks.push(event.to_object());
            } else if event.phase == Phase::Begin && in_trailer {
                let depth = depths.entry(tid).and_modify(|it| *it += 1).or_insert(0);
                filter.resume(tid, *depth, event.link().filtered.unwrap_or(0));
            }
        });
        trace.set_min_duration(filter);
        stacks.retain(|_| has_stacks);
        Ok(Self {
            trace,
            open,
            stacks,
        })
    }
}

impl Sink for Trailer {
    fn event(&mut self, event: &Event<'_>) {
        let mut event = *event;
        // The black box has only the clock's latest rate, so the file knows better when an old span began.
        if let Kind::Async { id, dur, .. } = &mut event.kind
            && let Some((Some(ts), _)) = self.open.remove(id)
        {
            *dur = (event.ts + *dur).saturating_sub(ts).max(1);
            event.ts = ts;
        }
        self.trace.event(&event);
    }
}
