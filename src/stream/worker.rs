//! A thread that runs a [`Writer`].

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringtrace_core::record::local::registry;
use ringtrace_writer::{Command, Reason, Source, Status, Writer};

use crate::os::{self, lock};

/// How long a dying process waits for a writer that gets nothing done...
pub(super) const STALL: Duration = Duration::from_secs(2);
/// ...and for one that is merely slow.
const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Worker<S> {
    pub commands: Sender<Command<S>>,
    status: Arc<Status>,
    /// Gets a message once the writer's sinks have started, and disconnects if one fails to.
    started: Mutex<Receiver<()>>,
    /// Never has a message: it disconnects when the writer is done.
    done: Mutex<Receiver<()>>,
    outcome: Mutex<Option<Receiver<io::Result<()>>>>,
}

/// What a [`Worker`] is to do.
pub(crate) struct Job<S, Begin, End> {
    pub commands: (Sender<Command<S>>, Receiver<Command<S>>),
    pub status: Arc<Status>,
    pub interval: Duration,
    /// Whether the start waits for the first write, and fails with it. An application's sink may block for ever.
    pub awaits_first_write: bool,
    /// Makes the writer, and says how its first write went.
    pub begin: Begin,
    /// Gets the source after the last pass.
    pub end: End,
}

impl<S: Source + 'static> Worker<S> {
    pub fn start(
        job: Job<
            S,
            impl FnOnce() -> (Writer<S>, io::Result<()>) + Send + 'static,
            impl FnOnce(S) + Send + 'static,
        >,
    ) -> io::Result<Self> {
        let ((commands, inbox), status) = (job.commands, Arc::clone(&job.status));
        let (report_start, started) = sync_channel(1);
        let (finished, done) = channel::<()>();
        let write = move || {
            if !job.awaits_first_write {
                let _ = report_start.try_send(());
            }
            let (mut writer, begun) = (job.begin)();
            if job.awaits_first_write {
                begun?;
                let _ = report_start.try_send(());
            }
            writer.run(&inbox, job.interval);
            let outcome = writer.pass(Reason::Stop);
            (job.end)(writer.source);
            outcome
        };
        let outcome = os::spawn(c"ringtrace-writer", move || {
            let _finished = finished;
            catch_unwind(AssertUnwindSafe(write)).unwrap_or_else(|_| {
                registry().backpressure.set_wake_writer(None);
                Err(io::Error::other("the writer thread panicked"))
                    .inspect_err(|error| job.status.fail(error))
            })
        });
        let outcome = outcome.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot start the writer thread: {error}"),
            )
        })?;
        Ok(Self {
            commands,
            status,
            started: Mutex::new(started),
            done: Mutex::new(done),
            outcome: Mutex::new(Some(outcome)),
        })
    }

    pub fn await_start(&self) -> io::Result<()> {
        let started = lock(&self.started).recv();
        started.or_else(|_| self.join())
    }

    /// Has the thread run `job`. The answer disconnects if the stream stops first.
    pub fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Writer<S>) -> T + Send + 'static,
    ) -> Receiver<T> {
        let (reply, answer) = sync_channel(1);
        let job = move |writer: &mut Writer<S>| drop(reply.send(job(writer)));
        let _ = self.commands.send(Command::Run(Box::new(job)));
        answer
    }

    /// Asks for a flush, whose answer is the events that it wrote.
    pub fn flush(&self) -> Receiver<io::Result<usize>> {
        let status = Arc::clone(&self.status);
        self.ask(move |writer| {
            let before = status.written.get();
            writer.pass(Reason::Flush)?;
            Ok((status.written.get() - before) as usize)
        })
    }

    /// Waits for the thread's work to end. Only the first call gets its error.
    pub fn join(&self) -> io::Result<()> {
        let outcome = lock(&self.outcome).take();
        outcome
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

    /// Whether the writer finished within [`Worker::wait_briefly`].
    pub fn finishes_soon(&self) -> bool {
        self.wait_briefly(&lock(&self.done)) != Err(RecvTimeoutError::Timeout)
    }
}
