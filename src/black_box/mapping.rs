//! Mapped memory as atomic words, and the space in a file that is to be mapped.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;

use ringtrace_writer::GuardedFile;

pub(crate) const PAGE: u64 = 4096;

/// Writes zeroes, so that a full disk is an error here instead of a `SIGBUS` at a later store. That holds
/// only where the file system overwrites in place, and while nobody truncates the file.
pub(crate) fn allocate(file: &GuardedFile, offset: u64, len: u64) -> io::Result<()> {
    static ZEROES: [u8; 16 << 10] = [0; 16 << 10];
    // This may be an application's thread, which a write past the limit would send a `SIGXFSZ`.
    if offset + len > size_limit() {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    (0..len).step_by(ZEROES.len()).try_for_each(|done| {
        file.write_at(
            &ZEROES[..ZEROES.len().min((len - done) as usize)],
            offset + done,
        )
    })
}

#[cfg(unix)]
fn size_limit() -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: `limit` is valid for writes.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    #[allow(clippy::unnecessary_cast, reason = "the type varies by platform")]
    return limit.rlim_cur as u64;
}

#[cfg(not(unix))]
fn size_limit() -> u64 {
    u64::MAX
}

/// Part of a file, shared with it.
pub(crate) struct Mapping(memmap2::MmapRaw);

impl Mapping {
    /// Maps `words` words at `offset`, which is a multiple of [`PAGE`]. The file already has them.
    pub fn new(file: &File, offset: u64, words: usize) -> io::Result<Self> {
        assert!(offset.is_multiple_of(PAGE));
        memmap2::MmapOptions::new()
            .offset(offset)
            .len(8 * words)
            .map_raw(file)
            .map(Self)
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, writable and lives as long as `self`. Any bits are a valid
        // `AtomicU64`, and this process reaches them in no other way.
        unsafe { std::slice::from_raw_parts(self.0.as_mut_ptr().cast(), self.0.len() / 8) }
    }
}
