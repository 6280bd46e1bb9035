//! One stream's writer thread, and what its handles share.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringtrace_writer::{Command, Destination, Pump, Status};

use super::builder::{Options, WhenFull};
use super::feed::Feed;
use super::open::{Opened, process};
use crate::collect::live;
use crate::os::{self, PerProcess, lock};
use ringtrace_core::gate;
use ringtrace_core::record::local::registry;
use ringtrace_core::record::ring::RingConfig;

/// How long a dying process waits for a writer that gets nothing done...
pub(super) const STALL: Duration = Duration::from_secs(2);
/// ...and for one that is merely slow.
const PATIENCE: Duration = Duration::from_secs(20);

/// The stream that is running or being stopped. Locked only to read or replace it, so that an exit
/// never waits for this lock.
static CURRENT: PerProcess<Mutex<Option<Arc<Running>>>> = PerProcess::new(Mutex::default);

pub(super) fn current() -> Option<Arc<Running>> {
    lock(CURRENT.existing()?).clone()
}

pub(super) fn set_current(running: Option<Arc<Running>>) {
    let old = std::mem::replace(&mut *lock(CURRENT.get()), running);
    drop(old);
}

pub(super) struct Running {
    pub status: Arc<Status>,
    pub path: Option<PathBuf>,
    pub capacity: usize,
    generation: u32,
    commands: Sender<Command<Feed>>,
    thread: Mutex<Option<Receiver<io::Result<()>>>>,
    /// Gets a message once the trace has its header, and disconnects if that fails.
    started: Mutex<Receiver<()>>,
    /// Never has a message: it disconnects when the writer is done.
    done: Mutex<Receiver<()>>,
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
    /// Starts the writer thread, and has the rings follow `options`. No other stream is running.
    pub fn start(opened: Opened, options: &Options) -> io::Result<Self> {
        let Opened {
            destination,
            format,
            status,
            black_box,
            path,
        } = opened;
        let baseline = live::collector().reported_drops();
        let refusals = Arc::new(Refusals {
            baseline,
            count: AtomicU64::new(0),
            closing: Mutex::new(false),
        });
        let (commands, inbox) = channel();
        let (report_start, started) = sync_channel(1);
        let (finished, done) = channel::<()>();
        // An application's sink may block for ever, so only a file's first write is waited for.
        let waits = !matches!(destination, Destination::Pipe(_));
        let config = RingConfig {
            capacity: options.capacity,
            supply: black_box.clone().map(|black_box| black_box as _),
        };
        registry().set_ring_config(config);
        gate::next_epoch();
        let Options {
            min_duration,
            flush_interval,
            ..
        } = *options;
        #[cfg(feature = "tracing")]
        crate::layer::limits::set(min_duration, &options.slow_spans);

        let write = {
            let (status, refusals) = (Arc::clone(&status), Arc::clone(&refusals));
            move || {
                if !waits {
                    let _ = report_start.try_send(());
                }
                let mut pump = Pump::new(
                    Feed::new(black_box.clone()),
                    destination,
                    format,
                    process(),
                    min_duration,
                    status,
                );
                let opened = pump.open().and_then(|()| {
                    // What is already buffered is in rings that the black box does not have.
                    black_box.map_or(Ok(()), |black_box| {
                        pump.pass().and_then(|()| black_box.publish())
                    })
                });
                if waits && opened.is_err() {
                    return opened;
                }
                let _ = report_start.try_send(());
                ringtrace_writer::run(&mut pump, &inbox, flush_interval);
                let (feed, outcome) = pump.finish();
                refusals.reach(feed.collector.reported_drops());
                outcome
            }
        };
        let thread = os::spawn(c"ringtrace-writer", {
            let status = Arc::clone(&status);
            move || {
                let _finished = finished;
                catch_unwind(AssertUnwindSafe(write)).unwrap_or_else(|_| {
                    registry().backpressure.set_wake_writer(None);
                    Err(io::Error::other("the writer thread panicked"))
                        .inspect_err(|error| status.fail(error))
                })
            }
        });
        let thread = thread.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot start the writer thread: {error}"),
            )
        })?;
        Ok(Self {
            status,
            path,
            capacity: options.capacity,
            generation: os::fork_generation(),
            commands,
            thread: Mutex::new(Some(thread)),
            started: Mutex::new(started),
            done: Mutex::new(done),
            refusals,
        })
    }

    /// Waits until the writer has begun its trace, and then lets threads wait for it.
    pub fn await_start(&self, when_full: WhenFull) -> io::Result<()> {
        // Before any thread may wait: until the writer's own code runs, it would wait like any other.
        if lock(&self.started).recv().is_err() {
            self.join()?;
        }
        if when_full == WhenFull::Wait {
            let commands = self.commands.clone();
            let room = &registry().backpressure;
            room.set_wake_writer(Some(Box::new(move || drop(commands.send(Command::Poll)))));
            // An exit may have stopped the stream already.
            if *lock(&self.refusals.closing) {
                room.set_wake_writer(None);
            }
        }
        Ok(())
    }

    /// False in a forked child, which has a copy of this but neither its thread nor its locks.
    pub fn is_ours(&self) -> bool {
        self.generation == os::fork_generation()
    }

    /// Has the writer thread run `job`. The answer disconnects if the stream stops first.
    pub fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Pump<Feed>) -> T + Send + 'static,
    ) -> Receiver<T> {
        let (reply, answer) = sync_channel(1);
        let _ = self.commands.send(Command::Run(Box::new(move |pump| {
            drop(reply.send(job(pump)))
        })));
        answer
    }

    /// Tells the writer to make its last pass. Threads that wait for room give up.
    pub fn ask_to_stop(&self) {
        *lock(&self.refusals.closing) = true;
        registry().backpressure.set_wake_writer(None);
        let _ = self.commands.send(Command::Stop);
    }

    pub fn join(&self) -> io::Result<()> {
        let thread = lock(&self.thread).take();
        thread
            .and_then(|outcome| outcome.recv().ok())
            .unwrap_or(Ok(()))
    }

    /// Waits for an answer while the writer makes progress, and for a bounded time.
    pub fn wait_briefly<T>(&self, answer: &Receiver<T>) -> Result<T, RecvTimeoutError> {
        let start = Instant::now();
        let (mut progress, mut progressed) = (self.status.progress.get(), start);
        loop {
            match answer.recv_timeout(STALL / 20) {
                Err(RecvTimeoutError::Timeout)
                    if progressed.elapsed() < STALL && start.elapsed() < PATIENCE => {}
                outcome => return outcome,
            }
            if std::mem::replace(&mut progress, self.status.progress.get()) != progress {
                progressed = Instant::now();
            }
        }
    }

    /// Whether the writer finished within [`Running::wait_briefly`].
    pub fn finishes_soon(&self) -> bool {
        self.wait_briefly(&lock(&self.done)) != Err(RecvTimeoutError::Timeout)
    }

    /// Refused by a ring or lost in a failed write. It is up to date even while the sink blocks.
    pub fn dropped(&self) -> u64 {
        if self.is_ours() {
            let closing = lock(&self.refusals.closing);
            if !*closing {
                self.refusals.reach(registry().total_drops());
            }
        }
        self.refusals.count.load(Ordering::Relaxed) + self.status.lost.get()
    }
}
