//! `ringtrace capture`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtrace::__private::parse_duration;
use ringtrace::__private::socket::{Action, Request};

use super::connection::{self, Connection, PATIENCE};
use crate::open::Viewer;
use crate::read::{Event, Input};
use crate::spans::Threads;
use crate::spool::temp_file_failure;
use crate::terminal::{self, counted, say};
use crate::write::{self, Members, Output};

/// Record a running program for a while. With no PID, list the programs that listen
#[derive(clap::Args)]
#[command(after_help = "\
The program must have called ringtrace::listen(), or init_from_env() with RINGTRACE_LISTEN=1.

Examples:
  ringtrace capture
  ringtrace capture 4711 --for 5s -o now.json --thread-states
  ringtrace capture 4711 --recent --open")]
pub struct Args {
    /// The program's process id
    pid: Option<u32>,
    /// How long to record [default: until Ctrl-C]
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
    /// Take the window of the program's flight recorder instead
    #[arg(long, conflicts_with_all = ["length", "categories", "min_duration", "thread_states"])]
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
    write::check_path(&path, &[])?;
    // First, so that a bad path costs no recording.
    let mut output = Output::create(&path, Members::default())?;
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
    };
    let mut connection = Connection::open(pid, &request)?;
    connection.notes.iter().for_each(|note| say(note));
    let name = format!("{} ({pid})", connection.name);
    match args.length {
        _ if args.recent => {}
        Some(length) => say(&format!("recording {name} for {length:?}")),
        None => say(&format!("recording {name} until Ctrl-C")),
    }
    let (received, was_asked) = receive(
        &mut connection,
        if args.recent {
            Some(Duration::ZERO)
        } else {
            args.length
        },
    )?;

    let (mut threads, mut is_complete) = (Threads::default(), false);
    let findings = Input::of_file(&name, received).read("saving", &mut |event: &Event<'_>| {
        threads.note(event);
        is_complete |= event.dump_time().is_some();
        output.push(event)
    })?;
    match (
        is_complete && findings.flaws.lines().next().is_none(),
        was_asked,
    ) {
        (false, _) => say(
            "the program ended or stopped answering, so the trace lacks its last events and open spans",
        ),
        (true, false) => {
            say("the capture ended early: the program ended, or changed its own recording")
        }
        (true, true) => {}
    }
    if let dropped @ 1.. = crate::report::dropped(&threads.all) {
        say(&format!(
            "{} dropped; the trace marks where",
            counted(dropped, "event")
        ));
    }
    output.finish()?;
    args.viewer.show_if_asked(&path)
}

/// Copies what comes to a temporary file, which is faster than decoding it. Also returns whether the end was
/// asked for.
fn receive(connection: &mut Connection, length: Option<Duration>) -> Result<(File, bool)> {
    let mut file = tempfile::tempfile().with_context(temp_file_failure)?;
    let (mut bytes, began) = (vec![0; 256 << 10], Instant::now());
    // Once the end has been asked for: when something last came.
    let mut ending = None;
    loop {
        if terminal::take_interrupt()
            || (ending.is_none() && length.is_some_and(|length| began.elapsed() >= length))
        {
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
