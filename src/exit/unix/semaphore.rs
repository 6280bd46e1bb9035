//! A semaphore that a signal handler may post. Unlike a pipe it has no descriptor, which a daemon
//! could close and use again for a file of its own. It is never destroyed.

use std::io;

#[cfg(not(target_vendor = "apple"))]
pub(super) use posix::Semaphore;

#[cfg(not(target_vendor = "apple"))]
mod posix {
    use super::io;

    #[derive(Clone, Copy)]
    pub struct Semaphore(*mut libc::sem_t);

    // SAFETY: a semaphore is made to be used by any thread, and this one is never freed.
    unsafe impl Send for Semaphore {}
    // SAFETY: as above.
    unsafe impl Sync for Semaphore {}

    impl Semaphore {
        pub fn new() -> io::Result<Self> {
            let place = Box::leak(Box::<libc::sem_t>::new_uninit()).as_mut_ptr();
            // SAFETY: the place is valid for writes, and never moves.
            match unsafe { libc::sem_init(place, 0, 0) } {
                0 => Ok(Self(place)),
                _ => Err(io::Error::last_os_error()),
            }
        }

        pub fn post(self) {
            // SAFETY: it is initialized. POSIX lists this call as async-signal-safe.
            unsafe { libc::sem_post(self.0) };
        }

        /// False if it was interrupted.
        pub fn wait(self) -> bool {
            // SAFETY: it is initialized.
            unsafe { libc::sem_wait(self.0) == 0 }
        }
    }
}

#[cfg(target_vendor = "apple")]
pub(super) use mach::Semaphore;

/// Apple's `sem_init` always fails.
#[cfg(target_vendor = "apple")]
mod mach {
    use std::ffi::{c_int, c_uint};

    use super::io;

    unsafe extern "C" {
        static mach_task_self_: c_uint;
        fn semaphore_create(task: c_uint, made: *mut c_uint, policy: c_int, value: c_int) -> c_int;
        safe fn semaphore_signal(semaphore: c_uint) -> c_int;
        safe fn semaphore_wait(semaphore: c_uint) -> c_int;
    }

    #[derive(Clone, Copy)]
    pub struct Semaphore(c_uint);

    impl Semaphore {
        pub fn new() -> io::Result<Self> {
            const FIFO: c_int = 0;
            let mut made = 0;
            // SAFETY: `made` is valid for writes, and the task's port is set before any of our code runs.
            match unsafe { semaphore_create(mach_task_self_, &mut made, FIFO, 0) } {
                0 => Ok(Self(made)),
                code => Err(io::Error::other(format!("Mach error {code}"))),
            }
        }

        /// A bare system call, and so safe in a handler.
        pub fn post(self) {
            semaphore_signal(self.0);
        }

        /// False if it was interrupted.
        pub fn wait(self) -> bool {
            semaphore_wait(self.0) == 0
        }
    }
}
