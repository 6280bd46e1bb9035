//! Starts the program as a child, so that to its caller this process seems to be the program: a signal to
//! it reaches the program once, and it ends as the program did.

use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::ptr::{null, null_mut};
use std::time::Duration;

use libc::{SIGCHLD, c_int, pid_t, sigset_t};
use ringtrace::__private::nanos;

use super::ptrace::Stop;
use super::{CpuTime, check};

/// These stop and continue this process along with the rest of its job.
const JOB_CONTROL: [c_int; 4] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGCONT];

/// This process's signals, blocked and read from a descriptor. The process has one thread.
pub struct Signals {
    descriptor: File,
    original_mask: sigset_t,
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
            for signal in JOB_CONTROL {
                libc::sigdelset(&mut held, signal);
            }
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
                witness: ours,
            })
        }
    }

    /// Starts the program with the signal mask that this process had. If this one is killed, so is it.
    pub fn spawn(&self, program: &mut Command) -> io::Result<pid_t> {
        let mask = self.original_mask;
        // SAFETY: the closure makes only system calls, with valid arguments.
        unsafe {
            program.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                check(libc::sigprocmask(libc::SIG_SETMASK, &mask, null_mut())).map(drop)
            })
        };
        Ok(program.spawn()?.id().cast_signed())
    }

    /// Sleeps until a signal comes, a descriptor can be read, or `timeout` has passed. Then passes on the
    /// signals that were sent to this process alone.
    pub fn wait(
        &mut self,
        descriptors: impl Iterator<Item = RawFd>,
        timeout: Duration,
        program: pid_t,
    ) -> io::Result<()> {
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
        while let Some(signal) = self.next_signal() {
            if signal != SIGCHLD && !self.witness_has(signal).unwrap_or(false) {
                // SAFETY: no memory is involved. The program has not been reaped, so the id is its own.
                check(unsafe { libc::kill(program, signal) }).ok();
            }
        }
        Ok(())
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

    /// Discards the signals that were meant for the program, and lets later ones end this process.
    pub fn release(mut self) {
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

pub enum Change {
    Ended(ExitStatus, CpuTime),
    Stopped(Box<Stop>),
}

/// The end of the program, or the stop of a traced thread, if either has happened.
pub fn next_change(program: pid_t) -> io::Result<Option<Change>> {
    let time = |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec) as u64 * 1000;
    loop {
        // SAFETY: zeroes are a valid `rusage`, and the pointers are to live values.
        let (tid, status, usage) = unsafe {
            let (mut status, mut usage) = zeroed();
            let tid = libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut usage);
            (check(tid)?, status, usage)
        };
        if tid == 0 {
            return Ok(None);
        } else if libc::WIFSTOPPED(status) {
            return Ok(Some(Change::Stopped(Box::new(Stop::new(tid, status)))));
        } else if tid == program {
            let (user, kernel) = (time(usage.ru_utime), time(usage.ru_stime));
            let status = ExitStatus::from_raw(status);
            return Ok(Some(Change::Ended(status, CpuTime { user, kernel })));
        }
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

pub fn own_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The time on the clock of perf's records.
pub fn monotonic_nanos() -> u64 {
    nanos(read_clock(libc::CLOCK_MONOTONIC))
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    // SAFETY: zeroes are a valid `timespec`.
    let time = unsafe {
        let mut time = zeroed();
        libc::clock_gettime(clock, &mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
