//! The names of the system calls that threads are found blocked in.

/// `None` stands for a thread that is blocked outside any.
pub fn name(number: Option<i64>) -> &'static str {
    macro_rules! names {
        ($($name:literal: $($number:ident)|*,)*) => {
            match number {
                $(Some($(libc::$number)|*) => $name,)*
                Some(_) => "a system call",
                None => "a page fault",
            }
        };
    }
    names! {
        "futex": SYS_futex,
        "sleep": SYS_nanosleep | SYS_clock_nanosleep | SYS_pause,
        "read": SYS_read | SYS_readv | SYS_pread64 | SYS_preadv,
        "write": SYS_write | SYS_writev | SYS_pwrite64 | SYS_pwritev,
        "recv": SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg,
        "send": SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_sendfile,
        "fsync": SYS_fsync | SYS_fdatasync | SYS_msync | SYS_sync_file_range,
        "open": SYS_open | SYS_openat,
        "stat": SYS_stat | SYS_lstat | SYS_newfstatat | SYS_statx,
        "flock": SYS_flock | SYS_fcntl,
        "connect": SYS_connect,
        "accept": SYS_accept | SYS_accept4,
        "poll": SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6,
        "epoll": SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2,
        "io_uring": SYS_io_uring_enter,
        "ioctl": SYS_ioctl,
        "wait": SYS_wait4 | SYS_waitid,
        "sigwait": SYS_rt_sigtimedwait | SYS_rt_sigsuspend,
    }
}
