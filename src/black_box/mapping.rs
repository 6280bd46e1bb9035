//! Mapped memory as atomic words, and the space in a file that is to be mapped.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use ringtrace_writer::GuardedFile;

use super::bus_error::Guard;

pub(crate) const PAGE: u64 = 4096;

/// Writes zeroes, so that a full disk is an error here, and does not cost records later. That holds only
/// where the file system overwrites in place.
pub(crate) fn allocate(file: &GuardedFile, offset: u64, len: u64) -> io::Result<()> {
    static ZEROES: [u8; 16 << 10] = [0; 16 << 10];
    // This may be an application's thread, which a write past the limit would send a `SIGXFSZ`.
    crate::os::check_file_size(offset + len)?;
    (0..len).step_by(ZEROES.len()).try_for_each(|done| {
        file.write_at(
            &ZEROES[..ZEROES.len().min((len - done) as usize)],
            offset + done,
        )
    })
}

/// Part of a file, shared with it.
pub(crate) struct Mapping {
    /// First, so that it is dropped first.
    _guard: Guard,
    memory: memmap2::MmapRaw,
}

impl Mapping {
    /// Maps `words` words at `offset`, which is a multiple of [`PAGE`]. The file already has them.
    /// `owner` is the number of its black box.
    pub fn new(file: &File, offset: u64, words: usize, owner: usize) -> io::Result<Self> {
        assert!(offset.is_multiple_of(PAGE));
        let memory = (memmap2::MmapOptions::new().offset(offset).len(8 * words)).map_raw(file)?;
        Ok(Self {
            _guard: Guard::new(memory.as_ptr(), memory.len(), owner),
            memory,
        })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, writable and lives as long as `self`. Any bits are a valid
        // `AtomicU64`, and this process reaches them in no other way.
        unsafe {
            std::slice::from_raw_parts(self.memory.as_mut_ptr().cast(), self.memory.len() / 8)
        }
    }
}

/// Removes a file's name, though it may still be mapped.
#[cfg(not(windows))]
pub(crate) fn remove_mapped(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
}

/// Not every version and file system of Windows deletes a file that is mapped. It then gets another name, and is
/// marked to go when its last handle is closed.
#[cfg(windows)]
pub(crate) fn remove_mapped(path: &Path) -> io::Result<()> {
    use std::os::windows::fs::OpenOptionsExt;

    const DELETE: u32 = 0x1_0000;
    const DELETE_ON_CLOSE: u32 = 0x400_0000;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    let aside = path.with_file_name(format!(
        ".ringtrace-{}-{}.tmp",
        std::process::id(),
        now.as_nanos()
    ));
    fs::rename(path, &aside)?;
    fs::remove_file(&aside).or_else(|_| {
        let mut options = File::options();
        options
            .access_mode(DELETE)
            .custom_flags(DELETE_ON_CLOSE)
            .open(&aside)
            .map(drop)
    })
}
