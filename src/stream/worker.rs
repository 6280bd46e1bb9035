//! A thread that runs a [`Writer`].

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringtrace_core::record::local::registry;
use ringtrace_writer::{Command, Reason, Source, Status, Writer};

use crate::exit::{self, PATIENCE, STALL};
use crate::os::{self, lock};

/// The answer to a flush: the count of events written, before its pass and after it.
pub(crate) type Flushed = io::Result<Range<u64>>;

pub(crate) struct Worker<S> {
    pub commands: Sender<Command<S>>,
    status: Arc<Status>,
    /// Gets a message once the writer's sinks have started, and disconnects if one fails to.
    started: Mutex<Receiver<()>>,
    /// Never has a message: it disconnects when the writer is done.
    done: Mutex<Receiver<()>>,
    /// The same for [`Worker::join`], whose wait must not keep the exit from `done`.
    ended: Mutex<Option<Receiver<()>>>,
    /// Not sent through `ended`: each further type of channel slows down the build of `ringtrace run`'s runtime.
    error: Arc<Mutex<Option<io::Error>>>,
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
        let error = Arc::new(Mutex::new(None));
        let report_error = Arc::clone(&error);
        let ended = os::spawn(c"ringtrace-writer", move || {
            let _finished = finished;
            let outcome = catch_unwind(AssertUnwindSafe(write)).unwrap_or_else(|_| {
                registry().backpressure.set_wake_writer(None);
                Err(io::Error::other("the writer thread panicked"))
                    .inspect_err(|error| job.status.fail(error))
            });
            *lock(&report_error) = outcome.err();
        });
        let ended = ended.map_err(|error| {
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
            ended: Mutex::new(Some(ended)),
            error,
        })
    }

    pub fn await_start(&self) -> io::Result<()> {
        let started = os::receive(&lock(&self.started));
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

    /// Asks for a flush.
    pub fn flush(&self) -> Receiver<Flushed> {
        let status = Arc::clone(&self.status);
        self.ask(move |writer| {
            let before = status.written.get();
            writer.pass(Reason::Flush)?;
            Ok(before..status.written.get())
        })
    }

    /// Waits for the answer to [`Worker::flush`]. If the thread has gone, its latest error is the answer.
    pub fn await_flush(&self, answer: &Receiver<Flushed>) -> Flushed {
        os::receive(answer).unwrap_or_else(|_| {
            let written = self.status.written.get();
            self.status.error().map_or(Ok(written..written), Err)
        })
    }

    /// Waits for the thread's work to end. Only the first call gets its error.
    pub fn join(&self) -> io::Result<()> {
        let Some(ended) = lock(&self.ended).take() else {
            return Ok(());
        };
        let _ = os::receive(&ended);
        lock(&self.error).take().map_or(Ok(()), Err)
    }

    /// Whether the writer finished before `patience` ran out.
    pub fn finishes_within(&self, patience: &mut Patience<'_>) -> bool {
        patience.wait(&lock(&self.done)) != Err(RecvTimeoutError::Timeout)
    }
}

/// When a process that begins to die now gives up on its trace.
pub(crate) fn exit_deadline() -> Instant {
    Instant::now() + PATIENCE
}

/// Limits any number of waits together: they go on while one of the sinks makes progress, up to a deadline.
pub(crate) struct Patience<'a> {
    sinks: &'a [Arc<Status>],
    deadline: Instant,
    /// The sum of the sinks' progress, and when it was last seen to move.
    progress: u64,
    progressed: Instant,
}

impl<'a> Patience<'a> {
    pub fn new(sinks: &'a [Arc<Status>], deadline: Instant) -> Self {
        Self {
            sinks,
            deadline,
            progress: 0,
            progressed: Instant::now(),
        }
    }

    pub fn wait<T>(&mut self, answer: &Receiver<T>) -> Result<T, RecvTimeoutError> {
        loop {
            match os::receive_within(answer, STALL / 20) {
                Err(RecvTimeoutError::Timeout) if self.lasts(Instant::now()) => {}
                outcome => return outcome,
            }
        }
    }

    fn lasts(&mut self, now: Instant) -> bool {
        let progress = self.sinks.iter().map(|sink| sink.progress.get()).sum();
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.progressed = now;
            exit::note_step();
        }
        now < self.deadline && now < self.progressed + STALL
    }
}

#[cfg(test)]
mod tests {
    use ringtrace_writer::{Destination, FileSink, Format, Pipe, queue};

    use super::*;
    use crate::stream::host::process;

    #[test]
    fn patience_lasts_while_any_sink_makes_progress_and_until_the_deadline() {
        let sinks = [Arc::default(), Arc::default()];
        let (_, source) = queue(channel().0, &sinks[1], false, &Arc::default());
        let mut second = Writer::new(source);
        let pipe = Destination::Pipe(Pipe::new(Box::new(io::sink())));
        let file = FileSink::new(pipe, Format::Json, process(), Duration::ZERO, &sinks[1]);
        second.add(Box::new(file)).unwrap();

        let start = Instant::now();
        let mut patience = Patience::new(&sinks, start + 3 * STALL);
        let mut after_a_write = |patience: &mut Patience<'_>, stalls| {
            second.pass(Reason::Request).unwrap();
            patience.lasts(start + stalls * STALL)
        };
        assert!(after_a_write(&mut patience, 1));
        assert!(!patience.lasts(start + 2 * STALL));
        assert!(after_a_write(&mut patience, 2));
        assert!(!after_a_write(&mut patience, 3));
    }
}
