//! `init_from_env`: sets the gate and starts a stream as `RINGTRACE` and the `RINGTRACE_*` variables say.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::builder::{StreamBuilder, check_capacity};
use super::control::{set_capacity, set_memory_limit};
use super::env_recorder::Recorder;
use super::handle::Stream;
use super::units::{parse_bytes, parse_duration};
use crate::env::{self, parse_flag};
use crate::os::{self, PerProcess, lock, say};
use crate::{pid_path, profile, same_run};
use ringtrace_core::gate;
use ringtrace_writer::Access;

/// Sets the gate, a stream and the profiler from the environment, and returns whether the gate is on.
///
/// | Variable | Does |
/// |---|---|
/// | `RINGTRACE` | `1`, `true`, `on` or `yes` turns the gate on; `0`, `false`, `off` or `no`, off |
/// | `RINGTRACE_FILE` | Streams to this path, unless `RINGTRACE` says off |
/// | `RINGTRACE_CAPACITY` | The most records that a thread may have waiting |
/// | `RINGTRACE_MEMORY_LIMIT` | The most memory for those of all threads, such as `32MB` |
/// | `RINGTRACE_FLUSH_INTERVAL` | Such as `10ms` |
/// | `RINGTRACE_MIN_DURATION` | Such as `50us` |
/// | `RINGTRACE_CATEGORIES` | Such as `io,db,-db.pool` |
/// | `RINGTRACE_ROTATE` | A segment's size and how many to keep, such as `100MB,5` |
/// | `RINGTRACE_GZIP` | A flag: compress closed segments |
/// | `RINGTRACE_COMPRESS` | A flag: deflate a `.pftrace` as it is written |
/// | `RINGTRACE_THREAD_STATES` | A flag: record when threads run, block and are preempted. This works without the call. |
/// | `RINGTRACE_STACKS` | A flag: record the threads' stacks. This works without the call, too. |
/// | `RINGTRACE_FLIGHT_RECORDER` | Starts one, beside any file: its window, and perhaps its size, such as `10s,64MB` |
/// | `RINGTRACE_DUMP` | The path that its dumps are numbered after. The default is `dumps/ringtrace.json`. |
/// | `RINGTRACE_DUMP_WHEN_SLOWER_THAN` | Such as `request=100ms,frame=20ms` |
/// | `RINGTRACE_DUMP_WHEN_HEAP_ABOVE` | Such as `2GB`. It needs a [`Heap`](crate::Heap). |
/// | `RINGTRACE_DUMP_ON_CRASH` | A flag |
/// | `RINGTRACE_DUMP_ON_SIGNAL` | `USR1`, `USR2` or a number |
/// | `RINGTRACE_LISTEN` | A flag: call [`listen`](crate::listen()), whatever `RINGTRACE` says |
/// | `RINGTRACE_HOST` | The machine's name in traces, in place of the system's. This works without the call. |
/// | `RINGTRACE_CLOCK` | `os`: use the OS clock, not the cycle counter. This works without the call. |
/// | `PROFILE`, `PROFILE_FILE`, `FLAME_GRAPH` | See [`profile`](crate::profile) |
///
/// Any thread may call it any number of times: a stream that it has started goes on.
/// With none set, nothing changes. Turning the gate on prints one line that says where events go. A bad
/// setting warns and counts as unset. If the file has a trace of the same run, as for a child that inherits the
/// variable, this process writes beside it, to `trace-PID.json`.
///
/// ```
/// ringtrace::init_from_env();
/// let _main = ringtrace::span("main");
/// ```
pub fn init_from_env() -> bool {
    if !gate::AVAILABLE {
        return false;
    }
    // The lock lets only the first caller start the stream. A call from a sink skips it, since the holder
    // may be waiting for that sink's stream to stop.
    static LOCK: PerProcess<Mutex<()>> = PerProcess::new(Mutex::default);
    let _guard = os::may_wait().then(|| lock(LOCK.get()));
    profile::init_from_env();
    // The clock reads this by itself, where it cannot warn.
    env::parsed("RINGTRACE_CLOCK", |text| {
        let known = text.trim().eq_ignore_ascii_case("os");
        known
            .then_some(())
            .ok_or_else(|| format!("{text:?} is not `os`, its only value"))
    });
    env::parsed("RINGTRACE_MEMORY_LIMIT", |text| {
        let bytes = parse_bytes(text)?.try_into().unwrap_or(usize::MAX);
        set_memory_limit(bytes).map_err(|error| error.to_string())
    });
    let is_on = apply_switch();
    // Last, so that no client comes before the program's own stream.
    if env::parsed("RINGTRACE_LISTEN", parse_flag) == Some(true)
        && let Err(error) = crate::listen()
    {
        say(format_args!("RINGTRACE_LISTEN is ignored: {error}"));
    }
    is_on
}

/// Turns recording on or off, with any stream. Returns which.
fn apply_switch() -> bool {
    let switch = env::parsed("RINGTRACE", parse_flag);
    if switch == Some(false) {
        gate::set_enabled(false);
        return false;
    }
    let capacity = env::parsed("RINGTRACE_CAPACITY", |text| {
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
    let recorder = Recorder::from_env();
    let streaming = env::non_blank("RINGTRACE_FILE").is_some_and(|path| {
        start_stream(
            &pid_path::expand(path.as_ref()),
            capacity,
            recorder.as_ref(),
        )
        .inspect_err(|error| say(format_args!("RINGTRACE_FILE is ignored: {error}")))
        .is_ok()
    });
    let streaming = streaming
        || recorder.is_some_and(|recorder| {
            start_recorder(&recorder, capacity)
                .inspect_err(ignore_recorder)
                .is_ok()
        });
    if switch == Some(true) && !streaming && !gate::set_enabled(true) {
        say(
            "recording to memory, for drain() or save_trace(); set RINGTRACE_FILE to stream to a file",
        );
    }
    gate::is_enabled()
}

fn ignore_recorder(error: &io::Error) {
    say(format_args!(
        "RINGTRACE_FLIGHT_RECORDER is ignored: {error}"
    ));
}

/// A flight recorder with no file beside it.
fn start_recorder(recorder: &Recorder, capacity: Option<usize>) -> io::Result<()> {
    if super::running::current().is_some_and(|current| current.flight_recorder.is_some()) {
        gate::set_enabled(true);
        return Ok(());
    }
    let mut builder = recorder.builder();
    apply_common(&mut builder, &|| recorder.builder(), capacity)?;
    builder.start().map(|_| recorder.announce())
}

/// Applies the variables that any stream has. `blank` makes another builder with the same destination.
fn apply_common(
    builder: &mut StreamBuilder,
    blank: Blank<'_>,
    capacity: Option<usize>,
) -> io::Result<()> {
    builder.options.capacity = capacity.unwrap_or(builder.options.capacity);
    builder.check()?;
    apply(
        builder,
        blank,
        "RINGTRACE_FLUSH_INTERVAL",
        |builder, text| Ok(builder.flush_interval(parse_duration(text)?)),
    );
    apply(builder, blank, "RINGTRACE_MIN_DURATION", |builder, text| {
        Ok(builder.min_duration(parse_duration(text)?))
    });
    apply(builder, blank, "RINGTRACE_CATEGORIES", |builder, text| {
        Ok(builder.categories(text))
    });
    Ok(())
}

fn start_stream(
    path: &Path,
    capacity: Option<usize>,
    recorder: Option<&Recorder>,
) -> io::Result<()> {
    /// The path that the latest call was given, and the one that it chose.
    static LATEST: PerProcess<Mutex<[PathBuf; 2]>> = PerProcess::new(Mutex::default);
    let (wanted, [latest, chosen]) = (path, lock(LATEST.get()).clone());
    if let Some(current) = super::running::current()
        && super::open::identity(if latest == path { &chosen } else { path })
            .is_some_and(|path| current.paths.contains(&path))
    {
        gate::set_enabled(true);
        return Ok(());
    }
    let (mut builder, blank) = (Stream::builder(path), &|| Stream::builder(path));
    apply_common(&mut builder, blank, capacity)?;
    apply(&mut builder, blank, "RINGTRACE_ROTATE", |builder, text| {
        parse_rotation(text).map(|(bytes, keep)| builder.rotate(bytes, keep))
    });
    apply(&mut builder, blank, "RINGTRACE_GZIP", |builder, text| {
        Ok(builder.gzip(parse_flag(text)?))
    });
    apply(
        &mut builder,
        blank,
        "RINGTRACE_COMPRESS",
        |builder, text| Ok(builder.compress(parse_flag(text)?)),
    );

    let rotates = builder.options.rotate.is_some();
    let start = |path: &Path| {
        // A file beside the one that was asked for is as private as that. The stream keeps an empty file's mode.
        let access = Access::of_path(wanted);
        if path != wanted && access != Access::default() {
            let file = access.create_new(path).or_else(|_| File::open(path));
            file.iter().for_each(|file| access.restrict(file));
        }
        let file = || with_path(&builder, path);
        let beside = |recorder: &Recorder| {
            file()
                .also(recorder.builder())
                .start()
                .map(|_| recorder.announce())
        };
        // If the file starts alone, the fault was the recorder's.
        match recorder.map(beside) {
            Some(Ok(())) => {}
            failed => {
                file().start()?;
                failed.and_then(Result::err).inspect(ignore_recorder);
            }
        }
        let rotating = if rotates { "numbered segments of " } else { "" };
        say(format_args!("streaming to {rotating}{}", path.display()));
        *lock(LATEST.get()) = [wanted, path].map(Path::to_owned);
        Ok(())
    };
    let start_beside = || start(&same_run::path_beside(path, rotates));
    if is_parents_trace(path) {
        return start_beside();
    }
    start(&same_run::free_path(path, rotates)).or_else(|error: io::Error| match error.kind() {
        ErrorKind::ResourceBusy => start_beside(),
        ErrorKind::AlreadyExists => {
            say(error);
            start_beside()
        }
        _ => Err(error),
    })
}

type Blank<'a> = &'a dyn Fn() -> StreamBuilder;

/// Applies the variable `name` to `builder`, unless its value is bad or conflicts with the other settings.
fn apply(
    builder: &mut StreamBuilder,
    blank: Blank<'_>,
    name: &str,
    set: impl FnOnce(StreamBuilder, &str) -> Result<StreamBuilder, String>,
) {
    env::parsed(name, |text| {
        let changed = set(
            StreamBuilder {
                options: builder.options.clone(),
                ..blank()
            },
            text,
        )?;
        changed.check().map_err(|error| error.to_string())?;
        builder.options = changed.options;
        Ok(())
    });
}

/// A builder with the same settings, for another file.
fn with_path(builder: &StreamBuilder, path: &Path) -> StreamBuilder {
    StreamBuilder {
        options: builder.options.clone(),
        ..Stream::builder(path)
    }
}

fn parse_rotation(text: &str) -> Result<(u64, usize), String> {
    let advice = || format!("{text:?} is not a size and a count, such as 100MB,5");
    let (bytes, keep) = text.split_once(',').ok_or_else(advice)?;
    Ok((
        parse_bytes(bytes)?,
        keep.trim().parse().map_err(|_| advice())?,
    ))
}

/// Whether the JSON trace at `path` is the parent process's. That may have given this one a new environment, which
/// does not say when the run began.
fn is_parents_trace(path: &Path) -> bool {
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
