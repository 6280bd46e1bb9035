//! The black box: rings in a mapped file beside the trace, which the kernel keeps if the process is killed.
//!
//! The side file starts with a header of 64-bit words, in the machine's byte order:
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | The bytes `RINGBBOX` |
//! | 1 | The format's version: 3 |
//! | 2 | The capacity of each ring |
//! | 3 | Which checkpoint is current: 0 or 1 |
//! | 4 to 9 | The offset, length and hash of each of two checkpoints |
//! | 10 | The number of regions |
//! | 16 to 2047 | Their offsets |
//!
//! Regions (see `record::ring::region`) and checkpoints (see [`checkpoint`]) follow in any order. A
//! checkpoint says how much of the trace is good and where each ring stood then. Records are released
//! only behind it, so recovery cuts the trace there and reads on. The `ringtrace` command does that.
//!
//! Version 1 differs in one thing: a raw event's optional keys are JSON text, each after a comma.

#[cfg(unix)]
mod bus_error;
/// Elsewhere nobody can truncate a mapped file.
#[cfg(not(unix))]
mod bus_error {
    pub(super) struct Guard;

    impl Guard {
        pub fn new(_: *const u8, _: usize, _: usize) -> Self {
            Self
        }
    }

    pub(super) fn was_hit(_: usize) -> bool {
        false
    }

    pub(super) fn protect_this_thread() {}

    pub(super) fn stay_in_front() {}
}
pub mod checkpoint;
mod file;
mod mapping;

pub(crate) use file::BlackBox;

pub const MAGIC: u64 = u64::from_ne_bytes(*b"RINGBBOX");
pub const FORMAT_VERSION: u64 = 3;
pub const HEADER_WORDS: usize = 2048;

/// The words of each region: its ring, and 512 KiB for the texts that the ring's records point to.
pub fn region_words(capacity: usize) -> usize {
    ringtrace_core::record::ring::Region::words_for(capacity) + (512 << 10) / 8
}

/// Indices of the header's words.
pub mod word {
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    pub const CAPACITY: usize = 2;
    pub const CURRENT: usize = 3;
    pub const CHECKPOINTS: usize = 4;
    pub const REGION_COUNT: usize = 10;
    pub const REGIONS: usize = 16;
}

/// FNV-1a.
pub fn hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
