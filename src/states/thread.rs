//! Follows one thread: by its switches if the kernel records them, and otherwise by its usage.

use std::sync::Arc;

use ringtrace_core::clock;
use ringtrace_core::record::track::Track;
use ringtrace_writer::chrome::state::{BLOCKED, LOST, PREEMPTED, RUNNING};

use super::budget::{Budget, Totals};
use super::switches::{Clock, Switch, Switches};
use super::timeline::Timeline;
use super::usage::{self, Usage};

pub(super) struct WatchedThread {
    pub track: Arc<Track>,
    pub timeline: Timeline,
    method: Method,
    budget: Budget,
    /// The switches out that have been followed.
    switches: u64,
}

enum Method {
    /// With the latest reading.
    Usage(Option<Usage>),
    /// The buffer is open, but the timeline still has to be estimated up to that moment.
    Opened(Switches, Option<Usage>),
    /// It is up to this reading. The next switch, or the lack of one, will tell the state that follows.
    Undecided(Switches, Usage),
    /// With the time of the latest switch.
    Switches(Switches, u64),
    Ended,
}

impl WatchedThread {
    /// If it `is_new`, its states begin when it got its track.
    pub fn new(track: Arc<Track>, is_new: bool) -> Self {
        let first = track.thread.first.filter(|_| is_new);
        Self {
            timeline: Timeline::new(track.id),
            method: Method::Usage(first.map(Usage::from)),
            budget: Budget::default(),
            switches: 0,
            track,
        }
    }

    /// Has the kernel record its switches, if it will.
    pub fn record_switches(&mut self) {
        if let Method::Usage(before) = self.method
            && let Some(switches) = self.if_alive(Switches::open)
        {
            (self.method, self.budget) = (Method::Opened(switches, before), Budget::default());
        }
    }

    /// Whether it has estimates, and has been calm enough for a while to do without.
    pub fn is_ready_for_switches(&mut self) -> bool {
        let Method::Usage(Some(Usage { time, cpu, .. })) = self.method else {
            return false;
        };
        let id = self.track.thread.id;
        // Without a count, it tries again and finds out.
        let switches = || usage::switches(id).unwrap_or(0);
        (self.budget).has_room(time, || {
            Some(Totals {
                time,
                switches: switches(),
                cpu,
            })
        })
    }

    /// Goes to estimates if it switches too often.
    fn keep_to_budget(&mut self, time: u64) {
        let (id, switches) = (self.track.thread.id, self.switches);
        let totals = || {
            Some(Totals {
                time,
                switches,
                cpu: usage::cpu_nanos(id)?,
            })
        };
        if matches!(self.method, Method::Switches(..)) && self.budget.is_exceeded(time, totals) {
            self.method = Method::Usage(self.if_alive(|id| Usage::read(id, None)));
            self.budget = Budget::default();
        }
    }

    /// What `ask` finds for the thread's id. Once the track has closed, that id may be another thread's.
    fn if_alive<T>(&self, ask: impl FnOnce(u64) -> Option<T>) -> Option<T> {
        let is_alive = || !self.track.is_closed();
        let answer = is_alive().then(|| ask(self.track.thread.id))?;
        answer.filter(|_| is_alive())
    }

    pub fn is_exact(&self) -> bool {
        !matches!(self.method, Method::Usage(_) | Method::Ended)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.method, Method::Ended) && self.timeline.ended.is_empty()
    }

    /// The thread's own last reading, if it has ended.
    fn last_usage(&self) -> Option<Usage> {
        let last = self.track.is_closed().then(|| self.track.thread.last());
        last.flatten().map(Usage::from)
    }

    fn estimate(&mut self, before: Option<Usage>) -> Option<Usage> {
        let now = self.if_alive(|id| Usage::read(id, before));
        let now = now.or_else(|| self.last_usage());
        if let Some((now, before)) = now.zip(before) {
            now.estimate(before, &mut self.timeline);
        }
        now.or(before)
    }

    /// Brings the timeline up to now, and with `is_last` ends it. Returns the share of the buffer that it took.
    pub fn look(&mut self, clock: Clock, is_last: bool) -> f64 {
        // First, so that all that follows covers the thread's whole life if it has ended.
        let is_closed = self.track.is_closed();
        let end = self.last_usage().map(|last| last.time);
        let mut taken = 0.0;
        self.method = match std::mem::replace(&mut self.method, Method::Ended) {
            Method::Usage(before) => Method::Usage(self.estimate(before)),
            Method::Opened(switches, before) => match self.estimate(before) {
                Some(now) => Method::Undecided(switches, now),
                None => Method::Usage(None),
            },
            Method::Undecided(mut switches, since) => {
                // The CPU time first: with no switch after it either, it has been in one state all along.
                let has_run = self.if_alive(usage::cpu_nanos) != Some(since.cpu);
                let mut state = Some(if has_run { RUNNING } else { BLOCKED });
                let mut latest = since.time;
                taken = switches.read(clock, |switch, time| {
                    if state.take().is_some() {
                        let before = if switch == Switch::In {
                            BLOCKED
                        } else {
                            RUNNING
                        };
                        self.timeline.enter(before, since.time, 0);
                    }
                    self.follow(switch, time, &mut latest, end);
                });
                if let Some(state) = state {
                    self.timeline.enter(state, since.time, 0);
                }
                Method::Switches(switches, latest)
            }
            Method::Switches(mut switches, mut latest) => {
                taken = switches.read(clock, |switch, time| {
                    self.follow(switch, time, &mut latest, end)
                });
                Method::Switches(switches, latest)
            }
            Method::Ended => return 0.0,
        };
        if is_closed || is_last {
            self.timeline.end(end.unwrap_or_else(clock::clock_nanos));
            self.method = Method::Ended;
        }
        self.keep_to_budget(clock.trace);
        taken
    }

    fn follow(&mut self, switch: Switch, time: u64, latest: &mut u64, end: Option<u64>) {
        let (state, time) = match switch {
            Switch::In => (RUNNING, time),
            Switch::Blocked => (BLOCKED, time),
            Switch::Preempted => (PREEMPTED, time),
            Switch::Lost => (LOST, *latest),
        };
        *latest = time.max(*latest);
        self.switches += u64::from(switch != Switch::In);
        if end.is_none_or(|end| *latest < end) {
            self.timeline.enter(state, *latest, 0);
        }
    }
}
