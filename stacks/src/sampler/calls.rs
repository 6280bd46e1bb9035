//! Has a stopped thread make the system calls that start and delete a timer, since no other process can make them for it.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;

use libc::{c_int, pid_t, user_regs_struct};

use super::ptrace::Tracee;
use crate::procfs::Memory;

/// Comes with each signal of our timers, and tells it from the program's own.
pub const MARK: u64 = u64::from_le_bytes(*b"ringtrac");

/// The calling thread's clock of user and system time, which the scheduler's tick advances.
const THREAD_TICKS: i64 = -4;
/// The code segment of a 64-bit program.
const LONG_MODE: u64 = 0x33;
/// How far below the stack pointer the arguments go. A function may use the first 128 bytes.
const SCRATCH: u64 = 128 + SCRATCH_BYTES as u64;
const SCRATCH_BYTES: usize = 72;

#[derive(Clone, Copy)]
pub struct Timer {
    pub signal: c_int,
    /// The thread's id in its own namespace.
    pub thread: pid_t,
    /// In nanoseconds of CPU time.
    pub first: u64,
    pub period: u64,
}

#[derive(Clone, Copy)]
pub enum Call {
    /// The timer's id.
    Delete(c_int),
    Create(Timer),
    Start(Timer),
}

/// Calls in progress. The thread stops as it enters and leaves each.
pub struct Calls {
    tracee: Tracee,
    registers: user_regs_struct,
    mask: u64,
    /// What was where the arguments go. Below a stack that is nearly full, it may be in use.
    overwritten: Vec<u8>,
    /// The address of a `syscall` instruction.
    instruction: u64,
    /// The last is being made.
    pending: Vec<Call>,
    has_entered: bool,
    /// The id of the timer that has been created.
    pub timer: Option<c_int>,
}

impl Calls {
    /// Begins with the last of the calls. Until the end the thread takes no signal but `allowed`.
    pub fn begin(
        tracee: Tracee,
        instruction: u64,
        pending: Vec<Call>,
        allowed: c_int,
    ) -> Option<Self> {
        let mut registers = tracee.registers().ok().filter(|it| it.cs == LONG_MODE)?;
        registers.rip = tracee.continuation(registers.rip);
        let mut calls = Self {
            tracee,
            registers,
            mask: tracee.blocked_signals().ok()?,
            overwritten: Memory::of(tracee.0).bytes(scratch(&registers), SCRATCH_BYTES),
            instruction,
            pending,
            has_entered: false,
            timer: None,
        };
        calls.prepare()?;
        tracee.block_signals(!(1 << (allowed - 1)));
        tracee.resume_to_call(0);
        Some(calls)
    }

    fn write(&self, bytes: &[u8]) -> Option<()> {
        let memory = OpenOptions::new()
            .write(true)
            .open(format!("/proc/{}/mem", self.tracee.0));
        memory
            .and_then(|file| file.write_all_at(bytes, scratch(&self.registers)))
            .ok()
    }

    /// Sets the registers for the next call, if there is one.
    fn prepare(&mut self) -> Option<()> {
        let scratch = scratch(&self.registers);
        let bytes =
            |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
        let (number, arguments) = match *self.pending.last()? {
            Call::Delete(id) => (libc::SYS_timer_delete, [id as u64, 0, 0]),
            Call::Create(timer) => {
                // A `sigevent` from the second word on. The first gets the id.
                let how = timer.signal as u64 | (libc::SIGEV_THREAD_ID as u64) << 32;
                self.write(&bytes(&[0, MARK, how, timer.thread as u64, 0, 0, 0, 0, 0]))?;
                (
                    libc::SYS_timer_create,
                    [THREAD_TICKS.cast_unsigned(), scratch + 8, scratch],
                )
            }
            Call::Start(timer) => {
                self.timer = Some(Memory::of(self.tracee.0).word(scratch)? as c_int);
                let times =
                    [timer.period, timer.first].map(|it| [it / 1_000_000_000, it % 1_000_000_000]);
                self.write(&bytes(times.as_flattened()))?;
                (libc::SYS_timer_settime, [self.timer? as u64, 0, scratch])
            }
        };
        let [rdi, rsi, rdx] = arguments;
        self.tracee.set_registers(user_regs_struct {
            rip: self.instruction,
            rax: number as u64,
            // No call is to be restarted on the way there.
            orig_rax: u64::MAX,
            rdi,
            rsi,
            rdx,
            r10: 0,
            ..self.registers
        });
        Some(())
    }

    /// Goes on from a stop at a call. After the last, it leaves the thread stopped as it was, and returns true.
    pub fn advance(&mut self) -> bool {
        self.has_entered = !self.has_entered;
        if !self.has_entered {
            let has_worked = self.tracee.registers().is_ok_and(|it| it.rax == 0);
            if let Some(Call::Create(_)) = self.pending.pop()
                && !has_worked
            {
                self.pending.clear();
            }
            if self.prepare().is_none() {
                self.write(&self.overwritten);
                self.tracee.set_registers(self.registers);
                self.tracee.block_signals(self.mask);
                // Only on its way out of a stop does the kernel restart the call that the thread was in.
                if self.registers.orig_rax.cast_signed() >= 0
                    && self.registers.rax.cast_signed() < 0
                {
                    let _ = self.tracee.interrupt();
                }
                return true;
            }
        }
        self.tracee.resume_to_call(0);
        false
    }
}

fn scratch(registers: &user_regs_struct) -> u64 {
    registers.rsp.wrapping_sub(SCRATCH) & !7
}
