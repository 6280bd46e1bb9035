//! `ringtrace run` and `ringtrace build`: cargo, with a timer in every function of the workspace. [`profile`]
//! does the same with counters.
//!
//! This process builds the [`runtime`], writes the [`config`] and starts cargo. Cargo starts this
//! program again as its compiler [`wrapper`], which compiles a [`rewrite`] of each member.

mod cargo_args;
mod config;
mod files;
mod job;
mod launch;
mod profile;
mod project;
mod rewrite;
mod runner;
mod runtime;
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    path = "unsupported.rs"
)]
mod sampler;
mod toolchain;
mod wrapper;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::builder::{PathBufValueParser, TypedValueParser};
use ringtrace::__private::parse_duration;
use serde_json::Value;

use crate::open::{self, Viewer};
use crate::terminal::say;
use cargo_args::CargoArgs;
use config::{Probe, WrapperConfig};
pub use files::without_parent_folders;
pub use launch::exit_code;
pub use profile::Profile;
use project::Project;
pub use project::Workspace;
pub use rewrite::RUNTIME_CRATE;
pub use sampler::run_as_sampler;
use toolchain::Toolchain;
pub use wrapper::wrap_compiler;

/// Inside `target/ringtrace`. No profile or target can have this name.
const OWN_FOLDER: &str = ".injected";

/// The options of `cargo build` that `cargo run` does not have.
const NOT_FOR_RUN: &[&str] = &[
    "workspace",
    "exclude",
    "bins",
    "examples",
    "test",
    "tests",
    "bench",
    "benches",
    "lib",
    "all-targets",
    "future-incompat-report",
];

/// Build a cargo project with every function timed, and print the program's path.
#[derive(clap::Args)]
pub struct Build {
    /// Leave these functions alone: a name as in the table, a file, FILE:LINE, or a pattern with `*`
    #[arg(long, value_name = "PATTERN", value_parser = NonEmptyStringValueParser::new())]
    exclude_fn: Vec<String>,
    #[command(flatten)]
    cargo: CargoArgs,
}

/// Run a cargo project with every function timed, and print where the time went.
#[derive(clap::Args)]
#[command(mut_args(cargo_args::hide(NOT_FOR_RUN)))]
pub struct Run {
    /// Also write a flame graph [default: flame.svg]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "flame.svg")]
    #[arg(value_parser = PathBufValueParser::new().try_map(crate::output::flame_path))]
    flame: Option<PathBuf>,
    /// Keep the program's arguments in the flame graph. They may hold secrets
    #[arg(long)]
    keep_args: bool,
    /// Show only the N functions with the most self time
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Also write a timeline of every call, losing none
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Leave shorter calls out of the timeline, as in `10us`
    #[arg(long, value_name = "TIME", requires = "trace", value_parser = parse_duration)]
    min_duration: Option<Duration>,
    #[command(flatten)]
    viewer: Viewer,
    #[command(flatten)]
    build: Build,
    /// Arguments for the program
    #[arg(value_name = "ARGS", trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

impl Build {
    /// Builds, and prints the path of each program, the main one last.
    pub fn run(self) -> Result<ExitCode> {
        let project = Project::find(&self.cargo)?;
        let mut cargo = self.command("build", &project)?;
        cargo.env_remove(config::NEEDS_TIMERS_VARIABLE);
        let format = self.cargo.values("message-format").last();
        let format = format.map_or("human".into(), |format| format.to_string_lossy());
        cargo.arg("--message-format").arg(match &*format {
            "human" => "json-render-diagnostics",
            "short" => "json-render-diagnostics,json-diagnostic-short",
            json => json,
        });
        let mut child = (cargo.stdout(Stdio::piped()).spawn()).context("cannot run cargo")?;
        let messages = BufReader::new(child.stdout.take().context("cargo has no stdout")?);

        let (mut programs, mut stdout) = (Vec::new(), std::io::stdout());
        for line in messages.split(b'\n') {
            let line = line?;
            let message: Value = serde_json::from_slice(&line).unwrap_or_default();
            if format.starts_with("json") || !message["reason"].is_string() {
                let _ = stdout.write_all(&[&line[..], b"\n"].concat());
            }
            if let Some(path) = message["executable"].as_str() {
                let name = message["target"]["name"].as_str().unwrap_or("");
                let is_main = project.is_main_binary(name) && message["profile"]["test"] != true;
                programs.push((is_main, path.to_owned()));
            }
        }
        let status = child.wait()?;
        if status.success() {
            if programs.is_empty() {
                let options = project.program_options();
                if options.is_empty() {
                    bail!(
                        "no program was built: the workspace has no binary or example; for its tests, add --tests"
                    );
                }
                bail!(
                    "no program was built: these options select none; choose from `{}`",
                    options.join("`, `")
                );
            }
            programs.sort();
            for (_, path) in programs {
                let _ = writeln!(stdout, "{path}");
            }
        }
        Ok(launch::exit_code(status))
    }

    /// `cargo <subcommand>` with the user's options, set up to instrument.
    fn command(&self, subcommand: &str, project: &Project) -> Result<Command> {
        let folder = project.target_dir.join(OWN_FOLDER);
        let _lock = files::lock(&folder, self.cargo.has("quiet"))?;
        let toolchain = Toolchain::find(&self.cargo, &folder.join("probe"))?;
        let builder = runtime::Builder {
            toolchain: &toolchain,
            args: &self.cargo,
            folder: folder.join("runtime"),
        };
        let mut runtimes = BTreeMap::new();
        for target in &toolchain.targets {
            let runtime = builder.runtime(target.as_deref())?;
            runtimes.insert(target.clone().unwrap_or_default(), runtime);
        }
        let config = WrapperConfig {
            runtimes,
            excluded: self.exclude_fn.clone(),
            has_no_std_program: project.has_no_std_program(&self.cargo),
            mirrors: folder.join("crates"),
            probe: Probe::Timers,
            sampling: None,
        };
        config.cargo(subcommand, &self.cargo, &folder, &project.target_dir)
    }
}

impl Run {
    /// Builds and runs the program, and ends as it does.
    pub fn run(mut self) -> Result<ExitCode> {
        let advice = "it runs one binary or example; for tests and benchmarks, use `ringtrace profile` or `ringtrace build`";
        self.build.cargo.reject(NOT_FOR_RUN, advice)?;
        let project = Project::find(&self.build.cargo)?;
        let mut cargo = self.build.command("run", &project)?;
        cargo.args(self.build.cargo.select(&["message-format"]));
        cargo.env(config::NEEDS_TIMERS_VARIABLE, "1");
        cargo.arg("--").args(&self.arguments);
        if self.viewer.open && self.trace.is_none() {
            self.flame
                .get_or_insert_with(|| project.target_dir.join("flame.svg"));
        }
        if let Some(path) = &self.flame {
            cargo.env("FLAME_GRAPH", path::absolute(path)?);
        }
        if self.keep_args {
            cargo.env("RINGTRACE_KEEP_ARGS", "1");
        }
        if let Some(rows) = self.top {
            cargo.env("RINGTRACE_TOP", rows.to_string());
        }
        // `cli/runtime/timeline.rs` describes these variables.
        if let Some(path) = &self.trace {
            let shortest = self.min_duration.unwrap_or_default().as_nanos();
            cargo.env("RINGTRACE_RUN_TRACE", path::absolute(path)?);
            cargo.env("RINGTRACE_RUN_MIN_NANOS", shortest.to_string());
        }
        match self
            .trace
            .as_ref()
            .or(self.flame.as_ref())
            .filter(|_| self.viewer.open)
        {
            Some(output) => self.run_and_show(&mut cargo, output),
            None => launch::replace_with(&mut cargo),
        }
    }

    /// Shows the timeline or the flame graph at `output`, if the program has written it.
    fn run_and_show(&self, cargo: &mut Command, output: &Path) -> Result<ExitCode> {
        let modified = || output.metadata().and_then(|about| about.modified()).ok();
        let before = modified();
        let status = launch::wait_for(cargo)?;
        let shown = match &self.trace {
            _ if modified() == before => Err(anyhow!(
                "there is nothing to open: {} was not written",
                output.display()
            )),
            Some(trace) => self.viewer.show_if_asked(trace),
            None => std::fs::read_to_string(output)
                .map_err(Into::into)
                .and_then(open::show_flame),
        };
        // Only reported, since the exit status is the program's.
        shown.unwrap_or_else(|error| say(&format!("{error:#}")));
        Ok(launch::exit_code(status))
    }
}
