//! What a profiled call costs, as a multiple of two reads of the cycle counter, and what it costs
//! with profiling off.
//!
//! Each workload exists three times: bare, with two counter reads a call, and instrumented. A cost is
//! the difference from the bare one. The three take turns, and each keeps its best round.

use std::hint::black_box;
use std::time::Instant;

/// Many and short, so that on a busy machine some round is undisturbed.
const ROUNDS: usize = 3000;
const FIB: u32 = 18;
const FIB_CALLS: u32 = 8361;
const FAN_OUT_LOOPS: u32 = 40;
const FAN_OUT_CALLS: u32 = FAN_OUT_LOOPS * 201;

#[inline(always)]
fn read_counter() {
    // SAFETY: it writes only the registers named.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("rdtsc", out("rax") _, out("rdx") _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) _, options(nomem, nostack));
    }
}

/// Defines 200 functions, and one that calls them all.
macro_rules! callees {
    ($attribute:tt $around:block; $($group:ident)*) => {
        $(callees!(@group $attribute $around $group a b c d e f g h i j k l m n o p q r s t);)*

        #[inline(never)]
        #$attribute
        pub fn fan_out(mut value: u64) -> u64 {
            $around
            $(value = $group::all(value);)*
            $around
            black_box(value)
        }
    };
    (@group $attribute:tt $around:block $group:ident $($name:ident)*) => {
        mod $group {
            #[allow(unused_imports)]
            use crate::read_counter;
            $(
                #[inline(never)]
                #$attribute
                fn $name(value: u64) -> u64 {
                    $around
                    // A constant of its own keeps the compiler from merging the functions.
                    let value = value ^ concat!(stringify!($group), stringify!($name)).as_ptr() as u64;
                    $around
                    value
                }
            )*

            #[inline(always)]
            pub fn all(mut value: u64) -> u64 {
                $(value = $name(value);)*
                value
            }
        }
    };
}

macro_rules! workloads {
    ($module:ident, #$attribute:tt, $around:block) => {
        mod $module {
            use super::*;

            #[inline(never)]
            #$attribute
            pub fn fib(n: u32) -> u64 {
                $around
                let sum = if n < 2 { n.into() } else { fib(n - 1) + fib(n - 2) };
                $around
                // Keeps the second call from becoming a loop.
                black_box(sum)
            }

            callees!($attribute $around; g0 g1 g2 g3 g4 g5 g6 g7 g8 g9);
        }
    };
}

workloads!(bare, #[ringtrace::instrument(skip)], {});
workloads!(reading, #[ringtrace::instrument(skip)], { read_counter(); });
workloads!(timed, #[ringtrace::instrument], {});

/// Nanoseconds a call over the bare workload, for two counter reads and for the instrumented one.
fn costs(calls: u32, variants: [&dyn Fn() -> u64; 3]) -> (f64, f64) {
    let mut best = [f64::MAX; 3];
    for _ in 0..ROUNDS {
        for (variant, best) in variants.iter().zip(&mut best) {
            let start = Instant::now();
            black_box(variant());
            *best = best.min(start.elapsed().as_nanos() as f64 / f64::from(calls));
        }
    }
    (best[1] - best[0], best[2] - best[0])
}

fn measure() -> [(f64, f64); 2] {
    let fib = |fib: fn(u32) -> u64| move || fib(black_box(FIB));
    let fan = |fan: fn(u64) -> u64| move || (0..FAN_OUT_LOOPS).fold(0, |value, _| fan(value));
    [
        costs(
            FIB_CALLS,
            [&fib(bare::fib), &fib(reading::fib), &fib(timed::fib)],
        ),
        costs(
            FAN_OUT_CALLS,
            [
                &fan(bare::fan_out),
                &fan(reading::fan_out),
                &fan(timed::fan_out),
            ],
        ),
    ]
}

fn main() {
    let off = measure();
    // SAFETY: there is one thread.
    unsafe { std::env::set_var("RINGTRACE_TOP", "1") };
    ringtrace::profile::start();
    let on = measure();

    let profile = ringtrace::profile::snapshot();
    let calls: u64 = profile.rows().iter().map(|row| row.calls).sum();
    assert_eq!(calls, ROUNDS as u64 * u64::from(FIB_CALLS + FAN_OUT_CALLS));

    println!(
        "{:<12} {:>10} {:>10} {:>7} {:>10}",
        "", "two reads", "profiled", "ratio", "off"
    );
    for (name, ((reads, on), (_, off))) in
        ["fib", "200 callees"].iter().zip(on.into_iter().zip(off))
    {
        println!(
            "{name:<12} {reads:>8.2}ns {on:>8.2}ns {:>7.2} {off:>8.2}ns",
            on / reads
        );
    }
}
