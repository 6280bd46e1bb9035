//! A file whose descriptor the program may close behind our back.
//!
//! A daemon closes every descriptor, and its next file gets our number. So each use, the closing too,
//! first checks that the number still stands for our file. Device and inode would not tell: the program
//! may open the same file, or a new one that takes a freed inode. So a regular file's offset is parked at a
//! random place, and all reads and writes name their own.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::mem::ManuallyDrop;
use std::path::Path;

use ringtrace_core::os;

/// An open file that is neither used nor closed once its descriptor is no longer ours.
#[derive(Debug)]
pub struct GuardedFile {
    /// `None` only during the drop.
    file: Option<File>,
    fingerprint: u64,
    /// As it was when it was opened.
    opened: Box<Metadata>,
    /// Where `read` and `write` go on. `None` for a pipe or a device.
    position: Option<u64>,
}

impl GuardedFile {
    /// Guards a file that has just been opened.
    pub fn new(file: File) -> io::Result<Self> {
        // After an error it is not closed: most likely the program has done that already.
        let mut file = ManuallyDrop::new(file);
        system::prepare(&mut file)?;
        let about = file.metadata()?;
        Ok(Self {
            fingerprint: system::fingerprint(&file, &about),
            position: about.is_file().then_some(0),
            opened: Box::new(about),
            file: Some(ManuallyDrop::into_inner(file)),
        })
    }

    /// Whether `file` is the one that had `fingerprint`. It neither allocates nor locks.
    pub fn recognizes(fingerprint: u64, file: &File) -> bool {
        (file.metadata()).is_ok_and(|about| system::fingerprint(file, &about) == fingerprint)
    }

    /// The descriptor's number, or -1 where there is none, and what [`GuardedFile::recognizes`] it by.
    pub fn descriptor(&self) -> (i32, u64) {
        let number = self.file.as_ref().map_or(-1, system::number);
        (number, self.fingerprint)
    }

    fn checked(&self) -> io::Result<(&File, Metadata)> {
        let file = self.file.as_ref();
        file.and_then(|file| Some((file, file.metadata().ok()?)))
            .filter(|(file, about)| system::fingerprint(file, about) == self.fingerprint)
            .ok_or_else(|| io::Error::other("the program closed its descriptor"))
    }

    /// The file, for one call that leaves its offset alone. Fails if the descriptor is no longer ours.
    pub fn get(&self) -> io::Result<&File> {
        self.checked().map(|(file, _)| file)
    }

    /// Fails if the descriptor is no longer ours.
    pub fn metadata(&self) -> io::Result<Metadata> {
        self.checked().map(|(_, about)| about)
    }

    /// Whether `path` leads to this file. It needs no descriptor.
    pub fn is_at(&self, path: &Path) -> io::Result<bool> {
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => Ok(system::is_same_file(&found?, &self.opened)),
        }
    }

    /// Whether the file, which is `now` in this state, has lost its last name.
    pub fn is_unlinked(&self, now: &Metadata) -> bool {
        // Some file systems count no links, and a file reached through `/proc` may never have had one.
        system::links(&self.opened) > 0 && system::links(now) == 0
    }

    /// False for a pipe or a device, which cannot seek.
    pub fn is_regular(&self) -> bool {
        self.position.is_some()
    }

    /// Writes all of `bytes` at `offset`.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        may_reach(offset + bytes.len() as u64)?;
        let file = self.get()?;
        os::preallocate(file, offset, bytes.len());
        system::write_at(file, bytes, offset)
    }

    pub(super) fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        system::read_at(self.get()?, bytes, offset)
    }

    /// Cuts or extends the file.
    pub fn set_len(&self, len: u64) -> io::Result<()> {
        may_reach(len)?;
        self.get()?.set_len(len)
    }
}

/// Elsewhere the thread has `SIGXFSZ` blocked, and the call itself fails.
fn may_reach(len: u64) -> io::Result<()> {
    match cfg!(target_vendor = "apple") {
        true => os::check_file_size(len),
        false => Ok(()),
    }
}

impl Read for GuardedFile {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Some(position) = self.position else {
            return self.get()?.read(bytes);
        };
        let count = self.read_at(bytes, position)?;
        self.position = Some(position + count as u64);
        Ok(count)
    }
}

impl Write for GuardedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(position) = self.position else {
            let mut file = self.get()?;
            return os::without_sigpipe(file, move || file.write(bytes));
        };
        self.write_at(bytes, position)?;
        self.position = Some(position + bytes.len() as u64);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for GuardedFile {
    fn drop(&mut self) {
        match (self.checked().is_ok(), self.file.take()) {
            (true, Some(file)) => os::close(file),
            (_, file) => std::mem::forget(file),
        }
    }
}

#[cfg(unix)]
mod system {
    use std::fs::{File, Metadata};
    use std::hash::{BuildHasher, RandomState};
    use std::io::{self, Seek, SeekFrom};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{FileExt, MetadataExt};

    pub fn prepare(file: &mut File) -> io::Result<()> {
        // A program that has closed its standard streams must not print into our file. A clone's number
        // is at least 3.
        if number(file) < 3 {
            let clone = file.try_clone()?;
            ringtrace_core::os::close(std::mem::replace(file, clone));
        }
        if file.metadata()?.is_file() {
            // Below 2 GiB, which every file system can reach.
            let place = (RandomState::new().hash_one(()) >> 33) | 1;
            let _ = file.seek(SeekFrom::Start(place));
        }
        Ok(())
    }

    pub fn fingerprint(mut file: &File, about: &Metadata) -> u64 {
        let offset = about.is_file().then(|| file.stream_position().ok());
        about.ino() ^ about.dev().rotate_left(40) ^ (offset.flatten().unwrap_or(0) << 32)
    }

    pub fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
        (a.dev(), a.ino()) == (b.dev(), b.ino())
    }

    pub fn links(about: &Metadata) -> u64 {
        about.nlink()
    }

    pub fn number(file: &File) -> i32 {
        file.as_raw_fd()
    }

    pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        file.read_at(bytes, offset)
    }
}

/// Programs do not close handles by the lot here, so there is nothing to check.
#[cfg(not(unix))]
mod system {
    use std::fs::{File, Metadata};
    use std::io::{self, Read, Seek, SeekFrom, Write};

    pub fn prepare(_: &mut File) -> io::Result<()> {
        Ok(())
    }

    pub fn fingerprint(_: &File, _: &Metadata) -> u64 {
        0
    }

    pub fn is_same_file(_: &Metadata, _: &Metadata) -> bool {
        true
    }

    /// Windows lets nobody remove a trace that is being written.
    pub fn links(_: &Metadata) -> u64 {
        1
    }

    pub fn number(_: &File) -> i32 {
        -1
    }

    pub fn write_at(mut file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)
    }

    pub fn read_at(mut file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        file.seek(SeekFrom::Start(offset))?;
        file.read(bytes)
    }
}
