//! A file that is a whole trace after every write: a body that only grows, and a tail that is replaced.
//!
//! A kill can stop a write at any page boundary. New bytes over an old tail would then leave a mix of
//! the two, so the old tail goes first, and a torn file is always a prefix of a good one.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::{Claim, path_error};
use crate::{Format, Status};

/// The smallest page size. A write within one page happens whole or not at all.
const PAGE: u64 = 4096;

/// The appending file.
#[derive(Debug)]
pub struct Appender {
    claim: Claim,
    format: Format,
    /// The length of the body.
    len: u64,
    /// What follows the body. Only spaces follow that.
    tail: Vec<u8>,
    /// What follows the body is unknown: an earlier trace, or the remains of a failed write.
    untidy: bool,
}

impl Appender {
    /// Appends to the claimed file, whose content goes at the first write.
    pub fn new(mut claim: Claim, format: Format, status: &Arc<Status>) -> Self {
        claim.announce(status);
        // ext4 syncs a file at its close if it was ever cut to nothing, so an empty one is left alone.
        let untidy = !claim.file.metadata().is_ok_and(|about| about.len() == 0);
        Self {
            claim,
            format,
            len: 0,
            tail: Vec::new(),
            untidy,
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn write(&mut self, bytes: &[u8], body: usize) -> io::Result<()> {
        let outcome = self
            .remove_tail()
            .and_then(|()| write_at(&self.claim.file, bytes, self.len));
        if let Err(error) = outcome {
            self.untidy = true;
            self.roll_back();
            return Err(path_error("write", &self.claim.path, &error));
        }
        self.untidy = false;
        self.len += body as u64;
        bytes[body..].clone_into(&mut self.tail);
        Ok(())
    }

    fn remove_tail(&mut self) -> io::Result<()> {
        let footer = self.format.footer();
        let in_one_page = self.len % PAGE + self.tail.len() as u64 <= PAGE;
        if !self.untidy && in_one_page {
            if self.tail.len() <= footer.len() {
                return Ok(());
            }
            if self.format == Format::Json {
                // Blanking is cheaper than cutting, and the file stays strict JSON meanwhile.
                let mut blank = footer.to_vec();
                blank.resize(self.tail.len(), b' ');
                return write_at(&self.claim.file, &blank, self.len);
            }
        }
        self.claim.file.set_len(self.len)
    }

    /// Puts the last tail back, or failing that the bare footer. The file is not cut first: on a full
    /// disk, the blocks that it gave up might not come back.
    fn roll_back(&mut self) {
        let file = &self.claim.file;
        let end_with = |tail: &[u8]| {
            file.set_len(self.len + tail.len() as u64)?;
            write_at(file, tail, self.len)
        };
        if end_with(&self.tail).is_err() {
            self.tail = self.format.footer().to_vec();
            if end_with(&self.tail).is_err() {
                self.tail.clear();
                let _ = end_with(&[]);
            }
        }
    }

    /// Trims the blanks that earlier tails left.
    pub(super) fn close(self) -> io::Result<()> {
        let trimmed = self.claim.file.set_len(self.len + self.tail.len() as u64);
        trimmed.map_err(|error| path_error("finish", &self.claim.path, &error))
    }
}

#[cfg(unix)]
fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(not(unix))]
fn write_at(mut file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    use std::io::{Seek, SeekFrom, Write};

    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}
