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
    // A function's file says whose code it is. Cargo's `trim-paths` comes as these two.
    unit.remove("--remap-path-prefix");
    unit.remove("--remap-path-scope");
    unit.change_codegen(without_stripping);
}

/// A `-C` option, less any request to the linker to strip the program.
fn without_stripping(option: &str) -> Option<String> {
    let strips = |word: &&str| matches!(*word, "-s" | "--strip-all" | "--strip-debug");
    let kept = |argument: &str| match argument.strip_prefix("-Wl,") {
        Some(list) => {
            let kept = Vec::from_iter(list.split(',').filter(|it| !strips(it) && *it != "-S"));
            (!kept.is_empty()).then(|| format!("-Wl,{}", kept.join(",")))
        }
        None => (!strips(&argument)).then(|| argument.to_owned()),
    };
    match option.split_once('=') {
        Some((key @ ("link-arg" | "link_arg"), argument)) => {
            Some(format!("{key}={}", kept(argument)?))
        }
        Some((key @ ("link-args" | "link_args"), all)) => {
            let kept = Vec::from_iter(all.split_whitespace().filter_map(kept));
            (!kept.is_empty()).then(|| format!("{key}={}", kept.join(" ")))
        }
        _ => Some(option.to_owned()),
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
