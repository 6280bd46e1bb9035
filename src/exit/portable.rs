//! Signals off Unix: Ctrl-C on Windows, and nothing elsewhere.

use std::io;

#[cfg(windows)]
pub(super) fn arm() -> io::Result<()> {
    crate::os::stay_loaded();
    match ctrlc::try_set_handler(interrupted) {
        // The handler in place is the application's, or this one.
        Ok(()) | Err(ctrlc::Error::MultipleHandlers) => Ok(()),
        Err(error) => Err(io::Error::other(format!("cannot handle Ctrl-C: {error}"))),
    }
}

#[cfg(windows)]
fn interrupted() {
    use std::sync::atomic::Ordering;
    use std::time::{Duration, Instant};

    use super::hooks::{self, Ending, PATIENCE, PROGRESS};

    const SIGINT: i32 = 2;
    const STATUS_CONTROL_C_EXIT: u32 = 0xC000_013A;

    let (progress, start) = (PROGRESS.get(), Instant::now());
    progress.signal.store(SIGINT, Ordering::SeqCst);
    for slot in hooks::registered() {
        let run = move || hooks::run(slot, Ending::Signal(SIGINT));
        let _ = crate::os::spawn(c"ringtrace-exit", run);
    }
    while start.elapsed() < PATIENCE && !hooks::registered().all(|slot| progress.has_finished(slot))
    {
        std::thread::sleep(Duration::from_millis(1));
    }
    std::process::exit(STATUS_CONTROL_C_EXIT.cast_signed());
}

#[cfg(not(windows))]
pub(super) fn arm() -> io::Result<()> {
    Ok(())
}

pub(crate) fn on_signal(signal: i32, _hook: fn(i32)) -> io::Result<()> {
    let message = format!("cannot take signal {signal}: that needs Unix");
    Err(io::Error::new(io::ErrorKind::Unsupported, message))
}
