//! Opens what a stream will write to. Nothing that exists is changed until its first write.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringtrace_writer::{
    Appender, Claim, Destination, FlightRecorder, Format, Host, Pipe, Process, Rotation, Series,
    SlowSpan, Status,
};

use super::builder::{NEEDS_PLAIN_FILE, Options, Target, invalid};
use crate::black_box::BlackBox;
use crate::os;
use ringtrace_core::clock;

const HOST: Host = Host {
    spawn: |name, work| os::spawn(name, work).map(drop),
    say: |message| os::say(message),
    stderr: || os::Console::Stderr.identity(),
};

pub(super) struct Opened {
    pub destination: Destination,
    pub format: Format,
    pub status: Arc<Status>,
    pub black_box: Option<Arc<BlackBox>>,
    /// The [`identity`] of its path.
    pub path: Option<PathBuf>,
}

pub(super) fn open(target: Target, options: &Options) -> io::Result<Opened> {
    let status = Arc::new(Status::new(HOST));
    let (mut format, mut black_box, mut identified) = (Format::Json, None, None);
    let destination = match target {
        Target::Writer(sink) => Destination::Pipe(Pipe::new(sink)),
        Target::Flight { window, max_bytes } => {
            let watch = |(name, limit, path): &(String, _, PathBuf)| {
                Ok(SlowSpan {
                    name: name.clone(),
                    limit: *limit,
                    series: dump_series(path)?,
                })
            };
            let slow_spans = options
                .slow_spans
                .iter()
                .map(watch)
                .collect::<io::Result<_>>()?;
            Destination::Flight(FlightRecorder::new(window, max_bytes, slow_spans, &status))
        }
        Target::Path(path) => {
            format = Format::of(&path);
            let destination = if let Some((max_bytes, keep)) = options.rotate {
                Destination::Rotation(Box::new(Rotation::open(
                    &path,
                    max_bytes,
                    keep,
                    options.gzip,
                    &status,
                )?))
            } else {
                let claim = Claim::for_new_trace(&path)?;
                match (claim.is_regular(), options.black_box) {
                    (false, true) => return Err(invalid(NEEDS_PLAIN_FILE)),
                    (false, false) => Destination::Pipe(Pipe::device(claim, &status)),
                    (true, wanted) => {
                        black_box = wanted
                            .then(|| BlackBox::create(&path, options.capacity, &status))
                            .transpose()?;
                        Destination::File(Appender::new(claim, format, &status))
                    }
                }
            };
            identified = identity(&path);
            destination
        }
    };
    Ok(Opened {
        destination,
        format,
        status,
        black_box,
        path: identified,
    })
}

/// The numbered files of an automatic dump, known to be writable.
pub(super) fn dump_series(path: &Path) -> io::Result<Series> {
    let series = Series::new(path)?;
    series.check_writable().map(|()| series)
}

/// What two spellings of one path have in common. The file itself need not exist.
pub(super) fn identity(path: &Path) -> Option<PathBuf> {
    fs::canonicalize(path).ok().or_else(|| {
        let absolute = std::path::absolute(path).ok()?;
        Some(
            fs::canonicalize(absolute.parent()?)
                .ok()?
                .join(absolute.file_name()?),
        )
    })
}

/// What a file says about this process.
pub(super) fn process() -> Process {
    let program = std::env::current_exe().ok();
    let name = program
        .as_deref()
        .and_then(Path::file_stem)
        .map(|stem| stem.to_string_lossy().into_owned());
    Process {
        pid: os::pid(),
        name: name.unwrap_or_else(|| "process".to_owned()),
        unix_origin: clock::unix_origin(),
    }
}
