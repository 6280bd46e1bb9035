//! The system calls around a write. Two keep it from raising `SIGXFSZ` or `SIGPIPE` where blocking them does not
//! help: on an application's thread, and on macOS, which sends them to any thread of the process.

use std::io;

/// Fails if a file may not be this long.
#[allow(unused_variables)]
pub fn check_file_size(len: u64) -> io::Result<()> {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: `limit` is valid for writes.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
        #[allow(clippy::unnecessary_cast, reason = "the type varies by platform")]
        if len > limit.rlim_cur as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
    }
    Ok(())
}

/// Runs `write`. On macOS the file raises no `SIGPIPE` meanwhile; others may share it, so that is then undone.
#[allow(unused_variables)]
pub fn without_sigpipe<T>(file: &std::fs::File, write: impl FnOnce() -> T) -> T {
    #[cfg(target_vendor = "apple")]
    {
        const F_SETNOSIGPIPE: libc::c_int = 73;
        const F_GETNOSIGPIPE: libc::c_int = 74;
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
        // SAFETY: neither command takes a pointer.
        let control = |command, on: libc::c_int| unsafe { libc::fcntl(descriptor, command, on) };
        if control(F_GETNOSIGPIPE, 0) == 0 {
            control(F_SETNOSIGPIPE, 1);
            let written = write();
            control(F_SETNOSIGPIPE, 0);
            return written;
        }
    }
    write()
}

/// Sets a file's blocks aside just before a large write fills them. On ext4 that saves a third of the write's time,
/// which otherwise goes on booking each block by itself. Other file systems gain little, or give up compression.
#[allow(unused_variables)]
pub fn preallocate(file: &std::fs::File, offset: u64, len: usize) {
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    if len >= 128 << 10 {
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
        // SAFETY: `statfs` is plain data, which the first call fills in. The second takes no pointer. If that
        // fails, the write says why.
        unsafe {
            let mut about = std::mem::zeroed::<libc::statfs>();
            if libc::fstatfs(descriptor, &mut about) == 0 && about.f_type == 0xef53 {
                libc::fallocate(descriptor, libc::FALLOC_FL_KEEP_SIZE, offset as _, len as _);
            }
        }
    }
}
