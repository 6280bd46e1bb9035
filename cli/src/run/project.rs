//! The user's workspace, as cargo sees it from the current folder.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::cargo_args::CargoArgs;
use super::rewrite;

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    target_directory: PathBuf,
    workspace_root: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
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
    root: PathBuf,
    packages: Vec<Package>,
}

/// Which source files are the user's own.
#[derive(Serialize, Deserialize)]
pub struct Workspace {
    pub root: PathBuf,
    target_dir: PathBuf,
    /// Each package's name and folder.
    members: Vec<(String, PathBuf)>,
    /// The names of their crates.
    crates: Vec<String>,
}

impl Workspace {
    /// That of a program which cargo has not built for us.
    pub fn unknown(root: PathBuf) -> Self {
        Self {
            root,
            target_dir: PathBuf::new(),
            members: Vec::new(),
            crates: Vec::new(),
        }
    }

    pub fn is_known(&self) -> bool {
        !self.members.is_empty()
    }

    /// Whether the crate may be the user's own.
    pub fn has_crate(&self, name: &str) -> bool {
        !self.is_known() || self.crates.iter().any(|it| it == name)
    }

    /// Whether a member has `file`. `package` is the nearest folder above it that has a `Cargo.toml`.
    pub fn contains(&self, file: &Path, package: Option<&Path>) -> bool {
        let generated = file.strip_prefix(&self.target_dir).ok();
        self.members.iter().any(|(name, folder)| match generated {
            // A build script writes under `NAME-HASH`, or in cargo's newer layout under `NAME/HASH`.
            Some(path) => (path.iter().filter_map(|part| part.to_str())).any(|part| {
                part == name || part.rsplit_once('-').is_some_and(|(it, _)| it == name)
            }),
            None => package == Some(folder),
        })
    }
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
            root: metadata.workspace_root,
            packages: metadata.packages,
        })
    }

    pub fn workspace(&self) -> Workspace {
        let member = |package: &Package| {
            let folder = package.manifest_path.parent()?;
            Some((package.name.clone(), folder.to_owned()))
        };
        Workspace {
            root: self.root.clone(),
            target_dir: self.target_dir.clone(),
            members: self.packages.iter().filter_map(member).collect(),
            crates: (self.packages.iter().flat_map(|it| &it.targets))
                .map(|it| it.name.replace('-', "_"))
                .collect(),
        }
    }

    pub fn has_shared_library(&self) -> bool {
        let targets = self.packages.iter().flat_map(|package| &package.targets);
        let mut kinds = targets.flat_map(|target| &target.kind);
        kinds.any(|kind| kind.ends_with("dylib"))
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
