//! The compiler's options under `ringtrace profile`. Each comes last, and so overrides the project's.

use super::invocation::Invocation;
use crate::run::config::Sampling;

/// What the sampler needs to unwind a stack and to name its frames. None of it changes the code.
pub fn add_debug_info(unit: &mut Invocation) {
    // Line tables alone do not say where a function is declared.
    for option in [
        "debuginfo=1",
        "split-debuginfo=off",
        "strip=none",
        "force-unwind-tables=yes",
    ] {
        unit.add("-C", option);
    }
}

pub fn prepare_for_counters(unit: &mut Invocation, sampling: &Sampling) {
    if unit.is_program() && unit.is_static() {
        unit.add("-C", "link-arg=-Wl,--wrap=pthread_create");
    }
    // Code that may go into a shared library finds a thread-local by a call, and other code by an offset.
    if !unit.is_program() && !sampling.has_shared_library && !unit.has_word("relocation-model") {
        unit.add("-C", "relocation-model=pie");
    }
}
