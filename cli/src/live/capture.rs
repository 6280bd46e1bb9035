//! `ringtrace capture`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtrace::__private::parse_duration;
use ringtrace::__private::socket::{Action, Request};
use ringtrace_writer::Access;

use super::connection::{self, Connection, PATIENCE};
use super::termination::Termination;
use crate::open::Viewer;
use crate::output;
use crate::terminal::{self, counted, say};
use ringtrace_trace::spans::{Threads, Window};
use ringtrace_trace::spool::temp_file_failure;
use ringtrace_trace::{Input, Members, TraceEvent};

/// Record a running program for a while. With no PID, list the programs that listen
#[derive(clap::Args)]
#[command(after_help = "\
The program must have called ringtrace::listen(), or init_from_env() with RINGTRACE_LISTEN=1.

Examples:
  ringtrace capture
  ringtrace capture 4711 --for 5s -o now.json --stacks
  ringtrace capture 4711 --recent --open")]
pub struct Args {
    /// The program's process id
    pid: Option<u32>,
    /// How long to record [default: until Ctrl-C, SIGTERM or SIGHUP]
    #[arg(long = "for", value_name = "TIME", value_parser = parse_duration)]
    length: Option<Duration>,
    /// The trace: .json or .pftrace, with .gz to compress; - for standard output [default: capture-PID.json]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Only these categories, as in `io,db,-db.pool`
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    categories: Option<String>,
    /// Leave out shorter spans
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    min_duration: Option<Duration>,
    /// Record when threads run, block and are preempted
    #[arg(long)]
    thread_states: bool,
    /// Record the threads' stacks too. The program needs ringtrace's feature `stacks`
    #[arg(long)]
    stacks: bool,
    /// Take the window of the program's flight recorder instead
    #[arg(long, conflicts_with_all = ["length", "categories", "min_duration", "thread_states", "stacks"])]
    recent: bool,
    #[command(flatten)]
    viewer: Viewer,
}

pub fn run(args: &Args) -> Result<()> {
    let Some(pid) = args.pid else {
        return connection::list();
    };
    let path = args
        .output
        .clone()
        .unwrap_or_else(|| format!("capture-{pid}.json").into());
    anyhow::ensure!(
        !args.viewer.open || path != Path::new("-"),
        "--open needs a file, not standard output"
    );
    output::check_path(&path, &[])?;
    let termination = Termination::catch()?;
    // First, so that a bad path costs no recording.
    drop(output::create(
        &path,
        Access::default(),
        Members::default(),
    )?);
    terminal::catch_interrupt();
    let request = Request {
        action: if args.recent {
            Action::Recent
        } else {
            Action::Capture
        },
        categories: args.categories.clone().unwrap_or_default(),
        min_duration: args.min_duration.unwrap_or_default(),
        thread_states: args.thread_states,
        stacks: args.stacks,
    };
    let mut connection = Connection::open(pid, &request)?;
    let access = connection.is_private.then_some(Access::PRIVATE);
    let mut trace = output::create(&path, access.unwrap_or_default(), Members::default())?;
    connection.notes.iter().for_each(|note| say(note));
    let name = format!("{} ({pid})", connection.name);
    match args.length {
        _ if args.recent => {}
        Some(length) => say(&format!("recording {name} for {length:?}")),
        None => say(&format!("recording {name} until Ctrl-C")),
    }
    let (began, length) = (
        Instant::now(),
        args.recent.then_some(Duration::ZERO).or(args.length),
    );
    let is_time = || termination.has_come() || length.is_some_and(|it| began.elapsed() >= it);
    let (received, was_asked) = receive(&mut connection, is_time)?;

    let (mut threads, mut window) = (Threads::default(), Window::default());
    let findings =
        Input::of_file(&name, received).read("saving", &mut |event: &TraceEvent<'_>| {
            threads.note(event);
            window.note(event);
            trace.push(event)
        })?;
    let is_complete = window.is_dump && findings.flaws.lines().next().is_none();
    match (is_complete, was_asked) {
        (false, _) => say(
            "the program ended or stopped answering, so the trace lacks its last events and open spans",
        ),
        (true, false) => {
            say("the capture ended early: the program ended, or changed its own recording")
        }
        (true, true) => {}
    }
    if let dropped @ 1.. = threads.dropped() {
        let events = counted(dropped, "event");
        say(&format!("{events} dropped; the trace marks where"));
    }
    output::announce(&path, output::commit(trace)?, "event");
    if termination.has_come() {
        return Ok(());
    }
    drop(termination);
    args.viewer.show_if_asked(&path)
}

/// Copies what comes to a temporary file, which is faster than decoding it. Also returns whether the end was
/// asked for.
fn receive(connection: &mut Connection, is_time: impl Fn() -> bool) -> Result<(File, bool)> {
    let mut file = tempfile::tempfile().with_context(temp_file_failure)?;
    let mut bytes = vec![0; 256 << 10];
    // Once the end has been asked for: when something last came.
    let mut ending = None;
    loop {
        if terminal::take_interrupt() || (ending.is_none() && is_time()) {
            if ending.replace(Instant::now()).is_some() {
                break;
            }
            connection.ask_to_end();
        }
        match connection.read(&mut bytes) {
            Some(0) => break,
            Some(count) => {
                file.write_all(&bytes[..count])
                    .with_context(temp_file_failure)?;
                ending = ending.map(|_| Instant::now());
            }
            None if ending.is_some_and(|since| since.elapsed() > PATIENCE) => break,
            None => {}
        }
    }
    Ok((file, ending.is_some()))
}
