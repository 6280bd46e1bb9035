//! Makes the command cargo's runner, in place of any that the user has set.
//!
//! A variable does that: `--config` cannot replace a string with a list, and a string cannot hold a path with a space. So
//! the runner goes by its bare name, with its folder first on the `PATH`. The program gets both variables as they were.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::cargo_args::CargoArgs;
use super::config::{SAMPLER, install_wrapper};

/// Holds the names of those variables, and their values before, as JSON.
const ORIGINAL_VARIABLE: &str = "RINGTRACE_PROFILE_ENVIRONMENT";

/// The user's runner for the target with its arguments, or nothing.
pub fn of_user(target: &str, args: &CargoArgs) -> Result<Vec<OsString>> {
    let sets_runner = |value: &OsStr| {
        let text = std::fs::read_to_string(value).unwrap_or(value.to_string_lossy().into());
        let mut keys = text
            .lines()
            .filter_map(|line| Some(line.rsplit_once("runner")?.1));
        keys.any(|rest| rest.trim_start().starts_with('='))
    };
    ensure!(
        !args.values("config").any(sets_runner),
        "`profile` cannot take a runner from --config; set it in .cargo/config.toml, or in {}",
        variable(target)
    );
    let runner = cargo_config2::Config::load().and_then(|config| config.runner(target));
    let runner = runner.context("cannot read the runner from cargo's configuration")?;
    Ok(runner
        .into_iter()
        .flat_map(|it| [it.path.into()].into_iter().chain(it.args))
        .collect())
}

fn variable(target: &str) -> String {
    format!(
        "CARGO_TARGET_{}_RUNNER",
        target.replace('-', "_").to_uppercase()
    )
}

/// Has `cargo` run each program through the command, which is linked into `folder`.
pub fn install(target: &str, folder: &Path, cargo: &mut Command) -> Result<()> {
    let folder = folder.join("runner");
    std::fs::create_dir_all(&folder)?;
    install_wrapper(&folder, SAMPLER)?;
    let original = ["PATH".into(), variable(target)].map(|name| (env::var_os(&name), name));
    let rest = original[0].0.iter().flat_map(env::split_paths);
    let path = env::join_paths([folder.clone()].into_iter().chain(rest));
    cargo.env(
        "PATH",
        path.with_context(|| {
            format!(
                "{} cannot be on the PATH; choose another --target-dir",
                folder.display()
            )
        })?,
    );
    cargo
        .env(variable(target), SAMPLER)
        .env(ORIGINAL_VARIABLE, serde_json::to_string(&original)?);
    Ok(())
}

/// In the runner: undoes [`install`] for the program.
pub fn restore_environment(program: &mut Command) {
    let original = env::var(ORIGINAL_VARIABLE).unwrap_or_default();
    let original: Vec<(Option<OsString>, String)> =
        serde_json::from_str(&original).unwrap_or_default();
    for (value, name) in original {
        match value {
            Some(value) => program.env(name, value),
            None => program.env_remove(name),
        };
    }
    program.env_remove(ORIGINAL_VARIABLE);
}
