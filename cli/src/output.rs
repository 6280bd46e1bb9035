//! Where the commands write: a new file, which appears whole or not at all, or standard output.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ringtrace_trace::{Joined, Members, TraceWriter};
use ringtrace_writer::{Access, Format, WholeFile};
use same_file::Handle;

use crate::terminal::{self, counted, say};

/// Refuses an output that cannot be written or is one of the inputs, before any work is done.
pub fn check_path(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    if output.is_dir() {
        bail!("cannot write {}: it is a folder", output.display());
    }
    let handle = |path: &Path, standard: fn() -> io::Result<Handle>| {
        let is_file = |handle: &Handle| handle.as_file().metadata().is_ok_and(|it| it.is_file());
        if path == "-" {
            standard().ok().filter(is_file)
        } else {
            // Opening a pipe would wait for its other end.
            path.is_file().then(|| Handle::from_path(path).ok())?
        }
    };
    if let Some(target) = handle(output, Handle::stdout)
        && inputs
            .iter()
            .any(|input| handle(input, Handle::stdin).as_ref() == Some(&target))
    {
        bail!(
            "{} is an input, and inputs are never changed; name another file",
            output.display()
        );
    }
    Ok(())
}

/// What a file may allow that is made from these.
pub fn access_of(inputs: &[PathBuf]) -> Access {
    let of_stdin = || Handle::stdin().and_then(|it| it.as_file().metadata());
    let about = |path: &PathBuf| {
        if path == "-" {
            of_stdin()
        } else {
            path.metadata()
        }
    };
    (inputs.iter().flat_map(about).map(|it| Access::of(&it))).collect()
}

pub enum Target {
    File(WholeFile),
    /// Standard output, and whether that is a terminal.
    Stdout(bool),
}

impl Write for Target {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        terminal::check_interrupt()?;
        match self {
            Self::File(file) => return file.write(bytes),
            Self::Stdout(false) => io::stdout().write_all(bytes)?,
            Self::Stdout(true) => {
                let text = String::from_utf8_lossy(bytes);
                let lines: Vec<_> = text.split('\n').map(terminal::harmless).collect();
                io::stdout().write_all(lines.join("\n").as_bytes())?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

/// Starts a trace at `path`, in the format that its extension names. `-` is JSON on stdout.
pub fn create(path: &Path, access: Access, members: Members) -> Result<TraceWriter<Target>> {
    if crate::export::is_wanted(path, 1) {
        bail!("only `ringtrace convert` writes Parquet");
    }
    let target = if path == "-" {
        Target::Stdout(io::stdout().is_terminal())
    } else {
        terminal::catch_interrupt();
        Target::File(WholeFile::create(path, access)?)
    };
    Ok(TraceWriter::new(target, Format::of(path), members))
}

/// Puts the trace in place, and returns how many events it has.
pub fn commit(trace: TraceWriter<Target>) -> Result<u64> {
    let events = trace.events;
    match trace.finish()? {
        Target::Stdout(_) => io::stdout().flush()?,
        Target::File(file) => file.commit()?,
    }
    Ok(events)
}

/// Writes the `files` to `path` as one trace, and returns how many events it has.
pub fn merge(files: &[PathBuf], path: &Path) -> Result<u64> {
    let mut joined = Joined::plan(files)?;
    let mut trace = create(path, access_of(files), std::mem::take(&mut joined.members))?;
    joined.replay(|event, _, _| trace.push(event))?;
    commit(trace)
}

/// Says that the file has been written, with so many of these things.
pub fn announce(path: &Path, count: u64, noun: &str) {
    if path != "-" {
        let size = indicatif::HumanBytes(path.metadata().map_or(0, |about| about.len()));
        say(&format!(
            "wrote {} to {} ({size})",
            counted(count, noun),
            path.display()
        ));
    }
}

/// Reads the value of `--flame`. It is easy to give it the next argument by mistake, so an existing file
/// is replaced only if it is named as an SVG.
pub fn flame_path(path: PathBuf) -> Result<PathBuf, &'static str> {
    let is_svg = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    if path.is_file() && !is_svg {
        return Err("the flame graph would replace this file; name an .svg file");
    }
    Ok(path)
}
