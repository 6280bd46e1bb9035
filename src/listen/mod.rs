//! The local socket through which `ringtrace capture` and `ringtrace top` look into a running program.
//!
//! The [`server`] accepts clients on a [`socket`] in the user's [`folder`], and gives each a thread. That thread
//! reads the request of the [`protocol`], and the [`client`] module answers it. A client's events come through
//! a [`tap`], which is one more sink of the stream's writer.

#[cfg(unix)]
mod client;
#[cfg(unix)]
pub(crate) mod folder;
pub(crate) mod protocol;
#[cfg(unix)]
mod server;
#[cfg(unix)]
mod socket;
#[cfg(unix)]
mod tap;

use std::io;

/// Lets `ringtrace capture` and `ringtrace top` look into this process. `RINGTRACE_LISTEN=1` has
/// [`init_from_env`](crate::init_from_env) call it.
///
/// It opens a Unix socket that only this user can reach, and starts a thread that sleeps until a client comes.
/// Recording stays as it is until a client asks for events, and goes back to that when the last one leaves.
/// A client gets events and nothing else: it can have no file opened and nothing run.
///
/// A second call does nothing. The socket is removed at exit. A forked child does not listen until it calls
/// this itself.
///
/// # Errors
///
/// If the socket's folder is not the user's alone, or the socket cannot be made.
/// [`Unsupported`](io::ErrorKind::Unsupported) on systems other than Unix, and where recording is compiled out.
///
/// ```no_run
/// ringtrace::listen()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn listen() -> io::Result<()> {
    #[cfg(unix)]
    if ringtrace_core::gate::AVAILABLE {
        return server::start();
    }
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "cannot listen: that needs Unix, and a build that can record",
    ))
}
