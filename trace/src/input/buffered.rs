//! The part of a file that is in memory.

use std::io::{self, Read};

/// How much is read at once.
const CHUNK: usize = 256 << 10;

/// A buffer that slides over a stream and grows to hold the longest value.
pub struct Buffered<'r> {
    source: Box<dyn Read + 'r>,
    buffer: Vec<u8>,
    /// `buffer[start..end]` has been read and not yet taken.
    start: usize,
    end: usize,
    /// The offset of `buffer[0]` in the stream.
    base: u64,
    ended: bool,
    /// A stream is still writing it. What looks like damage is then where that has overwritten its trailer.
    pub is_live: bool,
    /// NUL bytes stood in place of the file's start.
    pub start_is_lost: bool,
    /// Why the stream ended early, if its compression or encoding was cut or damaged.
    pub broken: Option<io::Error>,
}

impl<'r> Buffered<'r> {
    pub fn new(source: impl Read + 'r, is_live: bool) -> Self {
        Self {
            source: Box::new(source),
            buffer: vec![0; CHUNK],
            start: 0,
            end: 0,
            base: 0,
            ended: false,
            is_live,
            start_is_lost: false,
            broken: None,
        }
    }

    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// [`Self::rest`], with at least enough to tell a format by, unless the stream ends first.
    pub fn head(&mut self) -> io::Result<&[u8]> {
        while self.rest().len() < 128 && self.extend()? {}
        Ok(self.rest())
    }

    /// The offset of [`Self::rest`] in the stream.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.base + self.start as u64
    }

    #[inline]
    pub fn advance(&mut self, count: usize) {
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

impl Read for Buffered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.head()?.read(buffer)? {
            0 => self.broken.take().map_or(Ok(0), Err),
            count => Ok(count).inspect(|_| self.advance(count)),
        }
    }
}

/// Whether a decoder raised this about the bytes that it was given.
fn is_bad_content(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    error.raw_os_error().is_none()
        && matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof)
}
