//! The listening socket, from its creation to its removal.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::protocol::MAX_CLIENTS;
use super::socket::{self, Socket};
use super::{client, folder};
use crate::exit::{self, Ending};
use crate::os::{self, PerProcess, Subsystem, lock};

/// The rest after a failure to accept, as when the process has no descriptor left.
const RETRY: Duration = Duration::from_millis(100);

type Listener = (Arc<Socket>, PathBuf);

/// This process's socket and its path, while it listens.
static LISTENER: PerProcess<Mutex<Option<Listener>>> = PerProcess::new(Mutex::default);

pub(super) fn start() -> io::Result<()> {
    let mut listening = lock(LISTENER.get());
    if let Some((_, path)) = listening.take_if(|(socket, _)| !socket.is_open()) {
        let _ = fs::remove_file(path);
    } else if listening.is_some() {
        return Ok(());
    }
    let folder = folder::candidates().into_iter().next().unwrap_or_default();
    let path = folder::socket_in(&folder, os::pid());
    os::in_forked_child(Subsystem::Listener, socket::close_all_in_child);
    exit::register(Subsystem::Listener, remove_socket);
    let started = folder::prepare(&folder)
        .and_then(|()| bind(&path))
        .and_then(|listener| {
            let socket = listener
                .set_nonblocking(true)
                .and_then(|()| Socket::new(listener));
            let served = socket.map(Arc::new).and_then(|socket| {
                let shared = Arc::clone(&socket);
                os::spawn(c"ringtrace-listen", move || accept_all(&shared)).map(|_| socket)
            });
            served.inspect_err(|_| drop(fs::remove_file(&path)))
        });
    let socket = started.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot listen at {}: {error}", path.display()),
        )
    })?;
    *listening = Some((socket, path));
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
    while listener.is_open() {
        match listener.accept() {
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
}

fn remove_socket(_: Ending) {
    // The lock's holder may be the thread that a signal has stopped.
    if let Some(Ok(mut listening)) = LISTENER.existing().map(Mutex::try_lock)
        && let Some((_, path)) = listening.take()
    {
        let _ = fs::remove_file(path);
    }
}
