//! The threads' stacks as events. The sampler's sightings come through a [`feed`], and are named here on the writer thread. Each
//! thread has a row with a [`slice`] for each stack, and another for its [`stalls`].

mod feed;
mod slice;
mod stalls;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use ringtrace_core::record::wakes::Watcher;
use ringtrace_stacks::inside::{Call, Seen, Sighting, wakes};
use ringtrace_writer::chrome::state::{BLOCKED, RESOLUTION, RUNNING};
use ringtrace_writer::stack::{CALL, CPU, FUTEX, STACK, STALL, STATE, WAKING, WEIGHT, Worker};
use ringtrace_writer::{Arg, Event, Kind, Sink, UNTRACKED, Value};

use super::switches::Clock;
use crate::collect::reader::Reader;
use feed::Feed;
use slice::{Row, Slice};
use stalls::Stalls;

pub(super) struct Stacks {
    feed: Feed,
    wakes: Option<Watcher>,
    /// By the system's number.
    threads: BTreeMap<u64, Thread>,
    ended: VecDeque<Slice>,
    /// When stacks were lost, and how many.
    lost: Option<(u64, u64)>,
    /// Counts the files, each of which needs the rows' names.
    file: u64,
}

struct Thread {
    /// For its stacks, and for its stalls.
    rows: [Arc<Row>; 2],
    /// Where its last slice ends.
    reached: u64,
    /// Where it is blocked, and in which task.
    blocked: Option<(Slice, Option<String>)>,
    stalls: Stalls,
}

impl Thread {
    fn stall(&self, start: u64, end: Option<u64>) -> Slice {
        Slice {
            row: Arc::clone(&self.rows[1]),
            name: STALL.into(),
            start,
            end,
            args: Vec::new(),
        }
    }

    /// Notes a change of its stalls.
    fn update(
        &mut self,
        ended: &mut VecDeque<Slice>,
        change: impl FnOnce(&mut Stalls) -> Option<(u64, u64)>,
    ) {
        let stall = change(&mut self.stalls);
        ended.extend(stall.map(|(start, end)| self.stall(start, Some(end))));
    }

    /// It was blocked until `end`, and at most `resolution` longer.
    fn unblock(&mut self, end: u64, resolution: u64, ended: &mut VecDeque<Slice>) {
        if let Some((mut slice, _)) = self.blocked.take() {
            self.reached = end.max(slice.start);
            slice.end = Some(self.reached);
            slice.args.push(Arg {
                key: RESOLUTION,
                value: Value::count(resolution),
            });
            ended.push_back(slice);
        }
    }

    fn finish(mut self, time: u64, ended: &mut VecDeque<Slice>) {
        self.unblock(time, 0, ended);
        self.update(ended, Stalls::end);
    }
}

impl Stacks {
    pub fn new(complain: &mut dyn FnMut(String)) -> io::Result<Self> {
        Ok(Self {
            feed: Feed::new(complain)?,
            wakes: None,
            threads: BTreeMap::new(),
            ended: VecDeque::new(),
            lost: None,
            file: 1,
        })
    }

    pub fn watch_wakes(&mut self) {
        self.wakes = Some(Watcher::new(wakes::task_is_woken));
    }

    /// Takes in all that the sampler has seen. A wait that is under way at the last look stays open, as a span would.
    pub fn look(&mut self, readers: &[Reader], clock: Clock, is_last: bool) {
        for (os_tid, thread) in self
            .threads
            .iter_mut()
            .filter(|it| it.1.stalls.is_running())
        {
            let track = readers.iter().rfind(|it| it.track.thread.id == *os_tid);
            thread.update(&mut self.ended, |stalls| {
                stalls.confirm(track.map(|it| &it.state))
            });
        }
        let queue = self.feed.take();
        if queue.lost > 0 {
            self.lost.get_or_insert((clock.trace, 0)).1 += queue.lost;
        }
        queue
            .sightings
            .into_iter()
            .for_each(|it| self.add(it, clock));
        for thread in self.threads.values_mut() {
            if let Some((slice, Some(task))) = &thread.blocked {
                let stall = thread.stalls.see(Some(task), slice.start, clock.trace);
                thread.update(&mut self.ended, |_| stall);
            }
            if is_last {
                thread.update(&mut self.ended, Stalls::end);
            }
        }
    }

    fn add(
        &mut self,
        Sighting {
            tid,
            thread: name,
            time,
            seen,
        }: Sighting,
        clock: Clock,
    ) {
        let (os_tid, time, ended) = (tid as u64, clock.to_trace(time), &mut self.ended);
        let known = self.threads.get_mut(&os_tid);
        let text = |key, text: &str| {
            Some(Arg {
                key,
                value: text.into(),
            })
        };
        let number = |key, number: Option<u64>| {
            number.map(|it| Arg {
                key,
                value: Value::count(it),
            })
        };
        let blocked = |call: Call| [text(CALL, call.name), number(FUTEX, call.futex)];
        let (stack, state, weight, more) = match &seen {
            Seen::Running(stack, weight, cpu) => (
                stack,
                RUNNING,
                Some(*weight),
                [number(CPU, (*cpu).try_into().ok()), None],
            ),
            Seen::Napping(stack, weight, call) => (stack, BLOCKED, Some(*weight), blocked(*call)),
            Seen::Blocked(stack, call) => (stack, BLOCKED, None, blocked(*call)),
            Seen::Waking(stack, futex) => (stack, WAKING, None, [number(FUTEX, *futex), None]),
            Seen::Unblocked(resolution) => {
                return known
                    .into_iter()
                    .for_each(|it| it.unblock(time, *resolution, ended));
            }
            Seen::Ended => {
                return self
                    .threads
                    .remove(&os_tid)
                    .into_iter()
                    .for_each(|it| it.finish(time, ended));
            }
        };
        let thread = self.threads.entry(os_tid).or_insert_with(|| Thread {
            rows: ["stacks", "stalls"].map(|it| Row::new(os_tid, format!("{name}: {it}"))),
            reached: 0,
            blocked: None,
            stalls: Stalls::default(),
        });
        let (name, stack, task) = self.feed.with_names(stack, |stack| {
            let is_busy = stack.worker(state == BLOCKED) == Some(Worker::Busy);
            let task = is_busy.then(|| {
                stack
                    .suspects()
                    .next_back()
                    .map_or("", |it| it.name)
                    .to_owned()
            });
            (
                stack.place().map_or("unknown", |it| it.name).to_owned(),
                stack.text(),
                task,
            )
        });
        // Viewers misplace slices that touch.
        let start = time
            .saturating_sub(weight.unwrap_or(0))
            .max(thread.reached + 1);
        let stack = Some(Arg {
            key: STACK,
            value: Value::Str(stack),
        });
        let args = [text(STATE, state), number(WEIGHT, weight)]
            .into_iter()
            .chain(more)
            .chain([stack]);
        let mut slice = Slice {
            row: Arc::clone(&thread.rows[0]),
            name,
            start,
            end: None,
            args: args.flatten().collect(),
        };
        thread.reached = time.max(start);
        if state != WAKING {
            thread.update(ended, |stalls| stalls.see(task.as_deref(), time, time));
        }
        if let Seen::Blocked(..) = seen {
            thread.blocked = Some((slice, task));
        } else {
            slice.end = Some(thread.reached);
            ended.push_back(slice);
        }
    }

    /// False if the sink filled up first.
    pub fn pull(&mut self, sink: &mut impl Sink) -> bool {
        if let Some((time, count)) = self.lost.take_if(|_| !sink.is_full()) {
            sink.event(&Event::new(Kind::LostStates(count), UNTRACKED, time));
        }
        let mut last_row = None;
        while !sink.is_full()
            && let Some(slice) = self.ended.pop_front()
        {
            if last_row.replace(slice.event().tid) != Some(slice.event().tid) {
                sink.thread(slice.row.thread(), slice.row.name_in(self.file));
            }
            sink.event(&slice.event());
        }
        self.ended.is_empty()
    }

    /// Shows where each thread is blocked, and the stalls that are under way.
    pub fn show_open(&self, all_names: bool, visit: &mut dyn FnMut(&Event<'_>)) {
        for thread in self.threads.values() {
            let stall = thread.stalls.open().map(|start| thread.stall(start, None));
            for slice in thread.blocked.iter().map(|it| &it.0).chain(&stall) {
                if all_names || !slice.row.is_named_in(self.file) {
                    slice.row.thread().announce(&mut *visit);
                }
                visit(&slice.event());
            }
        }
    }

    pub fn forget_names(&mut self) {
        self.file += 1;
    }
}
