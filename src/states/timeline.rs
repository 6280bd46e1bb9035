//! One row of states: those that have ended and wait for the sink, and the present one.

use std::collections::VecDeque;

use ringtrace_core::record::track_ids;
use ringtrace_writer::chrome::state::{CATEGORY, RESOLUTION};
use ringtrace_writer::{Arg, Event, Kind, NamedThread, Role, Sink, Text, Value};

/// A state, and when it began.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stretch {
    /// One of the names in `chrome::state`.
    pub state: &'static str,
    pub start: u64,
    /// How far off its ends may be, in nanoseconds. 0 if it is exact.
    pub resolution: u64,
}

pub(super) struct Timeline {
    tid: u32,
    /// The `tid` whose states these are, or 0 for the whole process.
    of: u32,
    name: String,
    /// The file has the name.
    announced: bool,
    /// Each with its end.
    pub ended: VecDeque<(Stretch, u64)>,
    present: Option<Stretch>,
}

impl Timeline {
    pub fn new(of: u32) -> Self {
        Self {
            tid: track_ids::spare_for(of),
            of,
            name: match of {
                0 => "pauses".into(),
                _ => format!("thread {of}: state"),
            },
            announced: false,
            ended: VecDeque::new(),
            present: None,
        }
    }

    pub fn state(&self) -> Option<&'static str> {
        self.present.map(|present| present.state)
    }

    /// The thread is in `state` from `start` on. That is moved up if it is before the present state began.
    pub fn enter(&mut self, state: &'static str, start: u64, resolution: u64) {
        match &mut self.present {
            Some(present)
                if present.state == state && (present.resolution == 0) == (resolution == 0) =>
            {
                present.resolution = present.resolution.max(resolution);
            }
            _ => {
                let start = self.end(start);
                self.present = Some(Stretch {
                    state,
                    start,
                    resolution,
                });
            }
        }
    }

    /// Ends the present state at `time`, or where it began if that is later. Returns which it was.
    pub fn end(&mut self, time: u64) -> u64 {
        let Some(present) = self.present.take() else {
            return time;
        };
        if time > present.start + 1 {
            self.ended.push_back((present, time));
        }
        time.max(present.start)
    }

    fn row(&self) -> NamedThread<'_> {
        NamedThread {
            tid: self.tid,
            name: Some(&self.name),
            role: Role::States(self.of),
        }
    }

    #[inline]
    fn show(&self, stretch: Stretch, dur: Option<u64>, visit: impl FnOnce(&Event<'_>)) {
        let resolution = (stretch.resolution > 0).then(|| Arg {
            key: RESOLUTION,
            value: Value::count(stretch.resolution),
        });
        visit(&Event {
            name: Text::Static(stretch.state),
            cat: Text::Static(CATEGORY),
            args: resolution.as_slice(),
            pinned: true,
            ..Event::new(Kind::State(dur), self.tid, stretch.start)
        });
    }

    /// False if the sink filled up first.
    pub fn pull(&mut self, sink: &mut impl Sink) -> bool {
        if !self.ended.is_empty() && !sink.is_full() {
            let is_new = !std::mem::replace(&mut self.announced, true);
            sink.thread(self.row(), is_new);
        }
        while !sink.is_full()
            && let Some((stretch, end)) = self.ended.pop_front()
        {
            // Viewers misplace slices that touch, so each ends a nanosecond early.
            let dur = end - stretch.start - 1;
            self.show(stretch, Some(dur), |event| sink.event(event));
        }
        self.ended.is_empty()
    }

    /// Shows the first state that the sink has not had.
    pub fn show_open(&self, all_names: bool, visit: &mut dyn FnMut(&Event<'_>)) {
        if let Some(stretch) = self.ended.front().map(|ended| ended.0).or(self.present) {
            if all_names || !self.announced {
                self.row().announce(&mut *visit);
            }
            self.show(stretch, None, visit);
        }
    }

    pub fn forget_name(&mut self) {
        self.announced = false;
    }
}
