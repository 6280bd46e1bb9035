//! Where bytes go.

mod append;
mod claim;
mod compress;
mod pipe;
mod rotate;
mod series;
mod whole;

use std::fmt::Display;
use std::io;
use std::path::Path;

pub use append::Appender;
pub use claim::{Claim, black_box_path};
pub use pipe::Pipe;
pub use rotate::Rotation;
pub use series::Series;
pub use whole::{TraceFile, WholeFile};

use crate::FlightRecorder;

/// `error`, with a message that says what was being done to which path.
pub fn path_error(doing: impl Display, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!("cannot {doing} {}: {error}", path.display()),
    )
}

/// Where a stream's batches go.
#[allow(missing_docs)]
pub enum Destination {
    File(Appender),
    Pipe(Pipe),
    Rotation(Box<Rotation>),
    Flight(FlightRecorder),
}

impl Destination {
    /// The length of the current file, without its tail.
    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::File(file) => file.len(),
            Self::Pipe(pipe) => pipe.len(),
            Self::Rotation(rotation) => rotation.len(),
            Self::Flight(_) => 0,
        }
    }

    pub(crate) fn needs_header(&self) -> bool {
        self.len() == 0 && !matches!(self, Self::Flight(_))
    }

    /// A stream's first file is written even with nothing to say. A later segment waits for news.
    pub(crate) fn awaits_first_write(&self) -> bool {
        match self {
            Self::Rotation(rotation) => rotation.is_open() && rotation.len() == 0,
            _ => self.needs_header(),
        }
    }

    pub(crate) fn rewrites_tail(&self) -> bool {
        matches!(self, Self::File(_) | Self::Rotation(_))
    }

    /// The length at which the next batch must be written.
    pub(crate) fn room(&self) -> usize {
        match self {
            Self::Rotation(rotation) => rotation.room(),
            Self::Flight(flight) => flight.chunk_bytes(),
            _ => usize::MAX,
        }
    }

    /// Appends `bytes[..body]` for good, and the rest as the tail. On failure a file is as it was.
    pub(crate) fn write(&mut self, bytes: &[u8], body: usize) -> io::Result<()> {
        match self {
            Self::File(file) => file.write(bytes, body),
            Self::Pipe(pipe) => pipe.write(bytes),
            Self::Rotation(rotation) => rotation.write(bytes, body),
            Self::Flight(_) => Ok(()),
        }
    }

    pub(crate) fn rotate_if_full(&mut self) -> bool {
        match self {
            Self::Rotation(rotation) => rotation.rotate_if_full(),
            _ => false,
        }
    }

    pub(crate) fn close(self) -> io::Result<()> {
        match self {
            Self::File(file) => file.close(),
            Self::Pipe(pipe) => pipe.close(),
            Self::Rotation(rotation) => rotation.close(),
            Self::Flight(flight) => flight.close(),
        }
    }
}
