//! Where bytes go. The runtime of `ringtrace run` leaves out what needs gzip.

mod access;
mod append;
#[cfg(not(ringtrace_injected))]
mod compress;
mod guarded;
mod locked;
mod pipe;
mod reserve;
#[cfg(not(ringtrace_injected))]
mod rotate;
mod series;
#[cfg(not(ringtrace_injected))]
mod whole;

use std::fmt::Display;
use std::io;
use std::path::Path;

pub use access::Access;
pub use append::Appender;
pub use guarded::GuardedFile;
pub use locked::{LockedFile, black_box_path};
pub use pipe::Pipe;
pub(crate) use reserve::Reserve;
#[cfg(not(ringtrace_injected))]
pub use rotate::Rotation;
pub use series::Series;
#[cfg(not(ringtrace_injected))]
pub use whole::WholeFile;

/// `error`, with a message that says what was being done to which path.
pub fn path_error(doing: impl Display, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!("cannot {doing} {}: {error}", path.display()),
    )
}

/// Where a file sink's batches go.
#[allow(missing_docs)]
pub enum Destination {
    File(Appender),
    Pipe(Pipe),
    #[cfg(not(ringtrace_injected))]
    Rotation(Box<Rotation>),
}

impl Destination {
    /// The length of the current file, without its trailer.
    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::File(file) => file.len(),
            Self::Pipe(pipe) => pipe.len(),
            #[cfg(not(ringtrace_injected))]
            Self::Rotation(rotation) => rotation.len(),
        }
    }

    /// Whether it writes segments.
    pub(crate) fn rotates(&self) -> bool {
        !matches!(self, Self::File(_) | Self::Pipe(_))
    }

    pub(crate) fn needs_header(&self) -> bool {
        self.len() == 0
    }

    /// A stream's first file is written even with nothing to say. A later segment waits for news.
    pub(crate) fn awaits_first_write(&self) -> bool {
        match self {
            Self::File(file) => file.awaits_first_write(),
            #[cfg(not(ringtrace_injected))]
            Self::Rotation(rotation) => rotation.awaits_first_write(),
            _ => self.needs_header(),
        }
    }

    /// The file that is being appended to, if there is one now.
    fn appender(&mut self) -> Option<&mut Appender> {
        match self {
            Self::File(file) => Some(file),
            #[cfg(not(ringtrace_injected))]
            Self::Rotation(rotation) => rotation.current(),
            _ => None,
        }
    }

    /// Fails if the file is not as the last write left it. Its length is 0 if a new trace must begin.
    pub(crate) fn check(&mut self) -> io::Result<()> {
        self.appender().map_or(Ok(()), Appender::check)
    }

    /// Has a removed file made again at the next write, even with nothing to say.
    pub(crate) fn wake(&mut self) {
        if let Some(file) = self.appender() {
            file.wake();
        }
    }

    pub(crate) fn reserve_room(&mut self) -> Option<Reserve> {
        Reserve::beside(self.appender()?.absolute_path())
    }

    /// Waits until no other thread of the stream is using up the disk.
    pub(crate) fn wait_for_compression(&mut self) {
        #[cfg(not(ringtrace_injected))]
        if let Self::Rotation(rotation) = self {
            // The status has the error.
            let _ = rotation.finish_compression();
        }
    }

    pub(crate) fn rewrites_trailer(&self) -> bool {
        !matches!(self, Self::Pipe(_))
    }

    /// The length at which the next batch must be written.
    pub(crate) fn room(&self) -> usize {
        match self {
            #[cfg(not(ringtrace_injected))]
            Self::Rotation(rotation) => rotation.room(),
            _ => usize::MAX,
        }
    }

    /// Appends `bytes[..body]` for good, and the rest as the trailer. On failure a file is as it was.
    pub(crate) fn write(&mut self, bytes: &[u8], body: usize) -> io::Result<()> {
        match self {
            Self::File(file) => file.write(bytes, body),
            Self::Pipe(pipe) => pipe.write(bytes),
            #[cfg(not(ringtrace_injected))]
            Self::Rotation(rotation) => rotation.write(bytes, body),
        }
    }

    pub(crate) fn rotate_if_full(&mut self) {
        #[cfg(not(ringtrace_injected))]
        if let Self::Rotation(rotation) = self {
            rotation.rotate_if_full();
        }
    }

    pub(crate) fn close(&mut self) -> io::Result<()> {
        match self {
            Self::File(file) => file.close(),
            Self::Pipe(pipe) => pipe.close(),
            #[cfg(not(ringtrace_injected))]
            Self::Rotation(rotation) => rotation.close(),
        }
    }
}
