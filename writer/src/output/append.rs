//! A file that is a whole trace after every write: a body that only grows, and a trailer that is replaced.
//!
//! A kill can stop a write at any page boundary. New bytes over an old trailer would then leave a mix of
//! the two, so the old trailer goes first, and a torn file is always a prefix of a good one.
//!
//! Others may truncate or remove the file. Its length then goes back to 0 here, and the next write
//! begins a new trace at the same path.

use std::fs::Metadata;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use super::{Access, LockedFile, path_error};
use crate::{Format, Status};

/// The smallest page size. A write within one page happens whole or not at all.
const PAGE: u64 = 4096;

/// What others can do to the file.
#[derive(Clone, Copy, Debug)]
enum Change {
    Removed,
    Resized,
    Closed,
}

impl Change {
    fn describe(self) -> &'static str {
        match self {
            Self::Removed => "was removed or replaced",
            Self::Resized => "was truncated or written to by something else",
            Self::Closed => "was closed by the program",
        }
    }
}

/// The appending file.
#[derive(Debug)]
pub struct Appender {
    locked: LockedFile,
    format: Format,
    status: Arc<Status>,
    /// The length of the body.
    len: u64,
    /// What follows the body. Only spaces follow that.
    trailer: Vec<u8>,
    /// What follows the body is unknown: an earlier trace, or the remains of a failed write.
    must_truncate: bool,
    /// The file's size after our last write, as its file system gave it. `None` if the program closed
    /// the descriptor during that write.
    size: Option<u64>,
    /// What ended the last trace, until a new one has begun.
    change: Option<Change>,
    /// The file was removed, and is made again only when there is something to put in it. Otherwise
    /// an idle stream would bring back the folder that its program has just cleaned up.
    dormant: bool,
}

impl Appender {
    /// Appends to the locked file, whose content goes at the first write.
    pub fn new(mut locked: LockedFile, format: Format, status: &Arc<Status>) -> Self {
        locked.announce(status);
        if let Ok(about) = locked.file.metadata() {
            status.set_access(Access::of(&about));
        }
        Self {
            locked,
            format,
            status: Arc::clone(status),
            len: 0,
            trailer: Vec::new(),
            must_truncate: false,
            size: None,
            change: None,
            dormant: false,
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn absolute_path(&self) -> &Path {
        &self.locked.absolute
    }

    pub(super) fn awaits_first_write(&self) -> bool {
        self.len == 0 && !self.dormant
    }

    /// Has a removed file made again at the next write, even with nothing to say.
    pub(super) fn wake(&mut self) {
        self.dormant = false;
    }

    /// Fails unless the descriptor is our file, linked, and at our length. One that the program closed
    /// is opened again.
    pub(super) fn check(&mut self) -> io::Result<()> {
        if self.len == 0 {
            return Ok(());
        }
        let about = match self.locked.file.metadata() {
            Ok(about) => Some(about),
            Err(_) => self.reopen().map_err(|error| self.failure(&error))?,
        };
        if let Some(about) = &about {
            self.status.set_access(Access::of(about));
        }
        match about.filter(|about| self.is_linked(about)) {
            None => Err(self.start_over(Change::Removed)),
            Some(about)
                if self
                    .size
                    .map_or(about.len() < self.len, |size| about.len() != size) =>
            {
                Err(self.start_over(Change::Resized))
            }
            Some(_) => Ok(()),
        }
    }

    /// `None` if the file has left its path.
    fn reopen(&mut self) -> io::Result<Option<Metadata>> {
        self.status.mute_if_stderr_changed();
        if !self.locked.file.is_at(self.absolute_path())? {
            return Ok(None);
        }
        self.locked.reopen(self.status.access())?;
        self.tell(Change::Closed, "it is open again, and the trace goes on");
        self.locked.file.metadata().map(Some)
    }

    fn is_linked(&self, about: &Metadata) -> bool {
        !self.locked.file.is_unlinked(about)
    }

    fn start_over(&mut self, change: Change) -> io::Error {
        (self.len, self.change) = (0, Some(change));
        self.trailer.clear();
        self.dormant = matches!(change, Change::Removed);
        self.failure(&io::Error::other(format!("it {}", change.describe())))
    }

    fn tell(&self, change: Change, outcome: &str) {
        let (path, what) = (self.locked.path.display(), change.describe());
        (self.status).say_once(change as u32, format_args!("{path} {what}; {outcome}"));
    }

    fn failure(&self, error: &io::Error) -> io::Error {
        path_error("write", &self.locked.path, error)
    }

    pub(super) fn write(&mut self, bytes: &[u8], body: usize) -> io::Result<()> {
        self.check()?;
        if self.len == 0 {
            self.prepare().map_err(|error| self.failure(&error))?;
        }
        let outcome = self
            .remove_trailer()
            .and_then(|()| self.locked.file.write_at(bytes, self.len));
        self.must_truncate = outcome.is_err();
        if self.must_truncate {
            self.roll_back();
        }
        self.size = self.locked.file.metadata().ok().map(|about| about.len());
        outcome.map_err(|error| self.failure(&error))?;
        // A truncation between the check and the write leaves the length right, and zeroes at the start.
        let mut first = [0];
        if self.locked.file.read_at(&mut first, 0).is_ok() && first == [0] {
            return Err(self.start_over(Change::Resized));
        }
        self.len += body as u64;
        bytes[body..].clone_into(&mut self.trailer);
        if let Some(change) = self.change.take() {
            self.tell(change, "a new trace begins there");
        }
        Ok(())
    }

    /// Before a trace's first write: has the file that is at the path now.
    fn prepare(&mut self) -> io::Result<()> {
        if !(self.locked.file.metadata()).is_ok_and(|about| self.is_linked(&about)) {
            self.locked.reopen(self.status.access())?;
        }
        // ext4 syncs a file at its close if it was ever cut to nothing, so an empty one is left alone.
        self.must_truncate = self.locked.file.metadata()?.len() > 0;
        Ok(())
    }

    fn remove_trailer(&mut self) -> io::Result<()> {
        let footer = self.format.footer();
        let in_one_page = self.len % PAGE + self.trailer.len() as u64 <= PAGE;
        if !self.must_truncate && in_one_page {
            if self.trailer.len() <= footer.len() {
                return Ok(());
            }
            if self.format == Format::Json {
                // Blanking is cheaper than cutting, and the file stays strict JSON meanwhile.
                let mut blank = footer.to_vec();
                blank.resize(self.trailer.len(), b' ');
                return self.locked.file.write_at(&blank, self.len);
            }
        }
        self.locked.file.set_len(self.len)
    }

    /// Puts the last trailer back, or failing that the bare footer. The file is not cut first: on a full
    /// disk, the blocks that it gave up might not come back.
    fn roll_back(&mut self) {
        let file = &self.locked.file;
        let end_with = |trailer: &[u8]| {
            file.set_len(self.len + trailer.len() as u64)?;
            file.write_at(trailer, self.len)
        };
        if end_with(&self.trailer).is_err() {
            self.trailer = self.format.footer().to_vec();
            if end_with(&self.trailer).is_err() {
                self.trailer.clear();
                let _ = end_with(&[]);
            }
        }
    }

    /// Trims the blanks that earlier trailers left.
    pub(super) fn close(&mut self) -> io::Result<()> {
        // A file that holds no trace of ours any more is left as it is.
        if self.check().is_err() || self.len == 0 {
            return Ok(());
        }
        let trimmed = self
            .locked
            .file
            .set_len(self.len + self.trailer.len() as u64);
        // The system's own stamp can be milliseconds early, and another process tells by it whose trace this is.
        let _ = (self.locked.file.get()).and_then(|file| file.set_modified(SystemTime::now()));
        trimmed.map_err(|error| path_error("finish", &self.locked.path, &error))
    }
}
