//! The command as cargo's runner, under `ringtrace profile`: it samples one program, and reports.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::project::Workspace;
use crate::profile::View;

/// Holds the path of the [`Job`].
pub const JOB_VARIABLE: &str = "RINGTRACE_PROFILE_JOB";

/// What the user asked for. Paths are absolute, since cargo runs a test in its package's folder.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub view: View,
    pub opens: bool,
    pub save: Option<PathBuf>,
    /// The first program deletes this file. Any further one puts its name in those of its outputs.
    pub claim: PathBuf,
    pub period: Duration,
    pub counts_calls: bool,
    pub counts_allocations: bool,
    pub workspace: Workspace,
    /// Where a profile goes without `save`.
    pub profiles: PathBuf,
}

/// Does the runner's job, if cargo started this process as one.
pub fn run_as_sampler() -> Option<anyhow::Result<ExitCode>> {
    let own_name = PathBuf::from(env::args_os().next()?);
    if own_name.file_stem()? != super::config::SAMPLER {
        return None;
    }
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    return Some(linux::sample());
    #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
    None
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod linux {
    use std::fs::{self, File};
    use std::io::{self, IsTerminal, Write};
    use std::os::unix::process::CommandExt;
    use std::path::Path;
    use std::process::Command;

    use anyhow::{Context, Result};

    use super::*;
    use crate::profile::{self, Recording, Run};
    use crate::sample;
    use crate::terminal::say;

    pub fn sample() -> Result<ExitCode> {
        let path =
            env::var_os(JOB_VARIABLE).context("only `ringtrace profile` uses this runner")?;
        let mut job: Job = serde_json::from_slice(&fs::read(path)?)?;
        let mut words = env::args_os().skip(1);
        let path = PathBuf::from(words.next().context("the runner was given no program")?);
        let mut program = Command::new(&path);
        program.arg0(&path).args(words).env_remove(JOB_VARIABLE);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if fs::remove_file(&job.claim).is_err() {
            for output in [&mut job.save, &mut job.view.flame].into_iter().flatten() {
                let stem = output.file_stem().unwrap_or_default().display();
                let extension = output.extension().unwrap_or_default();
                *output = output
                    .with_file_name(format!("{stem}-{name}"))
                    .with_added_extension(extension);
            }
        }

        let run = Run {
            counts_calls: job.counts_calls,
            counts_allocations: job.counts_allocations,
            ..Run::default()
        };
        let (recording, status) = sample::record(&mut program, job.period, &job.workspace, run)?;
        // From here on a failure is only reported, since the exit status is the program's.
        let report =
            |outcome: Result<()>| outcome.map_err(|error| say(&format!("{error:#}"))).is_ok();
        let is_terminal = io::stderr().is_terminal();
        report(job.view.text(&recording, is_terminal).map(|text| {
            // On a terminal the program's last line, or `^C`, may be unfinished.
            let _ = write!(
                io::stderr(),
                "{}{text}",
                if is_terminal { "\n" } else { "" }
            );
        }));
        if !job.save.is_some_and(|path| report(save(&recording, &path))) {
            report(unused_path(&job.profiles, &name).and_then(|path| save(&recording, &path)));
        }
        report(job.view.write_flame(&recording));
        if job.opens {
            report(crate::open::show_flame(job.view.flame_graph(&recording)));
        }
        Ok(sample::end_like(status))
    }

    fn save(recording: &Recording, path: &Path) -> Result<()> {
        profile::save(recording, path)?;
        say(&format!("saved the profile to {}", path.display()));
        Ok(())
    }

    /// `NAME.0001.pprof` and so on. The file is created, so that no other run takes its name.
    fn unused_path(folder: &Path, name: &str) -> Result<PathBuf> {
        let cannot_write = || format!("cannot write to {}", folder.display());
        fs::create_dir_all(folder).with_context(cannot_write)?;
        let number = |entry: fs::DirEntry| {
            let file = entry.file_name().into_string().ok()?;
            file.strip_prefix(name)?
                .strip_prefix('.')?
                .strip_suffix(".pprof")?
                .parse::<u32>()
                .ok()
        };
        let mut last = u64::from(
            fs::read_dir(folder)?
                .flatten()
                .filter_map(number)
                .max()
                .unwrap_or(0),
        );
        loop {
            last += 1;
            let path = folder.join(format!("{name}.{last:04}.pprof"));
            match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => return created.map(|_| path).with_context(cannot_write),
            }
        }
    }
}
