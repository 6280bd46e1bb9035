//! How each profiler runs a program, and how its result is read.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringtrace_benches::command::stdout_of;
#[cfg(target_os = "linux")]
use ringtrace_benches::confine;
use serde_json::Value;

use crate::cpu_time::{CpuTime, Preload};
use crate::overlap::{Function, Owner, Sample, SelfTimes};
use crate::stacks;
use crate::subjects::Subject;

/// Samples a second, near ringtrace's own rate.
const RATE: &str = "997";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Ringtrace,
    /// The same, with perf events denied.
    Timers,
    Counts,
    Allocations,
    Perf,
    Samply,
    Piano,
}

pub struct Profiler {
    pub kind: Kind,
    pub label: &'static str,
    pub command: PathBuf,
}

/// One program that is ready to be run.
pub struct Bench<'a> {
    pub subject: &'a Subject,
    pub folder: PathBuf,
    pub preload: &'a Preload,
}

impl Bench<'_> {
    /// The ordinary release build.
    fn program(&self) -> PathBuf {
        self.folder.join("target/release").join(self.subject.name)
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(&self.folder)
            .env_remove("CARGO_TARGET_DIR");
        command
    }

    fn measure(&self, command: &mut Command) -> io::Result<CpuTime> {
        self.subject.feed(command, &self.folder)?;
        self.preload.measure(command, self.subject.name)
    }

    pub fn run_alone(&self) -> io::Result<CpuTime> {
        self.measure(&mut self.command(self.program()))
    }

    pub fn run_perf(&self) -> io::Result<(CpuTime, Vec<Sample>)> {
        let (scratch, program) = (tempfile::tempdir()?, self.program());
        let (data, mut perf) = (scratch.path().join("perf.data"), self.command("perf"));
        perf.args([
            "record",
            "-e",
            "cpu-clock",
            "-F",
            RATE,
            "--call-graph=dwarf,16384",
        ]);
        perf.args(["--no-buildid-cache", "-o"]);
        let time = self.measure(perf.arg(&data).arg(&program))?;
        let stacks = stacks::of_perf(&data, &program)?;
        Ok((time, stacks::symbolize(stacks, &program, &self.folder)?))
    }

    /// Has the profiler make its own build, if it needs one, so that no measured run does.
    pub fn warm_up(&self, profiler: &Profiler) -> io::Result<()> {
        match profiler.kind {
            Kind::Ringtrace | Kind::Timers | Kind::Counts | Kind::Allocations => {
                self.run(profiler, &mut SelfTimes::default()).map(drop)
            }
            Kind::Piano => {
                let mut piano = self.command(&profiler.command);
                stdout_of(piano.args(["build", "--bin", self.subject.name])).map(drop)
            }
            Kind::Perf | Kind::Samply => Ok(()),
        }
    }

    /// Runs the program under a profiler, and adds what that found to `times`.
    pub fn run(&self, profiler: &Profiler, times: &mut SelfTimes) -> io::Result<CpuTime> {
        let (time, samples) = match profiler.kind {
            Kind::Ringtrace | Kind::Timers | Kind::Counts | Kind::Allocations => {
                return self.run_ringtrace(profiler, times);
            }
            Kind::Piano => return self.run_piano(&profiler.command, times),
            Kind::Perf => self.run_perf()?,
            Kind::Samply => self.run_samply(&profiler.command)?,
        };
        samples
            .iter()
            .for_each(|sample| times.add(sample.owner(), 1.0));
        Ok(time)
    }

    fn run_ringtrace(&self, profiler: &Profiler, times: &mut SelfTimes) -> io::Result<CpuTime> {
        let scratch = tempfile::tempdir()?;
        let saved = scratch.path().join("profile.pprof");
        let mut profile = self.command(&profiler.command);
        profile.arg("profile");
        // A target folder for each build, so that none replaces another between rounds.
        match profiler.kind {
            #[cfg(target_os = "linux")]
            Kind::Timers => _ = confine::deny(&mut profile, &[libc::SYS_perf_event_open]),
            Kind::Counts => _ = profile.args(["--counts", "--target-dir=target/counts"]),
            Kind::Allocations => {
                _ = profile.args(["--allocations", "--target-dir=target/allocations"])
            }
            _ => {}
        }
        profile.args(["--bin", self.subject.name, "--save"]);
        let time = self.measure(profile.arg(&saved).arg("--"))?;

        let mut report = self.command(&profiler.command);
        report.arg("report").arg(saved);
        let report = stdout_of(report.args(["--frames", "workspace", "--json"]))?;
        for row in rows(&serde_json::from_str::<Value>(&report)?["functions"])? {
            let [name, file] = ["name", "file"].map(|key| row[key].as_str().unwrap_or(""));
            let line = row["line"].as_u64().unwrap_or(0);
            let owner = match Function::new(&self.folder, file, line, name) {
                Some(function) => Owner::Function(function),
                None if name == "[kernel]" => Owner::Kernel,
                None => Owner::Outside,
            };
            times.add(owner, row["self_ns"].as_f64().unwrap_or(0.0));
        }
        Ok(time)
    }

    fn run_samply(&self, samply: &Path) -> io::Result<(CpuTime, Vec<Sample>)> {
        let (scratch, program) = (tempfile::tempdir()?, self.program());
        let (saved, mut samply) = (scratch.path().join("profile.json"), self.command(samply));
        samply.args(["record", "--save-only", "--rate", RATE, "-o"]);
        let time = self.measure(samply.arg(&saved).arg(&program))?;
        let stacks = stacks::of_samply(&saved, &program)?;
        Ok((time, stacks::symbolize(stacks, &program, &self.folder)?))
    }

    fn run_piano(&self, piano: &Path, times: &mut SelfTimes) -> io::Result<CpuTime> {
        let runs = tempfile::tempdir()?;
        let program = self
            .folder
            .join("target/piano/release")
            .join(self.subject.name);
        let time = self.measure(self.command(program).env("PIANO_RUNS_DIR", runs.path()))?;
        let mut report = self.command(piano);
        report.args(["report", "--all", "--json", "--output-dir"]);
        for row in rows(&serde_json::from_str(&stdout_of(report.arg(runs.path()))?)?)? {
            let function = Function::named(row["name"].as_str().unwrap_or(""));
            times.add(
                Owner::Function(function),
                row["self_ms"].as_f64().unwrap_or(0.0),
            );
        }
        Ok(time)
    }
}

fn rows(list: &Value) -> io::Result<&Vec<Value>> {
    list.as_array()
        .ok_or_else(|| io::Error::other("its report has no list of functions"))
}
