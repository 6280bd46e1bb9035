//! What the benchmarks share.

pub mod command;
#[cfg(target_os = "linux")]
#[path = "../../tests/common/confine.rs"]
pub mod confine;

use std::time::Duration;

/// One bare read of the cycle counter.
#[inline(always)]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has `rdtsc`.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(target_arch = "aarch64")]
    {
        let ticks;
        // SAFETY: user code may read the virtual counter.
        unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack)) };
        ticks
    }
}

/// The value that `share` of the values are below.
pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values[((values.len() as f64 * share) as usize).min(values.len() - 1)]
}

/// The time on one of the OS's clocks.
pub fn os_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writes.
    assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// A line of `/proc/self/status` in MiB: `VmRSS` for now, `VmHWM` for the peak.
pub fn memory_mib(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux");
    let line = status
        .lines()
        .find(|line| line.starts_with(field))
        .expect("the field");
    line.split_whitespace()
        .nth(1)
        .and_then(|kib| kib.parse::<f64>().ok())
        .expect("a size")
        / 1024.0
}

/// Calls `batch` `per_second` times a second, for `duration`. It catches up after a delay, at twice the pace.
pub fn paced(per_second: u32, duration: Duration, mut batch: impl FnMut()) {
    let (start, period) = (
        std::time::Instant::now(),
        Duration::from_secs(1) / per_second,
    );
    for done in 1..=(duration.as_secs_f64() * f64::from(per_second)) as u32 {
        let began = start.elapsed();
        batch();
        std::thread::sleep(
            (period * done)
                .max(began + period / 2)
                .saturating_sub(start.elapsed()),
        );
    }
}
