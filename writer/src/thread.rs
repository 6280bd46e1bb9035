//! The writer thread's loop: when to make a pass.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::{Fill, Pump, Source};

/// The share of a ring that may fill between passes. The rest is slack for a late wake-up.
const TARGET_FILL: f64 = 0.125;
/// A sleep shorter than this takes longer than it is meant to.
const SHORTEST_SLEEP: Duration = Duration::from_micros(60);

/// Work for the writer thread, which sends its own answer.
pub type Job<S> = Box<dyn FnOnce(&mut Pump<S>) + Send>;

/// What the writer thread can be told. Never an event.
pub enum Command<S> {
    /// A thread is waiting for room.
    Poll,
    /// Runs between passes.
    Run(Job<S>),
    /// Ends [`run`].
    Stop,
}

/// Makes passes until told to stop: every `interval`, and sooner while rings are filling.
/// With `Duration::MAX`, only when told to.
pub fn run<S: Source>(pump: &mut Pump<S>, commands: &Receiver<Command<S>>, interval: Duration) {
    let mut last_pass = Instant::now();
    let mut due = last_pass.checked_add(interval);
    loop {
        let command = match due {
            Some(due) => commands.recv_timeout(due.saturating_duration_since(Instant::now())),
            None => commands.recv().map_err(RecvTimeoutError::from),
        };
        match command {
            Ok(Command::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            Ok(Command::Run(job)) => job(pump),
            Ok(Command::Poll) | Err(RecvTimeoutError::Timeout) => {
                let started = Instant::now();
                pump.poll();
                if due.is_some() {
                    let sleep = pause(pump.source().fill(), started - last_pass, interval);
                    due = started.checked_add(sleep);
                }
                last_pass = started;
            }
        }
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
