//! The CPU time of a profiler's command, and of the program inside it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use ringtrace_benches::command::{ROOT, measure, stdout_of};

/// User and system seconds.
#[derive(Clone, Copy)]
pub struct CpuTime {
    pub program: f64,
    /// With the profiler, and anything else that it starts.
    pub command: f64,
}

/// `preload.rs`, built.
pub struct Preload(PathBuf);

impl Preload {
    pub fn build(folder: &Path) -> io::Result<Self> {
        let library = folder.join("libpreload.so");
        let mut rustc = Command::new("rustc");
        rustc.arg(Path::new(ROOT).join("benches/src/bin/programs/preload.rs"));
        rustc.args(["--edition=2024", "--crate-type=cdylib", "-O", "-o"]);
        stdout_of(rustc.arg(&library))?;
        Ok(Self(library))
    }

    /// Runs a command that runs the program called `name`, once.
    pub fn measure(&self, command: &mut Command, name: &str) -> io::Result<CpuTime> {
        let scratch = tempfile::tempdir()?;
        let [nanos, stderr] = ["nanos", "stderr"].map(|name| scratch.path().join(name));
        command
            .env("LD_PRELOAD", &self.0)
            .env("BENCH_PROGRAM", name);
        command.env("BENCH_CPU_FILE", &nanos);
        let cost = measure(command.stderr(fs::File::create(&stderr)?)).map_err(|error| {
            let stderr = fs::read_to_string(&stderr).unwrap_or_default();
            io::Error::other(format!("{error}\n{stderr}"))
        })?;
        let nanos = fs::read_to_string(nanos).ok();
        let nanos = nanos.and_then(|text| text.parse::<f64>().ok());
        Ok(CpuTime {
            program: nanos.ok_or_else(|| io::Error::other("it left no CPU time"))? / 1e9,
            command: cost.cpu,
        })
    }
}
