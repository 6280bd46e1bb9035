//! The processor's cycle counter, and whether it can serve as a clock.

use std::sync::atomic::{AtomicU64, Ordering};

/// Reads the counter. Not serializing: `rdtscp` and fences cost over twice as much, and the reading
/// side puts each thread's times in order anyway.
#[inline(always)]
pub fn read() -> u64 {
    // Miri has no counter, and without one it would never see the fast paths.
    if cfg!(miri) {
        static TICKS: AtomicU64 = AtomicU64::new(1);
        return TICKS.fetch_add(1, Ordering::Relaxed);
    }

    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has `rdtsc`, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };

    #[cfg(target_arch = "aarch64")]
    {
        let ticks: u64;
        // SAFETY: Linux, macOS and Windows all let user code read the virtual counter.
        unsafe {
            std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags));
        }
        ticks
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    0
}

/// Whether `RINGTRACE_CLOCK` asks for the OS clock.
pub(super) fn is_unwanted() -> bool {
    let says_os = |value: &[u8]| value.trim_ascii().eq_ignore_ascii_case(b"os");
    // Not through `std::env`, which allocates: a global allocator may be the one that asks for the time.
    #[cfg(unix)]
    // SAFETY: the name is a C string, and so is a value that is not null. Changing the environment while
    // another thread reads it is the unsafe act of whoever does that.
    return unsafe {
        let value = libc::getenv(c"RINGTRACE_CLOCK".as_ptr());
        !value.is_null() && says_os(std::ffi::CStr::from_ptr(value).to_bytes())
    };
    #[cfg(not(unix))]
    std::env::var_os("RINGTRACE_CLOCK").is_some_and(|value| says_os(value.as_encoded_bytes()))
}

/// Whether the counter runs at one rate, on every core alike.
#[cfg(target_arch = "x86_64")]
pub(super) fn is_trusted() -> bool {
    use std::arch::x86_64::__cpuid;

    const POWER_LEAF: u32 = 0x8000_0007;
    const INVARIANT_TSC: u32 = 1 << 8;
    // The kernel tests the counter across cores, and keeps time with it only if it is steady.
    kernel_keeps_time_with_it().unwrap_or_else(|| {
        __cpuid(0x8000_0000).eax >= POWER_LEAF && __cpuid(POWER_LEAF).edx & INVARIANT_TSC != 0
    })
}

/// The architected counter has a fixed rate by definition.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn is_trusted() -> bool {
    cfg!(target_arch = "aarch64")
}

/// `None` where the kernel's choice says nothing: off Linux, and under a hypervisor's own clock.
#[cfg(target_arch = "x86_64")]
fn kernel_keeps_time_with_it() -> Option<bool> {
    use std::io::Read;

    let lists_tsc = |path: &str| {
        // No heap: a global allocator may be the one that asks for the time.
        let mut text = [0; 256];
        let len = std::fs::File::open(path).ok()?.read(&mut text).ok()?;
        Some(
            text[..len]
                .split(u8::is_ascii_whitespace)
                .any(|word| word == b"tsc"),
        )
    };
    if !cfg!(any(target_os = "linux", target_os = "android")) {
        return None;
    }
    if lists_tsc("/sys/devices/system/clocksource/clocksource0/current_clocksource")? {
        return Some(true);
    }
    // A counter that the kernel found unstable leaves this list.
    let offered = lists_tsc("/sys/devices/system/clocksource/clocksource0/available_clocksource")?;
    (!offered).then_some(false)
}
