//! A flight recorder's dumps on a panic, on a fatal signal, and on an operator's signal.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringtrace_writer::{FlightRecorder, Series, Source};

use super::builder::Options;
use super::open::dump_series;
use super::running;
use super::worker::{Patience, exit_deadline};
use crate::os::{self, PerProcess, lock};
use crate::profile::model::nanos;

/// The least time between two dumps of one trigger.
const GAP: Duration = Duration::from_secs(1);
/// An abort this soon after a panic's dump is the same crash.
const SAME_CRASH: Duration = Duration::from_millis(250);

static TRIGGERS: PerProcess<Mutex<Arc<Triggers>>> = PerProcess::new(Mutex::default);

/// Those of the latest stream.
#[derive(Default)]
pub(super) struct Triggers {
    crash: Option<Trigger>,
    signals: Vec<(i32, Trigger)>,
}

struct Trigger {
    series: Series,
    /// When its last dump ended, or when one that was put off is due.
    last_dump: Mutex<Option<Instant>>,
}

impl Triggers {
    /// Checks the paths.
    pub fn new(options: &Options) -> io::Result<Self> {
        let trigger = |path: &PathBuf| {
            dump_series(path).map(|series| Trigger {
                series,
                last_dump: Mutex::default(),
            })
        };
        let mut triggers = Self {
            crash: options.on_crash.as_ref().map(trigger).transpose()?,
            signals: Vec::new(),
        };
        for (signal, path) in &options.on_signals {
            triggers.signals.push((*signal, trigger(path)?));
        }
        Ok(triggers)
    }

    /// For good: a signal that an operator has been told to send must not kill the process later.
    pub fn take_signals(&self) -> io::Result<()> {
        self.signals
            .iter()
            .try_for_each(|(signal, _)| take_signal(*signal))
    }

    pub fn install(self) {
        static HOOKED: AtomicBool = AtomicBool::new(false);
        // A hook cannot be set during a panic. Relaxed: starts take turns.
        if self.crash.is_some()
            && !std::thread::panicking()
            && !HOOKED.swap(true, Ordering::Relaxed)
        {
            os::stay_loaded();
            let earlier = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                earlier(panic);
                if let Some(trigger) = &triggers().crash {
                    os::never_waiting(|| trigger.fire());
                }
            }));
        }
        let triggers = Arc::new(self);
        *lock(TRIGGERS.get()) = triggers;
    }
}

fn triggers() -> Arc<Triggers> {
    Arc::clone(&lock(TRIGGERS.get()))
}

#[cfg(feature = "signals")]
fn take_signal(signal: i32) -> io::Result<()> {
    crate::exit::on_signal(signal, |signal| {
        triggers()
            .signals
            .iter()
            .filter(|taken| taken.0 == signal)
            .for_each(|taken| taken.1.fire());
    })
}

#[cfg(not(feature = "signals"))]
fn take_signal(_: i32) -> io::Result<()> {
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "dump_on_signal() needs ringtrace's `signals` feature",
    ))
}

pub(super) fn on_fatal_signal(deadline: Instant) {
    if let Some(trigger) = &triggers().crash {
        let mut last_dump = lock(&trigger.last_dump);
        if last_dump.is_none_or(|last| last.elapsed() >= SAME_CRASH) {
            trigger.dump(&mut last_dump, deadline);
        }
    }
}

/// Comes before a stop. Answers the signals that have arrived, and waits for a panic's dump on another thread.
pub(super) fn settle() {
    #[cfg(all(feature = "signals", unix))]
    crate::exit::answer_signals();
    if let Some(trigger) = &triggers().crash {
        drop(lock(&trigger.last_dump));
    }
}

/// The same at the exit, which must not wait for ever for a dump that cannot be written.
pub(super) fn settle_by(deadline: Instant) {
    let triggers = triggers();
    if let Some(running) = running::current()
        && (triggers.crash.is_some() || !triggers.signals.is_empty())
        && let Ok(settled) = os::spawn(c"ringtrace-exit", settle)
    {
        let _ = Patience::new(&running.statuses, deadline).wait(&settled);
    }
}

impl Trigger {
    /// Dumps now, or if its last dump was less than [`GAP`] ago, when that has passed. A second caller waits for
    /// the first, so that it cannot end the process in the middle of the dump.
    fn fire(&self) {
        let (mut last_dump, now) = (lock(&self.last_dump), Instant::now());
        match (*last_dump, running::current()) {
            // The dump that was put off will show this too.
            (Some(due), _) if now < due => {}
            (Some(last), Some(running)) if now < last + GAP => {
                *last_dump = Some(last + GAP);
                let (series, delay) = (self.series.clone(), nanos(last + GAP - now));
                running.writer.ask(move |writer| {
                    let (recorder, source) = writer.sink::<FlightRecorder>()?;
                    recorder.dump_later(series, source.now() + delay);
                    Some(())
                });
            }
            _ => self.dump(&mut last_dump, exit_deadline()),
        }
    }

    /// The writer has until `deadline` to hand the window over.
    fn dump(&self, last_dump: &mut Option<Instant>, deadline: Instant) {
        let Some(running) = running::current() else {
            return;
        };
        let mut patience = Patience::new(&running.statuses, deadline);
        if let Ok(Some(dump)) = patience.wait(&running.ask_for_dump())
            && let series = self.series.clone()
            && let Err(error) = os::on_own_thread(move || dump.write_next(&series))
        {
            running.statuses[running.flight_recorder.unwrap_or(0)].fail(&error);
            os::say(error);
        }
        *last_dump = Some(Instant::now());
    }
}
