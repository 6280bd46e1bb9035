//! `ringtrace profile`: cargo, with a counter in every function of the workspace, and with this program as
//! the runner that starts what cargo has built. The [`sampler`](super::sampler) is that runner.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;

use super::cargo_args::{self, CargoArgs};
use super::config::{self, Probe, Sampling, WrapperConfig};
use super::project::Project;
use super::sampler::{JOB_VARIABLE, Job};
use super::toolchain::Toolchain;
use super::{OWN_FOLDER, files, launch, runtime};
use crate::profile::View;

/// Cargo's options that do not choose something to run.
const REJECTED: &[&str] = &[
    "workspace",
    "exclude",
    "bins",
    "examples",
    "all-targets",
    "keep-going",
    "future-incompat-report",
];

/// Run a cargo project at nearly full speed, and print exact call counts and sampled times.
#[derive(clap::Args)]
#[command(
    mut_args(cargo_args::hide(REJECTED)),
    after_help = "Examples:
  ringtrace profile --flame -- ARGS
  ringtrace profile --allocations --save before.pprof
  ringtrace profile --bench parse -- --profile-time 5
  ringtrace profile --count-crate serde_json --callers parse_str"
)]
pub struct Profile {
    #[command(flatten)]
    view: View,
    /// Save the profile here [default: under target/ringtrace/profiles]
    #[arg(long, value_name = "FILE.pprof")]
    save: Option<PathBuf>,
    /// Then show the flame graph in the browser
    #[arg(long)]
    open: bool,
    /// Count allocations and their bytes too
    #[arg(long)]
    allocations: bool,
    /// Count the calls in this dependency too. May be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    count_crate: Vec<String>,
    /// Count nothing, and sample the untouched code
    #[arg(long, conflicts_with_all = ["allocations", "count_crate"])]
    no_counts: bool,
    /// Samples for each second of CPU time
    #[arg(long, value_name = "HZ", default_value_t = 997, value_parser = clap::value_parser!(u32).range(10..=20_000))]
    rate: u32,
    #[command(flatten)]
    cargo: CargoArgs,
    /// Arguments for the program
    #[arg(value_name = "ARGS", trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

impl Profile {
    /// Builds and runs the program, and ends as it does.
    pub fn run(mut self) -> Result<ExitCode> {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "`profile` cannot sample stacks here: it needs Linux on x86-64; `ringtrace run` counts and times calls on any system"
        );
        (self.cargo).reject(
            REJECTED,
            "choose what to run with --bin, --example, --test, --bench or --lib",
        )?;
        if let Some(path) = &self.save {
            crate::write::check_path(path, &[])?;
        }
        let project = Project::find(&self.cargo)?;
        let folder = project.target_dir.join(OWN_FOLDER);
        let lock = files::lock(&folder, self.cargo.has("quiet"))?;
        let toolchain = Toolchain::find(&self.cargo, &folder.join("probe"))?;
        let target = sampled_target(&toolchain)?;
        let mut runtimes = BTreeMap::new();
        if !self.no_counts {
            runtimes.insert(
                target.into(),
                runtime::counters(&toolchain, target, &folder.join("counters"))?,
            );
        }
        let mut crates: Vec<_> = self
            .count_crate
            .iter()
            .map(|name| name.replace('-', "_"))
            .collect();
        crates.sort();
        // Cargo would find a dependency fresh that was built without counters.
        let build_folder = folder.join(match &*crates {
            [] => "profile".into(),
            crates => format!("profile-{}", files::digest(crates)),
        });
        let config = WrapperConfig {
            runtimes,
            excluded: Vec::new(),
            has_no_std_program: project.has_no_std_program(&self.cargo),
            mirrors: build_folder.join(".crates"),
            probe: if self.allocations {
                Probe::Allocations
            } else {
                Probe::Calls
            },
            sampling: Some(Sampling {
                counted_crates: crates,
                has_shared_library: project.has_shared_library(),
            }),
        };

        let selects = |names: &[&str]| names.iter().any(|name| self.cargo.has(name));
        let subcommand = match (
            selects(&["bench", "benches"]),
            selects(&["test", "tests", "lib"]),
        ) {
            (true, _) => "bench",
            (false, true) => "test",
            (false, false) => "run",
        };
        let mut cargo = config.cargo(subcommand, &self.cargo, &folder, &build_folder)?;
        cargo.args(self.cargo.select(&["message-format"]));
        // With a target, cargo builds what runs at build time apart, and that is left alone.
        if !self.cargo.has("target") {
            cargo.args(["--target", target]);
        }
        let runner = config::install_wrapper(&folder, config::SAMPLER)?;
        cargo.arg("--config").arg(format!(
            "target.{target}.runner={}",
            serde_json::to_string(&[runner])?
        ));
        cargo.arg("--").args(&self.arguments);
        // Criterion would otherwise replace its saved baselines with the times of this build.
        cargo.env("CRITERION_HOME", project.target_dir.join("criterion"));

        self.view.flame = self.view.flame.map(path::absolute).transpose()?;
        let job = Job {
            view: self.view,
            opens: self.open,
            save: self.save.map(path::absolute).transpose()?,
            claim: files::claim(&folder)?,
            period: Duration::from_secs(1) / self.rate,
            counts_calls: !self.no_counts,
            counts_allocations: self.allocations,
            workspace: project.workspace(),
            profiles: project.target_dir.join("profiles"),
        };
        let job = serde_json::to_vec(&job)?;
        let path = folder.join(format!("jobs/{}.json", std::process::id()));
        files::write_if_changed(&path, &job)?;
        drop(lock);
        launch::replace_with(cargo.env(JOB_VARIABLE, path))
    }
}

/// The one target that cargo would build for, if this machine can run it.
fn sampled_target(toolchain: &Toolchain) -> Result<&str> {
    let targets = toolchain.targets.iter();
    let targets: Vec<_> = targets
        .map(|it| it.as_deref().unwrap_or(toolchain.field("host")))
        .collect();
    ensure!(
        matches!(
            *targets,
            ["x86_64-unknown-linux-gnu" | "x86_64-unknown-linux-musl"]
        ),
        "`profile` runs one program for Linux on x86-64, and the target is {}; try `ringtrace run`",
        targets.join(" and ")
    );
    Ok(targets[0])
}
