//! The writer: it makes passes from a source to its sinks, and decides when.

use std::any::Any;
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::{Event, FileSink, Fill, NamedThread, Notice, Reason, RecordKind, Sink, Source, Text};

/// The share of a ring that may fill between passes. The rest is slack for a late wake-up.
const TARGET_FILL: f64 = 0.125;
/// A sleep shorter than this takes longer than it is meant to.
const SHORTEST_SLEEP: Duration = Duration::from_micros(60);

/// What a writer's thread can be told. Never an event.
pub enum Command<S> {
    /// Make a pass now: someone is waiting for room, or has events.
    Poll,
    /// Runs between passes, and sends its own answer.
    Run(Job<S>),
    /// Ends [`Writer::run`].
    Stop,
}

type Job<S> = Box<dyn FnOnce(&mut Writer<S>) + Send>;

/// All that a writer's thread owns.
pub struct Writer<S> {
    /// Where the events come from.
    pub source: S,
    sinks: Sinks,
    /// When it last finished writing or sleeping.
    idle_since: Instant,
}

impl<S: Source> Writer<S> {
    /// A writer with no sinks yet.
    pub fn new(mut source: S) -> Self {
        source.notify(Notice::NextFile);
        Self {
            source,
            sinks: Sinks(Vec::new()),
            idle_since: Instant::now(),
        }
    }

    /// Adds a sink, between passes. It gets the events from the next pass on, also if its first commit fails.
    pub fn add(&mut self, mut sink: Box<dyn Sink>) -> io::Result<()> {
        // What has ended inside the spans that are open went elsewhere, or was not recorded.
        let mut has_open_spans = false;
        (self.source).open_spans(false, &mut |event| {
            has_open_spans |= !event.is_about_states()
        });
        if has_open_spans {
            sink.event(&Event::gap(self.source.now()));
        }
        let started = sink.commit(&mut self.source, Reason::Start);
        self.sinks.0.push(sink);
        self.idle_since = Instant::now();
        started
    }

    /// The sink of the type `T`, if there is one, and the source.
    pub fn sink<T: Sink>(&mut self) -> Option<(&mut T, &mut S)> {
        let mut sinks = self.sinks.0.iter_mut();
        let sink = sinks.find_map(|sink| (&mut **sink as &mut dyn Any).downcast_mut())?;
        Some((sink, &mut self.source))
    }

    /// Gives all that was recorded before the call to every sink. Returns the first error of their last commits.
    pub fn pass(&mut self, reason: Reason) -> io::Result<()> {
        for sink in &mut self.sinks.0 {
            sink.begin_pass(&mut self.source, reason);
        }
        self.source.begin_pass(reason);
        while !self.pull() {
            for sink in self.sinks.0.iter_mut().filter(|sink| sink.is_full()) {
                // The sink's status has the error.
                let _ = sink.commit(&mut self.source, Reason::Full);
            }
        }
        let mut outcome = Ok(());
        for sink in &mut self.sinks.0 {
            outcome = outcome.and(sink.commit(&mut self.source, reason));
        }
        self.sinks.0.retain(|sink| !sink.is_done());
        self.idle_since = Instant::now();
        outcome
    }

    fn pull(&mut self) -> bool {
        let began = Instant::now();
        // One file is the usual case, and gets a loop with no dynamic call in it.
        let alone = self.sinks.0.len() == 1;
        let is_done = match self.sink::<FileSink>().filter(|_| alone) {
            Some((file, source)) => source.pull(&mut file.batch),
            // Compiling the collector for a second type of sink would slow that build down.
            None if cfg!(ringtrace_injected) => unreachable!("`ringtrace run` has one file"),
            None => self.source.pull(&mut self.sinks),
        };
        self.source.notify(Notice::Delay(began.elapsed()));
        is_done
    }

    /// Makes passes until told to stop: every `interval`, and sooner while rings are filling.
    /// With `Duration::MAX`, only when told to. The caller makes the last pass.
    pub fn run(&mut self, commands: &Receiver<Command<S>>, interval: Duration) {
        let mut last_pass = Instant::now();
        let mut due = last_pass.checked_add(interval);
        loop {
            let command = match due {
                Some(due) => {
                    let left = due.saturating_duration_since(Instant::now());
                    let command = commands.recv_timeout(left);
                    self.source
                        .notify(Notice::Delay(due.max(self.idle_since).elapsed()));
                    self.idle_since = Instant::now();
                    command
                }
                None => commands.recv().map_err(RecvTimeoutError::from),
            };
            match command {
                Ok(Command::Stop) | Err(RecvTimeoutError::Disconnected) => return,
                Ok(Command::Run(job)) => job(self),
                Ok(Command::Poll) | Err(RecvTimeoutError::Timeout) => {
                    let started = Instant::now();
                    let _ = self.pass(Reason::Poll);
                    if due.is_some() {
                        due = started.checked_add(pause(
                            self.source.fill(),
                            started - last_pass,
                            interval,
                        ));
                    }
                    last_pass = started;
                }
            }
        }
    }
}

/// Several sinks as one.
struct Sinks(Vec<Box<dyn Sink>>);

impl Sink for Sinks {
    fn event(&mut self, event: &Event<'_>) {
        self.0.iter_mut().for_each(|sink| sink.event(event));
    }

    fn is_full(&self) -> bool {
        self.0.iter().any(|sink| sink.is_full())
    }

    fn filter(&mut self, count: u64) {
        self.0.iter_mut().for_each(|sink| sink.filter(count));
    }

    fn thread(&mut self, thread: NamedThread<'_>, is_new: bool) {
        self.0
            .iter_mut()
            .for_each(|sink| sink.thread(thread, is_new));
    }

    fn thread_ended(&mut self, tid: u32) {
        self.0.iter_mut().for_each(|sink| sink.thread_ended(tid));
    }

    fn record(&mut self, tid: u32, kind: RecordKind, name: Text<'_>, depth: u32, nanos: u64) {
        (self.0.iter_mut()).for_each(|sink| sink.record(tid, kind, name, depth, nanos));
    }
}

/// From the start of this pass to the next, given what came in over the last `period`.
fn pause(fill: Fill, period: Duration, interval: Duration) -> Duration {
    if fill.waiting >= TARGET_FILL {
        return Duration::ZERO;
    }
    let at_this_rate = Duration::try_from_secs_f64(period.as_secs_f64() * TARGET_FILL / fill.taken);
    // Slows down by steps, so that a lull in a burst does not buy a whole interval's sleep.
    let eased = period.saturating_mul(4);
    at_this_rate
        .unwrap_or(eased)
        .min(eased)
        .max(SHORTEST_SLEEP)
        .min(interval)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_follows_the_rate_within_the_interval() {
        let ms = Duration::from_millis;
        let pause = |taken, waiting, period| pause(Fill { taken, waiting }, period, ms(10));
        assert_eq!(pause(0.0, 0.0, ms(10)), ms(10));
        assert_eq!(pause(0.01, 0.0, ms(10)), ms(10));
        assert_eq!(pause(0.25, 0.0, ms(10)), ms(5));
        assert_eq!(pause(0.0, 0.0, ms(1)), ms(4));
        assert_eq!(pause(0.1, 0.5, ms(10)), Duration::ZERO);
    }
}
