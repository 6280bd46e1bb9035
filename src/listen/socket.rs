//! A socket that is checked before each use (rule 14), and that a forked child closes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use ringtrace_writer::GuardedFile;

use super::protocol::MAX_CLIENTS;
use crate::stream::host::close_inherited;

/// The descriptor and the fingerprint of each socket, for a forked child. SeqCst, since none of this is hot.
/// There is one for the listener, and one for each client.
static OPEN: [(AtomicI32, AtomicU64); 1 + MAX_CLIENTS] =
    [const { (AtomicI32::new(-1), AtomicU64::new(0)) }; 1 + MAX_CLIENTS];

/// Without this, a client would not see its program end while a child lives.
pub(super) fn close_all_in_child() {
    for (descriptor, fingerprint) in &OPEN {
        // SAFETY: this hook runs only in a forked child.
        unsafe { close_inherited(descriptor, fingerprint) };
    }
}

pub(super) struct Socket {
    file: GuardedFile,
    /// Its index in [`OPEN`], unless that was full.
    slot: Option<usize>,
}

impl Socket {
    pub fn new(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        let file = GuardedFile::new(File::from(socket.into()))?;
        let (descriptor, fingerprint) = file.descriptor();
        let slot = (OPEN.iter()).position(|slot| {
            slot.0
                .compare_exchange(-1, descriptor, SeqCst, SeqCst)
                .is_ok()
        });
        slot.inspect(|slot| OPEN[*slot].1.store(fingerprint, SeqCst));
        Ok(Self { file, slot })
    }

    /// False if there were too many already.
    pub fn is_within_limit(&self) -> bool {
        self.slot.is_some()
    }

    /// Fails if the program has closed the descriptor.
    fn borrow<T: FromRawFd>(&self) -> io::Result<ManuallyDrop<T>> {
        // SAFETY: the descriptor is open, and the value never closes it.
        Ok(ManuallyDrop::new(unsafe {
            T::from_raw_fd(self.file.get()?.as_raw_fd())
        }))
    }

    /// False once the program has closed the descriptor.
    pub fn is_open(&self) -> bool {
        self.file.get().is_ok()
    }

    /// Waits for a client of a listener that does not block. A blocking `accept` would reserve one of the
    /// program's descriptor numbers all that time, so that `dup2` onto it fails.
    pub fn has_client_within(&self, timeout: Duration) -> bool {
        self.file.get().is_ok_and(|file| {
            let (fd, events, revents) = (file.as_raw_fd(), libc::POLLIN, 0);
            let mut wanted = libc::pollfd {
                fd,
                events,
                revents,
            };
            // SAFETY: the pointer is to one live value.
            unsafe { libc::poll(&mut wanted, 1, timeout.as_millis() as libc::c_int) != 0 }
        })
    }

    pub fn accept(&self) -> io::Result<Self> {
        let (stream, _) = self.borrow::<UnixListener>()?.accept()?;
        // On the BSDs it inherits the listener's mode.
        stream.set_nonblocking(false)?;
        Self::new(stream)
    }

    /// Waits for at most `timeout`, if there is one.
    pub fn read(&self, bytes: &mut [u8], timeout: Option<Duration>) -> io::Result<usize> {
        let mut stream = self.borrow::<UnixStream>()?;
        stream.set_read_timeout(timeout)?;
        stream.read(bytes)
    }

    /// Ends the client's reading, and ours.
    pub fn shut_down(&self) {
        // One by one: on macOS `Both` does nothing once the client has ended its writing.
        for side in [Shutdown::Write, Shutdown::Read] {
            let _ = self
                .borrow::<UnixStream>()
                .and_then(|stream| stream.shutdown(side));
        }
    }

    /// The user of the process at the other end.
    pub fn peer_user(&self) -> io::Result<u32> {
        let socket = self.file.get()?.as_raw_fd();
        // SAFETY: the pointers are to live values, and the length is that of the one that is filled.
        let (status, user) = unsafe {
            #[cfg(any(target_os = "linux", target_os = "android"))]
            {
                let mut peer: libc::ucred = std::mem::zeroed();
                let mut length = size_of_val(&peer) as libc::socklen_t;
                let value = (&raw mut peer).cast();
                (
                    libc::getsockopt(
                        socket,
                        libc::SOL_SOCKET,
                        libc::SO_PEERCRED,
                        value,
                        &mut length,
                    ),
                    peer.uid,
                )
            }
            #[cfg(not(any(target_os = "linux", target_os = "android")))]
            {
                let (mut user, mut group) = (0, 0);
                (libc::getpeereid(socket, &mut user, &mut group), user)
            }
        };
        if status == 0 {
            Ok(user)
        } else {
            Err(io::Error::last_os_error())
        }
    }
}

/// Only the library's threads write, and they have `SIGPIPE` blocked. On macOS `std` turns it off for the socket.
impl Write for &Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.borrow::<UnixStream>()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.slot.inspect(|slot| OPEN[*slot].0.store(-1, SeqCst));
    }
}
