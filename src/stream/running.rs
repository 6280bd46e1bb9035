//! One stream's threads, and what its handles share.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringtrace_core::gate;
use ringtrace_core::record::DEFAULT_BUFFER_LIMIT;
use ringtrace_core::record::local::registry;
use ringtrace_core::record::ring::RingConfig;
use ringtrace_writer::{
    Command, Dump, FlightRecorder, QueueSource, Reason, Sink, Status, Writer, queue,
};

use super::builder::{Options, WhenFull};
use super::open::{Opened, Speed};
use super::ring_source::RingSource;
use super::worker::{Flushed, Job, Patience, Worker};
use crate::collect::live;
use crate::heap::events::HeapEvents;
use crate::os::{self, PerProcess, lock};
use crate::states::ThreadStates;

/// The stream that is running or being stopped. Locked only to read or replace it, so that an exit
/// never waits for this lock.
static CURRENT: PerProcess<Mutex<Option<Arc<Running>>>> = PerProcess::new(Mutex::default);

pub(super) fn current() -> Option<Arc<Running>> {
    lock(CURRENT.existing()?).clone()
}

/// The same, unless it is only for the socket's clients.
pub(super) fn programs_own() -> Option<Arc<Running>> {
    current().filter(|running| !running.is_for_clients)
}

pub(super) fn set_current(running: Option<Arc<Running>>) {
    let old = std::mem::replace(&mut *lock(CURRENT.get()), running);
    drop(old);
}

pub(super) struct Running {
    /// For each sink, in the order in which they were given.
    pub statuses: Vec<Arc<Status>>,
    /// The [`identity`](super::open::identity) of each file.
    pub paths: Vec<PathBuf>,
    pub capacity: usize,
    /// The thread that empties the rings.
    pub writer: Worker<RingSource>,
    /// A thread for each sink that is behind a queue.
    queued: Arc<[Worker<QueueSource>]>,
    /// Tells the queues that the stream is stopping.
    stopping: Arc<AtomicBool>,
    /// Which of the sinks is a flight recorder.
    pub flight_recorder: Option<usize>,
    /// It runs only for the clients of the socket, and is none of the program's.
    pub is_for_clients: bool,
    /// The category list of each client.
    #[cfg(unix)]
    pub clients: Mutex<Vec<String>>,
    first_is_queued: bool,
    generation: u32,
    refusals: Arc<Refusals>,
}

/// The events that rings refused, as one stream counts them.
struct Refusals {
    /// Those that were reported before it began.
    baseline: u64,
    /// The highest count that has been seen.
    count: AtomicU64,
    /// The last pass is on its way. It reports at least all that were refused until now, and what is
    /// refused later may be left to the next reader.
    closing: Mutex<bool>,
}

impl Refusals {
    fn reach(&self, total: u64) {
        self.count
            .fetch_max(total - self.baseline, Ordering::Relaxed);
    }
}

impl Running {
    /// Starts the threads, and has the rings follow `options`. No other stream is running.
    pub fn start(opened: Vec<Opened>, options: &Options) -> io::Result<Self> {
        let statuses: Vec<_> = opened.iter().map(|sink| Arc::clone(&sink.status)).collect();
        let paths = opened.iter().filter_map(|sink| sink.path.clone()).collect();
        let flight_recorder = opened.iter().position(|sink| sink.speed == Speed::Memory);
        let is_for_clients = opened[0].speed == Speed::Discards;
        let has_file =
            (opened.iter()).any(|sink| matches!(sink.speed, Speed::Disk | Speed::Unknown));
        let black_box = opened[0].black_box.clone();
        // A sink that is alone needs no queue, since it can delay no other. A file with a black box cannot
        // have one: a record may leave its ring only after it has been written to that file (rule 12).
        let several = opened.len() > 1;
        let is_queued =
            |sink: &Opened| several && sink.speed != Speed::Memory && sink.black_box.is_none();
        let first_is_queued = is_queued(&opened[0]);
        let awaits_first_write = several || opened[0].speed != Speed::Unknown;
        let stopping = Arc::default();
        let mut queued = Vec::new();
        let mut sinks = Vec::new();
        for sink in opened {
            sinks.push(if is_queued(&sink) {
                let (queue, worker) = behind_queue(sink, options, &stopping)?;
                queued.push(worker);
                queue
            } else {
                sink.sink
            });
        }

        let refusals = Arc::new(Refusals {
            baseline: live::collector().reported_drops(),
            count: AtomicU64::new(0),
            closing: Mutex::new(false),
        });
        registry().set_ring_config(RingConfig {
            capacity: options.capacity,
            supply: black_box.clone().map(|black_box| black_box as _),
        });
        gate::next_epoch();
        let queued: Arc<[_]> = queued.into();
        let others = Arc::clone(&queued);
        let (thread_states, stacks) = (options.thread_states, options.stacks);
        let begin = move || {
            // If a queued sink fails to start, this writer must fail too, before a pass empties the rings.
            let started = others.iter().try_for_each(Worker::await_start);
            let mut source = RingSource::new(black_box.clone());
            source.is_for_clients = is_for_clients;
            source.heap = HeapEvents::new(has_file);
            if thread_states || stacks {
                source.states =
                    ThreadStates::new(stacks, &mut |lack| os::say(format_args!("{lack}")))
                        .map(ThreadStates::watching_wakes);
                source.collector.meet_new_tracks();
                (source.states.iter_mut())
                    .for_each(|states| states.look(source.collector.readers(), false));
            }
            let mut writer = Writer::new(source);
            let mut begun =
                started.and_then(|()| sinks.into_iter().try_for_each(|sink| writer.add(sink)));
            if let Some(black_box) = black_box {
                // What is already buffered is in rings that the black box does not have.
                begun = (begun.and_then(|()| writer.pass(Reason::Request)))
                    .and_then(|()| black_box.publish());
            }
            (writer, begun)
        };
        let counted = Arc::clone(&refusals);
        let writer = Worker::start(Job {
            commands: channel(),
            status: Arc::clone(&statuses[0]),
            interval: options.flush_interval,
            awaits_first_write,
            begin,
            end: move |source: RingSource| counted.reach(source.collector.reported_drops()),
        })?;
        Ok(Self {
            statuses,
            paths,
            capacity: options.capacity,
            writer,
            queued,
            stopping,
            flight_recorder,
            is_for_clients,
            #[cfg(unix)]
            clients: Mutex::default(),
            first_is_queued,
            generation: os::fork_generation(),
            refusals,
        })
    }

    /// Waits until the traces have begun, and then lets threads wait for the writer.
    pub fn await_start(&self, when_full: WhenFull) -> io::Result<()> {
        // Waiting is turned on only after this. A new thread allocates before it is marked as the library's,
        // so with a global allocator that records, the writer could wait for room that only it can make.
        self.writer.await_start()?;
        if when_full == WhenFull::Wait {
            let (commands, backpressure) = (self.writer.commands.clone(), &registry().backpressure);
            backpressure
                .set_wake_writer(Some(Box::new(move || drop(commands.send(Command::Poll)))));
            // An exit may have stopped the stream already.
            if *lock(&self.refusals.closing) {
                backpressure.set_wake_writer(None);
            }
        }
        Ok(())
    }

    /// False in a forked child, which has a copy of this but neither its threads nor its locks.
    pub fn is_ours(&self) -> bool {
        self.generation == os::fork_generation()
    }

    /// Completes a flush that the writer has been asked for: the queues go next. Returns the events that the
    /// first sink wrote.
    pub fn await_flush(&self, answer: &Receiver<Flushed>) -> io::Result<usize> {
        let direct = self.writer.await_flush(answer);
        let answers: Vec<_> = self.queued.iter().map(Worker::flush).collect();
        let mut outcomes: Vec<_> = (self.queued.iter().zip(&answers))
            .map(|(worker, answer)| worker.await_flush(answer))
            .collect();
        let direct_at = usize::from(self.first_is_queued);
        outcomes.insert(direct_at, direct);
        let written = outcomes.into_iter().collect::<io::Result<Vec<_>>>()?;
        // A queued sink begins to write during the pass over the rings, so the count starts before that.
        Ok(written[0].end.saturating_sub(written[direct_at].start) as usize)
    }

    /// Asks for a pass and then the flight recorder's window, if the stream has one.
    pub fn ask_for_dump(&self) -> Receiver<Option<Dump>> {
        self.writer.ask(|writer| {
            let _ = writer.pass(Reason::Request);
            let (recorder, source) = writer.sink::<FlightRecorder>()?;
            Some(recorder.dump(source))
        })
    }

    /// Tells the writer to make its last pass. Threads that wait for room give up, and the writer waits for no queue.
    pub fn ask_to_stop(&self) {
        *lock(&self.refusals.closing) = true;
        // Relaxed: the command below orders it before the last pass.
        self.stopping.store(true, Ordering::Relaxed);
        registry().backpressure.set_wake_writer(None);
        let _ = self.writer.commands.send(Command::Stop);
    }

    pub fn join(&self) -> io::Result<()> {
        let outcomes: Vec<_> = [self.writer.join()]
            .into_iter()
            .chain(self.queued.iter().map(Worker::join))
            .collect();
        outcomes.into_iter().collect()
    }

    /// Whether every sink finished by `deadline`. It gives up sooner if none makes progress.
    pub fn finishes_by(&self, deadline: Instant) -> bool {
        let patience = &mut Patience::new(&self.statuses, deadline);
        self.writer.finishes_within(patience)
            && (self.queued.iter()).all(|worker| worker.finishes_within(patience))
    }

    /// The events that rings have refused. It is up to date even while a sink blocks.
    pub fn refused(&self) -> u64 {
        if self.is_ours() {
            let closing = lock(&self.refusals.closing);
            if !*closing {
                self.refusals.reach(registry().total_drops());
            }
        }
        self.refusals.count.load(Ordering::Relaxed)
    }
}

/// Gives a sink a thread of its own, and returns the queue that leads there.
fn behind_queue(
    opened: Opened,
    options: &Options,
    stopping: &Arc<AtomicBool>,
) -> io::Result<(Box<dyn Sink>, Worker<QueueSource>)> {
    let commands = channel();
    let (mut queue, source) = queue(
        commands.0.clone(),
        &opened.status,
        options.when_full == WhenFull::Wait,
        stopping,
    );
    if opened.rotates {
        queue.set_rotating();
    }
    if options.capacity >= DEFAULT_BUFFER_LIMIT && !options.black_box {
        queue.give_grace();
    }
    let worker = Worker::start(Job {
        commands,
        status: opened.status,
        interval: Duration::MAX,
        awaits_first_write: opened.speed != Speed::Unknown,
        begin: move || {
            let mut writer = Writer::new(source);
            let begun = writer.add(opened.sink);
            (writer, begun)
        },
        end: drop,
    })?;
    Ok((Box::new(queue), worker))
}
