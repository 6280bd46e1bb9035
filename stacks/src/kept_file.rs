//! A file in a program which may close any descriptor, and use its number again.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

pub struct KeptFile {
    /// Dropping a `File` whose descriptor is closed aborts a debug build.
    file: ManuallyDrop<File>,
    identity: Option<(u64, u64)>,
}

fn identity(file: &File) -> Option<(u64, u64)> {
    file.metadata().ok().map(|about| (about.dev(), about.ino()))
}

impl KeptFile {
    pub fn new(file: File) -> Self {
        Self {
            identity: identity(&file),
            file: ManuallyDrop::new(file),
        }
    }

    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        File::open(path).map(Self::new)
    }

    /// All of a file. Unlike `read`, `pread` takes nothing from a socket or a pipe that has got the number.
    pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let (file, mut bytes, mut chunk) = (Self::open(path)?, Vec::new(), [0; 4096]);
        while let length @ 1.. = file.read_at(&mut chunk, bytes.len() as u64)? {
            bytes.extend(&chunk[..length]);
        }
        Ok(bytes)
    }

    /// The names in a folder. `std` panics if that descriptor is closed.
    pub fn list(path: impl AsRef<Path>) -> io::Result<Vec<String>> {
        let (folder, mut names, mut chunk) = (Self::open(path)?, Vec::new(), [0_u8; 4096]);
        // SAFETY: the chunk is valid for writes of its length.
        let next = |chunk: &mut [u8]| unsafe {
            libc::syscall(
                libc::SYS_getdents64,
                folder.as_raw_fd(),
                chunk.as_mut_ptr(),
                chunk.len(),
            )
        };
        while let length @ 1.. = crate::system::check(next(&mut chunk))? {
            let mut rest = &chunk[..length as usize];
            // An entry has its length at byte 16, and its name from 19 on.
            while let Some(&[low, high]) = rest.get(16..18)
                && let Some((entry, later)) =
                    rest.split_at_checked(usize::from(u16::from_ne_bytes([low, high])).max(19))
            {
                names.extend(
                    std::ffi::CStr::from_bytes_until_nul(&entry[19..])
                        .map(|it| it.to_string_lossy().into()),
                );
                rest = later;
            }
        }
        Ok(names)
    }
}

impl Deref for KeptFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Drop for KeptFile {
    fn drop(&mut self) {
        if self.identity.is_some() && identity(&self.file) == self.identity {
            // SAFETY: the descriptor is still ours, and the `File` is never dropped.
            unsafe { libc::close(self.file.as_raw_fd()) };
        }
    }
}
