//! The command as cargo's compiler wrapper.
//!
//! Cargo calls `ringtrace-rustc rustc ARGS` for a dependency, and
//! `ringtrace-rustc ringtrace-member rustc ARGS` for a member of the workspace. Both are links to
//! this program. A member is compiled twice. A check of the real sources gives the user's
//! diagnostics and the list of files; then a mirror of those files, with timers, gives the code.

mod counts;
mod dep_info;
mod diagnostics;
mod invocation;
mod member;
mod mirror;
mod places;
mod sampled;

use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use super::config::{ALL_CRATES_WRAPPER, MEMBER_WRAPPER, PROBE_WRAPPER, Probe, WrapperConfig};
use super::launch;
use super::toolchain::CompilerCall;
use crate::terminal::say;
use counts::CountsByCrate;
use invocation::Invocation;

/// Enough for `syn` on any nesting that the compiler accepts.
const STACK_BYTES: usize = 256 << 20;

/// Does the wrapper's job, if cargo started this process as one.
pub fn wrap_compiler() -> Option<ExitCode> {
    wrapper_name(&env::args_os().next()?)?;
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    let result = match thread.spawn(wrap).map(|thread| thread.join()) {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => std::panic::resume_unwind(panic),
        Err(error) => Err(error.into()),
    };
    Some(result.unwrap_or_else(|error| {
        format!("{error:#}").lines().for_each(say);
        ExitCode::FAILURE
    }))
}

/// Which of the wrappers `program` is, if any.
fn wrapper_name(program: &OsStr) -> Option<&'static str> {
    let stem = Path::new(program).file_stem()?;
    [ALL_CRATES_WRAPPER, MEMBER_WRAPPER, PROBE_WRAPPER]
        .into_iter()
        .find(|name| stem == *name)
}

fn wrap() -> Result<ExitCode> {
    let mut words = env::args_os().peekable();
    let mut role = None;
    while let Some(wrapper) = words.next_if(|word| wrapper_name(word).is_some()) {
        role = wrapper_name(&wrapper);
    }
    let rustc = words.next().context("the wrapper was given no compiler")?;
    let words: Vec<_> = words.collect();
    let Some(mut unit) = Invocation::parse(&rustc, &words) else {
        return launch::replace_with(Command::new(rustc).args(words));
    };
    if role == Some(PROBE_WRAPPER) {
        let (rustc, target) = (rustc.into(), unit.value("--target").map(String::from));
        println!(
            "{}",
            serde_json::to_string(&CompilerCall { rustc, target })?
        );
        return Ok(ExitCode::SUCCESS);
    }

    let config = WrapperConfig::load()?;
    let runtime = config.runtime_for(unit.value("--target"));
    // Any crate may depend on an instrumented one, and then has to find the runtime too.
    for folder in runtime.iter().flat_map(|runtime| &runtime.folders) {
        unit.add("-L", format!("dependency={}", folder.display()));
    }
    let package = env::var("CARGO_PKG_NAME").unwrap_or_default();
    let is_member = role == Some(MEMBER_WRAPPER) && !unit.runs_at_build_time();
    if let Some(sampling) = &config.sampling {
        if unit.value("--target").is_some() {
            sampled::add_debug_info(&mut unit);
            if let Some(found) = runtime.filter(|_| config.probe == Probe::Heap) {
                if is_member || sampled::may_set_allocator(&unit) {
                    return member::compile(&unit, &config, runtime);
                }
                // It may use another crate's macro that sets one.
                unit.add_runtime(found);
            } else if runtime.is_some()
                && (is_member || sampling.counted_crates.contains(&unit.package()))
            {
                sampled::prepare_for_counters(&mut unit, sampling);
                return member::compile(&unit, &config, runtime);
            } else if is_member {
                return member::compile_unchanged(&unit);
            }
        }
    } else if package == "ringtrace" && unit.crate_name() == "ringtrace" && !unit.is_program() {
        unit.add("--cfg", "ringtrace_hosted");
    } else if is_member && !["ringtrace-core", "ringtrace-writer"].contains(&&*package) {
        return member::compile(&unit, &config, runtime);
    }
    ensure!(
        !unit.is_about_to_run(),
        "nothing would be timed: the package {package} is not a member of the workspace"
    );
    CountsByCrate::of_dependencies(&unit).save(&unit)?;
    launch::replace_with(&mut unit.command()?)
}
