//! The requests of `ptrace` and `wait` that the timers use.

use std::io;
use std::mem::zeroed;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use libc::{c_int, c_uint, pid_t, user_regs_struct};

use crate::procfs::{self, Memory, Status};
use crate::system::check;

/// The kernel's own code for "run the system call again, unless a signal handler runs first".
const ERESTARTNOHAND: i64 = 514;

/// A thread that we trace. A request fails if it has been killed, and `wait` then tells of that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tracee(pub pid_t);

/// Why a traced thread has stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// It is new, or we asked it to. Only here can it be made to run a system call.
    Interrupted,
    /// Its process has been stopped, as by Ctrl-Z.
    Group,
    /// It is about to take this signal.
    Signal(c_int),
    /// It enters or leaves a system call.
    Call,
    /// It has started this thread or process.
    Started(Tracee),
    /// It has called `exec`, before which it was this thread.
    Exec(Tracee),
}

/// The start of the `siginfo_t` of a timer's signal.
#[repr(C)]
#[derive(Default)]
pub struct TimerSignal {
    number_and_error: [c_int; 2],
    pub code: c_int,
    padding_and_timer: [c_int; 2],
    /// How many more periods have passed.
    pub overruns: c_int,
    pub value: u64,
    rest: [u64; 12],
}

impl Tracee {
    /// For requests that touch no memory of ours.
    fn request(self, request: c_uint, data: c_int) -> io::Result<()> {
        // SAFETY: `data` is a number to each of these requests.
        check(unsafe { libc::ptrace(request as _, self.0, 0_usize, data as usize) }).map(drop)
    }

    /// # Safety
    ///
    /// The request must read or write one `T`, and any bytes must be a valid `T`.
    unsafe fn transfer<T>(self, request: c_uint, mut value: T) -> io::Result<T> {
        // SAFETY: the caller's promise. The address is a size to the requests for the mask, and unused by the others.
        check(unsafe { libc::ptrace(request as _, self.0, size_of::<T>(), &raw mut value) })
            .map(|_| value)
    }

    /// Traces the thread, and all that it starts from now on.
    pub fn seize(self) -> io::Result<()> {
        let starts =
            libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        self.request(
            libc::PTRACE_SEIZE as _,
            starts | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD,
        )
    }

    /// Asks it to stop, or to stop again once it is resumed. Any other stop answers the request.
    pub fn interrupt(self) -> io::Result<()> {
        self.request(libc::PTRACE_INTERRUPT as _, 0)
    }

    /// Lets it go on, with a signal or 0.
    pub fn resume(self, signal: c_int) {
        let _ = self.request(libc::PTRACE_CONT as _, signal);
    }

    /// The same, until it enters or leaves a system call.
    pub fn resume_to_call(self, signal: c_int) {
        let _ = self.request(libc::PTRACE_SYSCALL as _, signal);
    }

    /// Leaves it stopped until its process is continued.
    pub fn listen(self) {
        let _ = self.request(libc::PTRACE_LISTEN as _, 0);
    }

    pub fn detach(self) {
        let _ = self.request(libc::PTRACE_DETACH as _, 0);
    }

    pub fn registers(self) -> io::Result<user_regs_struct> {
        // SAFETY: the request writes the registers, which are numbers.
        unsafe { self.transfer(libc::PTRACE_GETREGS as _, zeroed()) }
    }

    pub fn set_registers(self, registers: user_regs_struct) {
        // SAFETY: the request reads the registers.
        let _ = unsafe { self.transfer(libc::PTRACE_SETREGS as _, registers) };
    }

    pub fn blocked_signals(self) -> io::Result<u64> {
        // SAFETY: the request writes a mask of the size that it is given.
        unsafe { self.transfer(libc::PTRACE_GETSIGMASK as _, 0_u64) }
    }

    pub fn block_signals(self, mask: u64) {
        // SAFETY: the request reads a mask of the size that it is given.
        let _ = unsafe { self.transfer(libc::PTRACE_SETSIGMASK as _, mask) };
    }

    pub fn signal(self) -> io::Result<TimerSignal> {
        const { assert!(size_of::<TimerSignal>() == size_of::<libc::siginfo_t>()) };
        // SAFETY: the request writes a `siginfo_t`, and this type is as many bytes of numbers.
        unsafe { self.transfer(libc::PTRACE_GETSIGINFO as _, TimerSignal::default()) }
    }

    /// Where a thread at `ip` has to go on once it has been interrupted. In a restartable sequence, that is at the abort handler.
    pub fn continuation(self, ip: u64) -> u64 {
        const GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
        let abort = || {
            // SAFETY: the request writes at most the size that it is given. Its first word is the address of `struct rseq`.
            let [area, ..] = unsafe { self.transfer(GET_RSEQ_CONFIGURATION, [0_u64; 3]) }.ok()?;
            let mut memory = Memory::of(self.0);
            let sequence = memory.word(area.checked_add(8)?).filter(|&it| it != 0)?;
            let [start, length, abort] =
                [8, 16, 24].map(|at| memory.word(sequence.checked_add(at)?));
            (ip.wrapping_sub(start?) < length?).then_some(abort?)
        };
        abort().unwrap_or(ip)
    }

    /// `status` is from [`reap`].
    pub fn stop(self, status: c_int) -> Stop {
        // SAFETY: the request writes a word.
        let other = || unsafe { self.transfer(libc::PTRACE_GETEVENTMSG as _, 0_u64) };
        let other = || Self(other().map_or(self.0, |tid| tid as pid_t));
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Call,
            (0, signal) => Stop::Signal(signal),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
            (libc::PTRACE_EVENT_STOP, _) => Stop::Group,
            (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec(other()),
            _ => Stop::Started(other()),
        }
    }

    /// The kernel restarts most system calls that a stop or an ignored `signal` interrupts, but fails `epoll_wait` and a few
    /// others with EINTR. This has it restart those too. `close` is done with its descriptor by then.
    pub fn restart_failed_call(self, signal: c_int, restarts: &mut Option<Restarts>) {
        if let Ok(mut registers) = self.registers()
            && let call @ 0.. = registers.orig_rax.cast_signed()
            && call != libc::SYS_close
            && registers.rax.cast_signed() == -i64::from(libc::EINTR)
        {
            let is_handled =
                || signal != 0 && Status::read(self.0).is_ok_and(|it| it.catches(signal));
            let has_timed_out = matches!(call, libc::SYS_epoll_wait | libc::SYS_epoll_pwait)
                && Restarts::add(restarts, &registers)
                && !is_handled();
            registers.rax = if has_timed_out {
                0
            } else {
                (-ERESTARTNOHAND).cast_unsigned()
            };
            self.set_registers(registers);
        }
    }
}

/// A thread's restarts of one `epoll_wait`. Each starts its timeout again, so a stream of signals would keep it from ending.
#[derive(Clone, Copy)]
pub struct Restarts {
    /// Its stack pointer and its timeout.
    call: [u64; 2],
    first: Instant,
    last: Instant,
}

impl Restarts {
    /// Adds one, and says whether the call's time is up.
    fn add(restarts: &mut Option<Self>, registers: &user_regs_struct) -> bool {
        let Ok(timeout) = u64::try_from(registers.r10 as c_int).map(Duration::from_millis) else {
            return false;
        };
        let (call, last) = ([registers.rsp, registers.r10], Instant::now());
        let earlier = restarts.filter(|it| it.call == call && last - it.last < timeout);
        let first = earlier.map_or(last, |it| it.first);
        *restarts = (last - first < timeout).then_some(Self { call, first, last });
        restarts.is_none()
    }
}

/// Runs `seize` while another thread reaps the threads of `pid`'s family that end. An `exec` there waits for those, and
/// holds a lock that `PTRACE_SEIZE` waits for.
pub fn while_reaping<T>(pid: pid_t, seize: impl FnOnce() -> T) -> T {
    let (done, is_done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let reaper = move || {
            while is_done.recv_timeout(Duration::from_millis(100))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                for (pid, tids) in procfs::family(pid) {
                    let has_ended =
                        |&tid: &pid_t| tid != pid && peek(libc::P_PID, tid).is_some_and(|it| it.1);
                    tids.into_iter()
                        .filter(has_ended)
                        .for_each(|tid| _ = reap(tid));
                }
            }
        };
        let _ = std::thread::Builder::new().spawn_scoped(scope, reaper);
        let _done = done;
        seize()
    })
}

/// A child or traced thread that has stopped or ended, and whether it has ended. It stays until [`reap`].
pub fn next_change() -> Option<(pid_t, bool)> {
    peek(libc::P_ALL, 0)
}

/// Whether the thread waits for us.
pub fn is_stopped(tid: pid_t) -> bool {
    peek(libc::P_PID, tid).is_some()
}

fn peek(kind: libc::idtype_t, id: pid_t) -> Option<(pid_t, bool)> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: zeroes are a valid `siginfo_t`, and `waitid` sets its process or leaves it 0.
    let (tid, code) = unsafe {
        let mut info: libc::siginfo_t = zeroed();
        libc::waitid(kind, id.cast_unsigned(), &mut info, flags);
        (info.si_pid(), info.si_code)
    };
    (tid != 0).then_some((
        tid,
        matches!(code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED),
    ))
}

/// The status of a change, and what a process that has ended has used.
pub fn reap(tid: pid_t) -> Option<(c_int, libc::rusage)> {
    // SAFETY: zeroes are a valid `rusage`, and the pointers are to live values.
    unsafe {
        let (mut status, mut usage) = zeroed();
        (libc::wait4(tid, &mut status, libc::WNOHANG | libc::__WALL, &mut usage) > 0)
            .then_some((status, usage))
    }
}
