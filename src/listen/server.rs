//! The listening socket, from its creation to its removal.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use super::protocol::MAX_CLIENTS;
use super::socket::{self, Socket};
use super::{client, folder};
use crate::exit::{self, Ending};
use crate::os::{self, PerProcess, Subsystem, lock};

/// The rest after a failure to accept, as when the process has no descriptor left.
const RETRY: Duration = Duration::from_millis(100);

/// The path of this process's socket, while it listens.
static PATH: PerProcess<Mutex<Option<PathBuf>>> = PerProcess::new(Mutex::default);

pub(super) fn start() -> io::Result<()> {
    let mut listening = lock(PATH.get());
    if listening.is_some() {
        return Ok(());
    }
    let folder = folder::candidates().into_iter().next().unwrap_or_default();
    let path = folder::socket_in(&folder, os::pid());
    os::in_forked_child(Subsystem::Listener, socket::close_all_in_child);
    exit::register(Subsystem::Listener, remove_socket);
    let started = folder::prepare(&folder)
        .and_then(|()| bind(&path))
        .and_then(|listener| {
            let thread = Socket::new(listener)
                .and_then(|it| os::spawn(c"ringtrace-listen", move || accept_all(&it)));
            thread.inspect_err(|_| drop(fs::remove_file(&path)))
        });
    started.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot listen at {}: {error}", path.display()),
        )
    })?;
    *listening = Some(path);
    Ok(())
}

/// Replaces a socket that a killed process of the same id has left.
fn bind(path: &Path) -> io::Result<UnixListener> {
    match UnixListener::bind(path) {
        Err(error)
            if error.kind() == ErrorKind::AddrInUse && UnixStream::connect(path).is_err() =>
        {
            fs::remove_file(path)?;
            UnixListener::bind(path)
        }
        bound => bound,
    }
}

fn accept_all(listener: &Socket) {
    while let Ok(accepted) = listener.accept() {
        match accepted {
            Ok(peer) if peer.peer_user().ok() != Some(folder::user()) => {
                client::refuse(&peer, "the program belongs to another user");
            }
            Ok(peer) if !peer.is_within_limit() => {
                client::refuse(
                    &peer,
                    &format!("the program has {MAX_CLIENTS} clients already, which is the limit"),
                );
            }
            Ok(peer) => drop(os::spawn(c"ringtrace-client", move || client::serve(peer))),
            Err(_) => std::thread::sleep(RETRY),
        }
    }
    // The program has closed the descriptor. It may listen again.
    remove_socket(Ending::Exit);
}

fn remove_socket(_: Ending) {
    // The lock's holder may be the thread that a signal has stopped.
    if let Some(Ok(mut path)) = PATH.existing().map(Mutex::try_lock)
        && let Some(path) = path.take()
    {
        let _ = fs::remove_file(path);
    }
}
