//! Does a [`Job`]: samples one program, and reports. Under cargo, the command does that as cargo's runner.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};

use super::config::SAMPLER;
use super::job::{Counting, JOB_VARIABLE, Job};
use crate::profile::{self, Recording, Run};
use crate::sample::{self, Counts, Functions, Launcher, SharedCounts};
use crate::terminal::{counted, say};

/// Does the runner's job, if cargo started this process as one.
pub fn run_as_sampler() -> Option<Result<ExitCode>> {
    let mut words = env::args_os();
    (Path::new(&words.next()?).file_stem()? == SAMPLER).then(|| {
        let path =
            env::var_os(JOB_VARIABLE).context("only `ringtrace profile` uses this runner")?;
        let job = serde_json::from_slice(&fs::read(path)?)?;
        let program = words.next().context("the runner was given no program")?;
        launch(job, Path::new(&program), &Vec::from_iter(words))
    })
}

/// Runs the program as often as the job says, and ends as its last run did.
pub fn launch(mut job: Job, program: &Path, arguments: &[OsString]) -> Result<ExitCode> {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let mut command = command(&job, program, arguments);
    let is_counted = matches!(job.counting, Counting::Together | Counting::Before(_));
    let shared = is_counted
        .then(|| SharedCounts::create(&mut command))
        .transpose()?;
    let mut launcher = Launcher::new()?;
    let (offset, period, samples_heap) = (job.input_offset, job.period, job.samples_heap);
    let mut run_once = |launcher: &mut Launcher| {
        if let Some(offset) = offset {
            standard_input()?.seek(SeekFrom::Start(offset))?;
        }
        match samples_heap {
            true => launcher.sample_heap(&mut command, program),
            false => launcher.sample_time(&mut command, program, period),
        }
    };
    let (outcome, first_status) = run_once(&mut launcher)?;

    let mut counts = shared
        .map(|it| it.read(job.counts_allocations))
        .transpose()?;
    match &job.counting {
        Counting::Before(folder) => {
            super::files::write_if_changed(&folder.join(&*name), &serde_json::to_vec(&counts)?)?;
            return Ok(sample::end_like(first_status));
        }
        Counting::After(folder) => {
            // The counted run of an earlier program may have failed, and ended cargo.
            counts = fs::read(folder.join(&*name))
                .ok()
                .and_then(|it| serde_json::from_slice(&it).ok());
            let _ = fs::remove_file(folder.join(&*name));
        }
        _ => {}
    }
    let words = arguments.iter().map(|word| word.to_string_lossy().into());
    let mut run = facts(&job, [name.to_string()].into_iter().chain(words));
    run.is_counted_apart = counts.is_some() && !is_counted;
    let mut functions = Functions::new(&job.workspace, counts.unwrap_or_default(), run);
    functions.add_run(outcome, &job.debug_files);

    let (mut status, mut done) = (first_status, 1);
    while done < job.runs && status.code().is_some() && !launcher.is_interrupted {
        let outcome;
        (outcome, status) = run_once(&mut launcher)?;
        if status != first_status || launcher.is_interrupted {
            break;
        }
        functions.add_run(outcome, &job.debug_files);
        done += 1;
    }
    drop(launcher);
    let mut recording = functions.finish();
    if done < job.runs {
        let done = counted(done.into(), "run");
        recording.run.warnings.push(format!(
            "it has only {done} of {}: the last was interrupted, or ended differently ({status})",
            job.runs
        ));
    }
    if job
        .claim
        .as_ref()
        .is_some_and(|it| fs::remove_file(it).is_err())
    {
        for output in [&mut job.save, &mut job.view.flame].into_iter().flatten() {
            let stem = output.file_stem().unwrap_or_default().display();
            let extension = output.extension().unwrap_or_default();
            *output = output
                .with_file_name(format!("{stem}-{name}"))
                .with_added_extension(extension);
        }
    }
    // A failure is only reported, since the exit status is the program's.
    report(&job, &recording);
    Ok(sample::end_like(status))
}

/// Samples a process that is running.
pub fn attach(job: &Job, pid: i32, length: Option<Duration>) -> Result<ExitCode> {
    let run = facts(job, sample::command_of(pid)?.into_iter());
    if length.is_none() {
        say(&format!(
            "sampling {} until it ends, or Ctrl-C",
            run.command[0]
        ));
    }
    let mut functions = Functions::new(&job.workspace, Counts::default(), run);
    functions.add_run(sample::attach(pid, length, job.period)?, &job.debug_files);
    Ok(ExitCode::from(u8::from(!report(job, &functions.finish()))))
}

pub fn standard_input() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

fn command(job: &Job, program: &Path, arguments: &[OsString]) -> Command {
    let program = OsString::from(program);
    let words = Vec::from_iter(job.runner.iter().chain([&program]).chain(arguments));
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).env_remove(JOB_VARIABLE);
    if job.claim.is_some() {
        super::runner::restore_environment(&mut command);
    }
    command
}

fn facts(job: &Job, words: impl Iterator<Item = String>) -> Run {
    let command = words
        .take(if job.keeps_args { usize::MAX } else { 1 })
        .collect();
    Run {
        command,
        ..Run::default()
    }
}

/// Prints the table, and writes the files. It says what fails, and returns whether all went well.
fn report(job: &Job, recording: &Recording) -> bool {
    let mut is_whole = true;
    let mut check = |outcome: Result<()>| {
        is_whole &= outcome.is_ok();
        outcome.map_err(|error| say(&format!("{error:#}"))).is_ok()
    };
    let is_terminal = io::stderr().is_terminal();
    // On a terminal the program's last line, or `^C`, may be unfinished.
    let gap = if is_terminal { "\n" } else { "" };
    check(
        job.view
            .text(recording, is_terminal)
            .map(|text| _ = write!(io::stderr(), "{gap}{text}")),
    );
    if !job
        .save
        .as_ref()
        .is_some_and(|path| check(save(recording, path)))
    {
        check(
            unused_path(&job.profiles, &recording.run.command[0])
                .and_then(|path| save(recording, &path)),
        );
    }
    check(job.view.write_flame(recording, &[]));
    if job.opens {
        check(
            job.view
                .flame_graph(recording)
                .and_then(crate::open::show_flame),
        );
    }
    is_whole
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
