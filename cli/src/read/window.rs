//! The part of a file that is in memory.

use std::io::{self, Read};

/// How much is read at once.
const CHUNK: usize = 256 << 10;

/// A buffer that slides over a stream and grows to hold the longest value.
pub struct Window<'r> {
    source: &'r mut dyn Read,
    buffer: Vec<u8>,
    /// `buffer[start..end]` has been read and not yet taken.
    start: usize,
    end: usize,
    /// The offset of `buffer[0]` in the stream.
    base: u64,
    ended: bool,
    /// Why the stream ended early, if its compression or encoding was cut or damaged.
    pub broken: Option<io::Error>,
}

impl<'r> Window<'r> {
    pub fn new(source: &'r mut dyn Read) -> Self {
        let buffer = vec![0; CHUNK];
        Self {
            source,
            buffer,
            start: 0,
            end: 0,
            base: 0,
            ended: false,
            broken: None,
        }
    }

    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// The offset of [`Self::rest`] in the stream.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.base + self.start as u64
    }

    #[inline]
    pub fn take(&mut self, count: usize) {
        debug_assert!(count <= self.end - self.start);
        self.start += count;
    }

    /// Reads more. Returns false at the end of the stream.
    ///
    /// It at least doubles [`Self::rest`], so that scanning a long value again after each call
    /// takes linear time in all.
    #[cold]
    pub fn extend(&mut self) -> io::Result<bool> {
        let held = self.end - self.start;
        self.buffer.copy_within(self.start..self.end, 0);
        self.base += self.start as u64;
        (self.start, self.end) = (0, held);
        if self.buffer.len() <= 2 * held {
            self.buffer.resize(2 * held + 1, 0);
        }
        while !self.ended && self.end <= 2 * held {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.ended = true,
                Ok(count) => self.end += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if is_bad_content(&error) => {
                    self.broken = Some(error);
                    self.ended = true;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self.end > held)
    }
}

/// Whether a decoder raised this about the bytes that it was given.
pub fn is_bad_content(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    error.raw_os_error().is_none()
        && matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof)
}
