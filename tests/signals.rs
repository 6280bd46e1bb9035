//! Fatal signals, seen through the profile's report.

#[cfg(unix)]
#[path = "signals_support/cases.rs"]
mod cases;
#[cfg(unix)]
mod profiled;
#[cfg(unix)]
#[path = "signals_support/programs.rs"]
mod programs;

// A second copy of the exit machinery, with statics of its own, as in a `ringtrace build` binary whose
// project also depends on the library. Unlike the first, it takes any hook.
#[cfg(unix)]
#[allow(dead_code)]
#[path = "../src/env.rs"]
mod env;
#[cfg(unix)]
#[allow(dead_code, unused_imports)]
#[path = "../src/exit/mod.rs"]
mod exit;
#[cfg(unix)]
#[allow(dead_code, unused_imports)]
#[path = "../src/os/mod.rs"]
mod os;

fn main() {
    #[cfg(unix)]
    profiled::main(programs::ALL, cases::ALL, &[]);
}
