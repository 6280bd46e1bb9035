//! Notices that a worker of an async runtime does not get back to its other tasks.
//!
//! The signs are that its stacks are all in one task, and that its track has no poll's begin or end meanwhile. Outside a poll that is
//! traced, any record counts as one of those.

use ringtrace_writer::Link;

use crate::collect::track_state::TrackState;

/// A shorter stall is not recorded, in nanoseconds.
const SHORTEST: u64 = 50_000_000;

/// Stacks in a row that are of one task.
struct Run {
    /// Its outermost function.
    task: String,
    /// When the first stack was taken, and the last.
    first: u64,
    last: u64,
    /// Up to here its track has been read. That lags by a pass.
    confirmed: u64,
}

/// Each method that returns a start and an end has ended a stall.
#[derive(Default)]
pub(super) struct Stalls(Option<Run>);

impl Stalls {
    pub fn is_running(&self) -> bool {
        self.0.is_some()
    }

    /// Comes before the stacks of each pass, with the thread's track if it has one.
    pub fn confirm(&mut self, track: Option<&TrackState>) -> Option<(u64, u64)> {
        let run = self.0.as_mut()?;
        let last_turn = track.map_or(0, |track| {
            let is_poll = |args| Link::of(args).number().is_some();
            let poll = track
                .frames
                .iter()
                .find(|it| it.detail.as_ref().is_some_and(|it| is_poll(&it.args)));
            poll.map_or(track.last, |poll| poll.ts)
        });
        if last_turn > run.first {
            return self.end();
        }
        run.confirmed = run.last;
        None
    }

    /// Takes a stack that was seen at the times `first` to `last`. An idle worker has no `task`.
    pub fn see(&mut self, task: Option<&str>, first: u64, last: u64) -> Option<(u64, u64)> {
        if let Some(run) = self.0.as_mut().filter(|it| Some(&*it.task) == task) {
            run.last = run.last.max(last);
            return None;
        }
        let ended = self.end();
        self.0 = task.map(|task| Run {
            task: task.into(),
            first,
            last,
            confirmed: first,
        });
        ended
    }

    /// The start of the stall that is under way.
    pub fn open(&self) -> Option<u64> {
        self.0
            .as_ref()
            .filter(|it| it.confirmed.saturating_sub(it.first) >= SHORTEST)
            .map(|it| it.first)
    }

    pub fn end(&mut self) -> Option<(u64, u64)> {
        let start = self.open();
        start.zip(self.0.take().map(|run| run.confirmed))
    }
}
