//! Small system calls that `std` lacks.

use std::fs::File;
use std::io;
use std::mem::zeroed;
use std::os::fd::FromRawFd;
use std::time::Duration;

/// libc keeps this signal for itself, so a program neither blocks it nor waits for it.
pub const RESERVED_SIGNAL: libc::c_int = 33;

/// The result of a system call that returns -1 and sets `errno` when it fails.
pub fn check<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}

/// An empty file in memory, which children do not inherit.
pub fn memory_file() -> io::Result<File> {
    // SAFETY: the name ends in a NUL, and the new descriptor has no other owner.
    unsafe {
        let descriptor = check(libc::memfd_create(c"ringtrace".as_ptr(), libc::MFD_CLOEXEC))?;
        Ok(File::from_raw_fd(descriptor))
    }
}

/// It is zero for a clock that is gone.
pub fn read_clock(clock: libc::clockid_t) -> Duration {
    // SAFETY: zeroes are a valid `timespec`.
    let time = unsafe {
        let mut time = zeroed();
        libc::clock_gettime(clock, &mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// Every CPU that a process of our control group can run on. In a container the lists in `/sys` may be made up.
pub fn usable_cpus() -> io::Result<Vec<usize>> {
    // One bit for each CPU that Linux can be built for.
    let (mut own, mut all) = ([0_u64; 128], [u64::MAX; 128]);
    let size = size_of_val(&own);
    // SAFETY: each pointer is to `size` bytes. The kernel keeps only the usable CPUs of a mask.
    unsafe {
        check(libc::sched_getaffinity(0, size, own.as_mut_ptr().cast()))?;
        libc::sched_setaffinity(0, size, all.as_ptr().cast());
        check(libc::sched_getaffinity(0, size, all.as_mut_ptr().cast()))?;
        libc::sched_setaffinity(0, size, own.as_ptr().cast());
    }
    let is_usable = |cpu: &usize| all[cpu / 64] >> (cpu % 64) & 1 == 1;
    Ok((0..size * 8).filter(is_usable).collect())
}
