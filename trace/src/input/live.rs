//! Reads a file that a stream is still writing. After each pass, the stream overwrites the file's
//! trailer (the open spans and the closing bracket) with new events and a new trailer.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

/// A stream holds the file's lock for as long as it writes.
#[cfg(not(windows))]
pub fn is_being_written(file: &File, _: &Path) -> io::Result<bool> {
    match file.try_lock_shared() {
        Ok(()) => file.unlock().map(|()| false),
        Err(error) => Ok(matches!(error, std::fs::TryLockError::WouldBlock)),
    }
}

/// A file that is open for writing cannot be opened by someone who allows no writer.
#[cfg(windows)]
pub fn is_being_written(_: &File, path: &Path) -> io::Result<bool> {
    use std::os::windows::fs::OpenOptionsExt;

    const SHARE_READ_AND_DELETE: u32 = 1 | 4;
    const SHARING_VIOLATION: i32 = 32;
    let mut options = File::options();
    let opened = options
        .read(true)
        .share_mode(SHARE_READ_AND_DELETE)
        .open(path);
    Ok(opened.is_err_and(|error| error.raw_os_error() == Some(SHARING_VIOLATION)))
}

/// How much of what was handed out is compared again at the next read.
const OVERLAP: usize = 4096;

/// Hands out only bytes that read the same twice, and ends where earlier ones have changed.
///
/// Half of an old trailer followed by half of a new event can be valid JSON, so syntax alone would
/// not show that the file changed.
pub struct StableReader<F> {
    file: F,
    position: u64,
    /// The last bytes handed out.
    last: Vec<u8>,
    again: Vec<u8>,
    ended: bool,
}

impl<F: Read + Seek> StableReader<F> {
    /// `file` stands at `position`.
    pub fn at(file: F, position: u64) -> Self {
        Self {
            file,
            position,
            last: Vec::new(),
            again: Vec::new(),
            ended: false,
        }
    }
}

impl<F: Read + Seek> Read for StableReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ended || buffer.is_empty() {
            return Ok(0);
        }
        let count = self.file.read(buffer)?;
        self.file
            .seek(SeekFrom::Start(self.position - self.last.len() as u64))?;
        self.again.clear();
        (&mut self.file)
            .take((self.last.len() + count) as u64)
            .read_to_end(&mut self.again)?;
        let again = self.again.strip_prefix(self.last.as_slice());
        let pairs = again.unwrap_or_default().iter().zip(&buffer[..count]);
        let same = pairs.take_while(|(new, old)| new == old).count();
        self.ended = same < count || count == 0;
        self.position += same as u64;
        self.last.clear();
        self.last
            .extend(&self.again[self.again.len().saturating_sub(OVERLAP)..]);
        Ok(same)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Read};

    use super::StableReader;

    #[test]
    fn a_trailer_rewritten_between_two_reads_ends_the_file() {
        let old = br#"[{"ph":"B","name":"outer","ts":1000}]"#;
        let new = br#"[{"ph":"X","name":"inner","ts":2345,"dur":1}]"#;
        let mut reader = StableReader::at(Cursor::new(old.to_vec()), 0);
        let mut text = vec![0; 32];
        reader.read_exact(&mut text).unwrap();
        *reader.file.get_mut() = new.to_vec();
        reader.read_to_end(&mut text).unwrap();
        assert_eq!(text, old[..32]);
    }

    #[test]
    fn an_unchanged_file_is_read_whole() {
        let bytes: Vec<u8> = (0..50_000u32).map(|n| (n % 251) as u8).collect();
        let mut text = Vec::new();
        StableReader::at(Cursor::new(&bytes), 0)
            .read_to_end(&mut text)
            .unwrap();
        assert_eq!(text, bytes);
    }
}
