//! The flight recorder: the latest events, kept in memory as JSON lines until a dump is asked for.
//!
//! An event counts as written when a dump first holds it, and as filtered if it leaves the window,
//! or the stream stops, before any has.

mod dump;
mod watch;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use dump::Chunk;
pub use dump::Dump;
pub(crate) use dump::Line;
pub use watch::SlowSpan;
pub(crate) use watch::Watch;

use crate::batch::WRITE_BYTES;
use crate::{Batch, Buffer, Process, Source, Status, json, nanos};

/// The window is let go of in pieces of at most this share of its size.
const CHUNKS: usize = 16;

/// The destination that writes nothing.
pub struct FlightRecorder {
    window: u64,
    max_bytes: usize,
    status: Arc<Status>,
    /// Oldest first. A dump shares them, so that writing it does not hold up the writer thread.
    chunks: VecDeque<Arc<Chunk>>,
    bytes: usize,
    slow_spans: Vec<SlowSpan>,
    /// The automatic dump that is being written.
    dumping: Option<Receiver<io::Result<usize>>>,
    failure: Option<io::Error>,
}

impl FlightRecorder {
    /// Keeps the last `window` of events, within `max_bytes`, and dumps by itself for `slow_spans`.
    pub fn new(
        window: Duration,
        max_bytes: usize,
        slow_spans: Vec<SlowSpan>,
        status: &Arc<Status>,
    ) -> Self {
        Self {
            window: nanos(window),
            max_bytes,
            status: Arc::clone(status),
            chunks: VecDeque::new(),
            bytes: 0,
            slow_spans,
            dumping: None,
            failure: None,
        }
    }

    pub(crate) fn take_watch(&mut self) -> Watch {
        Watch::new(std::mem::take(&mut self.slow_spans), self.window)
    }

    pub(crate) fn chunk_bytes(&self) -> usize {
        (self.max_bytes / CHUNKS).min(WRITE_BYTES)
    }

    /// Takes the batch's events, and lets go of what is too old or too much.
    pub(crate) fn keep(&mut self, batch: &mut Batch, now: u64) {
        if let Some((lines, _)) = batch
            .flight
            .as_deref_mut()
            .filter(|(lines, _)| !lines.is_empty())
        {
            // An event ends the batch that it overfills. One that could never fit must not push out the rest.
            let mut len = batch.bytes.len();
            if let Some(large) = lines.pop_if(|line| line.len() > self.max_bytes / 4 * 3) {
                len -= large.len();
                self.status.filtered.add(large.weight());
            }
            let chunk = Chunk::new(&batch.bytes[..len], lines, &self.status);
            lines.clear();
            self.bytes += chunk.size();
            self.chunks.push_back(Arc::new(chunk));
        }
        let cutoff = now.saturating_sub(self.window);
        while let Some(oldest) = self
            .chunks
            .pop_front_if(|oldest| self.bytes > self.max_bytes || oldest.newest < cutoff)
        {
            self.bytes -= oldest.size();
        }
    }

    pub(crate) fn dump(&self, source: &mut impl Source, process: &Process) -> Dump {
        let mut open = Buffer::default();
        let mut encoder = json::Encoder::new(process.pid);
        source.open_spans(&mut |event| encoder.event(&mut open, event));
        Dump {
            chunks: self.chunks.iter().cloned().collect(),
            cutoff: source.now().saturating_sub(self.window),
            open,
            process: process.clone(),
        }
    }

    /// Starts a dump if a watched span has run too long. `last` says that no later pass will come.
    pub(crate) fn dump_if_slow(
        &mut self,
        watch: &mut Watch,
        source: &mut impl Source,
        process: &Process,
        last: bool,
    ) {
        let now = source.now();
        watch.look_at_open_spans(source, now, last);
        while self.dump_is_done(last) {
            let Some(series) = watch.due(now) else { break };
            let (dump, status) = (self.dump(source, process), Arc::clone(&self.status));
            let write = move || {
                dump.write_next(&series)
                    .inspect_err(|error| status.fail(error))
            };
            match self.status.spawn(c"ringtrace-dump", write) {
                Ok(thread) => self.dumping = Some(thread),
                Err(error) => self.status.fail(self.failure.insert(error)),
            }
        }
    }

    /// Whether no automatic dump is being written, after waiting for it if asked to.
    fn dump_is_done(&mut self, wait: bool) -> bool {
        let outcome = match &self.dumping {
            Some(dumping) if wait => dumping.recv().ok(),
            Some(dumping) => match dumping.try_recv() {
                Err(TryRecvError::Empty) => return false,
                outcome => outcome.ok(),
            },
            None => None,
        };
        if let Some(Err(error)) = outcome {
            self.failure = Some(error);
        }
        self.dumping = None;
        true
    }

    pub(crate) fn close(mut self) -> io::Result<()> {
        self.dump_is_done(true);
        self.failure.map_or(Ok(()), Err)
    }
}
