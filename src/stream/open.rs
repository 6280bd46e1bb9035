//! Opens what a stream will write to. Nothing that exists is changed until its first write.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringtrace_writer::{
    Appender, Destination, Event, FileSink, FlightRecorder, Format, LargeHeap, LockedFile, Pipe,
    Rotation, Series, Sink, SlowSpan, Status,
};

use super::builder::{NEEDS_PLAIN_FILE, Options, Target, fixed_capacity, invalid};
use super::host::{HOST, process};
use crate::black_box::BlackBox;

/// How long a sink's commit can take.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Speed {
    /// It stands in for a sink, in a stream that only clients of the socket read.
    Discards,
    Memory,
    Disk,
    /// A pipe, a device or the application's own code may block for ever.
    Unknown,
}

pub(super) struct Opened {
    pub sink: Box<dyn Sink>,
    pub speed: Speed,
    pub rotates: bool,
    pub status: Arc<Status>,
    pub black_box: Option<Arc<BlackBox>>,
    /// The [`identity`] of its path.
    pub path: Option<PathBuf>,
}

/// Opens the sinks of one stream.
pub(super) fn open_all(sinks: Vec<(Target, Options)>) -> io::Result<Vec<Opened>> {
    let statuses = Vec::from_iter(sinks.iter().map(|_| Arc::new(Status::new(HOST))));
    (sinks.into_iter().zip(statuses.clone()))
        .map(|((target, options), status)| open(target, &options, status, &statuses))
        .collect()
}

fn open(
    target: Target,
    options: &Options,
    status: Arc<Status>,
    all: &[Arc<Status>],
) -> io::Result<Opened> {
    status.add_categories(&options.categories);
    let file = |destination, format| -> (Speed, Box<dyn Sink>) {
        let speed = if matches!(destination, Destination::Pipe(_)) {
            Speed::Unknown
        } else {
            Speed::Disk
        };
        let mut sink = FileSink::new(
            destination,
            format,
            process(),
            options.min_duration,
            &status,
        );
        if options.compress {
            sink.compress();
        }
        (speed, Box::new(sink))
    };
    let (mut black_box, mut identified) = (None, None);
    let (speed, sink) = match target {
        Target::Clients => (Speed::Discards, Box::new(ForClients) as _),
        Target::Writer(sink) => file(Destination::Pipe(Pipe::new(sink)), Format::Json),
        Target::Flight { window, max_bytes } => {
            let watch = |(name, limit, path): &(String, _, PathBuf)| {
                dump_series(path).map(|series| SlowSpan {
                    name: name.clone(),
                    limit: *limit,
                    series,
                })
            };
            let slow_spans = options
                .slow_spans
                .iter()
                .map(watch)
                .collect::<io::Result<_>>()?;
            let large_heap = (options.large_heap.as_ref()).map(|&(limit, ref path)| {
                dump_series(path).map(|series| LargeHeap { limit, series })
            });
            let recorder = FlightRecorder::new(
                (window, max_bytes),
                (slow_spans, large_heap.transpose()?),
                process(),
                options.min_duration,
                &status,
                all,
            );
            (Speed::Memory, Box::new(recorder) as _)
        }
        Target::Path(path) => {
            let destination;
            (destination, black_box) = open_path(&path, options, &status)?;
            identified = identity(&path);
            file(destination, Format::of(&path))
        }
    };
    Ok(Opened {
        sink,
        speed,
        rotates: options.rotate.is_some(),
        status,
        black_box,
        path: identified,
    })
}

fn open_path(
    path: &Path,
    options: &Options,
    status: &Arc<Status>,
) -> io::Result<(Destination, Option<Arc<BlackBox>>)> {
    if let Some((max_bytes, keep)) = options.rotate {
        let rotation = Rotation::open(path, max_bytes, keep, options.gzip, status)?;
        return Ok((Destination::Rotation(Box::new(rotation)), None));
    }
    let file = LockedFile::for_new_trace(path)?;
    match (file.is_regular(), options.black_box) {
        (false, true) => Err(invalid(NEEDS_PLAIN_FILE)),
        (false, false) => Ok((Destination::Pipe(Pipe::device(file, status)), None)),
        (true, wanted) => {
            let black_box = wanted
                .then(|| BlackBox::create(path, fixed_capacity(options.capacity), status))
                .transpose()?;
            Ok((
                Destination::File(Appender::new(file, Format::of(path), status)),
                black_box,
            ))
        }
    }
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

/// The sink of a stream that only clients read. Once the program records for itself, no further record may leave
/// a ring. A reader asks this after it has loaded a ring's length, so it sees the gate as the records' thread did.
struct ForClients;

impl Sink for ForClients {
    fn event(&mut self, _: &Event<'_>) {}

    fn is_full(&self) -> bool {
        ringtrace_core::gate::has_unread()
    }
}
