//! A flight recorder's dumps on a panic, on a fatal signal, and on an operator's signal.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringtrace_writer::Series;

use super::builder::Options;
use super::open::dump_series;
use super::running;
use super::worker::{Patience, exit_deadline};
use crate::os::{self, PerProcess, lock};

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
                on_crash(GAP, exit_deadline());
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
            .for_each(|taken| taken.1.fire(GAP, exit_deadline()));
    })
}

#[cfg(not(feature = "signals"))]
fn take_signal(_: i32) -> io::Result<()> {
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "dump_on_signal() needs ringtrace's `signals` feature",
    ))
}

fn on_crash(gap: Duration, deadline: Instant) {
    if let Some(trigger) = &triggers().crash {
        os::never_waiting(|| trigger.fire(gap, deadline));
    }
}

pub(super) fn on_fatal_signal(deadline: Instant) {
    on_crash(SAME_CRASH, deadline);
}

impl Trigger {
    /// Dumps, unless its last dump ended within `gap`. A second caller waits for the first, so that
    /// it cannot end the process in the middle of the dump. The writer has until `deadline` to hand it over.
    fn fire(&self, gap: Duration, deadline: Instant) {
        let mut last_dump = lock(&self.last_dump);
        let Some(running) =
            running::current().filter(|_| last_dump.is_none_or(|last| last.elapsed() >= gap))
        else {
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
