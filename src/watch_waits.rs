//! The macro that puts our `syscall` into a program, where it takes the place of libc's.

/// Lets a stream with [stacks](crate::StreamBuilder::stacks) see who ends a wait for a lock, a condition variable or a channel.
/// Put it once at the top level of the program, and not in a library.
///
/// It covers `std`, parking_lot and crossbeam, by defining libc's function `syscall`, through which they wake a thread. An
/// uncontended lock never gets there. Without the feature `stacks`, and outside Linux on x86-64, it is nothing.
///
/// ```
/// ringtrace::watch_waits!();
///
/// fn main() {}
/// ```
#[macro_export]
#[allow(
    clippy::needless_doctest_main,
    reason = "the example shows the top level"
)]
macro_rules! watch_waits {
    () => {
        $crate::__define_syscall!();
    };
}

#[cfg(all(
    feature = "stacks",
    target_os = "linux",
    target_arch = "x86_64",
    not(ringtrace_off)
))]
#[doc(hidden)]
#[macro_export]
macro_rules! __define_syscall {
    () => {
        const _: () = {
            #[unsafe(no_mangle)]
            unsafe extern "C" fn syscall(
                number: i64,
                a: usize,
                b: usize,
                c: usize,
                d: usize,
                e: usize,
                f: usize,
            ) -> i64 {
                // SAFETY: the caller answers for the call. Like libc's, this passes on six arguments, however many were given.
                unsafe { $crate::__private::syscall(number, [a, b, c, d, e, f]) }
            }
        };
    };
}

#[cfg(not(all(
    feature = "stacks",
    target_os = "linux",
    target_arch = "x86_64",
    not(ringtrace_off)
)))]
#[doc(hidden)]
#[macro_export]
macro_rules! __define_syscall {
    () => {};
}
