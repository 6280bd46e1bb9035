//! The calling thread's own stack, on Linux on x86-64. It depends on nothing but `std`, since the runtime of `ringtrace profile --heap`
//! compiles it too.
//!
//! All of it is safe in a signal handler, and leaves `errno` alone. Its only system call is `rt_sigprocmask`, which any filter
//! that allows threads allows.

use std::arch::asm;

/// A deeper stack is not read.
const DEEPEST: u64 = 8 << 20;
const PAGE: u64 = 4096;
const RT_SIGPROCMASK: i64 = 14;
const EINVAL: i64 = 22;
const AT_RANDOM: u64 = 25;

unsafe extern "C" {
    safe fn getauxval(kind: u64) -> u64;
    safe fn pthread_self() -> u64;
}

/// The instruction, stack and frame pointers. They describe the caller's frame for as long as that lasts.
#[inline(always)]
pub fn registers() -> [u64; 3] {
    let (ip, sp, bp);
    // SAFETY: it only reads registers.
    unsafe {
        asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") ip, out("rcx") sp, out("rdx") bp, options(nomem, preserves_flags))
    };
    [ip, sp, bp]
}

/// The top of the stack that the process began with. The kernel puts these bytes there, above its frames.
pub fn first_top() -> u64 {
    getauxval(AT_RANDOM)
}

/// How many bytes from `sp` on are the calling thread's own stack. 0 if it runs on another, whose end is not known.
///
/// `is_first` says that the thread began on the first stack. `proven` is the lowest `sp` that has passed on this thread, or `u64::MAX`.
pub fn depth(sp: u64, first_top: u64, is_first: bool, proven: &mut u64) -> u64 {
    let top = match is_first || first_top.wrapping_sub(sp) <= DEEPEST {
        true => first_top,
        // glibc and musl keep a thread's descriptor at the top of its stack.
        false => pthread_self(),
    };
    // The kernel reads the mask before it finds the request wrong.
    // SAFETY: a request of -1 changes nothing.
    let is_readable = |page: u64| unsafe { syscall(RT_SIGPROCMASK, [usize::MAX, (page * PAGE) as usize, 0, 8, 0, 0]) } == -EINVAL;
    // Between any other stack and the top of this one lies its guard page, unless the program has done away with that.
    let mut unproven = sp / PAGE..top.div_ceil(PAGE).min(*proven / PAGE);
    if sp < top && top - sp <= DEEPEST && unproven.all(is_readable) {
        *proven = sp.min(*proven);
        top - sp
    } else {
        0
    }
}

/// Copies part of the stack. That is done in assembly since it holds padding, and what others have borrowed.
///
/// # Safety
///
/// The bytes are within the [`depth`] of a frame that still exists, and `to` is valid for writing them.
#[inline(always)]
pub unsafe fn copy(from: u64, to: *mut u8, length: usize) {
    // SAFETY: by the caller's promise.
    unsafe {
        asm!("rep movsb", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") length => _, options(nostack, preserves_flags));
    }
}

/// The same for one word.
///
/// # Safety
///
/// As for [`copy`].
#[inline(always)]
pub unsafe fn word(at: u64) -> u64 {
    let word;
    // SAFETY: by the caller's promise.
    unsafe {
        asm!("mov {}, [{}]", out(reg) word, in(reg) at, options(nostack, readonly, preserves_flags));
    }
    word
}

/// A system call without libc, whose `syscall` may be our own. Returns what the kernel does: an error is its number, negated.
///
/// # Safety
///
/// As for that system call.
#[inline(always)]
pub unsafe fn syscall(number: i64, [a, b, c, d, e, f]: [usize; 6]) -> i64 {
    let result;
    // SAFETY: the kernel's convention, which overwrites `rcx` and `r11`. The caller answers for the call.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}
