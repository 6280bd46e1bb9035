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
        let file = self.file();
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            match super::without_sigpipe(&file, || (&*file).write(rest)) {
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
    reason = "only the handles are used, or there is one thread"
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

    #[cfg(windows)]
    pub fn write(self, text: &str) -> io::Result<()> {
        use std::os::windows::io::{AsRawHandle, FromRawHandle, RawHandle};

        #[link(name = "kernel32")]
        unsafe extern "system" {
            fn GetConsoleMode(console: RawHandle, mode: *mut u32) -> i32;
            fn WriteConsoleW(
                console: RawHandle,
                text: *const u16,
                len: u32,
                written: *mut u32,
                reserved: usize,
            ) -> i32;
        }
        let handle = match self {
            Self::Stdout => io::stdout().as_raw_handle(),
            Self::Stderr => io::stderr().as_raw_handle(),
        };
        // A program with windows may have no standard streams.
        if handle.is_null() {
            return Ok(());
        }
        // SAFETY: the standard handles are open to every part of a process, and this never closes one. The text
        // has the length that is given, and the numbers are valid for writes.
        unsafe {
            if GetConsoleMode(handle, &mut 0) == 0 {
                let mut file = std::mem::ManuallyDrop::new(std::fs::File::from_raw_handle(handle));
                return file.write_all(text.as_bytes());
            }
            for line in text.split_inclusive('\n') {
                let wide = Vec::from_iter(line.encode_utf16());
                if WriteConsoleW(handle, wide.as_ptr(), wide.len() as u32, &mut 0, 0) == 0 {
                    return Err(io::Error::last_os_error());
                }
            }
        }
        Ok(())
    }

    #[cfg(not(windows))]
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
