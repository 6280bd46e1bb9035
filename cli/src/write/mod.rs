//! Writes events that were read to a new trace, which appears whole or not at all.
//!
//! [`Output`] takes the events. For JSON, `respell` writes each at once, and `members` adds the keys
//! beside them. For protobuf, `ordered` sorts them first.

mod lanes;
mod members;
mod ordered;
pub mod respell;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ringtrace_writer::json::{FOOTER, SEPARATOR};
use ringtrace_writer::{Buffer, Format, WholeFile};
use same_file::Handle;

pub use self::members::Members;
use self::ordered::Ordered;
use crate::read::{AnchorKey, Event};
use crate::terminal::{self, counted, say};

/// How many bytes are gathered before a write.
const WRITE_BYTES: usize = 256 << 10;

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

enum Target {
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

/// A trace being written to a path, in the format that its extension names. `-` is JSON on stdout.
pub struct Output {
    path: PathBuf,
    target: Target,
    bytes: Buffer,
    members: Members,
    /// For the protobuf format: the events so far.
    protobuf: Option<Ordered>,
    events: u64,
}

impl Output {
    /// With any `members`, JSON takes the object form.
    pub fn create(path: &Path, members: Members) -> Result<Self> {
        if crate::export::is_wanted(path, 1) {
            bail!("only `ringtrace convert` writes Parquet");
        }
        let target = if path == "-" {
            Target::Stdout(io::stdout().is_terminal())
        } else {
            terminal::catch_interrupt();
            Target::File(WholeFile::create(path)?)
        };
        let mut bytes = Buffer::default();
        let protobuf = match Format::of(path) {
            Format::Pftrace => Some(Ordered::new(&mut bytes)),
            Format::Json => {
                bytes.put(if members.kept.is_empty() {
                    b"["
                } else {
                    br#"{"traceEvents":["#
                });
                None
            }
        };
        Ok(Self {
            path: path.to_owned(),
            target,
            bytes,
            members,
            protobuf,
            events: 0,
        })
    }

    pub fn push(&mut self, event: &Event<'_>) -> Result<()> {
        if let Some(ordered) = &mut self.protobuf {
            ordered.push(&mut self.bytes, event)?;
        } else {
            self.bytes
                .put(if self.events == 0 { b"\n" } else { SEPARATOR });
            respell::event(&mut self.bytes, event);
        }
        self.events += 1;
        write_if_full(&mut self.bytes, &mut self.target)
    }

    /// Puts the file in place, and says so.
    pub fn finish(self) -> Result<()> {
        let (path, events) = (self.path.clone(), counted(self.events, "event"));
        self.finish_quietly()?;
        if path != Path::new("-") {
            let size = indicatif::HumanBytes(path.metadata().map_or(0, |about| about.len()));
            say(&format!("wrote {events} to {} ({size})", path.display()));
        }
        Ok(())
    }

    pub fn finish_quietly(self) -> Result<()> {
        let (mut target, mut bytes, mut members) = (self.target, self.bytes, self.members);
        let list = |keys: &std::collections::BTreeSet<_>| Vec::from_iter(keys.clone()).join(", ");
        if !members.repeated.is_empty() {
            say(&format!(
                "only the first of each of these keys is kept: {}",
                list(&members.repeated)
            ));
        }
        if let Some(ordered) = self.protobuf {
            members
                .kept
                .retain(|key| !AnchorKey::is_one(key.as_bytes()));
            if !members.kept.is_empty() {
                say(&format!(
                    "the protobuf format has no place for {}",
                    list(&members.kept)
                ));
            }
            ordered.finish(&mut bytes, members.anchor.unix_nanos, |bytes| {
                write_if_full(bytes, &mut target)
            })?;
            target.write_all(&bytes)?;
        } else {
            bytes.put(FOOTER);
            target.write_all(&bytes)?;
            if !members.kept.is_empty() {
                members.copy_to(&mut target)?;
                target.write_all(b"}\n")?;
            }
        }
        match target {
            Target::Stdout(_) => Ok(target.flush()?),
            Target::File(file) => Ok(file.commit()?),
        }
    }
}

fn write_if_full(bytes: &mut Buffer, target: &mut Target) -> Result<()> {
    if bytes.len() >= WRITE_BYTES {
        target.write_all(bytes)?;
        bytes.truncate(0);
    }
    Ok(())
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
