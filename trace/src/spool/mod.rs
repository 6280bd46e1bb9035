//! What does not fit in memory waits in nameless temporary files: a [`Spool`] has events to look up, and a
//! [`Sorter`] has records to put in order.

mod codec;
mod sorter;

use std::io::{self, BufReader, BufWriter, Read, Write};

use anyhow::{Context, Result};
use tempfile::SpooledTempFile;

pub use self::sorter::{Record, Sorter};
use crate::TraceEvent;

/// A spool smaller than this needs no file.
const IN_MEMORY: usize = 1 << 20;

/// What to say when a temporary file fails.
pub fn temp_file_failure() -> String {
    let variable = if cfg!(windows) { "TMP" } else { "TMPDIR" };
    let folder = std::env::temp_dir();
    format!(
        "cannot use a temporary file in {} (set {variable} to move it)",
        folder.display()
    )
}

pub struct Spool {
    file: BufWriter<SpooledTempFile>,
    length: u64,
    piece: Vec<u8>,
}

impl Default for Spool {
    fn default() -> Self {
        let file = BufWriter::with_capacity(256 << 10, SpooledTempFile::new(IN_MEMORY));
        let (length, piece) = Default::default();
        Self {
            file,
            length,
            piece,
        }
    }
}

impl Spool {
    /// Adds an event, and returns its position. Positions grow.
    #[inline]
    pub fn push(&mut self, event: &TraceEvent<'_>) -> Result<u64> {
        self.piece.clear();
        event.pack(&mut self.piece);
        let prefix = u32::try_from(self.piece.len())?.to_le_bytes();
        let written =
            (self.file.write_all(&prefix)).and_then(|()| self.file.write_all(&self.piece));
        written.with_context(temp_file_failure)?;
        let end = self.length + (prefix.len() + self.piece.len()) as u64;
        Ok(std::mem::replace(&mut self.length, end))
    }

    pub fn into_reader(self) -> Result<SpoolReader> {
        let file = self.file.into_inner().map_err(|error| error.into_error());
        Ok(SpoolReader {
            // Reads go back and forth, mostly in short steps.
            file: BufReader::with_capacity(4096, file.with_context(temp_file_failure)?),
            position: self.length,
            piece: self.piece,
        })
    }
}

pub struct SpoolReader {
    file: BufReader<SpooledTempFile>,
    position: u64,
    piece: Vec<u8>,
}

impl SpoolReader {
    /// The event at `position`.
    #[inline]
    pub fn get(&mut self, position: u64) -> Result<TraceEvent<'_>> {
        self.load(position).with_context(temp_file_failure)?;
        Ok(TraceEvent::unpack(&mut &self.piece[..]))
    }

    #[inline]
    fn load(&mut self, position: u64) -> io::Result<()> {
        // A relative seek keeps the buffer.
        (self.file).seek_relative(position.wrapping_sub(self.position).cast_signed())?;
        let mut length = [0; 4];
        self.file.read_exact(&mut length)?;
        self.piece.resize(u32::from_le_bytes(length) as usize, 0);
        self.position = position + (length.len() + self.piece.len()) as u64;
        self.file.read_exact(&mut self.piece)
    }
}
