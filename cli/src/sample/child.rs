//! Starts the program as a child, so that to its caller this process seems to be the program: a signal to
//! it reaches the program once, and it ends as the program did.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::ptr::{null, null_mut};
use std::time::Duration;

use libc::{SIGCHLD, c_int, pid_t, sigset_t};
use ringtrace_stacks::check;

/// This process's signals, blocked and read from a descriptor. The process has one thread.
pub struct Signals {
    descriptor: File,
    original_mask: sigset_t,
    /// That of `SIGCHLD`.
    original_action: libc::sighandler_t,
    /// To a second process in our process group. A signal that it has too was sent to the whole group,
    /// as Ctrl-C is, and so has reached the program already.
    witness: UnixStream,
}

impl Signals {
    pub fn hold() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: zeroes are a valid `sigset_t`, and the new descriptor has no other owner. With one
        // thread, the forked child may do all that this process may.
        unsafe {
            let (mut held, mut original_mask) = zeroed();
            libc::sigfillset(&mut held);
            // While this is ignored, a child's status is lost.
            let original_action = libc::signal(SIGCHLD, libc::SIG_DFL);
            check(libc::sigprocmask(
                libc::SIG_BLOCK,
                &held,
                &mut original_mask,
            ))?;
            if check(libc::fork())? == 0 {
                drop(ours);
                // So that `pkill ringtrace` does not look like a signal to the group.
                libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
                let _ = testify(theirs);
                libc::_exit(0);
            }
            let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
            Ok(Self {
                descriptor: File::from_raw_fd(check(libc::signalfd(-1, &held, flags))?),
                original_mask,
                original_action,
                witness: ours,
            })
        }
    }

    /// Makes the process for the program, which gets the signal mask that this one had. If this one is killed, so is it.
    pub fn fork(&self, program: &mut Command) -> io::Result<Child> {
        let ((mut gate, release), (failure, mut report)) = (io::pipe()?, io::pipe()?);
        let mask = self.original_mask;
        // SAFETY: with one thread, the forked child may do all that this process may. The closure makes one system call,
        // with valid arguments.
        unsafe {
            let pid = check(libc::fork())?;
            if pid != 0 {
                return Ok(Child {
                    pid,
                    release: Some(release),
                    failure,
                });
            }
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::signal(SIGCHLD, self.original_action);
            drop(release);
            // Without the byte, this process has died before the line above.
            if gate.read_exact(&mut [0]).is_ok() {
                program.pre_exec(move || {
                    check(libc::sigprocmask(libc::SIG_SETMASK, &mask, null_mut())).map(drop)
                });
                let error = program.exec().raw_os_error().unwrap_or(libc::EINVAL);
                let _ = report.write_all(&error.to_ne_bytes());
            }
            libc::_exit(127)
        }
    }

    /// Sleeps until a signal comes, a descriptor can be read, or `timeout` has passed. Returns the signals but `SIGCHLD`.
    pub fn wait(
        &mut self,
        descriptors: impl Iterator<Item = RawFd>,
        timeout: Duration,
    ) -> Vec<c_int> {
        let readable = |fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        };
        let all = descriptors.chain([self.descriptor.as_raw_fd()]);
        let mut all: Vec<_> = all.map(readable).collect();
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs().cast_signed(),
            tv_nsec: timeout.subsec_nanos().into(),
        };
        // SAFETY: the pointers are to live values, and the length is the vector's.
        unsafe { libc::ppoll(all.as_mut_ptr(), all.len() as _, &timeout, null()) };
        std::iter::from_fn(|| self.next_signal())
            .filter(|&signal| signal != SIGCHLD)
            .collect()
    }

    /// Sends the program a signal that we have taken, unless it has had that too.
    pub fn pass_on(&mut self, signal: c_int, program: pid_t) {
        if !self.witness_has(signal).unwrap_or(false) {
            // SAFETY: no memory is involved. The program has not been reaped, so the id is its own.
            unsafe { libc::kill(program, signal) };
        }
    }

    fn next_signal(&mut self) -> Option<c_int> {
        // Its first field is the signal's number.
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        self.descriptor.read_exact(&mut info).ok()?;
        Some(c_int::from_ne_bytes(*info.first_chunk()?))
    }

    /// The kernel signals a group's newest member first, so the witness has a signal before we do.
    fn witness_has(&mut self, signal: c_int) -> io::Result<bool> {
        let mut answer = [0];
        self.witness.write_all(&[signal as u8])?;
        self.witness.read_exact(&mut answer)?;
        Ok(answer == [1])
    }
}

impl Drop for Signals {
    /// Discards the signals that were meant for the program, and lets later ones end this process.
    fn drop(&mut self) {
        while self.next_signal().is_some() {}
        // SAFETY: the mask is valid.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.original_mask, null_mut()) };
    }
}

/// The witness: for each signal that it is asked about, takes it and says whether it was pending.
fn testify(mut parent: UnixStream) -> io::Result<()> {
    loop {
        let mut signal = [0];
        parent.read_exact(&mut signal)?;
        // SAFETY: the set is valid, and zeroes are a timeout of 0.
        let taken = unsafe { libc::sigtimedwait(&set_of(signal[0].into()), null_mut(), &zeroed()) };
        parent.write_all(&[(taken > 0).into()])?;
    }
}

fn set_of(signal: c_int) -> sigset_t {
    // SAFETY: zeroes are a valid, empty `sigset_t`.
    unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, signal);
        set
    }
}

/// A process that waits to become the program, so that sampling can start first.
pub struct Child {
    pub pid: pid_t,
    release: Option<PipeWriter>,
    failure: PipeReader,
}

impl Child {
    pub fn release(&mut self) {
        let _ = self.release.take().map(|mut pipe| pipe.write_all(&[1]));
    }

    /// Once it has ended: whether it became the program.
    pub fn exec_result(mut self) -> io::Result<()> {
        let mut error = [0; 4];
        match self.failure.read_exact(&mut error) {
            Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(error))),
            Err(_) => Ok(()),
        }
    }
}

/// If the child has ended: how, and the most memory that it had resident, in bytes.
pub fn reap(pid: pid_t) -> Option<(ExitStatus, u64)> {
    // SAFETY: zeroes are a valid `rusage`, and the pointers are to live values.
    unsafe {
        let (mut status, mut usage) = (0, zeroed());
        let has_ended = libc::wait4(pid, &mut status, libc::WNOHANG, &mut usage) == pid;
        has_ended.then(|| (ExitStatus::from_raw(status), usage.ru_maxrss as u64 * 1024))
    }
}

/// Stops this process with a signal of job control, until it is continued.
pub fn stop_with(signal: c_int) {
    // SAFETY: the default action involves no code of ours, and the set is valid.
    unsafe {
        libc::raise(signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set_of(signal), null_mut());
        libc::sigprocmask(libc::SIG_BLOCK, &set_of(signal), null_mut());
    }
}

/// Dies of the signal that the program died of, or else returns its exit code.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // SAFETY: the default action involves no code of ours, and the set is valid.
        unsafe {
            // A core dump of this process would replace the program's.
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(signal, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_UNBLOCK, &set_of(signal), null_mut());
            libc::raise(signal);
        }
    }
    crate::run::exit_code(status)
}
