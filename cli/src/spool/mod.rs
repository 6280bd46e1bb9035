//! What does not fit in memory waits in nameless temporary files: a [`Spool`] has pieces of bytes to look up, and a
//! [`Sorter`] has records to put in order.

mod sorter;

use std::io::{self, BufReader, BufWriter, Read, Write};

use anyhow::{Context, Result};
use tempfile::SpooledTempFile;

pub use self::sorter::{Record, Sorter};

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
}

impl Default for Spool {
    fn default() -> Self {
        let file = BufWriter::with_capacity(256 << 10, SpooledTempFile::new(IN_MEMORY));
        Self { file, length: 0 }
    }
}

impl Spool {
    /// The position that the next piece will have.
    pub fn position(&self) -> u64 {
        self.length
    }

    /// Adds a piece, and returns its position.
    #[inline]
    pub fn push(&mut self, piece: &[u8]) -> Result<u64> {
        self.push_parts([piece])
    }

    #[inline]
    pub fn push_parts<const N: usize>(&mut self, parts: [&[u8]; N]) -> Result<u64> {
        let (position, length) = (
            self.length,
            parts.iter().map(|part| part.len()).sum::<usize>(),
        );
        let prefix = u32::try_from(length)?.to_le_bytes();
        self.length += (prefix.len() + length) as u64;
        let written = [&prefix[..]]
            .into_iter()
            .chain(parts)
            .try_for_each(|part| self.file.write_all(part));
        written.map(|()| position).with_context(temp_file_failure)
    }

    /// It reads `buffer_bytes` at a time: many suit steps that are short, and few suit jumps.
    pub fn into_reader(self, buffer_bytes: usize) -> Result<SpoolReader> {
        let file = self.file.into_inner().map_err(|error| error.into_error());
        Ok(SpoolReader {
            file: BufReader::with_capacity(buffer_bytes, file.with_context(temp_file_failure)?),
            position: self.length,
            piece: Vec::new(),
        })
    }
}

pub struct SpoolReader {
    file: BufReader<SpooledTempFile>,
    position: u64,
    piece: Vec<u8>,
}

impl SpoolReader {
    /// The piece at `position`.
    #[inline]
    pub fn get(&mut self, position: u64) -> Result<&[u8]> {
        self.load(position).with_context(temp_file_failure)?;
        Ok(&self.piece)
    }

    /// That of the piece after the last one that was read.
    pub fn next_position(&self) -> u64 {
        self.position
    }

    #[inline]
    fn load(&mut self, position: u64) -> io::Result<()> {
        // Most steps are short, and a relative seek keeps the buffer.
        (self.file).seek_relative(position.wrapping_sub(self.position).cast_signed())?;
        let mut length = [0; 4];
        self.file.read_exact(&mut length)?;
        self.piece.resize(u32::from_le_bytes(length) as usize, 0);
        self.position = position + (length.len() + self.piece.len()) as u64;
        self.file.read_exact(&mut self.piece)
    }
}
