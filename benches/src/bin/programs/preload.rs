//! A library for `LD_PRELOAD` that writes down the CPU time of one program, whatever started it.
//!
//! `BENCH_PROGRAM` is the program's file name, and `BENCH_CPU_FILE` gets its nanoseconds, user and system,
//! over all threads, from its loading to its exit. No profiler is asked for its own cost.

use std::sync::atomic::{AtomicI64, Ordering};
use std::{env, fs};

const CLOCK_PROCESS_CPUTIME_ID: i32 = 2;

unsafe extern "C" {
    safe fn clock_gettime(clock: i32, seconds_and_nanos: &mut [i64; 2]) -> i32;
}

/// The clock also counts what the process did before it became this program.
static AT_LOAD: AtomicI64 = AtomicI64::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = on_exit;

fn cpu_nanos() -> i64 {
    let mut time = [0; 2];
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &mut time);
    time[0] * 1_000_000_000 + time[1]
}

extern "C" fn on_load() {
    AT_LOAD.store(cpu_nanos(), Ordering::Relaxed);
}

extern "C" fn on_exit() {
    let nanos = cpu_nanos() - AT_LOAD.load(Ordering::Relaxed);
    let program = env::current_exe().unwrap_or_default();
    if program.file_name() == env::var_os("BENCH_PROGRAM").as_deref()
        && let Some(file) = env::var_os("BENCH_CPU_FILE")
    {
        let _ = fs::write(file, nanos.to_string());
    }
}
