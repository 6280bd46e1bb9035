//! What the command tells the compiler wrapper.
//!
//! The config is a file named after its contents. Its path is in a variable on which each member's
//! dep-info depends, so cargo rebuilds the workspace when the config changes, and only then.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::cargo_args::CargoArgs;
use super::{files, project};

pub const CONFIG_VARIABLE: &str = "RINGTRACE_RUN_CONFIG";
/// Set by `run`, for which a program without timers is an error.
pub const NEEDS_TIMERS_VARIABLE: &str = "RINGTRACE_RUN_NEEDS_TIMERS";
/// The names under which the command is a compiler wrapper.
pub const ALL_CRATES_WRAPPER: &str = "ringtrace-rustc";
pub const MEMBER_WRAPPER: &str = "ringtrace-member";
pub const PROBE_WRAPPER: &str = "ringtrace-probe";
/// The name under which it is cargo's runner.
pub const SAMPLER: &str = "ringtrace-sampler";

/// The crate that rewritten code calls, built for one target.
#[derive(Serialize, Deserialize)]
pub struct Runtime {
    /// Its `.rlib` and its `.rmeta`. Cargo may leave the metadata out of the first.
    pub files: [PathBuf; 2],
    /// Where it and its dependencies are.
    pub folders: Vec<PathBuf>,
    /// Changes with its sources, its compiler, and each time that it is built.
    pub identity: String,
}

#[derive(Serialize, Deserialize)]
pub struct WrapperConfig {
    /// By the value of rustc's `--target`, which is empty where there is none.
    pub runtimes: BTreeMap<String, Runtime>,
    pub excluded: Vec<String>,
    /// The workspace makes something without `std`, so its `no_std` crates must not link it.
    pub has_no_std_program: bool,
    pub mirrors: PathBuf,
    pub probe: Probe,
    /// Set by `profile`.
    pub sampling: Option<Sampling>,
}

/// What is spliced into each function.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Probe {
    Timers,
    Calls,
    /// Counters of calls and of allocations.
    Allocations,
    /// Nothing. Only the allocators are wrapped, to sample the heap.
    Heap,
}

impl Probe {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Timers => "timers",
            Self::Calls | Self::Allocations => "counters",
            Self::Heap => "the heap's sampler",
        }
    }

    pub fn participle(self) -> &'static str {
        if self == Self::Timers {
            "timed"
        } else {
            "counted"
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Sampling {
    /// The dependencies that get counters too, by package name with `_` for `-`.
    pub counted_crates: Vec<String>,
    pub has_shared_library: bool,
}

impl WrapperConfig {
    pub fn load() -> Result<Self> {
        let path =
            env::var_os(CONFIG_VARIABLE).context("only `ringtrace run` uses this wrapper")?;
        let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        serde_json::from_slice(&text).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn runtime_for(&self, target: Option<&str>) -> Option<&Runtime> {
        self.runtimes.get(target.unwrap_or(""))
    }

    /// `cargo <subcommand>` with the user's options, set up to instrument into `target_dir`.
    pub fn cargo(
        &self,
        subcommand: &str,
        args: &CargoArgs,
        folder: &Path,
        target_dir: &Path,
    ) -> Result<Command> {
        let mut cargo = project::cargo();
        cargo.arg(subcommand);
        cargo.args(args.except(&["target-dir", "message-format", "release"]));
        // `bench` has an optimized profile of its own, and no such option.
        if subcommand != "bench" && (args.has("release") || !args.has("profile")) {
            cargo.arg("--release");
        }
        build_in(target_dir, &mut cargo)?;
        self.install(folder, &mut cargo)?;
        Ok(cargo)
    }

    /// Writes the config and the wrappers into `folder`, and has `cargo` use them.
    fn install(&self, folder: &Path, cargo: &mut Command) -> Result<()> {
        let text = serde_json::to_vec(self)?;
        // Another build of the command may rewrite code differently.
        let name = files::digest((&text, fs::metadata(own_program()?)?.modified().ok()));
        let path = folder.join("configs").join(name + ".json");
        files::write_if_changed(&path, &text)?;
        cargo.env(CONFIG_VARIABLE, path);

        // Cargo keeps a build of the workspace for each path of this wrapper, so the untouched one survives a counted one.
        let untouched = folder.join("untouched");
        fs::create_dir_all(&untouched)
            .with_context(|| format!("cannot create {}", untouched.display()))?;
        let of_members = if self.runtimes.is_empty() {
            &untouched
        } else {
            folder
        };
        // As settings, not variables: a program that runs cargo itself does not inherit them.
        for (setting, folder, name) in [
            ("rustc-wrapper", folder, ALL_CRATES_WRAPPER),
            ("rustc-workspace-wrapper", of_members, MEMBER_WRAPPER),
        ] {
            let wrapper = install_wrapper(folder, name)?;
            let quoted = serde_json::to_string(&wrapper)
                .with_context(|| format!("cargo cannot be given the path {}", wrapper.display()))?;
            cargo
                .arg("--config")
                .arg(format!("build.{setting}={quoted}"));
            cargo.env_remove(setting.replace('-', "_").to_uppercase());
        }
        Ok(())
    }
}

/// Has `cargo` keep all that it makes in `folder`, whatever `build.build-dir` the user has set.
pub fn build_in(folder: &Path, cargo: &mut Command) -> Result<()> {
    cargo.arg("--target-dir").arg(folder);
    set_path("build.build-dir", folder, "", cargo)
}

/// Has `cargo` keep the lockfile of our own package in `folder`, whatever `resolver.lockfile-path` the user has
/// set. That would be the project's lockfile. It must come after the user's `--config`.
pub fn lock_in(folder: &Path, cargo: &mut Command) -> Result<()> {
    set_path("resolver.lockfile-path", folder, "/Cargo.lock", cargo)
}

/// Gives `setting` the path of `folder`, followed by `rest`.
fn set_path(setting: &str, folder: &Path, rest: &str, cargo: &mut Command) -> Result<()> {
    // Cargo takes braces in such a setting for variables, and has no escape for them. In a file, the
    // setting can be relative to the parent of the file's folder, and so leave that path out.
    let name = folder.file_name().unwrap_or_default().display();
    let file = folder.join(format!("{setting}.toml"));
    files::write_if_changed(&file, format!("{setting} = '{name}{rest}'\n").as_bytes())?;
    cargo.arg("--config").arg(file);
    Ok(())
}

/// Makes this program available in `folder` under a wrapper's `name`.
pub fn install_wrapper(folder: &Path, name: &str) -> Result<PathBuf> {
    let wrapper = folder.join(name).with_extension(env::consts::EXE_EXTENSION);
    link(&own_program()?, &wrapper)
        .with_context(|| format!("cannot create {}", wrapper.display()))?;
    Ok(wrapper)
}

fn own_program() -> Result<PathBuf> {
    env::current_exe().context("cannot find the ringtrace program")
}

#[cfg(unix)]
fn link(program: &Path, wrapper: &Path) -> std::io::Result<()> {
    if fs::read_link(wrapper).is_ok_and(|target| target == program) {
        return Ok(());
    }
    let _ = fs::remove_file(wrapper);
    std::os::unix::fs::symlink(program, wrapper).or_else(|_| fs::copy(program, wrapper).map(drop))
}

#[cfg(not(unix))]
fn link(program: &Path, wrapper: &Path) -> std::io::Result<()> {
    if fs::read(wrapper).ok() == Some(fs::read(program)?) {
        return Ok(());
    }
    fs::copy(program, wrapper).map(drop)
}
