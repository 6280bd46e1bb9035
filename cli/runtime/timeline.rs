//! The `--trace` file: one stream, from the start of the program to its end, for which threads wait.
//!
//! `RINGTRACE` and `RINGTRACE_FILE` belong to the project's own copy of the library. This stream has:
//!
//! - `RINGTRACE_RUN_TRACE`: the file.
//! - `RINGTRACE_RUN_MIN_NANOS`: shorter calls are left out.
//!
//! Instrumented children inherit both, and put their process id in the trace's name.

use std::path::PathBuf;
use std::sync::{Arc, mpsc::channel};
use std::time::Duration;
use std::{fs, io};

use ringtrace_core::{gate, record::local::registry};

use crate::exit::{self, Ending};
use crate::os::{self, OnceBox, Subsystem, say};
use crate::stream::host::{self, HOST};
use crate::stream::ring_source::RingSource;
use crate::stream::worker::{Job, Patience, Worker, exit_deadline};
use crate::{Appender, Command, Destination, FileSink, Format, LockedFile, Pipe, Status, Writer};
use crate::{env, pid_path, same_run};

struct Timeline {
    writer: Worker<RingSource>,
    status: Arc<Status>,
    path: PathBuf,
    pid: u32,
}

static TIMELINE: OnceBox<Timeline> = OnceBox::new();

/// Starts the timeline, if the environment asks for one.
pub fn start() {
    let path = env::value("RINGTRACE_RUN_TRACE").and_then(|path| std::path::absolute(path).ok());
    if let Some(path) = path.map(|path| pid_path::expand(&path)) {
        let free = same_run::free_path(&path, false);
        same_run::tell_descendants();
        let started = stream_to(free).or_else(|error| match error.kind() {
            io::ErrorKind::ResourceBusy => stream_to(same_run::path_beside(&path, false)),
            _ => Err(error),
        });
        if let Err(error) = started {
            say(format_args!("no trace is written: {error}"));
        }
    }
}

fn stream_to(path: PathBuf) -> io::Result<()> {
    if (path.extension()).is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        return Err(io::Error::other("a live file cannot be a .gz"));
    }
    let shortest = env::value("RINGTRACE_RUN_MIN_NANOS");
    let shortest = shortest.and_then(|nanos| nanos.to_str()?.parse().ok());
    let shortest = Duration::from_nanos(shortest.unwrap_or(0));
    let (status, format) = (Arc::new(Status::new(HOST)), Format::of(&path));
    let file = LockedFile::for_new_trace(&path)?;
    let is_regular = file.is_regular();
    let destination = match is_regular {
        true => Destination::File(Appender::new(file, format, &status)),
        false => Destination::Pipe(Pipe::device(file, &status)),
    };
    let sink = FileSink::new(destination, format, host::process(), shortest, &status);
    let writer = Worker::start(Job {
        commands: channel(),
        status: Arc::clone(&status),
        interval: Duration::from_millis(10),
        awaits_first_write: is_regular,
        begin: move || {
            let mut writer = Writer::new(RingSource::new(None));
            let begun = writer.add(Box::new(sink));
            (writer, begun)
        },
        end: drop,
    })?;
    writer.await_start()?;

    let commands = writer.commands.clone();
    let wake = Box::new(move || drop(commands.send(Command::Poll)));
    registry().backpressure.set_wake_writer(Some(wake));
    TIMELINE.set(Timeline {
        writer,
        status,
        path,
        pid: os::pid(),
    });
    os::in_forked_child(Subsystem::Stream, abandon);
    exit::register(Subsystem::Stream, finish);
    // At exit this subsystem's hook is the last, so the line comes after the table.
    exit::register(Subsystem::Record, announce);
    gate::set_enabled(true);
    Ok(())
}

/// None in a forked child, which inherits the hooks but not the writer thread.
fn of_this_process() -> Option<&'static Timeline> {
    TIMELINE.get().filter(|timeline| timeline.pid == os::pid())
}

fn abandon() {
    gate::set_enabled(false);
    if let Some(timeline) = TIMELINE.get() {
        // SAFETY: this hook runs only in a forked child.
        unsafe { host::close_inherited(&timeline.status.descriptor, &timeline.status.fingerprint) };
    }
}

fn finish(_: Ending) {
    let Some(Timeline { writer, status, .. }) = of_this_process() else {
        return;
    };
    os::never_waiting(|| {
        gate::set_enabled(false);
        registry().backpressure.set_wake_writer(None);
        let _ = writer.commands.send(Command::Stop);
        let mut patience = Patience::new(std::slice::from_ref(status), exit_deadline());
        if !writer.finishes_within(&mut patience) {
            say("the trace's sink is not taking writes, so the trace is left unfinished");
        } else if let Err(error) = writer.join() {
            say(error);
        }
    });
}

fn announce(_: Ending) {
    exit::wait_for(Subsystem::Stream);
    if let Some(Timeline { status, path, .. }) = of_this_process()
        && status.error().is_none()
        && let Ok(file) = fs::metadata(path)
    {
        let (path, size) = (path.display(), format_bytes(file.len()));
        say(format_args!("trace written to {path} ({size})"));
    }
}

fn format_bytes(bytes: u64) -> String {
    let units = [("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];
    match units.iter().find(|(_, unit)| bytes as f64 >= *unit) {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => format!("{bytes} bytes"),
    }
}
