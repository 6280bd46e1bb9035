//! The compiler's options under `ringtrace profile`. Each comes last, and so overrides the project's.

use std::fs;
use std::path::Path;

use super::invocation::Invocation;
use crate::run::config::Sampling;
use crate::run::rewrite::allocator;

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

/// Whether a file beside or below a library's root sets a global allocator.
pub fn may_set_allocator(unit: &Invocation) -> bool {
    fn has_one(path: &Path) -> bool {
        match fs::read_dir(path) {
            Ok(entries) => entries
                .flatten()
                .any(|it| it.file_type().is_ok_and(|it| !it.is_symlink()) && has_one(&it.path())),
            Err(_) => {
                path.extension().is_some_and(|it| it == "rs")
                    && fs::read_to_string(path).is_ok_and(|it| !allocator::edits(&it).is_empty())
            }
        }
    }
    unit.is_part_of_program() && unit.input().parent().is_some_and(has_one)
}
