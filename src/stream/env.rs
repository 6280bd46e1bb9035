//! The gate and the stream from `RINGTRACE` and the `RINGTRACE_*` variables.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::builder::{StreamBuilder, check_capacity, expand};
use super::control::set_capacity;
use super::handle::Stream;
use super::units::{parse_bytes, parse_duration};
use crate::env::flag;
use crate::os::{self, PerProcess, lock, say};
use crate::profile;
use ringtrace_core::gate;

/// Sets the gate, a stream and the profiler from the environment, and returns whether the gate is on.
///
/// | Variable | Does |
/// |---|---|
/// | `RINGTRACE` | `1`, `true`, `on` or `yes` turns the gate on; `0`, `false`, `off` or `no`, off |
/// | `RINGTRACE_FILE` | Streams to this path, unless `RINGTRACE` says off |
/// | `RINGTRACE_CAPACITY` | Records a thread |
/// | `RINGTRACE_FLUSH_INTERVAL` | Such as `10ms` |
/// | `RINGTRACE_MIN_DURATION` | Such as `50us` |
/// | `RINGTRACE_CATEGORIES` | Such as `io,db,-db.pool` |
/// | `RINGTRACE_ROTATE` | A segment's size and how many to keep, such as `100MB,5` |
/// | `RINGTRACE_GZIP` | A flag: compress closed segments |
/// | `RINGTRACE_CLOCK` | `os`: use the OS clock, not the cycle counter. This works without the call. |
/// | `PROFILE`, `PROFILE_FILE`, `FLAME_GRAPH` | See [`profile`](crate::profile) |
///
/// Any thread may call it any number of times: a stream that it has started goes on.
/// With none set, nothing changes. Turning the gate on prints one line that says where events go. A bad
/// setting warns and counts as unset. If the file is another process's, as for a child that inherits the
/// variable, this one writes beside it, to `trace-PID.json`.
///
/// ```
/// ringtrace::init_from_env();
/// let _main = ringtrace::span("main");
/// ```
pub fn init_from_env() -> bool {
    if !gate::AVAILABLE {
        return false;
    }
    // Callers take turns, so that only the first starts the stream. A sink must not wait for its own stop.
    static TURN: PerProcess<Mutex<()>> = PerProcess::new(Mutex::default);
    let _turn = os::may_wait().then(|| lock(TURN.get()));
    profile::init_from_env();
    // The clock reads this by itself, where it cannot warn.
    setting("RINGTRACE_CLOCK", |text| {
        let known = text.trim().eq_ignore_ascii_case("os");
        known
            .then_some(())
            .ok_or_else(|| format!("{text:?} is not `os`, its only value"))
    });
    let switch = setting("RINGTRACE", parse_flag);
    if switch == Some(false) {
        gate::set_enabled(false);
        return false;
    }
    let capacity = setting("RINGTRACE_CAPACITY", |text| {
        let records = text
            .trim()
            .parse()
            .map_err(|_| format!("{text:?} is not a number of records"))?;
        check_capacity(records)
            .map(|()| records)
            .map_err(|error| error.to_string())
    });
    if let Some(records) = capacity {
        let _ = set_capacity(records);
    }
    let path =
        std::env::var_os("RINGTRACE_FILE").filter(|path| !path.to_string_lossy().trim().is_empty());
    let streaming = path.is_some_and(|path| {
        stream(&expand(path.as_ref()), capacity)
            .inspect_err(|error| say(format_args!("RINGTRACE_FILE is ignored: {error}")))
            .is_ok()
    });
    if switch == Some(true) && !streaming && !gate::set_enabled(true) {
        say(
            "recording to memory, for drain() or save_trace(); set RINGTRACE_FILE to stream to a file",
        );
    }
    gate::is_enabled()
}

fn stream(path: &Path, capacity: Option<usize>) -> io::Result<()> {
    // Starting again would empty the file.
    if let Some(current) = super::running::current()
        && [path, &beside(path)].iter().any(|path| {
            super::open::identity(path).is_some_and(|path| current.paths.contains(&path))
        })
    {
        gate::set_enabled(true);
        return Ok(());
    }
    let mut builder = Stream::builder(path);
    builder.options.capacity = capacity.unwrap_or(builder.options.capacity);
    builder.check()?;
    let builder = with(
        builder,
        "RINGTRACE_FLUSH_INTERVAL",
        parse_duration,
        StreamBuilder::flush_interval,
    );
    let builder = with(
        builder,
        "RINGTRACE_MIN_DURATION",
        parse_duration,
        StreamBuilder::min_duration,
    );
    let builder = with(
        builder,
        "RINGTRACE_CATEGORIES",
        |list| Ok(list.to_owned()),
        StreamBuilder::categories,
    );
    let builder = with(
        builder,
        "RINGTRACE_ROTATE",
        parse_rotation,
        |builder, (bytes, keep)| builder.rotate(bytes, keep),
    );
    let builder = with(builder, "RINGTRACE_GZIP", parse_flag, StreamBuilder::gzip);

    let start = |path: &Path| {
        StreamBuilder {
            options: builder.options.clone(),
            ..Stream::builder(path)
        }
        .start()?;
        let rotating = if builder.options.rotate.is_some() {
            "numbered segments of "
        } else {
            ""
        };
        say(format_args!("streaming to {rotating}{}", path.display()));
        Ok(())
    };
    if is_our_parents(path) {
        return start(&beside(path));
    }
    start(path).or_else(|error: io::Error| match error.kind() {
        ErrorKind::ResourceBusy => start(&beside(path)),
        ErrorKind::AlreadyExists => {
            say(error);
            start(&beside(path))
        }
        _ => Err(error),
    })
}

/// A variable's value. One that is empty counts as unset; one that is bad does too, with a warning.
fn setting<T>(name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
    let text = std::env::var_os(name)?.to_string_lossy().into_owned();
    let parsed = (!text.trim().is_empty()).then(|| parse(&text))?;
    parsed
        .inspect_err(|cause| say(format_args!("{name} is ignored: {cause}")))
        .ok()
}

/// `builder` with one variable's setting, if that makes sense beside the others.
fn with<T>(
    builder: StreamBuilder,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
    apply: impl FnOnce(StreamBuilder, T) -> StreamBuilder,
) -> StreamBuilder {
    let changed = setting(name, |text| {
        let trial = apply(
            StreamBuilder {
                options: builder.options.clone(),
                ..Stream::builder("")
            },
            parse(text)?,
        );
        trial
            .check()
            .map(|_| trial.options)
            .map_err(|error| error.to_string())
    });
    StreamBuilder {
        options: changed.unwrap_or(builder.options),
        ..builder
    }
}

fn parse_flag(text: &str) -> Result<bool, String> {
    flag(text).ok_or_else(|| format!("{text:?} is none of 1, true, on, yes, 0, false, off, no"))
}

fn parse_rotation(text: &str) -> Result<(u64, usize), String> {
    let advice = || format!("{text:?} is not a size and a count, such as 100MB,5");
    let (bytes, keep) = text.split_once(',').ok_or_else(advice)?;
    Ok((
        parse_bytes(bytes)?,
        keep.trim().parse().map_err(|_| advice())?,
    ))
}

/// `trace-PID.json` for `trace.json`. A dash, since a dot and digits would look like a segment.
pub(crate) fn beside(path: &Path) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{}", os::pid()));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}

/// Whether the JSON trace at `path` is the parent process's, whose stream may have stopped by now.
fn is_our_parents(path: &Path) -> bool {
    #[cfg(unix)]
    let parent = Some(std::os::unix::process::parent_id());
    #[cfg(not(unix))]
    let parent = None::<u32>;
    let mut start = [0; 128];
    let read = path.is_file()
        && std::fs::File::open(path)
            .and_then(|mut file| file.read(&mut start))
            .is_ok();
    read && parent.is_some_and(|parent| {
        String::from_utf8_lossy(&start).contains(&format!(r#""ph":"M","pid":{parent},"#))
    })
}
