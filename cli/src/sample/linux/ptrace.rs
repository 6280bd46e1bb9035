//! Stops one running thread for a moment. It is traced only from the request until the [`Stop`] is dropped,
//! so that at all other times signals and debuggers work as they do without us.

use std::io;

use libc::{c_int, pid_t, user_regs_struct};

use super::check;

/// The kernel's own code for "run the system call again, unless a signal handler runs first".
const ERESTARTNOHAND: i64 = 514;

/// Asks the thread to stop. `wait4` tells when it has.
pub fn interrupt(tid: pid_t) -> io::Result<()> {
    for request in [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT] {
        // SAFETY: these requests touch no memory of ours.
        check(unsafe { libc::ptrace(request, tid, 0_usize, 0_usize) })?;
    }
    Ok(())
}

/// A stopped thread, which goes on when this is dropped.
pub struct Stop {
    pub tid: pid_t,
    pub registers: Option<user_regs_struct>,
    /// A signal that it was about to take, or 0.
    signal: c_int,
}

impl Stop {
    /// `status` is from `wait4`.
    pub fn new(tid: pid_t, status: c_int) -> Self {
        // SAFETY: zeroes are valid registers, and the kernel writes no more than that type holds.
        let registers = unsafe {
            let mut registers: user_regs_struct = std::mem::zeroed();
            let result = libc::ptrace(libc::PTRACE_GETREGS, tid, 0_usize, &raw mut registers);
            check(result).ok().map(|_| registers)
        };
        let is_signal = status >> 16 == 0;
        Self {
            tid,
            registers,
            signal: if is_signal { libc::WSTOPSIG(status) } else { 0 },
        }
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        // The kernel restarts most system calls that a stop interrupts, but fails `epoll_wait` and a few
        // others with EINTR. Have it restart those too. `close` is done with its descriptor by then.
        if let Some(mut registers) = self.registers
            && let call @ 0.. = registers.orig_rax.cast_signed()
            && call != libc::SYS_close
            && registers.rax.cast_signed() == -i64::from(libc::EINTR)
        {
            registers.rax = (-ERESTARTNOHAND).cast_unsigned();
            // SAFETY: the kernel only reads the registers.
            unsafe {
                libc::ptrace(
                    libc::PTRACE_SETREGS,
                    self.tid,
                    0_usize,
                    &raw const registers,
                )
            };
        }
        // SAFETY: this request touches no memory of ours.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.tid, 0_usize, self.signal as usize) };
    }
}
