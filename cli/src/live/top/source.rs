//! Where `top` gets its events.

use std::path::Path;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringtrace::__private::socket::{Action, Request};
use ringtrace_core::os::lock;
use ringtrace_writer::Series;

use super::POLL;
use super::open::OpenSpans;
use super::stats::Stats;
use crate::live::connection::{self, Connection};
use crate::terminal::say;
use ringtrace_trace::input::follow::{Follower, json_lines};

/// A closed segment that is older than this is taken for a finished trace, whoever has its process id now.
const RECENT: Duration = Duration::from_secs(60);

pub enum Source {
    Socket(u32, Connection),
    File(Box<Follower>),
}

fn connect(pid: u32) -> Result<Connection> {
    let action = Action::Watch;
    Connection::open(
        pid,
        &Request {
            action,
            ..Request::default()
        },
    )
}

/// Reads up to the end of the file. The lock is let go of now and then, for the display.
fn catch_up(follower: &mut Follower, stats: &Mutex<Stats>) -> Result<()> {
    loop {
        let (mut stats, mut trailer) = (lock(stats), Vec::new());
        let is_at_end = follower.read(&mut |event, in_trailer| match in_trailer {
            true => trailer.extend(stats.open_span(event)),
            false => stats.add(event),
        })?;
        if is_at_end {
            stats.open = OpenSpans::of_trailer(trailer);
            return Ok(());
        }
        drop(stats);
        sleep(Duration::from_millis(1));
    }
}

/// A stream begins its next segment only when it has an event for it.
fn may_go_on(closed: &Follower, stats: &Mutex<Stats>) -> bool {
    closed.age_of_segment().is_some()
        && lock(stats).pid.and_then(connection::is_running) == Some(true)
}

impl Source {
    /// Also returns a title. What a file holds already goes into `stats`, but not into its rates.
    pub fn open(target: &Path, stats: &Mutex<Stats>) -> Result<(Self, String)> {
        if let Some(pid) = target.to_str().and_then(|text| text.parse().ok()) {
            let connection = connect(pid)?;
            connection.notes.iter().for_each(|note| say(note));
            let title = format!("{} ({pid})", connection.name);
            return Ok((Self::Socket(pid, connection), title));
        }
        let newest_segment = Series::new(target).ok().and_then(|series| series.newest());
        let file = newest_segment.filter(|_| !target.exists());
        let (mut follower, name) = (
            Follower::open(file.as_deref().unwrap_or(target))?,
            target.display(),
        );
        while let Some(next) = follower.next_segment() {
            follower = next;
        }
        let is_recent = follower.age_of_segment().is_some_and(|age| age < RECENT);
        let finished =
            format!("no program is writing {name}; for a finished trace use `ringtrace report`");
        ensure!(follower.is_live() || is_recent, finished);
        catch_up(&mut follower, stats)?;
        ensure!(follower.is_live() || may_go_on(&follower, stats), finished);
        lock(stats).forget_calls();
        Ok((Self::File(follower.into()), format!("the stream to {name}")))
    }

    /// Until the program ends.
    pub fn read_all(self, stats: &Mutex<Stats>) -> Result<()> {
        match self {
            Self::Socket(pid, mut connection) => {
                // A stream that starts or stops in the program ends the connection too.
                while read_socket(&mut connection, stats) {
                    sleep(POLL);
                    connection = match connect(pid) {
                        Err(_) if !connection::listens(pid) => break,
                        again => again?,
                    };
                }
            }
            Self::File(mut follower) => loop {
                let was_live = follower.is_live();
                catch_up(&mut follower, stats)?;
                sleep(POLL);
                if !was_live {
                    let may_go_on = may_go_on(&follower, stats);
                    match follower.next_segment() {
                        Some(next) => *follower = next,
                        None if may_go_on => {}
                        None => break,
                    }
                }
            },
        }
        Ok(())
    }
}

/// Returns whether anything came.
fn read_socket(connection: &mut Connection, stats: &Mutex<Stats>) -> bool {
    let (mut chunk, mut bytes, mut has_read) = (vec![0; 256 << 10], Vec::new(), false);
    loop {
        match connection.read(&mut chunk) {
            Some(0) => return has_read,
            Some(count) => bytes.extend(&chunk[..count]),
            None => continue,
        }
        has_read = true;
        // Here no trailer is written anew, so all up to the last whole event is done with.
        let (mut stats, mut is_last_whole) = (lock(stats), false);
        let last_line = bytes
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |at| at + 1);
        json_lines(&bytes[..last_line], &mut |event, _| stats.add(event));
        json_lines(&bytes[last_line..], &mut |event, _| {
            stats.add(event);
            is_last_whole = true;
        });
        bytes.drain(
            ..if is_last_whole {
                bytes.len()
            } else {
                last_line
            },
        );
    }
}
