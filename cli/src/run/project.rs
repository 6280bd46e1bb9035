//! The user's workspace and toolchain, as cargo sees them from the current folder.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::cargo_args::CargoArgs;
use super::rewrite;

#[derive(Deserialize)]
pub struct Metadata {
    pub packages: Vec<Package>,
    pub target_directory: PathBuf,
}

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub manifest_path: PathBuf,
    default_run: Option<String>,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
    src_path: PathBuf,
}

pub struct Toolchain {
    pub cargo: OsString,
    pub rustc: PathBuf,
    pub sysroot: String,
    /// The output of `rustc -vV`.
    pub version: String,
}

pub struct Project {
    pub toolchain: Toolchain,
    /// From `--target` or cargo's configuration. Empty for a plain build for the host.
    pub targets: Vec<String>,
    /// `target/ringtrace`.
    pub target_dir: PathBuf,
    packages: Vec<Package>,
}

impl Project {
    pub fn find(args: &CargoArgs) -> Result<Self> {
        let config = cargo_config2::Config::load().context("cannot read cargo's configuration")?;
        let mut cargo = Command::new(config.cargo());
        cargo.args(["metadata", "--no-deps", "--format-version=1"]);
        cargo.args(args.select(&["manifest-path", "config", "Z"]));
        let metadata: Metadata = serde_json::from_str(&output_of(&mut cargo)?)?;

        let rustc = config.build.rustc.clone().unwrap_or_else(|| "rustc".into());
        let sysroot = output_of(Command::new(&rustc).arg("--print=sysroot"))?;
        let toolchain = Toolchain {
            cargo: config.cargo().into(),
            version: output_of(Command::new(&rustc).arg("-vV"))?,
            sysroot: sysroot.trim_end().into(),
            rustc,
        };
        toolchain.check_version()?;

        let targets = args.values("target").map(|name| name.to_string_lossy());
        let mut targets = config.build_target_for_cli(targets)?;
        for target in targets.iter_mut().filter(|target| *target == "host-tuple") {
            *target = toolchain.field("host").into();
        }
        let target_dir = args.values("target-dir").last().map(std::path::absolute);
        let target_dir = target_dir.unwrap_or(Ok(metadata.target_directory))?;
        Ok(Self {
            toolchain,
            targets,
            target_dir: target_dir.join("ringtrace"),
            packages: metadata.packages,
        })
    }

    /// Whether anything that the workspace links may do without `std`.
    pub fn has_no_std_program(&self, args: &CargoArgs) -> bool {
        let is_linked = |kind: &String| match kind.as_str() {
            "example" => args.has("example") || args.has("examples") || args.has("all-targets"),
            kind => ["bin", "cdylib", "staticlib"].contains(&kind),
        };
        (self.packages.iter().flat_map(|package| &package.targets))
            .filter(|target| target.kind.iter().any(is_linked))
            .filter_map(|target| fs::read_to_string(&target.src_path).ok())
            .any(|root| root.contains("no_std") && rewrite::may_be_no_std(&root))
    }

    /// Whether a binary is its package's `default-run`, or else bears the package's name.
    pub fn is_main_binary(&self, name: &str) -> bool {
        let mut packages = self.packages.iter();
        packages.any(|package| package.default_run.as_ref().unwrap_or(&package.name) == name)
    }
}

impl Toolchain {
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

/// The stdout of a command. If it fails, the error is its stderr.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output =
        output.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        bail!("{}", message.trim().trim_start_matches("error: "));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
