//! The user's workspace, as cargo sees it from the current folder.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::cargo_args::CargoArgs;
use super::rewrite;

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    target_directory: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    default_run: Option<String>,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
    src_path: PathBuf,
    #[serde(default, rename = "required-features")]
    required_features: Vec<String>,
}

pub struct Project {
    /// `target/ringtrace`.
    pub target_dir: PathBuf,
    packages: Vec<Package>,
}

impl Project {
    pub fn find(args: &CargoArgs) -> Result<Self> {
        let mut cargo = cargo();
        cargo.args(["metadata", "--no-deps", "--format-version=1"]);
        cargo.args(args.select(&["manifest-path", "config", "Z"]));
        let metadata: Metadata = serde_json::from_str(&output_of(&mut cargo)?)?;

        let target_dir = args.values("target-dir").last().map(std::path::absolute);
        let target_dir = target_dir.unwrap_or(Ok(metadata.target_directory))?;
        Ok(Self {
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

    /// The programs that the workspace could build, as the options that select each.
    pub fn program_options(&self) -> Vec<String> {
        let mut options = Vec::new();
        for package in &self.packages {
            for target in &package.targets {
                let mut kinds = target.kind.iter();
                let Some(kind) = kinds.find(|kind| *kind == "bin" || *kind == "example") else {
                    continue;
                };
                let mut option = format!("-p {} --{kind} {}", package.name, target.name);
                if !target.required_features.is_empty() {
                    option += &format!(" --features {}", target.required_features.join(","));
                }
                options.push(option);
            }
        }
        options
    }
}

/// The cargo that started this program, or else the one on the path.
pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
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
