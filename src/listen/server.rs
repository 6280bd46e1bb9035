//! The listening socket, from its creation to its removal.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::protocol::{MAX_CLIENTS, RENEWAL};
use super::socket::{self, Socket};
use super::{client, folder};
use crate::exit::{self, Ending};
use crate::os::{self, PerProcess, Subsystem, lock};

/// The rest after a failure to accept, as when the process has no descriptor left.
const RETRY: Duration = Duration::from_millis(100);

struct Listener {
    socket: Arc<Socket>,
    path: PathBuf,
}

/// This process's listener, while it listens.
static LISTENER: PerProcess<Mutex<Option<Listener>>> = PerProcess::new(Mutex::default);

pub(super) fn start() -> io::Result<()> {
    let mut listening = lock(LISTENER.get());
    if let Some(closed) = listening.take_if(|listener| !listener.socket.is_open()) {
        let _ = fs::remove_file(closed.path);
    } else if listening.is_some() {
        return Ok(());
    }
    let path = folder::socket_path(os::pid());
    os::in_forked_child(Subsystem::Listener, socket::close_all_in_child);
    exit::register(Subsystem::Listener, remove_socket);
    let started = open(&path).and_then(|socket| {
        let shared = Arc::clone(&socket);
        let served = os::spawn(c"ringtrace-listen", move || accept_all(shared));
        (served.map(|_| socket)).inspect_err(|_| drop(fs::remove_file(&path)))
    });
    let socket = started.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot listen at {}: {error}", path.display()),
        )
    })?;
    *listening = Some(Listener { socket, path });
    Ok(())
}

fn open(path: &Path) -> io::Result<Arc<Socket>> {
    path.parent().map_or(Ok(()), folder::prepare)?;
    let listener = bind(path)?;
    let socket = (listener.set_nonblocking(true)).and_then(|()| Socket::new(listener));
    (socket.map(Arc::new)).inspect_err(|_| drop(fs::remove_file(path)))
}

/// A new socket in place of `old`, if something has removed that, as a cleaner of temporary files does.
fn renew(old: &Arc<Socket>) -> Option<Arc<Socket>> {
    let mut listening = lock(LISTENER.get());
    let listener = listening
        .as_mut()
        .filter(|it| Arc::ptr_eq(&it.socket, old))?;
    if !old.is_open() || listener.path.try_exists().unwrap_or(true) {
        return None;
    }
    listener.socket = open(&listener.path).ok()?;
    Some(Arc::clone(&listener.socket))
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

fn accept_all(mut listener: Arc<Socket>) {
    while listener.is_open() {
        if !listener.has_client_within(RENEWAL) {
            listener = renew(&listener).unwrap_or(listener);
            continue;
        }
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
    // The lock's holder may be the thread that a signal has stopped, or the listener's, which needs only a moment.
    let attempts = (0..20).map_while(|attempt| {
        std::thread::sleep(Duration::from_millis(attempt.min(1)));
        LISTENER.existing().map(Mutex::try_lock)
    });
    if let Some(listener) = attempts.flatten().next().and_then(|mut it| it.take()) {
        let _ = fs::remove_file(listener.path);
    }
}
