//! The client's side of a program's socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ringtrace::__private::columns;
use ringtrace::__private::socket::{MAX_REQUEST_BYTES, RENEWAL, Request};
use serde::Deserialize;

use crate::terminal::{self, say};

/// How long a program may take to answer, and to complete a trace.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// A program that takes longer than this is listed without its name.
const PATIENCE_IN_LIST: Duration = Duration::from_secs(1);
/// A read that gets nothing returns after this long.
const POLL: Duration = Duration::from_millis(50);
const ADVICE: &str = "call ringtrace::listen() in it, or start it with RINGTRACE_LISTEN=1 if it calls init_from_env(); \
    and run this command as the same user";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    name: String,
    notes: Vec<String>,
    private: bool,
    error: Option<String>,
}

pub struct Connection {
    stream: system::Stream,
    /// The program's name, and what its user should know.
    pub name: String,
    pub notes: Vec<String>,
    /// The program's own trace is private.
    pub is_private: bool,
}

/// The sockets that the user's folders have, each with its process id.
fn sockets() -> Result<Vec<(u32, PathBuf)>> {
    let mut sockets = Vec::new();
    for folder in system::folders()? {
        for entry in folder.read_dir()?.flatten() {
            let name = entry.file_name();
            let pid = name
                .to_str()
                .and_then(|name| name.strip_suffix(".sock")?.parse().ok());
            sockets.extend(pid.map(|pid| (pid, entry.path())));
        }
    }
    sockets.sort();
    sockets.dedup();
    Ok(sockets)
}

/// Whether there is such a process, if that can be told.
pub fn is_running(pid: u32) -> Option<bool> {
    #[cfg(unix)]
    return Some(i32::try_from(pid).is_ok_and(|pid| {
        // SAFETY: signal 0 is not sent.
        pid > 0
            && (unsafe { libc::kill(pid, 0) } == 0
                || std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM))
    }));
    #[cfg(not(unix))]
    return (pid == 0).then_some(false);
}

fn connect(pid: u32) -> Result<Option<system::Stream>> {
    let mut own = sockets()?.into_iter().filter(|socket| socket.0 == pid);
    Ok(own.find_map(|(_, path)| system::connect(&path)))
}

pub fn listens(pid: u32) -> bool {
    connect(pid).is_ok_and(|stream| stream.is_some())
}

impl Connection {
    pub fn open(pid: u32, request: &Request) -> Result<Self> {
        // Its socket may just have been removed, and is then made again.
        let (mut stream, deadline) = (connect(pid)?, Instant::now() + RENEWAL * 3 / 2);
        while stream.is_none() && is_running(pid) == Some(true) && Instant::now() < deadline {
            std::thread::sleep(POLL);
            stream = connect(pid)?;
        }
        match stream {
            Some(stream) => {
                Self::ask(stream, request, PATIENCE).with_context(|| format!("process {pid}"))
            }
            None if is_running(pid) == Some(false) => bail!("there is no process {pid}"),
            None => bail!("process {pid} does not listen: {ADVICE}"),
        }
    }

    fn ask(stream: system::Stream, request: &Request, patience: Duration) -> Result<Self> {
        let request = request.to_line();
        ensure!(
            request.len() <= MAX_REQUEST_BYTES,
            "the request is longer than {MAX_REQUEST_BYTES} bytes"
        );
        // On macOS this fails once the program has refused and closed. Reads then end by themselves.
        let _ = stream.set_read_timeout(Some(POLL));
        let (name, notes, is_private) = Default::default();
        let mut this = Self {
            stream,
            name,
            notes,
            is_private,
        };
        // A program that refuses may not have read it, and its answer says why.
        let _ = this.stream.write_all(request.as_bytes());
        let (mut line, deadline) = (Vec::new(), Instant::now() + patience);
        while line.last() != Some(&b'\n') && line.len() < 16 * MAX_REQUEST_BYTES {
            let mut byte = [0];
            match this.read(&mut byte) {
                Some(0) => bail!("it closed the connection without an answer"),
                Some(_) => line.push(byte[0]),
                None => ensure!(
                    Instant::now() < deadline,
                    "it does not answer; it may be stopped"
                ),
            }
            terminal::check_interrupt()?;
        }
        let answer: Answer = serde_json::from_slice(&line).context("its answer makes no sense")?;
        answer
            .error
            .map_or(Ok(()), |cause| Err(anyhow::Error::msg(cause)))?;
        (this.name, this.notes, this.is_private) = (answer.name, answer.notes, answer.private);
        Ok(this)
    }

    /// `None` if nothing has come for a moment, and 0 at the end, however that came.
    pub fn read(&mut self, bytes: &mut [u8]) -> Option<usize> {
        let is_idle = |error: &io::Error| {
            matches!(
                error.kind(),
                ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted
            )
        };
        self.stream
            .read(bytes)
            .map_or_else(|error| (!is_idle(&error)).then_some(0), Some)
    }

    /// Has the program complete the trace.
    pub fn ask_to_end(&self) {
        let _ = self.stream.shutdown(Shutdown::Write);
    }
}

/// Prints the programs that listen.
pub fn list() -> Result<()> {
    let describe = |(pid, path): (u32, PathBuf)| {
        let answer = Connection::ask(
            system::connect(&path)?,
            &Request::default(),
            PATIENCE_IN_LIST,
        );
        Some(vec![
            pid.to_string(),
            answer.map_or_else(|error| format!("({error})"), |it| it.name),
        ])
    };
    let rows = Vec::from_iter(sockets()?.into_iter().filter_map(describe));
    if rows.is_empty() {
        say(&format!("no program listens: {ADVICE}"));
        return Ok(());
    }
    terminal::print(&columns(&["PID", "program"], &mut rows.into_iter(), None))
}

#[cfg(unix)]
mod system {
    use std::io::ErrorKind;
    pub use std::os::unix::net::UnixStream as Stream;
    use std::path::{Path, PathBuf};
    use std::sync::Once;

    use ringtrace::__private::socket::{candidates, check};

    use crate::terminal::say;

    /// Those that exist and are the user's alone. In any other, someone else could pose as a program.
    pub fn folders() -> anyhow::Result<Vec<PathBuf>> {
        static SAID: Once = Once::new();
        let mut folders = candidates();
        folders.sort();
        folders.dedup();
        folders.retain(|folder| match check(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            checked => checked
                .inspect_err(|error| {
                    SAID.call_once(|| say(&format!("passed over a folder: {error}")))
                })
                .is_ok(),
        });
        Ok(folders)
    }

    /// `None` for a socket that a killed program has left.
    pub fn connect(path: &Path) -> Option<Stream> {
        Stream::connect(path).ok()
    }
}

#[cfg(not(unix))]
mod system {
    /// Never made. It only has the same methods.
    pub use std::net::TcpStream as Stream;
    use std::path::{Path, PathBuf};

    pub fn folders() -> anyhow::Result<Vec<PathBuf>> {
        anyhow::bail!("looking into a running program needs Unix")
    }

    pub fn connect(_: &Path) -> Option<Stream> {
        None
    }
}
