//! A timer on a thread's time in user code, at which the thread leaves a copy of its stack.
//!
//! Its signal is one that libc keeps for itself, so the program cannot handle, block or wait for it. Only a tick in user code advances that
//! clock, so the signal comes there. One for a tick in the kernel could make `io_uring_enter` fail, or restart a call that the program's own signal was to end.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::pid_t;
use ringtrace_core::os::own_stack;

use super::copies::{self, Occasion};
use crate::system::RESERVED_SIGNAL;
use crate::unwind::Registers;

/// The time in user code between two samples, in nanoseconds.
pub const PERIOD: u64 = 8_000_000;

const SA_RESTORER: u64 = 0x0400_0000;

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// libc's own handler, or 0.
static PREVIOUS: AtomicUsize = AtomicUsize::new(0);

/// Comes with each signal of our timers, and differs for another copy of this library.
fn mark() -> usize {
    (&raw const PREVIOUS).addr()
}

/// `struct sigaction` as the kernel has it. libc's function refuses this signal.
#[derive(Default)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// The start of a timer's `siginfo_t`.
#[repr(C)]
struct TimerInfo {
    signal_and_error: [c_int; 2],
    code: c_int,
    padding_and_timer: [c_int; 2],
    overruns: u32,
    value: usize,
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: with `SA_SIGINFO` the kernel passes both, and any bits are valid for these fields.
    let (timer, saved) = unsafe {
        (
            &*info.cast::<TimerInfo>(),
            &(*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs,
        )
    };
    if timer.code == libc::SI_TIMER && timer.value == mark() {
        let [ip, sp, bp] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP]
            .map(|it| saved[it as usize].cast_unsigned());
        // SAFETY: it takes nothing.
        let (periods, cpu) = (timer.overruns.saturating_add(1), unsafe {
            libc::sched_getcpu()
        });
        copies::leave(
            Occasion::Timer { periods, cpu },
            Registers {
                ip,
                sp,
                bp: Some(bp),
            },
        );
    } else if let previous @ 2.. = PREVIOUS.load(Ordering::Acquire) {
        // SAFETY: it was this signal's handler. One that takes only the first argument ignores the others.
        unsafe { std::mem::transmute::<usize, Handler>(previous)(signal, info, context) }
    }
}

/// Where a handler returns to. Unwinders know it by these very bytes.
#[unsafe(naked)]
extern "C" fn return_from_signal() {
    std::arch::naked_asm!("nop", "mov rax, 15", "syscall")
}

fn call(number: i64, arguments: [usize; 4]) -> io::Result<()> {
    let [a, b, c, d] = arguments;
    // SAFETY: each caller in this file passes numbers, and pointers to live values of the types that its call takes.
    match unsafe { own_stack::syscall(number, [a, b, c, d, 0, 0]) } {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error as i32)),
    }
}

fn address<T>(value: &mut T) -> usize {
    std::ptr::from_mut(value).expose_provenance()
}

/// Installs the handler for good. The process must have started a thread, at which glibc installs its own. Two calls must not overlap.
pub fn prepare() -> io::Result<()> {
    let (signal, mut before) = (RESERVED_SIGNAL as usize, Action::default());
    call(libc::SYS_rt_sigaction, [signal, 0, address(&mut before), 8])?;
    if before.handler == handle as Handler as usize {
        return Ok(());
    } else if PREVIOUS.load(Ordering::Relaxed) == 0 {
        PREVIOUS.store(before.handler.max(1), Ordering::Release);
    } else {
        // Another copy of this library has come since, and passes our signals on.
        return Ok(());
    }
    let mut action = Action {
        handler: handle as Handler as usize,
        flags: (libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK) as u64 | SA_RESTORER,
        // After the `nop`, which keeps the address before it out of any other function.
        restorer: return_from_signal as extern "C" fn() as usize + 1,
        // Another handler might not return, and would find the alternate stack half full.
        mask: !0,
    };
    call(libc::SYS_rt_sigaction, [signal, address(&mut action), 0, 8])
}

/// The clock of a thread's time in user code.
fn user_clock(tid: pid_t) -> libc::clockid_t {
    !tid << 3 | 5
}

/// That of all its CPU time.
pub fn cpu_clock(tid: pid_t) -> libc::clockid_t {
    !tid << 3 | 6
}

/// It runs until it is deleted, or the process calls `exec`. A forked child has none.
pub struct Timer(c_int);

impl Timer {
    pub fn start(tid: pid_t) -> io::Result<Self> {
        // SAFETY: zeroes are a valid `sigevent`.
        let (mut event, mut id): (libc::sigevent, c_int) = (unsafe { std::mem::zeroed() }, 0);
        (event.sigev_notify, event.sigev_notify_thread_id) = (libc::SIGEV_THREAD_ID, tid);
        (event.sigev_signo, event.sigev_value.sival_ptr) =
            (RESERVED_SIGNAL, std::ptr::without_provenance_mut(mark()));
        call(
            libc::SYS_timer_create,
            [
                user_clock(tid) as usize,
                address(&mut event),
                address(&mut id),
                0,
            ],
        )?;
        // A timer that is due by the time that it is set fires at once, wherever its thread is. So the first wait is a whole period.
        let mut times = [0, PERIOD, 0, PERIOD];
        let started = call(
            libc::SYS_timer_settime,
            [id as usize, 0, address(&mut times), 0],
        );
        started
            .map(|()| Self(id))
            .inspect_err(|_| Self(id).delete())
    }

    pub fn delete(self) {
        let _ = call(libc::SYS_timer_delete, [self.0 as usize, 0, 0, 0]);
    }
}
