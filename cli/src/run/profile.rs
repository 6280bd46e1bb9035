//! `ringtrace profile`: cargo, with this program as the runner that starts what cargo has built, and on request with
//! a counter in every function of the workspace. The [`sampler`](super::sampler) is that runner.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Seek;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use ringtrace::__private::parse_duration;

use super::cargo_args::{self, CargoArgs};
use super::config::{Probe, Sampling, WrapperConfig};
use super::job::{Counting, JOB_VARIABLE, Job};
use super::project::{Project, Workspace};
use super::toolchain::Toolchain;
use super::{OWN_FOLDER, files, launch, runner, runtime, sampler};
use crate::profile::{MAX_RUNS, View};
use crate::terminal::say;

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

/// Run a cargo project or any program at full speed, and print where its time went, or what holds its memory.
#[derive(clap::Args)]
#[command(
    mut_args(cargo_args::hide(REJECTED)),
    group(clap::ArgGroup::new("built").conflicts_with_all(["counts", "allocations", "count_crate"])),
    after_help = "Examples:
  ringtrace profile --flame -- ARGS
  ringtrace profile --heap --sort live_bytes
  ringtrace profile --counts --runs 5
  ringtrace profile --program target/release/app -- ARGS
  ringtrace profile --pid 4711 --for 10s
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
    /// Keep the program's arguments in the saved profile and the flame graph. They may hold secrets
    #[arg(long)]
    keep_args: bool,
    /// Show what holds the memory, at its peak and at the end, in place of the time
    #[arg(long, conflicts_with_all = ["counts", "allocations", "count_crate", "rate"])]
    heap: bool,
    /// Count every call exactly. The counters can slow some functions much more than others
    #[arg(long, overrides_with = "no_counts")]
    counts: bool,
    /// Count calls, and allocations and their bytes
    #[arg(long)]
    allocations: bool,
    /// Count calls, in this dependency too. May be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    count_crate: Vec<String>,
    /// Count nothing, and sample the untouched code. This is the default
    #[arg(long, conflicts_with_all = ["allocations", "count_crate"])]
    no_counts: bool,
    /// Take the mean of N runs, whose spread `diff` judges by. Counts then come from one more run
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_RUNS)))]
    runs: Option<u32>,
    /// Run this program as it is, and build nothing
    #[arg(long, value_name = "PATH", group = "built")]
    program: Option<PathBuf>,
    /// Sample this process, which is running
    #[arg(long, group = "built", conflicts_with_all = ["runs", "arguments"], value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// With --pid: stop after this long, as in `10s` [default: at Ctrl-C]
    #[arg(long = "for", value_name = "TIME", requires = "pid", conflicts_with = "program", value_parser = parse_duration)]
    length: Option<Duration>,
    /// A file with the symbols of a stripped program or library. May be repeated
    #[arg(long, value_name = "FILE")]
    debug_file: Vec<PathBuf>,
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
            crate::output::check_path(path, &[])?;
        }
        self.view.flame = self.view.flame.take().map(path::absolute).transpose()?;
        if self.program.is_none() && self.pid.is_none() {
            return self.run_cargo();
        }
        ensure!(
            !self.heap,
            "--heap builds the program, so it takes neither --program nor --pid; one that has a ringtrace::Heap shows its heap to `ringtrace top`"
        );
        if let Some(option) = self.cargo.except(&["quiet"]).first() {
            anyhow::bail!(
                "{} is an option of cargo, and with --program or --pid nothing is built",
                option.display()
            );
        }
        let job = self.job(Workspace::unknown(env::current_dir()?), PathBuf::from("."))?;
        match &self.program {
            Some(program) => sampler::launch(job, &find_program(program)?, &self.arguments),
            None => sampler::attach(&job, self.pid.unwrap_or_default(), self.length),
        }
    }

    fn job(&self, workspace: Workspace, profiles: PathBuf) -> Result<Job> {
        let debug_file = |path: &PathBuf| {
            let found = fs::File::open(path).and_then(|_| path::absolute(path));
            found.with_context(|| format!("cannot open {}", path.display()))
        };
        let mut input_offset = None;
        if self
            .runs
            .is_some_and(|runs| runs > 1 || self.counts_calls())
            && let Ok(mut input) = sampler::standard_input()
        {
            input_offset = input.stream_position().ok();
            if input_offset.is_none() && !std::io::IsTerminal::is_terminal(&input) {
                say(
                    "standard input is a pipe, which only the first run gets to read; give a file with `<`",
                );
            }
        }
        Ok(Job {
            view: self.view.clone(),
            opens: self.open,
            keeps_args: self.keep_args,
            save: self.save.as_ref().map(path::absolute).transpose()?,
            profiles,
            claim: None,
            period: Duration::from_secs(1) / self.rate,
            runs: self.runs.unwrap_or(1),
            counting: Counting::None,
            counts_allocations: self.allocations,
            samples_heap: self.heap,
            workspace,
            debug_files: self
                .debug_file
                .iter()
                .map(debug_file)
                .collect::<Result<_>>()?,
            runner: Vec::new(),
            input_offset,
        })
    }

    fn counts_calls(&self) -> bool {
        self.counts || self.allocations || !self.count_crate.is_empty()
    }

    fn run_cargo(&self) -> Result<ExitCode> {
        let project = Project::find(&self.cargo)?;
        let mut job = self.job(project.workspace(), project.target_dir.join("profiles"))?;
        if self.counts_calls() && self.runs.is_some() {
            let folder = project
                .target_dir
                .join(OWN_FOLDER)
                .join(format!("counts/{}", std::process::id()));
            let _ = fs::remove_dir_all(&folder);
            job.counting = Counting::Before(folder.clone());
            let status = launch::wait_for(&mut self.cargo_command(&project, &mut job)?)?;
            // A program may fail by design, and is profiled all the same.
            if !status.success() && (status.code().is_none() || !folder.exists()) {
                return Ok(launch::exit_code(status));
            }
            job.counting = Counting::After(folder);
        } else if self.counts_calls() {
            job.counting = Counting::Together;
        }
        launch::replace_with(&mut self.cargo_command(&project, &mut job)?)
    }

    /// The call of cargo that builds each program, and gives it to the runner with the job.
    fn cargo_command(&self, project: &Project, job: &mut Job) -> Result<Command> {
        let folder = project.target_dir.join(OWN_FOLDER);
        let _lock = files::lock(&folder, self.cargo.has("quiet"))?;
        let toolchain = Toolchain::find(&self.cargo, &folder.join("probe"))?;
        let target = sampled_target(&toolchain)?;
        let (mut runtimes, mut crates) = (BTreeMap::new(), Vec::new());
        if self.heap || matches!(job.counting, Counting::Together | Counting::Before(_)) {
            let name = if self.heap { "heap" } else { "counters" };
            let runtime = runtime::of_profile(name, &toolchain, target, &folder)?;
            runtimes.insert(target.into(), runtime);
            crates.extend(self.count_crate.iter().map(|name| name.replace('-', "_")));
            crates.sort();
        }
        // Cargo would find a dependency fresh that was built without counters, or with its allocator as it is.
        let build_folder = folder.join(match &*crates {
            [] if self.heap => "profile-heap".into(),
            [] => "profile".into(),
            crates => format!("profile-{}", files::digest(crates)),
        });
        let config = WrapperConfig {
            probe: if self.heap {
                Probe::Heap
            } else if self.allocations && !runtimes.is_empty() {
                Probe::Allocations
            } else {
                Probe::Calls
            },
            runtimes,
            excluded: Vec::new(),
            has_no_std_program: project.has_no_std_program(&self.cargo),
            mirrors: build_folder.join(".crates"),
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
        cargo.arg("--").args(&self.arguments);
        // Criterion would otherwise replace its saved baselines with the times of this build.
        cargo.env("CRITERION_HOME", project.target_dir.join("criterion"));

        job.runner = runner::of_user(target, &self.cargo)?;
        runner::install(target, &folder, &mut cargo)?;
        job.claim = Some(files::claim(&folder)?);
        let path = folder.join(format!("jobs/{}.json", std::process::id()));
        files::write_if_changed(&path, &serde_json::to_vec(job)?)?;
        cargo.env(JOB_VARIABLE, path);
        Ok(cargo)
    }
}

/// The file at `path`, or for a bare name that is not here, the one on the `PATH`.
fn find_program(path: &Path) -> Result<PathBuf> {
    let all = env::var_os("PATH").filter(|_| path.components().count() == 1);
    let folders = [".".into()]
        .into_iter()
        .chain(all.iter().flat_map(env::split_paths));
    let found = folders
        .map(|folder: PathBuf| folder.join(path))
        .find(|it| it.is_file());
    found.with_context(|| format!("there is no program {}", path.display()))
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
