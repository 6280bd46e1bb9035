//! The compiler and the targets that cargo would build the project with.
//!
//! They can come from options, variables, and configuration files that include each other. Only
//! cargo knows all the rules, so it is asked to check an empty package under the same settings,
//! through a wrapper that prints each call instead of compiling.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::cargo_args::CargoArgs;
use super::config::{PROBE_WRAPPER, build_in, install_wrapper, lock_in};
use super::files::write_if_changed;
use super::project::{cargo, output_of};

const EMPTY_PACKAGE: &str = "[package]
name = 'probe'
version = '0.0.0'
edition = '2021'
[lib]
path = 'lib.rs'
[workspace]
";

/// What the wrapper prints about one call of the compiler.
#[derive(Serialize, Deserialize)]
pub struct CompilerCall {
    pub rustc: PathBuf,
    pub target: Option<String>,
}

pub struct Toolchain {
    pub rustc: PathBuf,
    pub sysroot: String,
    /// The output of `rustc -vV`.
    pub version: String,
    /// Each value of rustc's `--target`, or `None` for a plain build for the host.
    pub targets: BTreeSet<Option<String>>,
}

impl Toolchain {
    /// Asks cargo. The empty package goes in `folder`.
    pub fn find(args: &CargoArgs, folder: &Path) -> Result<Self> {
        let manifest = folder.join("Cargo.toml");
        write_if_changed(&manifest, EMPTY_PACKAGE.as_bytes())?;
        write_if_changed(&folder.join("lib.rs"), b"")?;
        let mut cargo = cargo();
        cargo
            .args(["check", "--quiet", "--manifest-path"])
            .arg(manifest);
        cargo.args(args.select(&["target", "config", "Z"]));
        cargo.args(args.is_offline().then_some("--offline"));
        build_in(&folder.join("target"), &mut cargo)?;
        lock_in(folder, &mut cargo)?;
        cargo.env("RUSTC_WRAPPER", "");
        cargo.env(
            "RUSTC_WORKSPACE_WRAPPER",
            install_wrapper(folder, PROBE_WRAPPER)?,
        );
        let calls: Vec<CompilerCall> = (output_of(&mut cargo)?.lines())
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();

        let call = calls
            .first()
            .context("cargo did not say which compiler it uses")?;
        let rustc = call.rustc.clone();
        let sysroot = output_of(Command::new(&rustc).arg("--print=sysroot"))?;
        let toolchain = Self {
            version: output_of(Command::new(&rustc).arg("-vV"))?,
            sysroot: sysroot.trim_end().into(),
            targets: calls.into_iter().map(|call| call.target).collect(),
            rustc,
        };
        toolchain.check_version()?;
        Ok(toolchain)
    }

    pub fn field(&self, name: &str) -> &str {
        let mut lines = self.version.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or("")
    }

    /// Fails unless `std` is installed for `triple`.
    pub fn check_std(&self, triple: &str) -> Result<()> {
        let mut rustc = Command::new(&self.rustc);
        let folder = output_of(rustc.args(["--print=target-libdir", "--target", triple]))?;
        let mut files = fs::read_dir(folder.trim_end())
            .into_iter()
            .flatten()
            .flatten();
        ensure!(
            files.any(|file| file.file_name().to_string_lossy().starts_with("libstd-")),
            "the timers need std, and this toolchain has none for {triple}"
        );
        Ok(())
    }

    fn check_version(&self) -> Result<()> {
        let numbers = |version: &str| -> Vec<u32> {
            let numbers = version.split('.').take(2);
            numbers.filter_map(|number| number.parse().ok()).collect()
        };
        let (found, needed) = (self.field("release"), env!("CARGO_PKG_RUST_VERSION"));
        ensure!(
            numbers(found) >= numbers(needed),
            "this project builds with Rust {found}, and the timers need {needed} or later; \
             with rustup, set RUSTUP_TOOLCHAIN to a newer toolchain"
        );
        Ok(())
    }
}
