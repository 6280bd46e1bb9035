//! Standard output and error without their locks, which may be held for good: by a thread that
//! crashed, or by one that a forked child does not have.

use std::fmt::Display;
use std::io::{self, Write};

#[derive(Clone, Copy)]
pub(crate) enum Console {
    Stdout,
    Stderr,
}

#[cfg(unix)]
impl Console {
    fn descriptor(self) -> libc::c_int {
        match self {
            Self::Stdout => libc::STDOUT_FILENO,
            Self::Stderr => libc::STDERR_FILENO,
        }
    }

    pub fn is_terminal(self) -> bool {
        // SAFETY: `isatty` takes any number.
        unsafe { libc::isatty(self.descriptor()) == 1 }
    }

    /// A number that tells one file from another.
    pub fn identity(self) -> u64 {
        use std::os::unix::fs::MetadataExt;

        (self.file().metadata()).map_or(0, |about| about.ino() ^ about.dev().rotate_left(40))
    }

    fn file(self) -> std::mem::ManuallyDrop<std::fs::File> {
        use std::os::fd::FromRawFd;

        // SAFETY: the standard descriptors are open to every part of a process, and this never closes one.
        let file = unsafe { std::fs::File::from_raw_fd(self.descriptor()) };
        std::mem::ManuallyDrop::new(file)
    }

    pub fn write(self, text: &str) -> io::Result<()> {
        let mut file = self.file();
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            match file.write(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => rest = &rest[written..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Another process may have made the pipe or terminal non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    std::thread::sleep(std::time::Duration::from_millis(1));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

#[cfg(not(unix))]
#[allow(
    clippy::disallowed_methods,
    reason = "nothing forks here, and no thread is stopped in a signal handler"
)]
impl Console {
    pub fn identity(self) -> u64 {
        0
    }

    pub fn is_terminal(self) -> bool {
        use std::io::IsTerminal;

        match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr => io::stderr().is_terminal(),
        }
    }

    pub fn write(self, text: &str) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(text.as_bytes()),
            Self::Stderr => io::stderr().write_all(text.as_bytes()),
        }
    }
}

/// Prints one line on stderr. Unlike `eprintln!`, it does not panic when stderr is closed.
pub(crate) fn say(message: impl Display) {
    let _ = Console::Stderr.write(&format!("ringtrace: {message}\n"));
}

/// For the rest of this thread's life, a write to a closed pipe or past the file-size limit fails with
/// an error, and no signal changes the exit status.
pub(crate) fn block_write_signals() {
    #[cfg(unix)]
    // SAFETY: zeroes are a valid `sigset_t`, and it outlives the calls.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGPIPE);
        libc::sigaddset(&mut signals, libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
}
