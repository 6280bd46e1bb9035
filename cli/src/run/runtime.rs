//! Builds the runtime that rewritten crates link (`cli/runtime/`), with the project's compiler.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::cargo_args::CargoArgs;
use super::config::{Runtime, build_in, lock_in};
use super::files::{digest, write_if_changed};
use super::project::{cargo, output_of};
use super::rewrite::RUNTIME_CRATE;
use super::toolchain::Toolchain;
use crate::terminal::say;

/// Each file's path and contents. `build.rs` writes the list.
const SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// These replace the project's flags. The metadata keeps our dependencies apart from its copies of
/// the same crates. With bitcode and unwinding, the result links under any LTO and panic setting.
const RUSTFLAGS: [&str; 4] = [
    "--cfg=ringtrace_injected",
    "--cap-lints=allow",
    "-Cmetadata=ringtrace-injected",
    "-Cembed-bitcode=yes",
];
const PROFILE: [&str; 8] = [
    "inherits='release'",
    "opt-level=3",
    "panic='unwind'",
    "lto=false",
    "debug=false",
    "debug-assertions=false",
    "overflow-checks=false",
    "incremental=false",
];

/// A runtime of `ringtrace profile` for `triple`, built in `folder` unless it is there already. It is `counters` or `heap`.
pub fn of_profile(
    name: &str,
    toolchain: &Toolchain,
    triple: &str,
    folder: &Path,
) -> Result<Runtime> {
    let parts = [
        "cli/runtime/counters/",
        "cli/runtime/heap/",
        "core/src/heap/",
        "core/src/os/own_stack.rs",
    ];
    let sources = SOURCES
        .iter()
        .filter(|(path, _)| parts.iter().any(|it| path.starts_with(it)));
    let (sources, folder) = (Vec::from_iter(sources), folder.join(name));
    let identity = digest((&sources, &toolchain.version, &toolchain.sysroot, triple));
    let folder = folder.join(&identity);
    let files = ["rlib", "rmeta"].map(|kind| folder.join(format!("lib{RUNTIME_CRATE}.{kind}")));
    if !files.iter().all(|file| file.exists()) {
        for (path, contents) in sources {
            write_if_changed(&folder.join(path), contents)?;
        }
        let mut rustc = Command::new(&toolchain.rustc);
        rustc.args([
            "--crate-name",
            RUNTIME_CRATE,
            "--target",
            triple,
            "--edition=2024",
            "--crate-type=rlib",
        ]);
        rustc.args([
            "--emit=link,metadata",
            "--cap-lints=allow",
            "-O",
            "-Cdebuginfo=1",
            "--out-dir",
        ]);
        output_of(
            rustc
                .arg(&folder)
                .arg(folder.join(format!("cli/runtime/{name}/lib.rs"))),
        )
        .with_context(|| format!("cannot build the runtime for the {name}"))?;
    }
    Ok(Runtime {
        files,
        folders: vec![folder],
        identity,
    })
}

/// Builds the runtime of `ringtrace run`.
pub struct Builder<'a> {
    pub toolchain: &'a Toolchain,
    pub args: &'a CargoArgs,
    pub folder: PathBuf,
}

/// Where cargo gets the runtime's dependencies.
#[derive(Clone, Copy)]
struct CrateSource {
    /// Under the project's configuration, which may name a mirror, or a vendor folder that lacks them.
    in_project: bool,
    offline: bool,
}

impl Builder<'_> {
    /// The runtime for `target`, built now unless it is there already.
    pub fn runtime(&self, target: Option<&str>) -> Result<Runtime> {
        let triple = target.unwrap_or(self.toolchain.field("host"));
        let toolchain = (&self.toolchain.version, &self.toolchain.sysroot);
        let inputs = digest((SOURCES, RUSTFLAGS, PROFILE, toolchain, &self.folder));
        let record = self.folder.join(format!("{}.json", digest(triple)));
        let known = fs::read(&record).ok();
        if let Some(runtime) = known.and_then(|text| serde_json::from_slice::<Runtime>(&text).ok())
            && runtime.identity.starts_with(&inputs)
            && runtime.files.iter().all(|file| file.exists())
        {
            return Ok(runtime);
        }

        self.toolchain.check_std(triple)?;
        let _ = fs::remove_file(&record);
        if !self.args.has("quiet") {
            say(&format!(
                "building the timers for {triple}, once for this project"
            ));
        }
        let source = self.fetch(triple)?;
        let mut runtime = self.build(source, triple)?;
        runtime.identity = inputs + &digest(SystemTime::now());
        write_if_changed(&record, &serde_json::to_vec(&runtime)?)?;
        Ok(runtime)
    }

    fn cargo(&self, source: CrateSource, subcommand: &str) -> Result<Command> {
        let mut cargo = cargo();
        cargo.arg(subcommand).arg("--manifest-path");
        cargo.arg(self.folder.join("Cargo.toml"));
        cargo.args(source.offline.then_some("--offline"));
        if source.in_project {
            cargo.args(self.args.select(&["config"]));
        } else {
            cargo.current_dir(self.folder.ancestors().last().unwrap_or(&self.folder));
            cargo.env("RUSTUP_TOOLCHAIN", &self.toolchain.sysroot);
            cargo.env("RUSTC", &self.toolchain.rustc);
            if let Some(home) = env::var_os("CARGO_HOME").and_then(|h| std::path::absolute(h).ok())
            {
                cargo.env("CARGO_HOME", home);
            }
        }
        cargo.env("RUSTC_WORKSPACE_WRAPPER", "");
        cargo.env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f"));
        lock_in(&self.folder, &mut cargo).map(|()| cargo)
    }

    /// Writes the sources and gets their dependencies, from cargo's cache if it has them.
    fn fetch(&self, triple: &str) -> Result<CrateSource> {
        for folder in ["cli", "core", "src", "writer"] {
            let _ = fs::remove_dir_all(self.folder.join(folder));
        }
        for (path, contents) in SOURCES {
            write_if_changed(&self.folder.join(path), contents)?;
        }
        let attempt = |in_project, offline| {
            let source = CrateSource {
                in_project,
                offline,
            };
            // An earlier attempt may have chosen versions that this source lacks.
            let _ = fs::remove_file(self.folder.join("Cargo.lock"));
            output_of(self.cargo(source, "fetch")?.args(["--target", triple])).map(|_| source)
        };
        let offline = self.args.is_offline();
        attempt(true, true)
            .or_else(|_| attempt(false, true))
            .or_else(|_| attempt(true, offline))
            .or_else(|_| attempt(false, offline))
            .context("cannot get the crates that the timers need; they must be in cargo's cache or downloadable")
    }

    fn build(&self, source: CrateSource, triple: &str) -> Result<Runtime> {
        let mut cargo = self.cargo(source, "build")?;
        cargo.args(["--quiet", "--profile=injected", "--target", triple]);
        cargo.arg("--message-format=json-render-diagnostics");
        cargo.args(self.args.select(&["jobs", "color"]));
        build_in(&self.folder.join("target"), &mut cargo)?;
        cargo.args(PROFILE.map(|setting| format!("--config=profile.injected.{setting}")));
        let output = cargo.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
        let output = output.context("cannot run cargo")?;
        ensure!(
            output.status.success(),
            "cannot build the timers for {triple}: see cargo's error above"
        );

        let (mut metadata, mut folders) = (None, BTreeSet::new());
        for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
            let message = message?;
            let files = message["filenames"].as_array().into_iter().flatten();
            for file in files.filter_map(Value::as_str).map(Path::new) {
                // The `.rlib` that cargo names may be a copy. The real one is beside the `.rmeta`.
                let is_rmeta = file.extension().is_some_and(|kind| kind == "rmeta");
                if is_rmeta || message["target"]["kind"][0] == "proc-macro" {
                    folders.extend(file.parent().map(Path::to_owned));
                }
                if is_rmeta && message["target"]["name"] == RUNTIME_CRATE {
                    metadata = Some(file.to_owned());
                }
            }
        }
        let metadata = metadata.context("cargo built the timers, but did not say where")?;
        Ok(Runtime {
            files: [metadata.with_extension("rlib"), metadata],
            folders: folders.into_iter().collect(),
            identity: String::new(),
        })
    }
}
