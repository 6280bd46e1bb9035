//! A system call without libc, whose `syscall` may be our own.

/// Returns what the kernel does: an error is its number, negated.
///
/// # Safety
///
/// As for that system call.
#[inline(always)]
pub unsafe fn syscall(number: i64, [a, b, c, d, e, f]: [usize; 6]) -> i64 {
    let result;
    // SAFETY: the kernel's convention, which overwrites `rcx` and `r11`. The caller answers for the call.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}
